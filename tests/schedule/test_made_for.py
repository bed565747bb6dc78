"""The header, which says what a schedule was made for."""

import halide as hl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.halide_runs import x, y

from schedopt import SchedoptWarning, Schedule, ScheduleError
from schedopt.api.schedule import resolved
from schedopt.bridge.serialized.snapshot import Snapshot
from schedopt.ir.case import Case
from schedopt.schedule.made_for import MadeFor

TEXT = """\
# schedopt schedule 3
# made for: the bare algorithm
# target: arm-64-linux
# threads: 8
# size: output out 640x480; input image 642x480 from -1,0 strides 1,700; param gain 0.5; param radius 3
# size: output out 64x48
# generator: mode=fancy; 'image.type'=uint8
# limit: 8 MiB
# peak: 392193 bytes
rows.compute_root()
"""
CASES = (
    Case(
        {"out": ((0, 640), (0, 480))},
        {"image": ((-1, 642), (0, 480))},
        {"gain": 0.5, "radius": 3},
        8,
        strides={"image": (1, 700)},
    ),
    Case({"out": ((0, 64), (0, 48))}, threads=8),
)
MADE_FOR = MadeFor(True, "arm-64-linux", 8, CASES, 8 << 20, 392193, {"mode": "fancy", "image.type": "uint8"})
seeded = settings(max_examples=150, derandomize=True, deadline=None, database=None)


def build(scheduled=False):
    """The input and both Params are unnamed, so their names differ in every build."""
    image, gain, offset = hl.ImageParam(hl.Float(32), 2), hl.Param(hl.Float(32)), hl.Param(hl.Int(32))
    rows, out = hl.Func("rows"), hl.Func("out")
    rows[x, y] = image[x + offset, y] * gain
    out[x, y] = rows[x, y] + rows[x, y + 1]
    if scheduled:
        out.parallel(y)
    box = ((0, 8), (0, 6))
    return out, Case({out.name(): box}, {image.name(): box}, {gain.name(): 1.5, offset.name(): 2}, 4)


def saved_for(scheduled):
    out, case = build(scheduled)
    made_for = MadeFor.of(Snapshot.of(out).graph, [case], "host", None, 192)
    return Schedule.parse(str(Schedule(Schedule.parse("rows.compute_root()").directives, made_for)))


def test_the_header_reads_and_prints_as_documented():
    schedule = Schedule.parse(TEXT)
    assert (schedule.made_for, str(schedule)) == (MADE_FOR, TEXT)
    edited = schedule.edit().build()
    assert (edited.made_for.limit, edited.made_for.peak, edited.directives[0].line) == (8 << 20, None, 9)


@seeded
@given(
    st.lists(
        st.text(min_size=1, max_size=5) | st.sampled_from(["a;b", "p#1of2", "a #b", "from"]), min_size=3, unique=True
    ),
    st.lists(st.tuples(st.integers(-(2**31), 2**31), st.integers(1, 2**31)), max_size=4).map(tuple),
    st.integers(-(2**63), 2**64) | st.floats(allow_nan=False),
    st.none() | st.integers(0, 2**50),
)
def test_any_header_round_trips(names, box, value, count):
    case = Case({names[0]: box}, {names[1]: box}, {names[2]: value})
    made_for = MadeFor(False, "host", 1, (case,), count, count, {names[0]: names[1], names[2]: ""})
    assert Schedule.parse(str(Schedule((), made_for))).made_for == made_for


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r").encode("utf-16"),
        lambda text: text.replace("\n", " \n\n \t ").replace(" ", "  ").encode(),
        lambda text: text.replace("# ", "//").encode(),
        lambda text: text.partition("\n")[2].encode(),
        lambda text: text.replace("schedule 3", "schedule 1").encode(),
        lambda text: f"# Note: for the phone\nout.parallel(y)\n{text}# target: make it faster\n".encode(),
        lambda text: text.replace("# threads: 8", "# TODO: try 4\n#Threads :8  # big cores").encode(),
        lambda text: text.replace("8 MiB", "8388608").replace("640x480", "640 X 480").replace("s 3", "s = 3;").encode(),
    ],
)
def test_a_header_as_people_save_and_edit_it(saved, tmp_path):
    (tmp_path / "f.sched").write_bytes(saved(TEXT))
    assert Schedule.load(tmp_path / "f.sched").made_for == MADE_FOR


@pytest.mark.parametrize("first", ["", "# schedopt schedule 1\n"])
def test_comments_in_a_hand_written_schedule_are_not_a_header(first):
    assert Schedule.parse(f"{first}# made for: my phone\n# threads: many\nf.compute_root()").made_for is None


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("# made for: the bare algorithm\n", "", "line 1: .*lost its `# made for"),
        ("the bare algorithm", "the bare algo", "line 2: .*`the bare algorithm` or `its author's schedule`"),
        ("# limit: 8 MiB\n", "", "lost its `# limit"),
        ("# size: output out 64x", "# sise: output out 64x", "line 6: .*did you mean `size`"),
        ("threads: 8", "threads: 0", "line 4: .*a whole number"),
        ("arm-64-linux", "my phone", "line 3: .*a Halide target"),
        ("8 MiB", "50%", "line 8: .*such as 8 MiB"),
        ("# peak", "# limit", "line 9: .*`limit` twice"),
        ("from -1,0", "from -1", "line 5: .*2 numbers"),
        ("640x480", "640x", "line 5: cannot read `size: output out 640x`"),
        ("gain 0.5", "gain 0.5.1", "line 5: .*a number"),
        ("output out 64x48", "input image 64x48", "line 6: .*the size of each output"),
        ("rows.compute_root()\n", f"rows.compute_root()\n{TEXT}", "line 11: a second header"),
    ],
)
def test_a_damaged_header_is_an_error_with_its_line(old, new, message):
    with pytest.raises(ScheduleError, match=message):
        Schedule.parse(TEXT.replace(old, new))


@seeded
@given(st.text(":;,x-#'\"\n 019e.\\", max_size=4), st.integers(0, len(TEXT)), st.integers(0, 8))
def test_any_damage_raises_only_our_errors(inserted, at, length):
    try:
        schedule = Schedule.parse(TEXT[:at] + inserted + TEXT[at + length :])
    except ScheduleError as error:
        assert str(error).startswith("line ")
    else:
        assert Schedule.parse(str(schedule)).made_for == schedule.made_for


def test_the_cases_find_their_buffers_and_params_in_another_build():
    made_for, (out, case) = saved_for(False).made_for, build()
    assert made_for.cases_for(Snapshot.of(out).graph) == [case]
    other, flat = hl.Func("other"), hl.Func("out")
    other[x, y], flat[x] = x, x
    with pytest.raises(ScheduleError, match="the outputs out, but the pipeline has other"):
        made_for.cases_for(Snapshot.of(other).graph)
    with pytest.raises(ScheduleError, match="2 dimensions of out, but the pipeline has 1"):
        made_for.cases_for(Snapshot.of(flat).graph)


@pytest.mark.parametrize("strict", [True, False])
def test_a_schedule_for_the_bare_algorithm_is_never_stacked(strict):
    schedule, out = saved_for(False), build(scheduled=True)[0]
    before = Snapshot.of(out)
    with pytest.raises(ScheduleError, match=r"made for the bare algorithm.*built with no schedule"):
        schedule.apply(out, strict=strict)
    assert Snapshot.of(out).data == before.data
    assert resolved(schedule, schedule.base_of(before)) == schedule.directives
    assert Schedule(schedule.directives).apply(out).applied == schedule.directives


def test_a_schedule_on_top_of_its_authors_needs_that_one():
    schedule = saved_for(True)
    with pytest.raises(ScheduleError, match="on top of its author's schedule, but the pipeline has none"):
        schedule.apply(build()[0])
    with pytest.warns(SchedoptWarning, match="on top of its author's"):
        schedule.apply(build()[0], strict=False)
    assert schedule.apply(build(scheduled=True)[0]).applied == schedule.directives


def test_in_place_is_a_field_only_from_version_3():
    text = TEXT.replace("# limit", "# in place: out over 'an image'\n# limit")
    assert Schedule.parse(text).made_for.in_place == (("an image", "out"),) and str(Schedule.parse(text)) == text
    assert Schedule.parse(text.replace("schedule 3", "schedule 2")).made_for.in_place is None


def test_a_branch_that_repeats_the_last_is_printed_once():
    chain = ".split(y, yo, y, 8, {}).vectorize(x, 16, {}).parallel(yo)\n".format
    branches = [
        ("out.specialize(out.extent(0) >= 64)", "ShiftInwards", "ShiftInwards", None),
        ("out.specialize(out.extent(0) >= 16)", "ShiftInwards", "ShiftInwards", ""),
        ("out.specialization(0)", "ShiftInwards", "GuardWithIf", "ShiftInwards, GuardWithIf"),
        ("out", "GuardWithIf", "GuardWithIf", "GuardWithIf"),
        ("rows", "GuardWithIf", "GuardWithIf", None),
    ]
    whole = Schedule.parse(TEXT + "".join(subject + chain(*tails) for subject, *tails, _ in branches))
    short = "".join(at + (chain(*tails) if like is None else f".likewise({like})\n") for at, *tails, like in branches)
    assert str(whole) == TEXT + short and Schedule.parse(TEXT + short) == whole
    assert "likewise" not in str(Schedule(whole.directives))


@pytest.mark.parametrize("text", ["f.likewise()", "g.unroll(x)\nf.likewise()", "f.unroll(x, 2, Auto)\nf.likewise(3)"])
def test_likewise_needs_a_statement_to_repeat_and_tails_for_it(text):
    with pytest.raises(ScheduleError, match=r"line \d: likewise"):
        Schedule.parse(text)
