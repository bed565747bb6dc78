"""Allocates Halide buffers with any strides, mins and alignment."""

import ctypes
import math
from collections.abc import Sequence

import halide as hl

from schedopt.ir.case import Box, extents
from schedopt.ir.expr import Type

_LONGEST_ROW = 1 << 30


class RawBuffer(ctypes.Structure):
    """Halide's halide_buffer_t. `dim` holds a min, an extent, a stride and flags for each dimension."""

    _fields_ = (
        ("device", ctypes.c_uint64),
        ("device_interface", ctypes.c_void_p),
        ("host", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("dimensions", ctypes.c_int32),
        ("dim", ctypes.POINTER(ctypes.c_int32)),
        ("padding", ctypes.c_void_p),
    )


def halide_type(element: Type) -> "hl.Type":
    kinds = {"int": hl.Int, "uint": hl.UInt, "float": hl.Float, "bfloat": hl.BFloat}
    return kinds[element.code](element.bits) if element.code in kinds else hl.Handle()


def query_buffer(element: "hl.Type", box: Box) -> "hl.Buffer":
    """Returns a buffer with no memory. A pipeline that is given one writes into it the region that it needs."""
    buffer = hl.Buffer.make_bounds_query(element, list(extents(box)), "query")
    buffer.set_min([low for low, _ in box])
    return buffer


def allocate(element: Type, box: Box, strides: Sequence[int], alignment: int = 1) -> "hl.Buffer":
    """Returns a buffer of zeros that owns its memory.

    The bindings make only dense buffers, and NumPy reports strides of its own choice for an extent of 1. So this
    allocates a dense buffer that is large enough, and then writes the shape into its halide_buffer_t.
    """
    reaches = [stride * (extent - 1) for stride, (_, extent) in zip(strides, box, strict=True)]
    count = 1 + sum(map(abs, reaches)) + math.ceil(alignment / element.size)
    shape = [min(count, _LONGEST_ROW), math.ceil(count / _LONGEST_ROW), *[1] * len(box)][: len(box)]
    buffer = hl.Buffer(halide_type(element), shape) if box else hl.Buffer.make_scalar(halide_type(element))
    raw = RawBuffer.from_address(buffer._get_raw_halide_buffer_t())
    ctypes.memset(raw.host, 0, min(count * element.size, buffer.size_in_bytes()))
    if box:
        origin = raw.host - sum(reach for reach in reaches if reach < 0) * element.size
        raw.host = origin + -origin % alignment
    for dim, ((low, extent), stride) in enumerate(zip(box, strides, strict=True)):
        raw.dim[4 * dim], raw.dim[4 * dim + 1], raw.dim[4 * dim + 2] = low, extent, stride
    return buffer
