"""Gives back the memory that compiling took, before a long run that needs none of it."""

import ctypes
import gc
import mmap
import sys
from pathlib import Path


def release_compiler_memory() -> None:
    """Ends the idle process that lowers pipelines, and gives back what a search and Halide's compiler have left."""
    from schedopt.bridge.runtime.child import close_idle

    close_idle()
    gc.collect()  # A finished search is full of reference cycles.
    release_compiler_pages()


def release_compiler_pages() -> None:
    """On Linux, drops free heap and the pages of LLVM's code.

    Those pages are clean copies of the library's file, so the kernel maps them again if they are ever needed.
    """
    if sys.platform != "linux":
        return
    libc = ctypes.CDLL(None)
    if hasattr(libc, "malloc_trim"):
        libc.malloc_trim(0)
    for line in Path("/proc/self/maps").read_text(errors="replace").splitlines():
        span, permissions, *_, file = line.split()
        if permissions == "r-xp" and "libHalide" in file:
            start, stop = (int(address, 16) for address in span.split("-"))
            libc.madvise(ctypes.c_void_p(start), ctypes.c_size_t(stop - start), mmap.MADV_DONTNEED)
