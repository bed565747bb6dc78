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
from schedopt.solvers.tightening import Shot, tightened


def fit_arena(first: Competition) -> tuple[Attempt, Arena]:
    """Returns the first plan that fits `first`'s limit, or else the smallest."""

    def aim_at(aim: int) -> Shot[tuple[Attempt, Arena]]:
        competition = (
            first if aim == first.limit else Competition(first.problem, replace(first.options, memory_limit=aim))
        )
        attempt, arena = without_holes(competition.best(at_any_cost=True))
        return Shot((attempt, arena), attempt.peak, arena.total_bytes)

    return without_holes(first.best()) if first.limit is None else tightened(first.limit, aim_at)
