"""Picks among candidate plans by running them."""

import time
import warnings
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any

from rich.console import Console
from rich.progress import Progress

from schedopt.api.arguments import check_switch, problem_of
from schedopt.api.optimize import within_limit
from schedopt.api.plan import Plan, noting_copies
from schedopt.api.targets import runnable_target
from schedopt.driver.competition import Competition
from schedopt.driver.measuring import check_count, check_seconds, measured_on
from schedopt.driver.options import MOVES
from schedopt.driver.trade_offs import runners_up
from schedopt.errors import RunError, SchedoptWarning, UsageError
from schedopt.recursion import deep
from schedopt.results.measurement import Measurement

_CLEAR_GAIN = 0.97  # A smaller gain is noise, and the cost model's choice stands.
_SEARCH_SHARE = 1 / 3  # of the time; the rest is for runs


@deep
def tune(
    pipeline: object,
    sizes: Any = None,
    params: Any = None,
    target: object = None,
    threads: int | None = None,
    memory_limit: int | str | None = None,
    moves: Iterable[str] | None = None,
    effort: float = 1,
    schedule: object = None,
    *,
    seconds: float = 60.0,
    candidates: int = 6,
    executor: Executor | None = None,
    progress: bool = True,
    verify: bool = False,
    reassociate: bool = False,
) -> Plan:
    """Runs up to `candidates` plans within `seconds`, and returns the fastest that fits, with `measured` set.

    `executor` does the runs, each of which starts a child process; by default they take turns on this machine.
    The plan's notes say why any run failed. If none succeeds, the cost model's choice is returned unmeasured.
    The other arguments are those of optimize_schedule, except that with `moves=None` every move takes part.
    """
    check_seconds("seconds", seconds)
    check_count("candidates", candidates)
    for name, switch in {"progress": progress, "verify": verify, "reassociate": reassociate}.items():
        check_switch(name, switch)
    if executor is None:
        runnable_target(target)
    elif isinstance(executor, type) or not hasattr(executor, "submit"):
        raise UsageError(f"executor should be a concurrent.futures.Executor, not {executor!r}")
    started = time.monotonic()
    problem = problem_of(pipeline, sizes, params, target, threads, schedule)
    competition = Competition(
        problem, memory_limit, MOVES if moves is None else moves, 0.0, effort, verify=verify, reassociate=reassociate
    )
    bare_is_untried = problem.is_author_scheduled and bool(problem.pinned)
    plans = [within_limit(Plan.of(competition, competition.best()), bare_is_untried=bare_is_untried)]
    others = runners_up(competition)
    while len(plans) < candidates and time.monotonic() < started + seconds * _SEARCH_SHARE:
        if (attempt := next(others, None)) is None:
            break
        plan = Plan.of(competition, attempt)
        if competition.fits(attempt) and all(plan.schedule != other.schedule for other in plans):
            plans.append(plan)
    bar = Progress(console=Console(stderr=True), disable=not progress, transient=True)
    with ThreadPoolExecutor(max_workers=1) as local, bar:
        task, left = bar.add_task("Running candidates", total=len(plans)), started + seconds - time.monotonic()
        ended = measured_on(executor or local, [plan.candidate for plan in plans], left, lambda: bar.advance(task))
    return noting_copies(_fastest(plans, ended, verify), problem)


def _fastest(plans: Sequence[Plan], ended: Mapping[int, Measurement | RunError], verify: bool) -> Plan:
    """Returns the fastest plan that ran within its limit, or else the first, with notes on how the runs went."""
    times: dict[int, float] = {}
    failures: dict[str, list[int]] = {}
    for index, outcome in sorted(ended.items()):
        limit = plans[index].memory_limit
        if isinstance(outcome, RunError):
            failures.setdefault(str(outcome), []).append(index)
        elif limit is not None and outcome.peak_bytes > limit:
            failures.setdefault("the measured peak was above the limit", []).append(index)
        else:
            plans[index].measured = outcome
            times[index] = min(outcome.times) * (_CLEAR_GAIN if index == 0 else 1)
    for index in [*sorted(times, key=times.__getitem__), 0]:
        best = plans[index]
        try:
            best.notes = (*best.notes, *(best.verify() if verify and index else ()))  # The first has been verified.
            break
        except RunError as error:
            del times[index]
            failures.setdefault(str(error), []).append(index)
    notes = [f"{len(failed)} of {len(plans)} runs failed: {reason}" for reason, failed in failures.items()]
    if times:
        notes.insert(0, f"the fastest of {len(times)} plans that were run: {best.measured}")
    else:
        notes.insert(0, f"no run {'succeeded' if failures else 'finished in time'}, so this is the cost model's choice")
    if failures and not times:
        warnings.warn("; ".join(notes), SchedoptWarning, stacklevel=4)
    best.notes = (*best.notes, *notes)
    return best
