"""Searches for the fastest plan by running candidates."""

import os
import signal
import time
import warnings
from collections.abc import Iterable
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any

from schedopt.api.arguments import problem_of
from schedopt.api.optimize import within_limit
from schedopt.api.plan import Plan, noting_copies
from schedopt.api.targets import runnable_target
from schedopt.driver.measuring import check_count, check_seconds
from schedopt.errors import SchedoptWarning, UsageError
from schedopt.problem.options import LAST_RESORT, MOVES, Options, check_switch
from schedopt.problem.problem import Problem
from schedopt.recursion import deep
from schedopt.tuning.competing import OpenCompetition
from schedopt.tuning.final import Final
from schedopt.tuning.judge import Judge
from schedopt.tuning.progress import Display
from schedopt.tuning.records import RecordFile, problem_hash
from schedopt.tuning.tuner import Tuner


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
    cache: str | os.PathLike[str] | None = None,
    progress: bool = True,
    verify: bool = True,
    reassociate: bool = False,
    replace_schedule: str = LAST_RESORT,
) -> Plan:
    """Runs plans for about `seconds`, or up to `candidates` of them, and returns the fastest that fits.

    That is the untuned plan, unless another is clearly faster in a rematch. Ctrl-C goes straight to the rematch.
    The plan's `measured` and `tuning` hold the times, and are None if no run succeeded. Its notes say why any failed.

    Runs are kept in the folder `cache`, and a later call goes on from them. `executor` spreads them over its workers.
    The other arguments are those of optimize_schedule, except that with `moves=None` every move takes part.
    """
    options = Options(memory_limit, moves, 0.0, effort, verify, reassociate, replace_schedule, cache=cache)
    if isinstance(executor, type) or not (executor is None or hasattr(executor, "submit")):
        raise UsageError(f"executor should be a concurrent.futures.Executor, not {executor!r}")
    problem = problem_of(pipeline, sizes, params, target, threads, schedule)
    return noting_copies(tuned_plan(problem, options, seconds, candidates, executor, progress), problem)


@deep
def tuned_plan(
    problem: Problem,
    options: Options,
    seconds: float,
    candidates: int | None = None,
    executor: Executor | None = None,
    progress: bool = True,
) -> Plan:
    """Does what `tune` does, for a Problem."""
    check_seconds("seconds", seconds)
    if candidates is not None:
        check_count("candidates", candidates)
    check_switch("progress", progress)
    if executor is None:
        runnable_target(problem.target)
    deadline, moves = time.monotonic() + seconds, MOVES if options.moves is None else options.moves
    file = None if options.cache is None else RecordFile(options.cache, problem_hash(problem, options.reassociate))
    with Display(seconds, is_shown=progress) as display, Judge(executor) as judge:
        display.doing("finding the untuned plan")
        competition = OpenCompetition(problem, replace(options, moves=moves, verify=False))
        favourite = competition.best(at_any_cost=True)
        if not competition.fits(favourite):
            within_limit(Plan.of(competition, favourite), problem, options)
        tuner = Tuner(competition, favourite, judge, file, deadline, seconds)
        final = Final(tuner, options.verify)
        try:
            tuner.run(candidates, final.seconds_needed, display)
        except (KeyboardInterrupt, SystemExit) as stop:  # The command line turns Ctrl-C into SystemExit.
            if isinstance(stop, SystemExit) and stop.code != 128 + signal.SIGINT:
                raise
            display.tell("Interrupted. Checking the best plan so far; press Ctrl-C again to give up.")
        display.doing("timing the best again, and verifying it")
        winner, tuning, notes = final.outcome()
    plan = Plan.of(competition, winner)
    within_limit(plan, problem, options)  # Verifying may have taken the untuned plan back.
    plan.measured, plan.tuning, plan.notes = tuning.after if tuning else None, tuning, (*plan.notes, *notes)
    if problem.is_author_scheduled and options.replace_schedule == LAST_RESORT and not plan.replaces_schedule:
        plan.notes += ("this builds on the pipeline's own schedule; replace_schedule='if faster' tries whole new ones",)
    if tuner.failures and not tuning:
        warnings.warn("; ".join(notes), SchedoptWarning, stacklevel=5)
    return plan
