from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from schedopt import Schedule, ScheduleError, UsageError
from schedopt.schedule.directives import ENUMS, MAKERS, SIGNATURES, Directive
from schedopt.schedule.formula import COMPARISONS, FIELDS, IF_ZERO, MULTIPLE, Formula
from schedopt.schedule.text import parse

SAVED = Path(__file__).parents[1] / "fixtures" / "version1.sched"
seeded = settings(max_examples=150, derandomize=True, deadline=None, database=None)

awkward = [
    "order",
    "update",
    "hl",
    "Var",
    "r",
    "args",
    "min",
    "in",
    "true",
    "5",
    "f#2of3",
    "a b",
    "'",
    '"',
    "\\",
    "$",
    "#",
    "é",
]
labels = st.sampled_from(awkward) | st.text(st.characters(exclude_characters="."), min_size=1, max_size=6)
loops = labels | st.sampled_from(["r[1]", "args[0]", "unnamed[2]", "r.x", "r.inner", "r.é", "outermost"])
numbers = st.integers(-(2**31), 2**31 - 1)
values = st.tuples(labels, st.just(""), st.just(0)) | st.tuples(labels, st.sampled_from(FIELDS), st.integers(0, 3))
conditions = st.builds(lambda value, *rest: Formula(*value, *rest), values, st.sampled_from(COMPARISONS), numbers)
arguments = {
    "condition": conditions | conditions.map(lambda each: each._replace(op=MULTIPLE, number=each.number % 64 + 1)),
    "factor": numbers | conditions.map(lambda formula: formula._replace(op="min")),
    "modulus": numbers | conditions.map(lambda formula: formula._replace(op=IF_ZERO)),
    "int": numbers,
    "func": labels,
    "stage": labels | labels.map(lambda label: f"{label}.update(2)"),
    **{kind: st.sampled_from(members) for kind, (_, members) in ENUMS.items()},
}


@st.composite
def directives(draw):
    name = draw(st.sampled_from(sorted(SIGNATURES)))
    args = []
    for part in draw(st.sampled_from(SIGNATURES[name].split("|"))).split():
        count = {"?": draw(st.integers(0, 1)), "+": draw(st.integers(1, 3))}.get(part[-1], 1)
        args += [draw(arguments.get(part.rstrip("?+"), loops)) for _ in range(count)]
    func = "" if name in ("order", "recompute") else draw(labels)
    result = draw(labels | st.just("")) if name in MAKERS else ""
    branch = draw(st.none() | st.integers(0, 2) | st.tuples(conditions)) if func else None
    try:
        return Directive(func, name, tuple(args), draw(st.integers(0, 2)) if func else 0, result, 0, branch).checked()
    except ScheduleError:
        return Directive(func, name, tuple(args), int(name in ("rfactor", "unscheduled")), result).checked()


@seeded
@given(st.lists(directives(), max_size=5))
def test_printing_then_parsing_is_the_identity(items):
    schedule = Schedule(items)
    again = Schedule.parse(str(schedule))
    assert again == schedule
    assert [item.line for item in again.directives] == [item.line for item in schedule.directives]
    compile(schedule.to_python(), "schedule.py", "exec")


pieces = st.sampled_from([*awkward, *SIGNATURES, *".,;=()[]{}\n\0-", "f.", "(x, 8)", "0", "9" * 30, "1.5", "::", "/*"])


@settings(seeded, max_examples=500)
@given(st.lists(pieces | st.text(max_size=3), max_size=6), st.integers(0, 300), st.integers(0, 12))
def test_damaged_text_raises_only_our_errors(inserted, at, length):
    text = SAVED.read_text()
    for damaged in ("".join(inserted), text[:at] + "".join(inserted) + text[at + length :]):
        try:
            schedule = Schedule.parse(damaged)
        except ScheduleError as error:
            assert str(error).startswith("line ")
        else:
            assert Schedule.parse(str(schedule)) == schedule


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        ("#" * (parse.MAX_CHARACTERS + 1), "4,000,000 characters"),
        ("order" + "(" * 100_000, "limit of 16"),
        ("f.compute_at(" + "g.in_(" * 100_000, "limit of 16"),
        ("order(" + "a," * 100_000 + ")", "limit of 10,000"),
        ("f" + ".memoize()" * 300_000, "limit of 100,000"),
        ("f.unroll(x, " + "9" * 100_000 + ")", "limit of 1,000"),
        (" /* x" * 100_000, "comment is not closed"),
    ],
    ids=range(7),
)
def test_past_a_limit_is_refused(text, limit):
    with pytest.raises(ScheduleError, match=limit):
        Schedule.parse(text)


def test_text_is_never_executed(tmp_path):
    with pytest.raises(ScheduleError):
        Schedule.parse(f"f.unroll(x, open({str(tmp_path / 'made')!r}, 'w').close())")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", "\n\n \t ").encode(),
        lambda text: text.replace(")\n", ");  // it's a note\n").encode(),
        lambda text: text.replace(").", ")  # why\n    .").encode(),
        lambda text: text.partition("\n")[2].rstrip().encode(),
    ],
)
def test_files_as_people_save_them(saved, tmp_path):
    (tmp_path / "f.sched").write_bytes(saved(SAVED.read_text()))
    assert Schedule.load(tmp_path / "f.sched") == Schedule.load(SAVED)


def test_version_1_reads_as_it_did():
    items = Schedule.load(SAVED).directives
    assert len(items) == 14
    assert items[0] == Directive("out", "split", ("y", "yo", "yi", 8, "GuardWithIf"))
    assert items[-4] == Directive("", "recompute", ("f", "out"), result="late")
    assert (items[-1], items[-1].line) == (Directive("", "order", ("a", "c", "near")), 12)


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("f.vectorize(x, factor=8, tail=hl.TailStrategy.RoundUp)", "f.vectorize(x, 8, RoundUp)"),
        ("f.store_in(Halide::MemoryType::Stack).async();", "f.store_in(Stack).async_()"),
        ("f.update().reorder({k.x, k[1], y},)", "f.update(0).reorder(r.x, r[1], y)"),
        ("f.in(g).compute_at(g, Var::outermost())", "f_in_g = f.in_(g)\nf_in_g.compute_at(g, outermost)"),
        ("h.compute_at(f.in_(), x)", "f_in = f.in_()\nh.compute_at(f_in, x)"),
        ("w = f.compute_root().in_(g).unroll(x)", "f.compute_root()\nw = f.in_(g)\nw.unroll(x)"),
        ("größe.after(sum#2)", "'größe'.after('sum#2')"),
    ],
)
def test_halides_own_spellings(written, meant):
    assert str(Schedule.parse(written)) == f"# schedopt schedule 1\n{meant}\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# schedopt schedule 4\nf.compute_root()", "line 1: this is version 4"),
        ("\n\nf.vectorise(x)", "line 3: .*did you mean vectorize"),
        ("f.split(x, 8)", r"line 1: .*split\(var, new_var, new_var, number, \[tail\]\)"),
        ("f.specialize(f.extent(0) % 4 == 1)", "a remainder must be of a positive number and equal 0"),
        ("f.specialize(size % 0 == 0)", "a remainder must be of a positive number"),
        ("f.unroll(x, 2, Guard)", "tail is one of Auto, RoundUp, GuardWithIf"),
        ("f.unroll(x, 2.5)", "not a whole number"),
        ("f.unroll(x, 2 * 4)", "numbers are written out"),
        ("f.unroll(x, 4294967296)", "32-bit"),
        ("f.update(0).compute_root()", "applies to a whole Func"),
        ("f.compute_root()\nf.parallel(y\ng.compute_root()", "line 2: expected a comma or \\)"),
        ("f.compute_root", "expected \\("),
        ("compute_root()", "needs a Func before it"),
        ("g = f.compute_root()", "make a Func that can be named"),
        ("“f”.compute_root()", "straight quotes"),
    ],
)
def test_errors_name_the_line_and_the_way_out(text, message):
    with pytest.raises(ScheduleError, match=message):
        Schedule.parse(text)


def test_files_that_cannot_be_read(tmp_path):
    (tmp_path / "old.sched").write_bytes("f.compute_root()\n# größe".encode("cp1252"))
    with pytest.raises(ScheduleError, match=r"old.sched: line 2: .*UTF-8"):
        Schedule.load(tmp_path / "old.sched")
    with pytest.raises(ScheduleError, match="No such file"):
        Schedule.load(tmp_path / "none.sched")
    with pytest.raises(UsageError, match=r"Schedule\.load"):
        Schedule.parse(SAVED)
