import io
import re
from xml.etree import ElementTree

import matplotlib
import PIL.Image
import pytest
from support.reports import HOSTILE, MIB, chain, footprint_of

from schedopt.report.account import printable
from schedopt.report.chart import memory_chart
from schedopt.report.panel import Panel
from schedopt.results.footprint import LoopLevel

WIDE = footprint_of({"a": (4, 0, 3), "b": (2, 1, 3), "c": (1, 2, 3)})
SLIM = footprint_of({"c": (1, 0, 2), "a": (4, 1, 1)})


def texts(svg, tag):
    return [element.text for element in ElementTree.fromstring(svg).findall(f".//{{*}}{tag}")]


def shapes(drawing, axes):
    return {drawing.tips[item.get_gid()].split("\n")[0]: item for item in axes.patches if item.get_gid()}


def test_bars_span_lifetimes_and_bands_fill_the_curve():
    drawing = memory_chart([Panel("wide", WIDE)])
    curve, bars = drawing.figure.axes
    spans = {name: (bar.get_x(), bar.get_x() + bar.get_width()) for name, bar in shapes(drawing, bars).items()}
    assert spans == {"a": (0, 4), "b": (1, 4), "c": (2, 4)}
    for step, live in enumerate([4, 6, 7, 7]):
        for mib in range(8):
            point = (step + 0.5, (mib + 0.5) * MIB)
            assert sum(band.get_path().contains_point(point) for band in shapes(drawing, curve).values()) == (
                mib < live
            )


def test_schedules_share_axes_and_colours():
    drawing = memory_chart([Panel("wide", WIDE), Panel("slim", SLIM), Panel("empty", footprint_of({}))])
    curves, bars = drawing.figure.axes[::2], drawing.figure.axes[1::2]
    assert len({(axes.get_xlim(), axes.get_ylim()) for axes in curves}) == 1
    wide, slim = ({name: bar.get_facecolor() for name, bar in shapes(drawing, axes).items()} for axes in bars[:2])
    assert slim.items() < wide.items()
    assert len(set(wide.values())) == 3
    assert {"peak 7.0 MiB", "slim: 5.0 MiB (28.6% less)", "no intermediate buffers"} < set(texts(drawing.svg(), "text"))


@pytest.mark.parametrize("mib", [0, 5, 20])
def test_the_limit_is_a_line_within_the_axes(mib):
    curve = memory_chart([Panel("wide", WIDE)], mib * MIB).figure.axes[0]
    assert [mib * MIB] * 2 in [list(line.get_ydata()) for line in curve.lines]
    assert curve.get_ylim()[1] > max(7, mib) * MIB


def test_a_limit_far_above_is_named_and_does_not_flatten_the_curve():
    drawing = memory_chart([Panel("wide", WIDE)], 1024 * MIB)
    assert drawing.figure.axes[0].get_ylim()[1] < 10 * MIB
    assert "limit 1.0 GiB, far above" in texts(drawing.svg(), "text")


@pytest.mark.filterwarnings("error")
def test_names_stay_text_in_both_formats():
    drawing = memory_chart([Panel(HOSTILE[3], chain(HOSTILE, 2))])
    assert {printable(name) for name in HOSTILE} < {tip.split("\n")[0] for tip in texts(drawing.svg(), "title")}
    assert not re.search("<(script|img)", drawing.svg())
    assert PIL.Image.open(io.BytesIO(drawing.png())).convert("L").getextrema()[0] < 100


def test_many_buffers_keep_their_bars_and_only_the_largest_are_named():
    drawing = memory_chart([Panel("long", chain([f"f{index}" for index in range(200)], 9))])
    bars = drawing.figure.axes[1]
    assert len(shapes(drawing, bars)) == 200
    assert {text.get_text().split(" · ")[1] for text in bars.texts} == {"3.0 MiB"}
    assert drawing.figure.get_figheight() < 7


def test_the_users_matplotlib_settings_neither_change_the_chart_nor_are_changed():
    plain = memory_chart([Panel("wide", WIDE)]).svg()
    with matplotlib.rc_context({"text.usetex": True, "figure.facecolor": "black"}):
        assert memory_chart([Panel("wide", WIDE)]).svg() == plain
        assert matplotlib.rcParams["text.usetex"]


def test_the_tree_nests_levels_in_their_groups():
    levels = (
        LoopLevel("c.x", "c", (("d",),)),
        LoopLevel("root", "", (("a", "b"), ("out",))),
        LoopLevel("b.y", "b", (("c",),)),
    )
    lines = [(line.depth, line.loop or line.group) for line in Panel("", footprint_of({}, levels)).tree()]
    assert lines == [(0, "root"), (1, ("a", "b")), (2, "b.y"), (3, ("c",)), (4, "c.x"), (5, ("d",)), (1, ("out",))]
