"""frontier: the plans that no other beats on peak, locality and work at once."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from schedopt.api.plan import Plan
from schedopt.api.planning import plan_of
from schedopt.api.schedule import directives_of
from schedopt.driver.competition import Competition
from schedopt.driver.options import MOVES
from schedopt.moves.attempt import Attempt
from schedopt.moves.order.move import with_orders
from schedopt.moves.order.search import locality_trade_off
from schedopt.moves.recompute.move import Recomputing
from schedopt.problem.problem import Problem
from schedopt.recursion import deep

_PLANS_PER_MOVE = 4  # each costs a lowering or two


@deep
def frontier(
    pipeline: object,
    sizes: Any = None,
    params: Any = None,
    target: object = None,
    threads: int | None = None,
    moves: Iterable[str] | None = None,
    effort: float = 1,
    schedule: object = None,
) -> list[Plan]:
    """Lowest peak first. With `moves=None`, every move takes part."""
    return frontier_of(Problem(pipeline, sizes, params, target, threads, directives_of(schedule)), moves, effort)


@deep
def frontier_of(problem: Problem, moves: Iterable[str] | None, effort: float) -> list[Plan]:
    search = Competition(problem, None, MOVES if moves is None else moves, 0.0, effort)
    count = max(2, round(_PLANS_PER_MOVE * search.effort))
    start = search.reordered if problem.is_author_scheduled else search.first
    attempts = [start, *(_other_orders(start, search.effort, count) if search.allowed else ())]
    if "recompute" in search.allowed:
        attempts += Recomputing(start, search.effort).descent(count)
    if "place" in search.allowed:
        attempts += search.placing.descent(count)
    return undominated([plan_of(search, attempt) for attempt in attempts])


def _other_orders(lowest: Attempt, effort: float, count: int) -> Iterator[Attempt]:
    source, best = lowest.result.unordered, lowest.result.best
    options = locality_trade_off(source.levels, source.traces[0], source.problem.cases[0], best[0].orders, effort)[1:]
    for orders in options[:: -max(1, math.ceil(len(options) / count))]:
        yield replace(lowest, result=with_orders(source, orders, best, slack=math.inf))


def undominated(plans: Sequence[Plan]) -> list[Plan]:
    def costs(plan: Plan) -> tuple[float, ...]:
        return plan.after.peak_bytes, plan.after.work, plan.after.reuse_distance

    kept: list[Plan] = []
    for plan in sorted(plans, key=costs):
        if not any(all(old <= new for old, new in zip(costs(other), costs(plan), strict=True)) for other in kept):
            kept.append(plan)
    return kept
