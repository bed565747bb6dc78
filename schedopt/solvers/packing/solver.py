"""Searches for the smallest packing.

Some best packing has every item resting on another or on the floor, and putting its items down from the lowest to the
highest, each in the first gap that holds it, gives it again. So the search is over orders. It starts from a few
classic ones, and then repeatedly moves an item that sticks out above the lower bound to an earlier place. It stops at
the bound, or when a fixed amount of work is done, so the answer does not depend on the machine.
"""

import random
from collections.abc import Iterator, Sequence

import numpy as np

from schedopt.solvers.packing.problem import Item, Packing, lower_bound

_WORK = 4_000_000  # looks at a neighbour; about a second
_MOST_TRIES = 1500
_PATIENCE = 150  # tries without a gain, after which the search goes on from a shuffled order
_WORK_AN_ITEM = 8


def pack(items: Sequence[Item]) -> Packing:
    """Returns the smallest packing found. The same items always get the same one."""
    offsets, size, bound = [0] * len(items), 0, lower_bound(items)
    groups = list(_independent_groups(items))
    for group in groups:
        search = _Search([items[index] for index in group], _WORK * len(group) // len(items))
        found, height = search.run(good_enough=max(size, bound))
        size = max(size, height)
        for index, offset in zip(group, found, strict=True):
            offsets[index] = offset
    return Packing(tuple(offsets), max([size, *(item.size for item in items)]), bound)


def _independent_groups(items: Sequence[Item]) -> Iterator[list[int]]:
    """Splits the items at each time when nothing is live. An item that takes no room or no time is in no group."""
    group: list[int] = []
    end = 0
    for index, item in sorted(enumerate(items), key=lambda pair: pair[1]):
        if item.size and item.start < item.end:
            if group and item.start >= end:
                yield group
                group = []
            end = max(end, item.end) if group else item.end
            group.append(index)
    if group:
        yield group


class _Search:
    def __init__(self, items: Sequence[Item], work: int) -> None:
        self._items = items
        starts, ends, _, self._alignments = np.array(items, np.int64).T
        self._meets = (starts[:, None] < ends) & (starts < ends[:, None])
        self._neighbours = [np.flatnonzero(row).tolist() for row in self._meets]
        self._tries = min(_MOST_TRIES, work // (int(self._meets.sum()) + _WORK_AN_ITEM * len(items)))

    def run(self, good_enough: int) -> tuple[list[int], int]:
        best: list[int] = []
        for offsets in self._first_packings():
            best = min(best or offsets, offsets, key=self._height)
            if self._height(best) <= good_enough:
                return best, self._height(best)
        chance = random.Random(0)
        current, order, idle = best, sorted(range(len(best)), key=best.__getitem__), 0
        for _ in range(self._tries):
            is_restart = idle >= _PATIENCE
            trial = (
                chance.sample(order, len(order)) if is_restart else self._nudged(order, current, good_enough, chance)
            )
            offsets = self._first_fit(trial)
            idle = 0 if is_restart or self._height(offsets) < self._height(current) else idle + 1
            if is_restart or self._height(offsets) <= self._height(current):
                current, order = offsets, trial
            best = min(best, offsets, key=self._height)
            if self._height(best) <= good_enough:
                break
        return best, self._height(best)

    def _first_packings(self) -> Iterator[list[int]]:
        priorities = (
            lambda item: (-item.size, item.start),
            lambda item: (item.start - item.end, -item.size),
            lambda item: ((item.start - item.end) * item.size, item.start),
            lambda item: (-item.end, item.start),
            lambda item: (item.start, -item.end),
        )
        for priority in priorities:
            order = sorted(range(len(self._items)), key=lambda index: priority(self._items[index]))
            yield self._first_fit(order)
            yield self._floor_up(order)

    def _nudged(self, order: list[int], offsets: list[int], bound: int, chance: random.Random) -> list[int]:
        """Moves an item that sticks out, or one of its neighbours, to another place in the order."""
        chosen = chance.choice([index for index in order if offsets[index] + self._items[index].size > bound])
        places = order.index(chosen) + 1
        if chance.random() < 0.5:
            chosen, places = chance.choice(self._neighbours[chosen]), len(order)
        trial = [index for index in order if index != chosen]
        trial.insert(chance.randrange(places), chosen)
        return trial

    def _first_fit(self, order: Sequence[int]) -> list[int]:
        """Puts each item in turn into the lowest gap that holds it."""
        placed: list[tuple[int, int] | None] = [None] * len(order)
        offsets = [0] * len(order)
        for index in order:
            _, _, size, alignment = self._items[index]
            offset = 0
            for low, high in sorted(filter(None, map(placed.__getitem__, self._neighbours[index]))):
                if offset + size <= low:
                    break
                if high > offset:
                    offset = high + -high % alignment
            offsets[index], placed[index] = offset, (offset, offset + size)
        return offsets

    def _floor_up(self, order: Sequence[int]) -> list[int]:
        """Always puts down next the item that can lie lowest. `order` breaks the ties."""
        meets, alignments = self._meets[np.ix_(order, order)], self._alignments[order]
        floors, offsets = np.zeros(len(order), np.int64), [0] * len(order)
        for _ in order:
            place = int(floors.argmin())
            offsets[order[place]] = int(floors[place])
            top = offsets[order[place]] + self._items[order[place]].size
            np.maximum(floors, top + -top % alignments, out=floors, where=meets[place])
            floors[place] = np.iinfo(np.int64).max
        return offsets

    def _height(self, offsets: Sequence[int]) -> int:
        return max(offset + item.size for offset, item in zip(offsets, self._items, strict=True))
