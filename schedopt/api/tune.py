"""tune: picks among candidate plans by running them."""

import time
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from typing import Any

from rich.console import Console
from rich.progress import Progress

from schedopt.api.measure import check_run_options, job_for, measurement
from schedopt.api.plan import Plan
from schedopt.api.planning import plan_of, winner_of
from schedopt.api.schedule import directives_of
from schedopt.bridge.runtime.job import Job
from schedopt.bridge.runtime.runner import RunResult, run_jobs
from schedopt.driver.competition import Competition
from schedopt.driver.options import MOVES
from schedopt.errors import UsageError
from schedopt.moves.attempt import Attempt
from schedopt.moves.recompute.move import Recomputing
from schedopt.problem.problem import Problem
from schedopt.recursion import deep

_CLEAR_GAIN = 0.97  # a smaller one is noise, and the cost model's choice stands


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
) -> Plan:
    """Runs up to `candidates` plans within `seconds`, and returns the fastest that fits, with `measured` set.

    `executor` does the runs, each of which starts a child process; by default they take turns on this machine.
    If none finishes in time, the cost model's choice is returned unmeasured. With `moves=None`, every move takes part.
    """
    check_run_options(None, seconds)
    if not isinstance(candidates, int) or candidates < 1:
        raise UsageError(f"candidates should be a whole number of at least 1, not {candidates!r}")
    deadline = time.monotonic() + seconds
    problem = Problem(pipeline, sizes, params, target, threads, directives_of(schedule))
    search = Competition(problem, memory_limit, MOVES if moves is None else moves, 0.0, effort)
    plans: list[Plan] = []
    for attempt in _contenders(search):
        plan = plan_of(search, attempt)
        if search.fits(attempt) and all(plan.schedule != other.schedule for other in plans):
            plans.append(plan)
        if len(plans) == candidates or time.monotonic() > deadline - seconds * 2 / 3:
            break
    with ThreadPoolExecutor(max_workers=1) as local:
        _run_all(plans, executor or local, deadline, progress)
    return _fastest(plans)


def _contenders(search: Competition) -> Iterator[Attempt]:
    yield winner_of(search)
    if search.baseline is search.baseline.problem.given:
        yield search.reordered
    if "place" in search.allowed:
        yield from search.placing.alternatives(search.limit)
    if "recompute" in search.allowed and search.limit is not None:
        yield Recomputing(search.first, search.effort).within(search.limit)


def _run_all(plans: list[Plan], executor: Executor, deadline: float, show: bool) -> None:
    # Workers on other machines have their own monotonic clocks.
    until = time.time() + deadline - time.monotonic()
    futures: dict[Future[RunResult], Plan] = {
        executor.submit(run_until, job_for(plan.candidate, plan.after), until): plan for plan in plans
    }
    with Progress(console=Console(stderr=True), disable=not show, transient=True) as bar:
        task = bar.add_task("Running candidates", total=len(plans))
        while futures and (left := deadline - time.monotonic()) > 0:
            for future in wait(futures, left, "FIRST_COMPLETED").done:
                plan, outcome = futures.pop(future), future.result()
                plan.measured = None if outcome.error else measurement(outcome, plan.after)
                bar.advance(task)
    for future in futures:
        future.cancel()


def run_until(job: Job, until: float) -> RunResult:
    return run_jobs({"": job}, max(0.0, until - time.time()))[""]


def _fastest(plans: list[Plan]) -> Plan:
    timed = {
        index: min(plan.measured.times) * (_CLEAR_GAIN if index == 0 else 1)
        for index, plan in enumerate(plans)
        if plan.measured and (plan.memory_limit is None or plan.measured.peak_bytes <= plan.memory_limit)
    }
    best = plans[min(timed, key=timed.__getitem__, default=0)]
    verdict = f"the fastest of {len(timed)} plans that were run: {best.measured}"
    best.notes = (*best.notes, verdict if timed else "no run finished in time, so this is the cost model's choice")
    return best
