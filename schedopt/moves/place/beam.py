"""A beam search over all the rules. It judges whole schedules, so it finds what prices for single groups miss."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache

import numpy as np

from schedopt.cost.weights import PREFERENCES
from schedopt.moves.place.decisions import Decisions
from schedopt.moves.place.grouping import Grouping
from schedopt.moves.place.rules import ALL
from schedopt.moves.place.space import Space

_WIDTH = 4
_BUDGET = 2000  # See `Space.work`.
_MOST_FUNCS = 60  # With more, the budget would not get through the neighbours of one schedule.
_WORK_FOR_A_FUNC = 0.02  # of each schedule that is judged
_EXCESS_EXPONENT = 2  # A schedule that just misses a limit may be one step from the best that meets it.
_SLACK_BYTES = 1024
_FAR_SMALLER = 8


class Beam:
    def __init__(self, space: Space, effort: float) -> None:
        self._space = space
        self._budget = effort * _BUDGET if len(space.graph.order) <= _MOST_FUNCS * max(1, effort) else 0
        self._grouping = cache(self._group)

    def around(self, seeds: Sequence[Grouping], limit: float | None) -> list[Grouping]:
        """Returns the seeds, and the best of the groupings that rules lead to from them."""
        found, expanded = {seed.decisions: (_score(seed, limit), seed) for seed in seeds}, set[Decisions]()
        space, best = self._space, _ranked(found)
        end = space.work + self._budget
        # The neighbours of the best would crowd out a seed that has only just lost its large buffers.
        smallest = min(seeds, key=lambda seed: seed.least_peak)
        firsts = (
            [best[0], smallest]
            if _FAR_SMALLER * max(smallest.least_peak, PREFERENCES.modest_bytes) < best[0].least_peak
            else []
        )
        while space.work < end and (
            start := next((each for each in (*firsts, *best[:_WIDTH]) if each.decisions not in expanded), None)
        ):
            expanded.add(start.decisions)
            for neighbour in self._neighbours(start.decisions):
                if space.work < end and neighbour not in found and (grouping := self._grouping(neighbour)):
                    found[neighbour] = _score(grouping, limit), grouping
                    end -= _WORK_FOR_A_FUNC * len(space.graph.order)
            best = _ranked(found)
        fitting = [each for each in best if limit is not None and each.least_peak <= limit]
        return list(dict.fromkeys([*seeds, *best[: 4 * _WIDTH], *fitting[:_WIDTH]]))

    def _neighbours(self, start: Decisions) -> Iterator[Decisions]:
        space = self._space
        for rule in ALL:
            for site in rule.sites(space, space.graph.order):
                yield from rule.neighbours(space, start, site)

    def _group(self, decisions: Decisions) -> Grouping | None:
        return Grouping(self._space, decisions, 0.0) if self._space.is_writable(decisions) else None


def _ranked(found: Mapping[Decisions, tuple[float, Grouping]]) -> list[Grouping]:
    """Many neighbours differ only in what changes no price, and would crowd the others out. The first of them stays."""
    by_score = {round(score, 4): each for score, each in reversed(list(found.values()))}
    return [by_score[score] for score in sorted(by_score)]


def _score(grouping: Grouping, limit: float | None) -> float:
    """Returns the logarithm of the time, with a penalty for memory."""
    cycles, peaks = grouping.figures(grouping.limits if limit is None else np.array([limit]))
    if limit is None:
        return float(
            np.min(np.log(cycles + 1) + PREFERENCES.memory_exponent * np.log(peaks + PREFERENCES.modest_bytes))
        )
    excess = max(1.0, (peaks[0] + _SLACK_BYTES) / (limit + _SLACK_BYTES))
    return float(np.log(cycles[0] + 1) + _EXCESS_EXPONENT * np.log(excess))
