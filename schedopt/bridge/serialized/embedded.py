"""Edits to the Buffers embedded in a serialized pipeline."""

import struct

import numpy as np

from schedopt.bridge.serialized import slots
from schedopt.bridge.serialized.flat import Record
from schedopt.bridge.serialized.read_expr import read_type


def made_planar(data: bytes) -> bytes:
    """Returns the data with the pixels of every Buffer in planar order.

    Halide saves a Buffer in its own stride order but loads it as if planar, which scrambles any other layout.
    """
    edited = None
    for buffer in Record.root(data).children(slots.BUFFERS):
        dims = buffer.children(slots.BUFFER_DIMS)
        extents, strides = ([dim.number(slot) for dim in dims] for slot in (slots.DIM_EXTENT, slots.DIM_STRIDE))
        if strides == sorted(strides) and min(strides, default=1) > 0:
            continue
        edited = edited or bytearray(data)
        span = buffer.span(slots.BUFFER_PIXELS)
        outermost_first = _saved_order(strides)[::-1]
        saved = np.frombuffer(data, f"V{read_type(buffer.child(slots.BUFFER_TYPE)).size}", np.prod(extents), span.start)
        saved = saved.reshape([extents[axis] for axis in outermost_first])
        edited[span.start : span.stop] = saved.transpose(np.argsort(outermost_first)[::-1]).tobytes()
        for axis, dim in enumerate(dims):
            if dim.address(slots.DIM_STRIDE):
                struct.pack_into("<i", edited, dim.address(slots.DIM_STRIDE), int(np.prod(extents[:axis])))
    return data if edited is None else bytes(edited)


def _saved_order(strides: list[int]) -> list[int]:
    """Returns the axes as saved, innermost first. Halide means to sort by stride, but leaves some layouts unsorted."""
    axes = list(range(len(strides)))
    for last in reversed(range(1, len(axes))):
        for at in range(last, 0, -1):
            if strides[axes[at - 1]] > strides[axes[at]]:
                axes[at - 1], axes[at] = axes[at], axes[at - 1]
    return axes


def without_pixels(data: bytes) -> bytes:
    """Cuts each Buffer to one element, since Halide never frees a loaded pipeline that is given ordering edges."""
    edited = bytearray(data)
    for buffer in Record.root(data).children(slots.BUFFERS):
        if span := buffer.span(slots.BUFFER_PIXELS):
            struct.pack_into("<I", edited, span.start - 4, read_type(buffer.child(slots.BUFFER_TYPE)).size)
            for dim in buffer.children(slots.BUFFER_DIMS):
                struct.pack_into("<i", edited, dim.address(slots.DIM_EXTENT), 1)
    return bytes(edited)


def with_pixels_of(original: bytes, data: bytes) -> bytes:
    """Undoes without_pixels. Offsets only point forward, so the original goes at the end."""
    source = Record.root(original)
    if not source.span(slots.BUFFERS):
        return data
    edited = bytearray(data) + bytes(-len(data) % 8)
    slot = Record.root(data).address(slots.BUFFERS)
    struct.pack_into("<I", edited, slot, len(edited) + source.Indirect(source.address(slots.BUFFERS)) - slot)
    return bytes(edited + original)
