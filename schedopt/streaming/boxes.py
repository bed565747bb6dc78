"""Arithmetic on boxes. A box is in Halide's order of dimensions, and an array in NumPy's, which is the reverse."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from schedopt.ir.case import Box, extents


def points(box: Box) -> int:
    return math.prod(extents(box))


def shape_of(box: Box) -> tuple[int, ...]:
    return extents(box)[::-1]


def enclosing(first: Box, second: Box) -> Box:
    """Returns the least box that holds both. As in `box_from`, the numbers may be arrays."""
    pairs = zip(first, second, strict=True)
    return box_from((np.minimum(a, b), np.maximum(a + m, b + n) - 1) for (a, m), (b, n) in pairs)


def overlap(first: Box, second: Box) -> Box | None:
    both = tuple((max(a, b), min(a + m, b + n) - max(a, b)) for (a, m), (b, n) in zip(first, second, strict=True))
    return both if all(extent > 0 for _, extent in both) else None


def with_dim(box: Box, dim: int, low: int, extent: int) -> Box:
    return (*box[:dim], (low, extent), *box[dim + 1 :])


def index_of(part: Box, whole: Box) -> tuple[slice, ...]:
    """Returns the slices that select `part` from an array that holds `whole`."""
    return tuple(slice(low - start, low - start + n) for (low, n), (start, _) in zip(part, whole, strict=True))[::-1]


def crop(pixels: np.ndarray, whole: Box, part: Box) -> np.ndarray:
    """Returns a view of `part`, even of an array with no dimensions."""
    index: Any = (*index_of(part, whole), ...)
    return pixels[index]


def box_from(region: Iterable[tuple[Any, Any]]) -> Box:
    """Returns the box of a region whose ends are both included. Ends that are arrays stand for many boxes."""
    return tuple((_whole(low), _whole(high - low + 1)) for low, high in region)


def _whole(number: Any) -> Any:
    return number.astype(np.int64) if np.ndim(number) else int(number)


def describe(box: Box) -> str:
    """Returns the box as NumPy slices."""
    return "[" + ", ".join(f"{low}:{low + extent}" for low, extent in reversed(box)) + "]"
