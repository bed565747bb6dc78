"""The schedules that `compare` knows by name."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial

from schedopt.api.optimize import plan_for
from schedopt.api.schedule import Schedule, resolved
from schedopt.bridge.runtime.autoschedulers import AUTOSCHEDULERS, autoscheduled
from schedopt.cli.source import Source
from schedopt.driver.comparison import Maker, compare
from schedopt.errors import UsageError
from schedopt.problem.options import Options
from schedopt.problem.problem import Candidate, Problem
from schedopt.recursion import deep
from schedopt.results.comparison import Row


def first_saved(names: Sequence[str]) -> Schedule | None:
    """Returns the first of the .sched files among `names` that says what it was made for."""
    saved = (Schedule.load(name) for name in names if name.lower().endswith(".sched"))
    return next((schedule for schedule in saved if schedule.made_for), None)


@deep
def compare_named(
    source: Source,
    names: Sequence[str],
    options: Options,
    timeout: float,
    runs: int | None,
    progress: Callable[[str], None],
) -> list[list[Row]]:
    """Runs the named schedules side by side, and returns the rows of each size."""
    named = makers(source, names, options, timeout)
    source.bind_photo()
    rows = compare(named, timeout, runs, progress)
    return [rows[start : start + len(named)] for start in range(0, len(rows), len(named))]


def makers(source: Source, names: Sequence[str], options: Options, timeout: float) -> dict[str, Maker]:
    """Returns a function that makes each named schedule. With no names, these are the baseline and our plan.

    `timeout` is the seconds that each of Halide's autoschedulers may take.
    """

    @cache
    def written() -> Problem:
        """Returns the pipeline as written. It may need the largest inputs, so every schedule takes its sizes."""
        problem = source.problem(source.snapshot)
        source.fit_images(problem.cases[0])
        return problem

    @cache
    def searched() -> Problem:
        if source.base is source.snapshot and source.schedule is None:
            return written()
        cases, problem = written().cases, source.problem()
        problem.cases = cases
        return problem

    bare = cache(lambda: written().beside(source.snapshot.unscheduled()))

    def theirs(name: str) -> Candidate:
        snapshot = autoscheduled(bare().snapshot, name, bare().cases[0], bare().target, timeout)
        return bare().beside(snapshot).given

    def from_file(name: str) -> Candidate:
        schedule = Schedule.load(name)
        base = schedule.base_of(source.base)
        return written().beside(base).given.extended(resolved(schedule, base, target=written().target))

    variants = list(source.example.variants) if source.example else []
    expert = ["expert"] if source.example and source.example.expert_schedule else []
    known: dict[str, Maker] = {
        "given": lambda: written().given,
        "optimized": lambda: plan_for(searched(), options),
        "reordered": lambda: plan_for(written(), replace(options, memory_limit=None, moves="order")),
        "auto": lambda: plan_for(bare(), replace(options, moves=None)),
        "root": lambda: bare().reference,
        **{name: partial(theirs, name) for name in AUTOSCHEDULERS},
        **{name: partial(lambda name: source.problem(source.variant(name)).given, name) for name in variants + expert},
    }
    chosen = {}
    for name in names or [baseline_name(source), "optimized", *variants]:
        if name.lower() in known:
            chosen[name.lower()] = known[name.lower()]
        elif name.lower().endswith(".sched"):
            chosen[name] = partial(from_file, name)
        else:
            raise UsageError(f"there is no schedule {name!r}; choose among {', '.join(known)}, or name a .sched file")
    return chosen


@deep
def baseline_name(source: Source) -> str:
    """Returns the schedule to compare against. A pipeline with none gets "root", since inlined it may never finish."""
    return "given" if source.snapshot.graph.is_scheduled else "root"
