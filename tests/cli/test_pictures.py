import csv
import json
import sys
import warnings

import PIL.Image
import pytest

from schedopt.cli.main import main

# Halide makes a_small first and holds it across the wide branch: 10 planes of 64 KiB, where 9 would do.
SOURCE = """
import halide as hl

def pipeline():
    x, y = hl.Var("x"), hl.Var("y")
    small, wide, narrow, out = map(hl.Func, ["a_small", "wide", "z_narrow", "out"])
    small[x, y] = hl.u8(x + y)
    wide[x, y] = hl.i64(x) * y
    narrow[x, y] = hl.u8(wide[x, y])
    out[x, y] = small[x, y] + narrow[x, y]
    for func in (small, wide, narrow):
        func.compute_root()
    return out
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "uneven.py").write_text(SOURCE)

    def run(command, *flags, pipeline="uneven.py:pipeline"):
        runs = ["--runs", "2"] if command == "compare" else []
        monkeypatch.setattr(sys, "argv", ["schedopt", command, pipeline, "--size", "256x256", *runs, *flags])
        with warnings.catch_warnings(), pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code, *capfd.readouterr()

    return run


def test_show_puts_the_plan_beside_the_given_schedule(run, tmp_path):
    status, out, _ = run("show", "--chart", "a chart.SVG", "--html", "page.html", "--memory-limit", "95%", "--json")
    assert (status, json.loads(out)["peak_bytes"]) == (0, 10 << 16)
    chart, page = ((tmp_path / name).read_text("utf-8") for name in ("a chart.SVG", "page.html"))
    for text in ("given: 640.0 KiB", "optimized: ", "limit 608.0 KiB"):
        assert text in chart
        assert text in page
    for text in ('id="loops"', 'id="frontier"', 'id="reasons"', "def apply_schedule", "Halide::Pipeline"):
        assert text in page


def test_show_draws_the_smallest_plan_when_none_fits(run, tmp_path):
    status, _, err = run("show", "--chart", "chart.svg", "--memory-limit", "1KiB", pipeline="recursive_blur")
    assert status == 3
    assert "no plan" in err
    assert "optimized: " in (tmp_path / "chart.svg").read_text("utf-8")


def test_a_pipeline_with_no_schedule_is_drawn_at_root(run, tmp_path):
    (tmp_path / "bare.py").write_text(SOURCE.replace("func.compute_root()", "pass"))
    status, out, _ = run("show", "--chart", "chart.svg", pipeline="bare.py:pipeline")
    assert status == 0
    assert "peak 640.0 KiB" in out
    assert "root: 640.0 KiB" in (tmp_path / "chart.svg").read_text("utf-8")


def test_show_can_leave_the_plan_out(run, tmp_path):
    assert run("show", "--given-only", "--chart", "chart.png", "--html", "page.html")[0] == 0
    assert PIL.Image.open(tmp_path / "chart.png").format == "PNG"
    assert "optimized" not in (tmp_path / "page.html").read_text("utf-8")


def test_compare_writes_every_report_and_does_not_judge_the_baseline(run, tmp_path):
    reports = ["--markdown", "-", "--csv", "rows.csv", "--chart", "chart.svg", "--html", "page.html"]
    status, out, err = run("compare", *reports, "--fail-above", "576KiB")
    assert status == 0
    assert "optimized measured 576.0 KiB at 256x256, within the limit" in err
    assert out.splitlines()[4].startswith("| given | 640.0 KiB | 640.0 KiB |")
    rows = csv.DictReader((tmp_path / "rows.csv").read_text().splitlines())
    assert [(row["schedule"], int(row["measured_peak_bytes"])) for row in rows] == [
        ("given", 10 << 16),
        ("optimized", 9 << 16),
    ]
    assert "limit 576.0 KiB" in (tmp_path / "chart.svg").read_text("utf-8")
    page = (tmp_path / "page.html").read_text("utf-8")
    assert "identical" in page
    assert "def apply_schedule" in page


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["given", "--fail-above", "655359"], "given measured 640.0 KiB at 256x256, 1 B above"),
        (["--fail-above", "50%"], "optimized measured 576.0 KiB at 256x256, 256.0 KiB above the limit of 320.0 KiB"),
    ],
)
def test_a_peak_above_the_limit_fails_after_the_reports_are_written(run, tmp_path, flags, message):
    status, _, err = run("compare", *flags, "--csv", "rows.csv")
    assert status == 3
    assert message in err
    assert "655360" in (tmp_path / "rows.csv").read_text()


def test_a_schedule_that_fails_does_not_pass_the_check(run, tmp_path):
    (tmp_path / "bad.sched").write_text("wide.compute_at(a_small, x)\n")
    status, _, err = run("compare", "given", "bad.sched", "--fail-above", "1GiB")
    assert status == 1
    assert "bad.sched" in err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["show", "--chart", "chart.gif"], ".svg or .png"),
        (["show", "--html", "missing/page.html"], "no folder"),
        (["show", "--memory-limit", "1MiB"], "add --chart or --html"),
        (["compare", "--csv", "same", "--markdown", "./same"], "Two reports"),
        (["compare", "--csv", "-", "--json"], "stdout"),
        (["compare", "--fail-above", "lots", "--csv", "rows.csv"], "'lots'"),
    ],
)
def test_wrong_usage_is_refused_before_any_work(run, tmp_path, arguments, message):
    status, out, err = run(*arguments)
    assert (status, out) == (2, "")
    assert message in err
    assert [path.name for path in tmp_path.iterdir()] == ["uneven.py"]
