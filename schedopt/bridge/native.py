"""Finds functions in native code: those of libHalide that the bindings leave out, and a pipeline's extern ones."""

import ctypes
import hashlib
import sys
from pathlib import Path
from typing import Any

import halide as hl

from schedopt.ir.graph import Graph

# Members of JITSharedRuntime and Callable, as GCC and Clang spell them, and as Microsoft's compiler does.
_JIT_RUNTIME = {
    "set_default_handlers": (
        "_ZN6Halide8Internal16JITSharedRuntime20set_default_handlersERKNS_11JITHandlersE",
        "?set_default_handlers@JITSharedRuntime@Internal@Halide@@SA?AUJITHandlers@3@AEBU43@@Z",
    ),
    "populate_jit_handlers": (
        "_ZN6Halide8Internal16JITSharedRuntime21populate_jit_handlersEPNS_14JITUserContextERKNS_11JITHandlersE",
        "?populate_jit_handlers@JITSharedRuntime@Internal@Halide@@SAXPEAUJITUserContext@3@AEBUJITHandlers@3@@Z",
    ),
    "call_argv_fast": (
        "_ZNK6Halide8Callable14call_argv_fastEmPKPKv",
        "?call_argv_fast@Callable@Halide@@QEBAH_KPEBQEBX@Z",
    ),
    "set_num_threads": (
        "_ZN6Halide8Internal16JITSharedRuntime15set_num_threadsEi",
        "?set_num_threads@JITSharedRuntime@Internal@Halide@@SAHH@Z",
    ),
}


def jit_runtime_function(name: str) -> Any:
    """Returns a function of Halide's JIT, to be called through ctypes."""
    usual, microsoft = _JIT_RUNTIME[name]
    if sys.platform == "win32":
        return ctypes.CDLL(str(Path(hl.install_dir(), "bin", "Halide.dll")))[microsoft]
    return ctypes.CDLL(sys.modules[hl.Buffer.__module__].__file__)[usual]


class _SymbolInfo(ctypes.Structure):
    _fields_ = (("path", ctypes.c_char_p), ("rest", ctypes.c_void_p * 3))


def library_of(symbol: str) -> str | None:
    """Returns the shared library from which this process has loaded `symbol`."""
    if sys.platform == "win32":
        kernel, path = ctypes.windll.kernel32, ctypes.create_unicode_buffer(32768)
        modules = (ctypes.c_void_p * 4096)()
        kernel.K32EnumProcessModules(ctypes.c_void_p(-1), modules, ctypes.sizeof(modules), (ctypes.c_ulong * 1)())
        for module in map(ctypes.c_void_p, filter(None, modules)):
            if kernel.GetProcAddress(module, symbol.encode()) and kernel.GetModuleFileNameW(module, path, len(path)):
                return path.value
        return None
    process, info = ctypes.CDLL(None), _SymbolInfo()
    if hasattr(process, symbol) and process.dladdr(process[symbol], ctypes.byref(info)):
        return str(info.path.decode())
    return None


def extern_digests(graph: Graph) -> list[bytes]:
    """Returns a hash of each library that holds an extern stage, since its code answers the bounds queries."""
    symbols = sorted({func.extern for func in graph.funcs.values() if func.extern})
    libraries = [Path(library) for library in map(library_of, symbols) if library]
    return [hashlib.sha256(path.read_bytes()).digest() for path in libraries if path.is_file()]
