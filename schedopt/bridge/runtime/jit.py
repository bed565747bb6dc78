"""Compiles a pipeline into this process with Halide's JIT, as Code that is called like a library's."""

import ctypes
import threading
from collections.abc import Sequence

import halide as hl

from schedopt.bridge.environment import default_threads, halide_errors, is_gpu
from schedopt.bridge.native import jit_runtime_function
from schedopt.calling.code import Code, note_error

_CONTEXT_WORDS, _ERROR_HANDLER = 16, 6  # a JITUserContext, with room to spare, and the place of its custom_error
_resizing = threading.Lock()


def jit_code(pipeline: "hl.Pipeline", inputs: Sequence["hl.Parameter"], target: str, threads: int | None) -> Code:
    """With `threads`, Halide's pool has that size during each call."""
    with halide_errors(f"Halide cannot compile the pipeline for {target}"):
        compiled = pipeline.compile_to_callable([item._to_argument() for item in inputs], hl.Target(target))
    outputs = sum(func.outputs() for func in pipeline.outputs())
    count = 1 + len(inputs) + outputs
    call, resize = jit_runtime_function("call_argv_fast"), jit_runtime_function("set_num_threads")

    def entry(arguments: int) -> int:
        """The bindings' own call would hold the interpreter's lock, so this calls the C++ method beneath it."""
        this = ctypes.c_void_p.from_address(id(compiled) + object.__basicsize__)  # where pybind11 keeps the object
        context = ctypes.pointer(_context())
        given = (ctypes.c_uint64 * (count - 1)).from_address(arguments)
        return int(call(this, ctypes.c_size_t(count), (ctypes.c_uint64 * count)(ctypes.addressof(context), *given)))

    def with_threads(arguments: int) -> int:
        with _resizing:
            before = resize(threads)
            try:
                return entry(arguments)
            finally:
                resize(before)

    is_usual = threads in (None, 1, default_threads())  # A plan for one thread has no parallel loop.
    return Code(entry if is_usual else with_threads, outputs, is_gpu(target))


def _context() -> ctypes.Array[ctypes.c_void_p]:
    """Without a handler of its own, an error would be thrown as a C++ exception, which cannot pass through ctypes."""
    context = (ctypes.c_void_p * _CONTEXT_WORDS)()
    context[_ERROR_HANDLER] = ctypes.cast(note_error, ctypes.c_void_p)
    return context
