"""Finds a schedule that takes less memory."""

import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache as once
from typing import Any

from schedopt.api.arguments import check_switch, problem_of
from schedopt.api.plan import Plan, noting_copies
from schedopt.api.schedule import Schedule
from schedopt.arena.fitting import fit_arena
from schedopt.bridge.serialized.snapshot import Snapshot
from schedopt.cache.folder import CacheEntry, CacheFolder
from schedopt.cache.key import key_of
from schedopt.driver.competition import Competition, ReplaceSchedule
from schedopt.driver.options import read_effort, read_locality, read_moves
from schedopt.errors import MemoryLimitError, UsageError
from schedopt.ir.arena import Arena
from schedopt.moves.attempt import Attempt
from schedopt.problem.problem import Candidate, Problem
from schedopt.recursion import deep
from schedopt.report.account import missed_by_arena, missed_limit
from schedopt.units import parse_limit

Folder = str | os.PathLike[str]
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
    cache: Folder | None = None,
    reassociate: bool = False,
    replace_schedule: ReplaceSchedule | str = "last resort",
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
    problem = problem_of(pipeline, sizes, params, target, threads, schedule)
    plan = plan_for(
        problem,
        memory_limit,
        moves,
        locality,
        effort,
        verify=verify,
        cache=cache,
        reassociate=reassociate,
        replace_schedule=replace_schedule,
        arena=arena,
    )
    return plan if isinstance(pipeline, Snapshot) else noting_copies(plan, problem)


@deep
def plan_for(
    problem: Problem,
    memory_limit: int | str | None = None,
    moves: Iterable[str] | None = None,
    locality: float = 0.0,
    effort: float = 1,
    *,
    verify: bool = False,
    cache: Folder | None = None,
    reassociate: bool = False,
    replace_schedule: ReplaceSchedule | str = "last resort",
    arena: bool = False,
) -> Plan:
    """Does what `optimize_schedule` does, for a Problem."""
    check_switch("verify", verify)
    check_switch("reassociate", reassociate)
    check_switch("arena", arena)
    # Each option is put in one form, so that 1MiB and 1048576 find the same entry in the cache.
    options: dict[str, Any] = {
        "memory_limit": _plain_limit(memory_limit),
        "moves": None if moves is None else sorted(read_moves(moves, is_scheduled=True, has_limit=False)),
        "locality": read_locality(locality),
        "effort": read_effort(effort),
        "verify": bool(verify),
        "reassociate": bool(reassociate),
        "replace_schedule": _when_to_replace(replace_schedule),
    }

    def under(limit: int | str | None) -> Competition:
        return Competition(problem, limit, **{name: value for name, value in options.items() if name != "memory_limit"})

    @once
    def search() -> _Found:
        competition = under(options["memory_limit"])
        return (competition, *fit_arena(competition, under)) if arena else (competition, competition.best(), None)

    asked = {**options, "arena": bool(arena)}
    plan = Plan.of(*search()) if cache is None else _through(CacheFolder(cache), problem, asked, search)
    if arena:
        check_arena(plan.arena, plan.memory_limit, plan)
    keeps_schedule = options["replace_schedule"] == ReplaceSchedule.NEVER or bool(problem.pinned)
    return within_limit(plan, bare_is_untried=problem.is_author_scheduled and keeps_schedule)


def _when_to_replace(choice: ReplaceSchedule | str) -> ReplaceSchedule:
    try:
        return ReplaceSchedule(choice)
    except ValueError:
        choices = ", ".join(repr(member.value) for member in ReplaceSchedule)
        raise UsageError(f"replace_schedule should be one of {choices}, not {choice!r}") from None


def _plain_limit(memory_limit: int | str | None) -> int | str | None:
    if memory_limit is None:
        return None
    in_bytes = parse_limit(memory_limit, 0)
    return memory_limit if isinstance(memory_limit, str) and "%" in memory_limit else in_bytes


def _through(folder: CacheFolder, problem: Problem, options: object, search: Callable[[], _Found]) -> Plan:
    """Returns the plan that the folder holds, or else searches and keeps the result, even if it misses its limit."""
    key = key_of(problem, options)
    if (entry := folder.read(key)) is None:
        plan = Plan.of(*search())
        record = replace(plan.record, flips=plan.flips, arena=plan.arena_or_obstacle)
        folder.write(key, CacheEntry(record, plan.schedule.directives, plan.schedule.made_for))
        return plan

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


def within_limit(plan: Plan, *, bare_is_untried: bool) -> Plan:
    """Returns `plan`, or raises MemoryLimitError if it misses its limit."""
    if plan.memory_limit is not None and plan.after.peak_bytes > plan.memory_limit:
        raise MemoryLimitError(missed_limit(plan, plan.memory_limit, bare_is_untried), plan)
    return plan
