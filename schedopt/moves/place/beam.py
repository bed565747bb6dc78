"""A beam search over all the rules. It judges whole schedules, so it finds what prices for single groups miss."""

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np

from schedopt.cost.weights import PREFERENCES
from schedopt.moves.place.decisions import Decisions
from schedopt.moves.place.grouping import Grouping
from schedopt.moves.place.rules import ALL
from schedopt.moves.place.space import Space

_WIDTH = 4
_BUDGET = 6000  # schedules judged, times the Funcs of each
_FEWEST_JUDGED = 3  # for each Func; a smaller budget would not get through the neighbours of one schedule
_EXCESS_EXPONENT = 2  # A schedule that just misses a limit may be one step from the best that meets it.
_SLACK_BYTES = 1024


class Beam:
    def __init__(self, space: Space, effort: float) -> None:
        self._space, count = space, len(space.graph.order)
        self._budget = effort * _BUDGET / count if effort * _BUDGET >= _FEWEST_JUDGED * count**2 else 0
        self._grouping = cache(self._group)

    def around(self, seeds: Sequence[Grouping], limit: float | None) -> list[Grouping]:
        """Returns the seeds, and the best of the groupings that rules lead to from them."""
        found, expanded = {seed.decisions: (_score(seed, limit), seed) for seed in seeds}, set[Decisions]()
        left, best = self._budget, list(seeds)
        while left > 0 and (start := next((each for each in best[:_WIDTH] if each.decisions not in expanded), None)):
            expanded.add(start.decisions)
            for neighbour in self._neighbours(start.decisions):
                if neighbour not in found and (left := left - 1) >= 0 and (grouping := self._grouping(neighbour)):
                    found[neighbour] = _score(grouping, limit), grouping
            # Many neighbours differ only in what changes no price, and would crowd the others out.
            by_score = {round(score, 4): each for score, each in reversed(found.values())}
            best = [by_score[score] for score in sorted(by_score)]
        fitting = [each for each in best if limit is not None and each.least_peak <= limit]
        return list(dict.fromkeys([*seeds, *best[: 4 * _WIDTH], *fitting[:_WIDTH]]))

    def _neighbours(self, start: Decisions) -> Iterator[Decisions]:
        space = self._space
        for rule in ALL:
            for site in rule.sites(space, space.graph.order):
                yield from rule.neighbours(space, start, site)

    def _group(self, decisions: Decisions) -> Grouping | None:
        return Grouping(self._space, decisions, 0.0) if self._space.is_writable(decisions) else None


def _score(grouping: Grouping, limit: float | None) -> float:
    """Returns the logarithm of the time, with a penalty for memory."""
    cycles, peaks = grouping.figures(grouping.limits if limit is None else np.array([limit]))
    if limit is None:
        return float(
            np.min(np.log(cycles + 1) + PREFERENCES.memory_exponent * np.log(peaks + PREFERENCES.modest_bytes))
        )
    excess = max(1.0, (peaks[0] + _SLACK_BYTES) / (limit + _SLACK_BYTES))
    return float(np.log(cycles[0] + 1) + _EXCESS_EXPONENT * np.log(excess))
