"""optimize_schedule: read, model, search, schedule, apply, check."""

from collections.abc import Iterable
from typing import Any

from schedopt.api.plan import Plan
from schedopt.api.planning import plan_of, winner_of
from schedopt.api.schedule import directives_of
from schedopt.driver.competition import Competition
from schedopt.problem.problem import Problem
from schedopt.recursion import deep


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
) -> Plan:
    """Returns a plan that computes the same result in less memory. `pipeline` is never modified.

    With `moves=None`, a pipeline that has a schedule is only reordered, unless a `memory_limit` needs more; one with
    no schedule gets a whole one. `schedule` is a partial Schedule, or its text, that the plan keeps.
    Raises MemoryLimitError if no plan is found that fits.
    """
    return plan_for(
        Problem(pipeline, sizes, params, target, threads, directives_of(schedule)),
        memory_limit,
        moves,
        locality,
        effort,
    )


@deep
def plan_for(
    problem: Problem, memory_limit: int | str | None, moves: Iterable[str] | None, locality: float, effort: float
) -> Plan:
    search = Competition(problem, memory_limit, moves, locality, effort)
    return plan_of(search, winner_of(search))
