"""The one way in which schedopt calls machine code: Halide's `argv` convention, through ctypes.

ctypes lets go of the interpreter's lock for the call, and each call has a block of arguments of its own, so any number
of threads may call at once. A Param is written into that block with all of its bits.
"""

import ctypes
import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from schedopt.errors import RunError
from schedopt.ir.case import Box, dense_strides
from schedopt.ir.expr import Type

# A halide_buffer_t: device, device_interface, host, flags, the type's code, bits and lanes, dimensions, dim, padding.
_BUFFER = "QQQQBBHiQQ"
_HOST = 2  # its place among those fields
_HOST_DIRTY = 1
_MOST_QUERIES = 16
_DEVICE_FREE, _COPY_TO_HOST = 1, 4  # their places in a halide_device_interface_t
_DEVICE_FUNCTION = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)
_TYPE_CODES = ("int", "uint", "float", "handle", "bfloat")
_SCALARS = {"int": {1: "b", 2: "h", 4: "i", 8: "q"}, "uint": {1: "B", 2: "H", 4: "I", 8: "Q"}}
_SCALARS |= {"float": {2: "e", 4: "f", 8: "d"}, "handle": {8: "Q"}, "bfloat": {2: "H"}}

ErrorHandler = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_char_p)
_errors: list[str] = []


@ErrorHandler
def note_error(_context: int, message: bytes) -> None:
    """Stands in for Halide's own handler, which would end the process. Any thread of the pool may call it."""
    _errors.append(message.decode(errors="replace").strip())


class Buffer(NamedTuple):
    """The shape of one buffer argument. Its strides count elements."""

    type: Type
    box: Box
    strides: tuple[int, ...] | None = None  # None for a dense, planar one


class Code(NamedTuple):
    """A compiled pipeline. Its arguments are its inputs and Params, and then its output buffers."""

    entry: Callable[[int], int]  # takes the address of the arguments' addresses, and returns 0 or an error's code
    outputs: int
    uses_device: bool


class Call:
    """A call of some code with buffers of fixed shapes, which can be made any number of times.

    An argument is a Buffer, the Type of a Param, or None for a halide_buffer_t that the caller keeps.
    """

    def __init__(self, code: Code, arguments: Sequence[Buffer | Type | None]) -> None:
        self._code, self._count = code, len(arguments)
        self._fields: list[Any] = [0] * len(arguments)
        self._places: list[int] = []  # of each argument's value among the fields
        self._offsets: list[int] = []  # of each argument in the block
        self._dims: dict[int, Any] = {}
        layout = "=" + "Q" * len(arguments)
        for number, item in enumerate(arguments):
            self._offsets.append(struct.calcsize(layout))
            self._places.append(number if item is None else len(self._fields) + _HOST * isinstance(item, Buffer))
            if isinstance(item, Buffer):
                sides = zip(item.box, item.strides or dense_strides(item.box), strict=True)
                numbers = [value for side, stride in sides for value in (*side, stride, 0)]
                dims = self._dims[number] = (ctypes.c_int32 * len(numbers))(*numbers)
                kind = (_TYPE_CODES.index(item.type.code), item.type.bits, 1)
                self._fields += [0, 0, 0, _HOST_DIRTY, *kind, len(item.box), ctypes.addressof(dims), 0]
                layout += _BUFFER
            elif item is not None:
                self._fields.append(0)
                layout += _SCALARS[item.code][item.size] + "x" * (8 - item.size)
        self._layout = struct.Struct(layout)
        self._block = ctypes.c_uint64 * (self._layout.size // 8)

    def __call__(self, values: Sequence[Any]) -> None:
        """Takes the address of each buffer's first element, and the value of each Param. Raises RunError."""
        block, fields = self._block(), self._fields.copy()
        start = ctypes.addressof(block)
        fields[: self._count] = [start + offset for offset in self._offsets]
        for place, value in zip(self._places, values, strict=True):
            fields[place] = value
        self._layout.pack_into(block, 0, *fields)
        status = self._code.entry(start)
        if self._code.uses_device:
            status = self._leave_device(block) or status
        if status:
            reasons = [_errors.pop() for _ in _errors[:]]
            raise RunError(f"the pipeline failed: {reasons[-1] if reasons else f'Halide gave the code {status}'}")

    def boxes(self) -> dict[int, Box]:
        """Returns the box of each buffer. A call writes there what it needs of each one whose address is 0."""
        return {number: tuple(zip(dims[0::4], dims[1::4], strict=True)) for number, dims in self._dims.items()}

    def _leave_device(self, block: Any) -> int:
        status = 0
        for number in self._dims:
            device, interface = block[self._offsets[number] // 8 :][:2]
            is_output = number >= self._count - self._code.outputs
            for place in ([_COPY_TO_HOST, _DEVICE_FREE] if is_output else [_DEVICE_FREE]) if device else ():
                function = _DEVICE_FUNCTION(ctypes.c_uint64.from_address(interface + 8 * place).value)
                status = function(None, ctypes.addressof(block) + self._offsets[number]) or status
        return status


def bounds_query(code: Code, arguments: Sequence[Buffer | Type], values: Sequence[Any]) -> dict[int, Box]:
    """Returns the box that a call needs of each buffer, by its place. `values` has 0 for those to ask about.

    The outputs may have to be larger than they are. The inputs are then asked about again, for those larger outputs.
    """
    arguments, first = list(arguments), len(arguments) - code.outputs
    for _ in range(_MOST_QUERIES):
        (call := Call(code, arguments))(values)
        boxes = call.boxes()
        asked = {at: item for at, item in enumerate(arguments) if at >= first and isinstance(item, Buffer)}
        if all(boxes[at] == item.box for at, item in asked.items()):
            return boxes
        arguments[first:] = [Buffer(item.type, boxes[at]) for at, item in asked.items()]
    raise RunError("the pipeline's outputs read one another, and need more of each other at every size")
