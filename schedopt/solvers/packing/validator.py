"""Checks a packing against the definition, pair by pair. It shares no code with the solver."""

from collections.abc import Iterator, Sequence
from itertools import combinations


def faults(items: Sequence[tuple[int, int, int, int]], offsets: Sequence[int], block: int) -> Iterator[str]:
    """Yields each way in which items, given as (start, end, size, alignment), do not fit `block` bytes at `offsets`."""
    if len(offsets) != len(items):
        yield f"there are {len(offsets)} offsets for {len(items)} items"
        return
    boxes = []
    for index, ((start, end, size, alignment), offset) in enumerate(zip(items, offsets, strict=True)):
        if offset < 0 or offset + size > block:
            yield f"item {index} leaves the block"
        if offset % alignment:
            yield f"item {index} is not aligned to {alignment}"
        if size and start < end:
            boxes.append((index, start, end, offset, offset + size))
    for (a, a_start, a_end, a_low, a_high), (b, b_start, b_end, b_low, b_high) in combinations(boxes, 2):
        if a_start < b_end and b_start < a_end and a_low < b_high and b_low < a_high:
            yield f"items {a} and {b} overlap"
