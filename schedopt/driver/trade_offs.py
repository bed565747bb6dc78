"""The attempts that frontier and tune choose among, beyond the one that wins a competition."""

import math
from collections.abc import Iterator
from dataclasses import replace

from schedopt.driver.competition import Competition
from schedopt.moves.attempt import Attempt
from schedopt.moves.order.move import with_orders
from schedopt.moves.order.search import locality_trade_off
from schedopt.moves.recompute.move import RecomputeMove

_PLANS_PER_MOVE = 4  # each costs a lowering or two


def spread_of_peaks(competition: Competition) -> list[Attempt]:
    """Returns a few attempts from each allowed move, spaced from its fastest to its smallest."""
    effort = competition.effort
    count = max(2, round(_PLANS_PER_MOVE * effort))
    start = competition.reordered if competition.problem.is_author_scheduled else competition.first
    attempts = [start, *(_other_orders(start, effort, count) if competition.allowed else ())]
    if "recompute" in competition.allowed:
        attempts += RecomputeMove(start, effort).descent(count)
    if "place" in competition.allowed:
        attempts += competition.place_move.descent(count)
    return attempts


def runners_up(competition: Competition) -> Iterator[Attempt]:
    """Yields attempts that a run may show to be faster than the winner, the likeliest first."""
    if competition.baseline is competition.problem.given:
        yield competition.reordered
    if "place" in competition.allowed:
        yield from competition.place_move.alternatives(competition.limit)
    if "recompute" in competition.allowed and competition.limit is not None:
        yield RecomputeMove(competition.first, competition.effort).within(competition.limit)


def _other_orders(lowest: Attempt, effort: float, count: int) -> Iterator[Attempt]:
    """Yields up to `count` orders that give up some peak for a shorter reuse distance."""
    source, best = lowest.result.unordered, lowest.result.best
    options = locality_trade_off(source.levels, source.traces[0], source.problem.cases[0], best[0].orders, effort)[1:]
    for orders in options[:: -max(1, math.ceil(len(options) / count))]:
        yield replace(lowest, result=with_orders(source, orders, best, slack=math.inf))
