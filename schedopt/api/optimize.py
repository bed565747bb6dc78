"""Finds a schedule that takes less memory."""

import os
import warnings
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache as once
from typing import Any

from schedopt.api.arguments import problem_of
from schedopt.api.plan import Plan, noting_copies
from schedopt.api.schedule import Schedule
from schedopt.arena.fitting import fit_arena
from schedopt.bridge.serialized.snapshot import Snapshot
from schedopt.cache.folder import CacheEntry, CacheFolder
from schedopt.cache.key import key_of
from schedopt.driver.competition import Competition
from schedopt.errors import MemoryLimitError, SchedoptWarning
from schedopt.ir.arena import Arena
from schedopt.moves.attempt import Attempt
from schedopt.problem.options import LAST_RESORT, NEVER, Options
from schedopt.problem.problem import Candidate, Problem
from schedopt.recursion import deep
from schedopt.report.account import missed_by_arena, missed_limit

_Found = tuple[Competition, Attempt, Arena | None]


@deep
def optimize_schedule(
    pipeline: object,
    sizes: Any = None,
    params: Any = None,
    target: object = None,
    threads: int | None = None,
    memory_limit: int | str | None = None,
    moves: Iterable[str] | None = None,
    locality: float = 0.0,
    effort: float = 1,
    schedule: object = None,
    *,
    verify: bool = False,
    cache: str | os.PathLike[str] | None = None,
    reassociate: bool = False,
    replace_schedule: str = LAST_RESORT,
    arena: bool = False,
) -> Plan:
    """Returns a plan that computes the same result in less memory. `pipeline` is never modified.

    With `moves=None`, a pipeline that has a schedule is only reordered, unless a `memory_limit` needs more; one with
    no schedule gets a whole one. `schedule` is a partial Schedule, or its text, that the plan keeps. With `verify`,
    the plan is run beside the pipeline as written, and whatever changes the result is taken back. `cache` is a folder
    in which plans are kept for later calls. With `reassociate`, float sums may be taken in another order.

    `replace_schedule` says when a limit may be met by a whole new schedule in place of the author's: "never",
    "last resort" or "if faster". With `arena`, the limit is on the plan's arena and its stack together.
    Raises MemoryLimitError if no plan is found that fits.
    """
    options = Options(memory_limit, moves, locality, effort, verify, reassociate, replace_schedule, arena, cache)
    problem = problem_of(pipeline, sizes, params, target, threads, schedule)
    plan = plan_for(problem, options)
    return plan if isinstance(pipeline, Snapshot) else noting_copies(plan, problem)


@deep
def plan_for(problem: Problem, options: Options) -> Plan:
    """Does what `optimize_schedule` does, for a Problem."""

    @once
    def search() -> _Found:
        competition = Competition(problem, options)
        if options.arena:
            return competition, *fit_arena(competition)
        return competition, competition.best(at_any_cost=True), None

    folder = None if options.cache is None else CacheFolder(options.cache)
    plan = _through(folder, problem, options, search) if folder else Plan.of(*search())
    if options.arena:
        check_arena(plan.arena, plan.memory_limit, plan)
    return within_limit(plan, problem, options)


def _through(folder: CacheFolder, problem: Problem, options: Options, search: Callable[[], _Found]) -> Plan:
    """Returns the plan that the folder holds, or else searches and keeps the result, even if it misses its limit."""
    key = key_of(problem, options)
    if (entry := folder.read(key)) is None:
        plan = Plan.of(*search())
        record = replace(plan.record, flips=plan.flips, arena=plan.arena_or_obstacle)
        folder.write(key, CacheEntry(record, plan.schedule.directives, plan.schedule.made_for))
        return plan

    for message in () if problem.assumptions else entry.record.assumptions:
        warnings.warn(message, SchedoptWarning, stacklevel=2)

    def candidate() -> Candidate:
        if not entry.record.replaces_schedule:
            return Candidate(problem, entry.directives)
        problem.cases = [item.case for item in entry.record.cases]  # This saves lowering the author's schedule.
        return Candidate(problem.bare, entry.directives)

    return Plan(
        entry.record,
        Schedule(entry.directives, entry.made_for),
        candidate,
        lambda: search()[1].result,  # Only a dispatcher needs the other orders that the search met.
    )


def check_arena(arena: Arena | None, limit: int | None, plan: Plan | None = None) -> None:
    """Raises MemoryLimitError if the arena and the stack together miss the limit."""
    if arena and limit is not None and arena.total_bytes > limit:
        raise MemoryLimitError(missed_by_arena(arena, limit), plan)


def within_limit(plan: Plan, problem: Problem, options: Options) -> Plan:
    """Returns `plan`, or raises MemoryLimitError if it misses its limit."""
    if plan.memory_limit is not None and plan.after.peak_bytes > plan.memory_limit:
        bare_is_untried = problem.is_author_scheduled and (options.replace_schedule == NEVER or bool(problem.pinned))
        raise MemoryLimitError(missed_limit(plan, plan.memory_limit, bare_is_untried), plan)
    return plan
