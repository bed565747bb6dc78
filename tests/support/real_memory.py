"""What a JIT-compiled pipeline really holds from halide_malloc, and on the calling thread's stack."""

import ctypes
from functools import cache

import halide as hl
import numpy as np
from support.halide_runs import realize, x

from schedopt.bridge.runtime.allocator import counting_heap

STACK_NOISE = 4096  # saved registers, spills and the runtime's own calls, which no prediction counts
_STACK_BYTES, _PAINT = 8 << 20, 0xA5


def real_heap(pipeline, size, target="host"):
    """The outputs, and the most bytes held from halide_malloc. It compiles nothing that `realize` would not."""
    with counting_heap() as count:
        outputs = realize(pipeline, size, target)
    return outputs, count.peak_bytes


def real_stack(pipeline, size):
    """The bytes that an hl.Pipeline takes of the calling thread's stack, to within STACK_NOISE."""
    return max(0, _depth(pipeline, size) - _depth_on_entry())


def _depth(pipeline, size):
    """Runs on a thread whose stack is painted, and finds the deepest byte that has changed."""
    realize(pipeline, size)  # compiling takes far more stack than running
    stack = np.full(_STACK_BYTES, _PAINT, np.uint8)
    libc, attributes, thread = ctypes.CDLL(None), ctypes.create_string_buffer(256), ctypes.c_void_p()
    finished = []
    start = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: finished.append(realize(pipeline, size)))
    libc.pthread_attr_init(attributes)
    libc.pthread_attr_setstack(attributes, ctypes.c_void_p(stack.ctypes.data), ctypes.c_size_t(_STACK_BYTES))
    assert libc.pthread_create(ctypes.byref(thread), attributes, start, None) == 0
    libc.pthread_join(thread, None)
    assert finished
    return _STACK_BYTES - int(np.argmax(stack != _PAINT))


@cache
def _depth_on_entry():
    """How deep the stack is when a pipeline starts, found with one whose only buffer has a known size."""
    table, out = hl.Func(), hl.Func()
    table[x] = x * x
    out[x] = table[(x * x) % 4096]
    table.compute_root()
    return _depth(hl.Pipeline(out), (8,)) - 4096 * 4
