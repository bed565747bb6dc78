"""The memory and CPU time that a process has really taken. Each operating system has its own way to tell."""

import ctypes
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

_PROC = Path("/proc")


class Usage(NamedTuple):
    cpu_seconds: float
    resident_bytes: int


def usage_of(process_id: int) -> Usage:
    """Returns what a process holds now, and the CPU time of all its threads. Raises OSError if it is gone."""
    if sys.platform == "win32":
        return _from_windows(process_id)[0]
    if (_PROC / "self/statm").exists():
        fields = (_PROC / f"{process_id}/stat").read_bytes().rpartition(b")")[2].split()
        ticks, pages = int(fields[11]) + int(fields[12]), int(fields[21])
        return Usage(ticks / os.sysconf("SC_CLK_TCK"), pages * os.sysconf("SC_PAGE_SIZE"))
    printed = subprocess.run(["ps", "-o", "rss=", "-o", "time=", "-p", str(process_id)], capture_output=True).stdout
    if not (numbers := [float(number) for number in re.findall(rb"[\d.]+", printed)]):
        raise ProcessLookupError(process_id)
    seconds = sum(count * unit for count, unit in zip(numbers[:0:-1], (1, 60, 3600, 86400), strict=False))
    return Usage(seconds, int(numbers[0]) << 10)


def peak_resident_bytes() -> int:
    """Returns the most that this process has had resident."""
    if sys.platform == "win32":
        return _from_windows(os.getpid())[1]
    status = _PROC / "self/status"  # Linux's getrusage would count the parent's peak too.
    if status.exists() and (found := re.search(rb"VmHWM:\s*(\d+)", status.read_bytes())):
        return int(found[1]) << 10
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << (0 if sys.platform == "darwin" else 10)


if sys.platform == "win32":
    _QUERY_AND_READ = 0x0410

    def _from_windows(process_id: int) -> tuple[Usage, int]:
        """Returns a process's usage, and the most that it has had resident."""
        kernel = ctypes.windll.kernel32
        process = ctypes.c_void_p(kernel.OpenProcess(_QUERY_AND_READ, False, process_id))
        times = [ctypes.c_uint64() for _ in range(4)]  # of its start and end, and in the kernel and outside it
        memory = (ctypes.c_uint64 * 9)()  # PROCESS_MEMORY_COUNTERS
        try:
            if not kernel.GetProcessTimes(process, *map(ctypes.byref, times)):
                raise ctypes.WinError()
            kernel.K32GetProcessMemoryInfo(process, memory, ctypes.sizeof(memory))
        finally:
            kernel.CloseHandle(process)
        return Usage((times[2].value + times[3].value) / 1e7, memory[2]), memory[1]
