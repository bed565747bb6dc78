"""Binds arrays to the inputs of a snapshot."""

from collections.abc import Mapping

import numpy as np

from schedopt.bridge.runtime.buffers import allocate
from schedopt.bridge.serialized.snapshot import Snapshot
from schedopt.errors import UsageError
from schedopt.ir.case import Box, extents, format_extents

_RGB, _RGBA = 3, 4


def bind(snapshot: Snapshot, arrays: Mapping[str, np.ndarray]) -> None:
    """Copies each array, which has NumPy's order of axes, into a buffer that satisfies its input's constraints.

    An input that is declared as RGBA gets an opaque alpha channel if its array has none, and one that is declared as
    RGB leaves the array's alpha channel out.
    """
    hints = snapshot.hints()
    constraints, params = hints.constraints, {**hints.value_estimates, **hints.values}
    given = {name: tuple((0, extent) for extent in array.shape[::-1]) for name, array in arrays.items()}
    for name, array in arrays.items():
        item = snapshot.graph.inputs[name]
        if (array.dtype.name, array.ndim) != (str(item.type), item.dimensions):
            raise UsageError(
                f"the input {name} takes {item.dimensions} dimensions of {item.type}, "
                f"but its array has {array.ndim} of {array.dtype}"
            )
    boxes = constraints.settled(given, params)
    strides = constraints.strides(boxes, params, {})
    for name, array in arrays.items():
        element = snapshot.graph.inputs[name].type
        buffer = allocate(element, boxes[name], strides[name], constraints.alignments.get(name, 1))
        _copy_channels(name, array, np.asarray(buffer), given[name], boxes[name])
        buffer.set_host_dirty()
        snapshot.parameters[name].set_buffer(buffer)


def _copy_channels(name: str, source: np.ndarray, view: np.ndarray, given: Box, declared: Box) -> None:
    unlike = [pair for pair in zip(extents(given), extents(declared), strict=True) if pair[0] != pair[1]]
    if unlike not in ([], [(_RGB, _RGBA)], [(_RGBA, _RGB)]):
        raise UsageError(
            f"the input {name} is given as {format_extents(given)}, which its constraints do not allow; "
            f"the nearest size that they allow is {format_extents(declared)}"
        )
    if unlike:
        view[...] = np.iinfo(view.dtype).max if view.dtype.kind in "iu" else 1
    shared = tuple(slice(min(pair)) for pair in zip(source.shape, view.shape, strict=True))
    view[shared] = source[shared]
