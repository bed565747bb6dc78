"""Finds a plan whose arena and stack together meet a memory limit.

The search knows only the peak. The arena may be larger, because of alignment, holes, and Params that need more at the
ends of their ranges, and the stack is counted whole. So a plan is made and packed, and if it misses the limit, it is
made again under a limit that is tighter by as much.
"""

from dataclasses import replace

from schedopt.arena.holes import without_holes
from schedopt.driver.competition import Competition
from schedopt.ir.arena import Arena
from schedopt.moves.attempt import Attempt

_ROUNDS = 6


def fit_arena(first: Competition) -> tuple[Attempt, Arena]:
    """Returns the first plan that fits `first`'s limit, or else the smallest."""
    competition, tried = first, []
    for _ in range(_ROUNDS):
        attempt, arena = without_holes(competition.best())
        if first.limit is None or arena.total_bytes <= first.limit:
            return attempt, arena
        tried.append((attempt, arena))
        if not competition.fits(attempt) or attempt.peak <= 1:
            break
        aim = max(1, min(attempt.peak - 1, attempt.peak * first.limit // arena.total_bytes))
        competition = Competition(first.problem, replace(first.options, memory_limit=aim))
    return min(tried, key=lambda pair: pair[1].total_bytes)
