"""Fits photographs to the inputs of a pipeline: their type, their channels, and the region that is read."""

from collections.abc import Sequence

import numpy as np

from schedopt.bridge.serialized.snapshot import Snapshot
from schedopt.errors import UsageError
from schedopt.images import Image, resized, to_depth
from schedopt.ir.case import Case, Hints, extents
from schedopt.ir.graph import Input

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
MOST_CHANNELS = 4


def as_rgb8(photo: np.ndarray) -> np.ndarray:
    """Returns H x W x 3 bytes, from grey or colour pixels of 8 or 16 bits."""
    return np.broadcast_to(to_depth(photo, np.dtype(np.uint8)), (*photo.shape[:2], 3))


def scaled(image: Image, size: tuple[int, int]) -> Image:
    """Returns the image at another width and height, with its alpha."""
    alpha = None if image.alpha is None else resized(image.alpha[..., None], size)[..., 0]
    return Image(resized(image.pixels, size), alpha)


def arrays_for(snapshot: Snapshot, images: Sequence[Image], case: Case | None = None) -> dict[str, np.ndarray]:
    """Returns an array for each input of two or three dimensions, in NumPy's order of axes.

    The images go to the inputs in the order of their names, and a single image goes to all. An input gets the
    channels that it declares, or else RGB. With `case`, each array has just the extents that the case gives its input.
    """
    inputs = [item for _, item in sorted(snapshot.graph.inputs.items()) if item.is_buffer and item.dimensions in (2, 3)]
    if not inputs or len(images) not in (1, len(inputs)):
        names = ", ".join(item.name for item in inputs) or "none"
        raise UsageError(f"{len(images)} images were given, but the inputs that take an image are: {names}")
    hints, arrays = snapshot.hints(), {}
    for index, item in enumerate(inputs):
        dim, channels = declared_channels(hints, item) or (2, 1 if item.dimensions == 2 else 3)
        shape = extents(case.inputs[item.name]) if case else None
        planes = planes_of(images[index % len(images)], shape[dim] if shape and item.dimensions == 3 else channels)
        array = converted(planes[0] if item.dimensions == 2 else np.moveaxis(planes, 0, 2 - dim), item)
        if shape:  # A pipeline with no boundary condition reads past the picture, so its edges are repeated.
            array = array[tuple(map(slice, shape[::-1]))]
            array = np.pad(array, [(0, want - has) for want, has in zip(shape[::-1], array.shape, strict=True)], "edge")
        arrays[item.name] = array
    return arrays


def declared_channels(hints: Hints, item: Input) -> tuple[int, int] | None:
    """Returns the dimension that an input declares for channels, and their number. It is the last, or the first."""
    for declared in (hints.constrained[item.name], hints.estimated[item.name]) if item.dimensions == 3 else ():
        for dim in (2, 0):
            if (extent := declared[dim][1]) and extent <= MOST_CHANNELS:
                return dim, extent
    return None


def planes_of(image: Image, channels: int) -> np.ndarray:
    """Returns grey, grey and alpha, RGB or RGBA, in the file's integer type. A file with no alpha is opaque."""
    colours = np.broadcast_to(image.pixels, (*image.pixels.shape[:2], 3)).transpose(2, 0, 1)
    if channels < 3:
        colours = np.rint(np.tensordot(_LUMA, colours, 1))[None].astype(colours.dtype)
    if channels in (1, 3):
        return colours
    alpha = np.full_like(colours[0], np.iinfo(colours.dtype).max) if image.alpha is None else image.alpha
    return np.concatenate([colours, alpha[None]])


def converted(samples: np.ndarray, item: Input) -> np.ndarray:
    """Scales floats to run from 0 to 1, and 8- and 16-bit integers over their range. Wider ones keep their values."""
    if item.type.code == "bfloat":
        raise UsageError(f"an image cannot be given to {item.name}, which holds bfloat16; leave --input out for noise")
    top, dtype = np.iinfo(samples.dtype).max, np.dtype(str(item.type))
    if item.type.is_float:
        return (samples / np.float32(top)).astype(dtype)
    white = 1 if item.type.bits == 1 else np.iinfo(dtype).max if item.type.bits <= 16 else top
    return np.rint(samples * np.float32(white / top)).astype(dtype)
