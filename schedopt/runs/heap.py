"""Keeps what a process has resident close to what its tiles hold."""

import ctypes
import sys

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # glibc's numbers for these settings


def give_back_freed_memory() -> None:
    """Makes glibc return large blocks to the system. By default it keeps them for each thread, which grows with a run.

    The setting lasts for the whole process, so it is for a command to make, and not for a library.
    """
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "mallopt"):
        libc.mallopt(_MMAP_THRESHOLD, 1 << 20)
        libc.mallopt(_TRIM_THRESHOLD, 4 << 20)
