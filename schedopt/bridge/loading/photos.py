"""Fits photographs to the inputs of a pipeline."""

from collections.abc import Sequence

import numpy as np

from schedopt.errors import UsageError
from schedopt.images import to_depth
from schedopt.ir.graph import Graph, Input

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def as_rgb8(photo: np.ndarray) -> np.ndarray:
    return np.broadcast_to(to_depth(photo, np.dtype(np.uint8)), (*photo.shape[:2], 3))


def arrays_for(graph: Graph, photos: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
    """The images go to the inputs of two or three dimensions, in the order of their names; a single one to all."""
    inputs = [item for _, item in sorted(graph.inputs.items()) if item.is_buffer and item.dimensions in (2, 3)]
    if not inputs or len(photos) not in (1, len(inputs)):
        names = ", ".join(item.name for item in inputs) or "none"
        raise UsageError(f"{len(photos)} images were given, but the inputs that take an image are: {names}")
    return {item.name: _fitted(photos[index % len(photos)], item) for index, item in enumerate(inputs)}


def _fitted(photo: np.ndarray, item: Input) -> np.ndarray:
    """Planar. Floats run from 0 to 1, 8- and 16-bit integers over their range, and wider ones as the file has them."""
    top = np.iinfo(photo.dtype).max
    planes = np.broadcast_to(photo, (*photo.shape[:2], 3)).transpose(2, 0, 1).astype(np.float32)
    values = planes if item.dimensions == 3 else np.tensordot(_LUMA, planes, 1)
    dtype = np.dtype(str(item.type))
    if item.type.is_float:
        return (values / top).astype(dtype)
    white = 1 if item.type.bits == 1 else np.iinfo(dtype).max if item.type.bits <= 16 else top
    return np.rint(values * (white / top)).astype(dtype)
