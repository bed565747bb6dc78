"""Predicts how Halide packs the shared buffers of a GPU block into one allocation.

Halide takes the buffers in the order in which they are written. It puts each in a slot whose last buffer has no reader
left, and the slot grows to fit. If no slot is free, it opens a new one. The block needs the sum of the slots:

    step       0     1     2     3
    slot 0     a a a a a   c c c c c        c takes the slot of a, which step 1 was the last to read
    slot 1           b b b b b
"""

from collections.abc import Hashable, Iterable
from typing import NamedTuple

import numpy as np

from schedopt.analysis.intervals import End
from schedopt.ir.gpu import Limits
from schedopt.ir.graph import Func


class SharedBuffer(NamedTuple):
    written: int  # the step that writes it
    last_read: int  # the last step that reads it
    size: End  # in bytes
    kind: Hashable = None  # Only buffers of one kind take each other's slots.


def shared_point_bytes(func: Func, limits: Limits) -> int:
    """Returns the bytes that one point of a Func takes in shared memory, where some targets widen narrow elements."""
    return sum(max(element.size, limits.least_element_bytes) for element in func.types)


def packed_bytes(buffers: Iterable[SharedBuffer], *, constant_sizes: bool = False) -> End:
    """Returns the shared memory that a block needs for these buffers.

    Of several free slots, Halide takes the one that was freed last. If it knows the sizes when it compiles, it takes
    the one that is closest in size instead. With `constant_sizes`, each size must be a number and not an array.
    """
    slots: list[SharedBuffer] = []  # the latest buffer in each slot, with the size of the slot
    for buffer in sorted(buffers, key=lambda buffer: buffer.written):
        free = [at for at, slot in enumerate(slots) if slot.last_read < buffer.written and slot.kind == buffer.kind]
        free.sort(key=lambda at: (slots[at].last_read, at), reverse=True)
        size = buffer.size
        if free:
            taken = min(free, key=lambda at: abs(slots[at].size - buffer.size)) if constant_sizes else free[0]
            size = np.maximum(size, slots.pop(taken).size)
        slots.append(buffer._replace(size=size))
    return sum(slot.size for slot in slots)
