"""What memory costs in time: the attempts that a frontier is drawn from, and the price of a limit."""

import math
from collections.abc import Iterator
from dataclasses import replace

from schedopt.driver.competition import Competition
from schedopt.moves.attempt import Attempt
from schedopt.moves.order.move import with_orders
from schedopt.moves.order.search import locality_trade_off
from schedopt.moves.place.move import RESTRICTIONS
from schedopt.moves.recompute.move import RecomputeMove

_PLANS_PER_MOVE = 4  # each costs a lowering or two
_MUCH_SLOWER, _ABOUT_AS_FAST = 1.5, 1.2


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


def cost_of_the_limit(competition: Competition, attempt: Attempt) -> Iterator[str]:
    """Yields a note if the limit has made `attempt` much slower than the plan that no limit binds."""
    if competition.limit is None or not competition.fits(attempt) or competition.fits(free := competition.first):
        return
    if attempt.cycles > _MUCH_SLOWER * free.cycles > 0 and math.isfinite(attempt.cycles):
        yield (
            f"the limit makes this plan a predicted {attempt.cycles / free.cycles:.1f}x slower than it would be "
            f"without one; the speed comes back at a limit of {_limit_that_costs_little(competition)}"
        )


def _limit_that_costs_little(competition: Competition) -> str:
    """Reads a limit from the placements that the search has already priced, and lowers one plan to be sure of it."""
    assert competition.limit is not None
    free = competition.first
    found = enough = _round_limit(free.peak)
    if "place" in competition.allowed:
        move = competition.place_move
        slowest = math.sqrt(_ABOUT_AS_FAST) * move.proposal(RESTRICTIONS[0], free.peak).cycles
        while competition.limit < (lower := _round_limit(found[0] * 2 // 3))[0] < found[0]:
            proposal = move.proposal(RESTRICTIONS[0], lower[0])
            if proposal.peak > lower[0] or proposal.cycles > slowest:
                break
            found = lower
        if found != enough:
            checked = move.within(found[0])
            if checked.peak > found[0] or checked.cycles > _ABOUT_AS_FAST * free.cycles:
                found = enough
    return found[1]


def _round_limit(least: int) -> tuple[int, str]:
    """Returns a limit that is no lower and is short to type, in bytes and as text."""
    power = max(1, min(3, (least // 10).bit_length() // 10))
    count = -(-least // 1024**power)
    return count * 1024**power, f"{count}{'KMG'[power - 1]}iB"


def _other_orders(lowest: Attempt, effort: float, count: int) -> Iterator[Attempt]:
    """Yields up to `count` orders that give up some peak for a shorter reuse distance."""
    source, best = lowest.result.unordered, lowest.result.best
    options = locality_trade_off(source.levels, source.traces[0], source.problem.cases[0], best[0].orders, effort)[1:]
    for orders in options[:: -max(1, math.ceil(len(options) / count))]:
        yield replace(lowest, result=with_orders(source, orders, best, slack=math.inf))
