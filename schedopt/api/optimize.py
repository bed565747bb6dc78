"""optimize_schedule: read, model, search, schedule, apply, check."""

from collections.abc import Iterable
from typing import Any

from schedopt.api.moves import Moves
from schedopt.api.plan import Plan
from schedopt.api.recursion import deep
from schedopt.api.study import Study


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
    return plan_for(Study(pipeline, sizes, params, target, threads, schedule), memory_limit, moves, locality, effort)


@deep
def plan_for(
    study: Study, memory_limit: int | str | None, moves: Iterable[str] | None, locality: float, effort: float
) -> Plan:
    search = Moves(study, memory_limit, moves, locality, effort)
    return search.plan(search.best())
