"""Counts what JIT-compiled pipelines really take from halide_malloc.

Halide's profiler misses vector padding, large Stack buffers, memoized Funcs and the locks of atomic updates. The
bindings offer no way to set an allocator, so this calls two functions that libHalide exports.
"""

import contextlib
import ctypes
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field

import halide as hl

from schedopt.bridge.native import jit_runtime_function

_MALLOC = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)
_FREE = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)


class _Handlers(ctypes.Structure):
    """Halide's JITHandlers."""

    _fields_ = (("print", ctypes.c_void_p), ("malloc", _MALLOC), ("free", _FREE), ("others", ctypes.c_void_p * 10))


class _UserContext(ctypes.Structure):
    """Halide's JITUserContext."""

    _fields_ = (("error_buffer", ctypes.c_void_p), ("handlers", _Handlers))


@dataclass
class HeapCount:
    peak_bytes: int = 0
    live_bytes: int = 0
    sizes: set[int] = field(default_factory=set)  # each size that was asked for


@contextlib.contextmanager
def counting_heap() -> Iterator[HeapCount]:
    """Counts the allocations of every pipeline that this process realizes inside the block.

    An hl.Callable will not do: it keeps the interpreter's lock, so its worker threads would wait for ever.
    """
    set_defaults = jit_runtime_function("set_default_handlers")
    set_defaults.restype = _Handlers
    original = _active_handlers()
    count, lock = HeapCount(), threading.Lock()
    sizes: dict[int, int] = {}

    def malloc(context: int, size: int) -> int:
        address: int = original.malloc(context, size)
        with lock:
            sizes[address] = size
            count.sizes.add(size)
            count.live_bytes += size
            count.peak_bytes = max(count.peak_bytes, count.live_bytes)
        return address

    def free(context: int, address: int) -> None:
        with lock:
            count.live_bytes -= sizes.pop(address, 0)
        original.free(context, address)

    defaults = set_defaults(ctypes.byref(_Handlers()))
    counting = _Handlers(defaults.print, _MALLOC(malloc), _FREE(free), defaults.others)
    set_defaults(ctypes.byref(counting))
    try:
        yield count
    finally:
        set_defaults(ctypes.byref(defaults))


def _active_handlers() -> _Handlers:
    context = _UserContext()
    jit_runtime_function("populate_jit_handlers")(ctypes.byref(context), ctypes.byref(_Handlers()))
    if context.handlers.malloc:
        return context.handlers
    first = hl.Func()  # Halide's runtime, with its allocator, comes into being at the first compilation
    first[()] = 0
    first.compile_jit(hl.get_host_target())
    return _active_handlers()
