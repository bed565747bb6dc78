"""A packing problem and its answer, as plain data."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple


class Item(NamedTuple):
    """A buffer that is live from time `start` up to, but not including, time `end`."""

    start: int
    end: int
    size: int
    alignment: int = 1


class Packing(NamedTuple):
    offsets: tuple[int, ...]  # of each item
    size: int
    lower_bound: int  # no packing is smaller


def lower_bound(items: Sequence[Item]) -> int:
    """Returns the most bytes that are live at once."""
    changes = sorted(change for item in items for change in ((item.start, item.size), (item.end, -item.size)))
    return max(accumulate(change for _, change in changes), default=0)
