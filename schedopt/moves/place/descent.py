"""Runs the search: it finds the fastest grouping, and then descends through ever smaller ones."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple, TypeVar

from schedopt.cost.weights import PREFERENCES
from schedopt.moves.attempt import Attempt
from schedopt.moves.place.beam import Beam
from schedopt.moves.place.grouping import Grouping, Proposal
from schedopt.moves.place.rules import FOR_MEMORY, FOR_SPEED
from schedopt.moves.place.search import LocalSearch
from schedopt.moves.place.space import Space

_FIRST_PRICE = 0.1  # cycles a byte
_PRICE_GROWTH = 3
_PATIENCE = 10  # In this many rounds with no lower peak, the prices grow sixty thousand times.
_ROUNDS = 150
_BALANCING_BUDGET = 4000  # See `Space.work`.
_SECOND_START_BUDGET = 1500  # for the first
_SMALL_BYTES = 64 << 10  # Below this, a lower peak is worth no time.
_SAME_SIZE = 1.1  # Nor is a peak that is lower by less than this.


class _Way(NamedTuple):
    cycles: float
    peak: float
    grouping: Grouping
    limit: float


Priced = TypeVar("Priced", Proposal, Attempt, _Way)


def best_of(proposals: Sequence[Priced], limit: float | None) -> Priced:
    """Returns the fastest that fits.

    With no limit, it is the smallest of those that are nearly the fastest, unless a slower one is far smaller still.
    """
    if limit is not None:
        return min(proposals, key=lambda proposal: (max(proposal.peak, limit), proposal.cycles))
    fastest = min(proposal.cycles for proposal in proposals)
    smallest = min(each.peak for each in proposals if each.cycles <= PREFERENCES.same_speed * fastest)
    far_smaller = min(
        (each for each in proposals if each.cycles <= PREFERENCES.most_slowdown * fastest),
        key=lambda each: each.cycles * (each.peak + PREFERENCES.modest_bytes) ** PREFERENCES.memory_exponent,
    )
    return best_of(proposals, max(_SAME_SIZE * min(smallest, far_smaller.peak), _SMALL_BYTES))


class Descent:
    """Meets a limit by Lagrangian relaxation.

    Each round raises the memory price of the buffers near the peak and searches again, so that they are fused, inlined
    or tiled more finely wherever that costs the least time.
    """

    def __init__(self, space: Space, effort: float) -> None:
        self.space, self._effort, self._first_work = space, effort, 0.0
        self._found: list[tuple[float, Grouping]] = []  # each with the work that was done before its round
        self._rounds, self._beam = self._descend(), Beam(space, effort)

    def groupings(self, budget: float = math.inf) -> Iterator[Grouping]:
        """Yields the fastest, and then each with a lower peak than the last. They do not depend on any limit.

        No further round starts once the search has done `budget` work.
        """
        yield from (grouping for priced, grouping in list(self._found) if priced <= budget)
        while (priced := self.space.work) <= budget and (grouping := next(self._rounds, None)):
            if not self._found or grouping.peak < self._found[-1][1].peak:
                self._found.append((priced, grouping))
                yield grouping

    def best(self, limit: float | None) -> Proposal:
        """Returns the fastest that fits, or the smallest found if none does."""
        if limit is None:
            return self._balanced()
        seeds = []
        for grouping in self.groupings():
            seeds.append(grouping)
            if grouping.peak <= limit:
                break
        return best_of([each.within(limit) for each in self._beam.around([*seeds, *self._other_starts], limit)], limit)

    def _balanced(self) -> Proposal:
        seeds, slowest = list[Grouping](), math.inf
        for grouping in self.groupings(_BALANCING_BUDGET * self._effort):
            cycles, peaks = grouping.figures(grouping.limits)
            seeds.append(grouping)
            if cycles.min() > slowest:
                break
            if peaks[cycles <= PREFERENCES.same_speed * cycles.min()].min() <= _SMALL_BYTES:
                break
            # Only the end of large whole buffers is worth a slower grouping.
            is_modest = max(grouping.held.values()) < PREFERENCES.modest_bytes
            slowest = min(slowest, (PREFERENCES.same_speed if is_modest else PREFERENCES.most_slowdown) * cycles.min())
        ways = [
            _Way(time, peak, each, limit)
            for each in self._beam.around([*seeds, *self._other_starts], None)
            for limit, time, peak in zip(each.limits, *each.figures(each.limits), strict=True)
        ]
        best = best_of(ways, None)
        return best.grouping.within(best.limit)

    @cached_property
    def _other_starts(self) -> list[Grouping]:
        """A search from the other end often stops somewhere else. Only a small pipeline can afford both."""
        if self._first_work > _SECOND_START_BUDGET * self._effort:
            return []
        search = LocalSearch(self.space, self._effort, from_tiles=True)
        search.improve(FOR_SPEED, self.space.graph.order)
        return [Grouping(self.space, search.decisions, 0.0)]

    def _descend(self) -> Iterator[Grouping]:
        search, lowest, idle = LocalSearch(self.space, self._effort), math.inf, 0
        search.improve(FOR_SPEED, self.space.graph.order)
        self._first_work = self.space.work
        for _ in range(_ROUNDS):
            yield (grouping := Grouping(self.space, search.decisions, search.scratch_price))
            idle = 0 if grouping.peak < 0.98 * lowest else idle + 1
            if not (lowest := min(lowest, grouping.peak)) or idle >= _PATIENCE:
                return
            repriced = self._raise_prices(search, grouping)
            search.improve(FOR_MEMORY, repriced, unsettled=repriced)

    def _raise_prices(self, search: LocalSearch, grouping: Grouping) -> set[str]:
        """Raises the prices of what is live at and near the peak, and returns the Funcs that may now change."""
        prices, peak = search.memory_prices, grouping.peak
        crowded = [name for name in grouping.held if grouping.held[name] + grouping.scratch[name] >= 0.7 * peak]
        live = {name for output in crowded for name in grouping.live[output] if len(self.space.roles[name].states) > 1}
        for name in live:
            prices[name] = max(
                prices.get(name, 0) * _PRICE_GROWTH, search.scratch_price, _FIRST_PRICE, grouping.fault_price
            )
        tight = [output for output in crowded if grouping.scratch[output] >= 0.2 * peak or not live]
        if tight:
            search.scratch_price = max(search.scratch_price * _PRICE_GROWTH, _FIRST_PRICE)
        # Tiles pay the price of the buffers that they replace, or else a tile as large as the image would be free.
        search.scratch_price = max(search.scratch_price, min((prices[name] for name in live), default=0))
        members = {name for output in tight for name in grouping.fusions[output].members}
        for name in members:
            prices[name] = max(prices.get(name, 0), search.scratch_price)
        return live | members
