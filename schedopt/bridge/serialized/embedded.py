"""Edits to the Buffers embedded in a serialized pipeline."""

import struct

import numpy as np

from schedopt.bridge.serialized.flat import Record
from schedopt.bridge.serialized.read_expr import read_type

_BUFFERS, _TYPE, _DIMS, _DATA = 7, 2, 4, 5
_EXTENT, _STRIDE = 1, 2


def made_planar(data: bytes) -> bytes:
    """Halide saves a Buffer in its own stride order but loads it as if planar, which scrambles any other layout."""
    edited = None
    for buffer in Record.root(data).children(_BUFFERS):
        dims = buffer.children(_DIMS)
        extents, strides = ([dim.number(slot) for dim in dims] for slot in (_EXTENT, _STRIDE))
        if strides == sorted(strides) and min(strides, default=1) > 0:
            continue
        edited = edited or bytearray(data)
        span = buffer.span(_DATA)
        outermost_first = _saved_order(strides)[::-1]
        saved = np.frombuffer(data, f"V{read_type(buffer.child(_TYPE)).size}", np.prod(extents), span.start)
        saved = saved.reshape([extents[axis] for axis in outermost_first])
        edited[span.start : span.stop] = saved.transpose(np.argsort(outermost_first)[::-1]).tobytes()
        for axis, dim in enumerate(dims):
            if dim.address(_STRIDE):
                struct.pack_into("<i", edited, dim.address(_STRIDE), int(np.prod(extents[:axis])))
    return data if edited is None else bytes(edited)


def _saved_order(strides: list[int]) -> list[int]:
    """Innermost first. Halide means to sort by stride, but its passes of swaps leave some layouts unsorted."""
    axes = list(range(len(strides)))
    for last in reversed(range(1, len(axes))):
        for at in range(last, 0, -1):
            if strides[axes[at - 1]] > strides[axes[at]]:
                axes[at - 1], axes[at] = axes[at], axes[at - 1]
    return axes


def without_pixels(data: bytes) -> bytes:
    """Each Buffer cut to one element. Halide never frees a loaded pipeline that is then given ordering edges."""
    edited = bytearray(data)
    for buffer in Record.root(data).children(_BUFFERS):
        if span := buffer.span(_DATA):
            struct.pack_into("<I", edited, span.start - 4, read_type(buffer.child(_TYPE)).size)
            for dim in buffer.children(_DIMS):
                struct.pack_into("<i", edited, dim.address(_EXTENT), 1)
    return bytes(edited)


def with_pixels_of(original: bytes, data: bytes) -> bytes:
    """Undoes without_pixels. Offsets only point forward, so the original goes at the end."""
    source = Record.root(original)
    if not source.span(_BUFFERS):
        return data
    edited = bytearray(data) + bytes(-len(data) % 8)
    slot = Record.root(data).address(_BUFFERS)
    struct.pack_into("<I", edited, slot, len(edited) + source.Indirect(source.address(_BUFFERS)) - slot)
    return bytes(edited + original)
