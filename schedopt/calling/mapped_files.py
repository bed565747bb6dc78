"""What lies under a NumPy array that maps a file."""

import contextlib
import mmap
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from schedopt.calling.jobs import address_of

_MAPS = Path("/proc/self/maps")
_HUGE_PAGE = 2 << 20  # the kernel may map this much around a page that is touched


class MappedFile(NamedTuple):
    identity: tuple[int, int]  # the device and the inode
    origin: int  # the address that the file's first byte would have
    path: str | None  # None unless this name surely leads to the very bytes that the array holds


def mapping_of(array: Any) -> np.memmap | None:
    """Returns the memmap that an array is, or is a view of."""
    while isinstance(array, np.ndarray):
        if isinstance(array, np.memmap) and isinstance(array.base, mmap.mmap):
            return array
        array = array.base
    return None


def file_under(array: np.ndarray) -> MappedFile | None:
    """A memmap remembers only a name, and the file may have been replaced since. Linux tells which file it is."""
    owner: Any = array
    while isinstance(owner, np.ndarray) and not owner.flags.owndata:
        owner = owner.base
    if isinstance(owner, np.ndarray):
        return None
    if _MAPS.exists():
        return _file_at(address_of(array))
    mapping = mapping_of(array)
    if mapping is None or not mapping.filename or not Path(mapping.filename).is_file():
        return None
    status, is_sure = Path(mapping.filename).stat(), os.name == "nt" and mapping.mode != "c"  # Windows locks the name.
    origin = address_of(mapping) - mapping.offset
    return MappedFile((status.st_dev, status.st_ino), origin, str(mapping.filename) if is_sure else None)


def _file_at(address: int) -> MappedFile | None:
    for line in os.fsdecode(_MAPS.read_bytes()).splitlines():
        span, permissions, offset, device, inode, *name = line.split(maxsplit=5)
        start, stop = (int(end, 16) for end in span.split("-"))
        if start <= address < stop and int(inode):
            origin = start - int(offset, 16)
            with contextlib.suppress(OSError):
                if (status := Path(*name).stat()).st_ino == int(inode):
                    return MappedFile((status.st_dev, status.st_ino), origin, name[0] if "s" in permissions else None)
            return MappedFile((os.makedev(*(int(part, 16) for part in device.split(":"))), int(inode)), origin, None)
    return None


def overlap_in_memory(first: np.ndarray, second: np.ndarray) -> bool:
    """Returns whether two arrays share elements, even through two maps of one file."""
    if np.shares_memory(first, second):
        return True
    maps = mapping_of(first), mapping_of(second)
    if maps[0] is None or maps[1] is None or maps[0] is maps[1]:
        return False
    one, other = file_under(first), file_under(second)
    if one is None or other is None or one.identity != other.identity:
        return False
    (low, high), (other_low, other_high) = byte_range(first, one.origin), byte_range(second, other.origin)
    return low < other_high and other_low < high


def byte_range(array: np.ndarray, origin: int) -> tuple[int, int]:
    """Returns where an array's bytes start and end, counted from the address `origin`."""
    first = address_of(array) - origin
    reaches = [stride * (extent - 1) for stride, extent in zip(array.strides, array.shape, strict=True)]
    return first + sum(min(0, n) for n in reaches), first + sum(max(0, n) for n in reaches) + array.itemsize


def release_pages(mapping: np.memmap, part: np.ndarray) -> None:
    """Takes the pages under a part of a mapped file out of the process. The file keeps what was written."""
    pages: Any = mapping.base
    if mapping.mode == "c" or not part.ndim or not hasattr(mmap, "MADV_DONTNEED"):  # Private changes would be lost.
        return
    low, high = byte_range(part, address_of(np.frombuffer(pages, np.uint8)))
    start, stop = max(0, low - _HUGE_PAGE) // mmap.PAGESIZE * mmap.PAGESIZE, min(len(pages), high + _HUGE_PAGE)
    pages.madvise(mmap.MADV_DONTNEED, start, stop - start)
