"""The placement search: one loop over one pool of schedules, within one budget. It knows no rule by name.

while there is a step to take:
    if a smaller schedule could win:    sweep all the sites at once, with dearer memory
    else:                               take the best of the beam, and judge each neighbour of it as a whole
"""

import gc
import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, cached_property

from schedopt.moves.place.decisions import Decisions
from schedopt.moves.place.grouping import Grouping, Proposal
from schedopt.moves.place.pool import Pool
from schedopt.moves.place.rules import ALL
from schedopt.moves.place.space import Space
from schedopt.moves.place.sweep import Sweep

_BUDGET = 3400  # See `Space.work`. Only sweeps that a limit needs go beyond it.
_SWEEPS_SHARE, _BEAM_SHARE = 0.7, 0.5  # of the budget, at most
_THOROUGH_SHARE = 0.4  # Until so much of it is spent, sweeps are thorough, and one may start from the other end.
_WORK_FOR_A_FUNC = 0.02  # of each schedule that is judged as a whole
_PATIENCE = 10  # In this many sweeps with no lower peak, the prices grow sixty thousand times.
_MOST_SWEEPS = 150


class Search:
    def __init__(self, space: Space, effort: float) -> None:
        self.space, self._effort, self._budget = space, effort, effort * _BUDGET
        self._swept: list[tuple[float, Grouping]] = []  # each with the work that had been done by its end
        self._sweeps, self._grouping, self.best = self._sweep(), cache(self._group), cache(self._best)

    def _best(self, limit: int | None) -> Proposal:
        """Returns the fastest that fits, or the smallest found if none does."""
        pool = Pool(limit)
        with _no_collections():
            for grouping in self.descent(_SWEEPS_SHARE * self._budget if limit is None else math.inf):
                pool.add(grouping, is_swept=True)
                if not pool.wants_smaller():
                    break
            for grouping in self._from_the_other_end:
                pool.add(grouping, is_swept=True)
            spent = self.space.work if limit is None else self._swept[0][0]
            end = self.space.work + min(_BEAM_SHARE * self._budget, self._budget - spent)
            while self.space.work < end and (start := pool.next_start()):
                for neighbour in self._neighbours(start):
                    if self.space.work >= end:
                        break
                    if neighbour not in pool and (judged := self._grouping(neighbour)):
                        pool.add(judged)
                        end -= _WORK_FOR_A_FUNC * len(neighbour.funcs)
            return pool.winner()

    def descent(self, budget: float = math.inf) -> Iterator[Grouping]:
        """Yields the fastest that a sweep finds, and then each with a lower peak. They do not depend on any limit.

        No further sweep starts once the search has done `budget` work.
        """
        for work, grouping in list(self._swept):
            yield grouping
            if work > budget:
                return
        while self.space.work <= budget and (found := next(self._sweeps, None)):
            if not self._swept or found.peak < self._swept[-1][1].peak:
                self._swept.append((self.space.work, found))
                yield found

    def _sweep(self) -> Iterator[Grouping]:
        sweep, lowest, idle = Sweep(self.space, self._effort, _THOROUGH_SHARE * self._budget), math.inf, 0
        for _ in range(_MOST_SWEEPS):
            yield sweep.grouping
            idle = 0 if sweep.grouping.peak < 0.98 * lowest else idle + 1
            if not (lowest := min(lowest, sweep.grouping.peak)) or idle >= _PATIENCE:
                return
            sweep.shrink()

    @cached_property
    def _from_the_other_end(self) -> list[Grouping]:
        """A sweep that starts with everything fused often stops somewhere else."""
        if self._swept[0][0] > _THOROUGH_SHARE * self._budget:
            return []
        return [Sweep(self.space, self._effort, _SWEEPS_SHARE * self._budget, from_tiles=True).grouping]

    def _neighbours(self, start: Decisions) -> Iterator[Decisions]:
        space = self.space
        for rule in ALL:
            for site in rule.sites(space, space.graph.order):
                yield from rule.neighbours(space, start, site)

    def _group(self, decisions: Decisions) -> Grouping | None:
        return Grouping(self.space, decisions, 0.0) if self.space.is_writable(decisions) else None


@contextmanager
def _no_collections() -> Iterator[None]:
    """The search keeps nearly all that it makes, so Python's collector would spend a seventh of its time in vain."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
