"""optimize_schedule: read, model, search, schedule, apply, check."""

from collections.abc import Iterable
from typing import Any

from schedopt.api.options import read_effort, read_locality, read_moves
from schedopt.api.ordered import ordered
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
) -> Plan:
    """Returns a plan that computes the same result in less memory. `pipeline` is never modified."""
    return plan_for(Study(pipeline, sizes, params, target, threads), memory_limit, moves, locality, effort)


@deep
def plan_for(
    study: Study, memory_limit: int | str | None, moves: Iterable[str] | None, locality: float, effort: float
) -> Plan:
    locality, effort = read_locality(locality), read_effort(effort)
    read_moves(moves, is_scheduled=study.graph.is_scheduled, has_limit=memory_limit is not None)
    return Plan(study.given, ordered(study.given, effort, locality))
