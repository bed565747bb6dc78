"""Reorders, flips and crops arrays without reading them, and walks over them in blocks."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from schedopt.streaming.storage import read_box, whole

Slices = tuple[slice, ...]  # one for each axis, with a start, a stop and no step

BLOCK_BYTES = 1 << 20
# For each EXIF orientation: whether the stored rows are reversed, whether the columns are, and whether they then swap.
_UPRIGHT = {2: (0, 1, 0), 3: (1, 1, 0), 4: (1, 0, 0), 5: (0, 0, 1), 6: (1, 0, 1), 7: (1, 1, 1), 8: (0, 1, 1)}


def rearranged(array: Any, order: Sequence[int | None], picks: Mapping[int, range] | None = None) -> Any:
    """Returns a view whose axes are those that `order` lists. None is a new axis of length 1.

    `picks` keeps a part of an axis, or reverses it. Of an axis that is not listed, the first element is kept.
    """
    kept = [(picks or {}).get(axis, range(extent if axis in order else 1)) for axis, extent in enumerate(array.shape)]
    if list(order) == list(range(len(kept))) and kept == list(map(range, array.shape)):
        return array
    if isinstance(array, np.ndarray):
        return _ordered(_sliced(array, map(_slice_of, kept)), order)
    return _Rearranged(array, tuple(order), kept)


def upright(array: Any, orientation: Any, y: int, x: int) -> Any:
    """Returns a view that is turned as an EXIF orientation asks. `y` and `x` are the axes of the rows and columns."""
    order = list(range(len(array.shape)))
    if is_on_its_side(orientation):
        order[y], order[x] = x, y
    return rearranged(flipped(array, orientation, y, x), order)


def flipped(array: Any, orientation: Any, y: int, x: int) -> Any:
    """Does the part of `upright` that reverses the stored rows and columns."""
    flips_rows, flips_columns, _ = _UPRIGHT.get(orientation, (0, 0, 0))
    picks = {axis: range(array.shape[axis])[::-1] for axis in [y] * flips_rows + [x] * flips_columns}
    return rearranged(array, range(len(array.shape)), picks)


def is_on_its_side(orientation: Any) -> bool:
    return bool(_UPRIGHT.get(orientation, (0, 0, 0))[2])


class _Rearranged:
    """Such a view of an array that is not NumPy's."""

    def __init__(self, base: Any, order: tuple[int | None, ...], kept: Sequence[range]) -> None:
        self._base, self._order, self._kept = base, order, kept
        self.dtype = base.dtype
        self.shape = tuple(1 if axis is None else len(kept[axis]) for axis in order)
        self.chunks, self.shards = (self._grain(getattr(base, name, None)) for name in ("chunks", "shards"))
        if hasattr(base, "working_bytes"):
            self.working_bytes = base.working_bytes

    def __getitem__(self, key: Slices) -> np.ndarray:
        parts = self._parts(key)
        found = np.asarray(self._base[tuple(map(span_of, parts))])
        return _ordered(_sliced(found, (slice(None, None, part.step) for part in parts)), self._order)

    def __setitem__(self, key: Slices, values: np.ndarray) -> None:
        parts = self._parts(key)
        block = _ordered(
            values, [self._order.index(axis) if axis in self._order else None for axis in range(len(parts))]
        )
        self._base[tuple(map(span_of, parts))] = _sliced(block, (slice(None, None, part.step) for part in parts))

    def _parts(self, key: Slices) -> list[range]:
        asked = dict(zip(self._order, key, strict=True))
        return [kept[asked.get(axis, slice(None))] for axis, kept in enumerate(self._kept)]

    def _grain(self, sizes: Sequence[int] | None) -> tuple[int, ...] | None:
        return tuple(1 if axis is None else sizes[axis] for axis in self._order) if sizes else None


def _sliced(array: np.ndarray, slices: Iterable[slice]) -> np.ndarray:
    """Returns a view, even of an array with no dimensions."""
    key: Any = (*slices, ...)
    return array[key]


def _slice_of(part: range) -> slice:
    return slice(part.start, part.stop if part.stop >= 0 else None, part.step)


def span_of(part: range) -> slice:
    """Returns the slice with no step that covers a range."""
    return slice(min(part[0], part[-1]), max(part[0], part[-1]) + 1)


def read_block(array: Any, key: Slices) -> np.ndarray:
    """Returns a copy in native byte order. The pages of a mapped file do not stay resident."""
    if isinstance(array, np.ndarray):
        return read_box(whole(array), _box_of(key))
    found = np.asarray(array[key])
    return found.astype(found.dtype.newbyteorder("="), copy=False)


def write_block(array: Any, key: Slices, values: np.ndarray) -> None:
    if isinstance(array, np.ndarray):
        whole(array).write(values, _box_of(key))
    else:
        array[key] = values


def blocks(array: Any, uncut: Sequence[int] = ()) -> Iterator[Slices]:
    """Covers an array with small blocks that are cheap to read: whole chunks, or runs in the order of its storage."""
    sizes = list(getattr(array, "chunks", None) or [1] * len(array.shape))
    for axis in uncut:
        sizes[axis] = array.shape[axis]
    for axis in reversed(storage_order(array)):
        times = max(1, BLOCK_BYTES // (math.prod(sizes) * array.dtype.itemsize))
        sizes[axis] = min(array.shape[axis], sizes[axis] * times)
    return grid(array.shape, sizes)


def grid(shape: Sequence[int], sizes: Sequence[int]) -> Iterator[Slices]:
    """Covers a shape with blocks of one size, in NumPy's order. Those at the ends are cut short."""
    pairs = list(zip(shape, sizes, strict=True))
    return itertools.product(*([slice(low, min(low + size, n)) for low in range(0, n, size)] for n, size in pairs))


def storage_order(array: Any) -> list[int]:
    """Returns the axes from the outermost in storage to the innermost."""
    strides = getattr(array, "strides", None) or [0] * len(array.shape)
    return sorted(range(len(strides)), key=lambda axis: -abs(strides[axis]))


def _ordered(array: np.ndarray, order: Sequence[int | None]) -> np.ndarray:
    """Transposes an array, drops the axes of length 1 that are not listed, and adds those that are None."""
    listed = [axis for axis in order if axis is not None]
    dropped = [axis for axis in range(array.ndim) if axis not in listed]
    key: Any = (*[0] * len(dropped), *(None if axis is None else slice(None) for axis in order), ...)
    return array.transpose(*dropped, *listed)[key] if array.ndim else array[key]


def _box_of(key: Slices) -> tuple[tuple[int, int], ...]:
    return tuple((part.start, part.stop - part.start) for part in reversed(key))
