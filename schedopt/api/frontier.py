"""frontier: the plans that no other beats on peak, locality and work at once."""

from collections.abc import Iterable, Sequence
from typing import Any

from schedopt.api.options import read_effort, read_moves
from schedopt.api.ordered import ordered, with_orders
from schedopt.api.plan import Plan
from schedopt.api.recursion import deep
from schedopt.api.study import Study
from schedopt.search.reorder import locality_trade_off

_ORDERS_SHOWN = 6  # each costs a lowering


@deep
def frontier(
    pipeline: object,
    sizes: Any = None,
    params: Any = None,
    target: object = None,
    threads: int | None = None,
    moves: Iterable[str] | None = None,
    effort: float = 1,
) -> list[Plan]:
    """Lowest peak first."""
    return frontier_of(Study(pipeline, sizes, params, target, threads), moves, effort)


@deep
def frontier_of(study: Study, moves: Iterable[str] | None, effort: float) -> list[Plan]:
    effort = read_effort(effort)
    read_moves(moves, is_scheduled=study.graph.is_scheduled, has_limit=False)
    given = study.given
    lowest = ordered(given, effort)
    options = locality_trade_off(given.levels, given.traces[0], study.cases[0], lowest.best[0].orders, effort)[1:]
    options = options[:: -max(1, -(-len(options) // _ORDERS_SHOWN))]
    results = [lowest, *(with_orders(given, orders, lowest.best, slack=float("inf")) for orders in options)]
    return undominated([Plan(given, result) for result in results])


def undominated(plans: Sequence[Plan]) -> list[Plan]:
    def costs(plan: Plan) -> tuple[float, ...]:
        return plan.after.peak_bytes, plan.after.work, plan.after.reuse_distance

    kept: list[Plan] = []
    for plan in sorted(plans, key=costs):
        if not any(all(old <= new for old, new in zip(costs(other), costs(plan), strict=True)) for other in kept):
            kept.append(plan)
    return kept
