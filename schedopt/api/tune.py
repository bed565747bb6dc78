"""Picks among candidate plans by running them."""

import time
import warnings
from collections.abc import Iterable
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any

from rich.console import Console
from rich.progress import Progress

from schedopt.api.arguments import problem_of
from schedopt.api.optimize import within_limit
from schedopt.api.plan import Plan, noting_copies
from schedopt.api.targets import runnable_target
from schedopt.driver.competition import Competition
from schedopt.driver.measuring import check_count, check_seconds
from schedopt.driver.tournament import Tournament
from schedopt.errors import SchedoptWarning, UsageError
from schedopt.problem.options import MOVES, Options, check_switch
from schedopt.recursion import deep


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
    candidates: int | None = None,
    executor: Executor | None = None,
    progress: bool = True,
    verify: bool = False,
    reassociate: bool = False,
) -> Plan:
    """Runs plans for `seconds`, or up to `candidates` of them, and returns the fastest that fits, with `measured` set.

    `executor` does the runs, each of which starts a child process; by default they take turns on this machine.
    The plan's notes say why any run failed. If none succeeds, the cost model's choice is returned unmeasured.
    The other arguments are those of optimize_schedule, except that with `moves=None` every move takes part.
    """
    check_seconds("seconds", seconds)
    if candidates is not None:
        check_count("candidates", candidates)
    check_switch("progress", progress)
    options = Options(memory_limit, MOVES if moves is None else moves, 0.0, effort, verify, reassociate)
    if executor is None:
        runnable_target(target)
    elif isinstance(executor, type) or not hasattr(executor, "submit"):
        raise UsageError(f"executor should be a concurrent.futures.Executor, not {executor!r}")
    deadline = time.monotonic() + seconds
    problem = problem_of(pipeline, sizes, params, target, threads, schedule)
    competition = Competition(problem, options)
    favourite = competition.best(at_any_cost=True)
    within_limit(Plan.of(competition, favourite), problem, options)
    bar = Progress(console=Console(stderr=True), disable=not progress, transient=True)
    with ThreadPoolExecutor(max_workers=1) as local, bar:
        task = bar.add_task("Running candidates", total=candidates)
        tournament = Tournament(competition, favourite, executor or local, deadline, lambda: bar.advance(task))
        winner, measured = tournament.run(candidates)
    plan, notes = Plan.of(competition, winner), tournament.notes(measured)
    plan.measured, plan.notes = measured, (*plan.notes, *notes)
    if tournament.failures and not measured:
        warnings.warn("; ".join(notes), SchedoptWarning, stacklevel=3)
    return noting_copies(plan, problem)
