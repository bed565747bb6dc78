"""Reads and writes boxes of any array that has a shape, a dtype and slicing."""

import math
import mmap
import numbers
import os
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from schedopt.errors import SchedoptError
from schedopt.ir.case import Box, contains, extents
from schedopt.streaming.boxes import crop, index_of, overlap, points, shape_of, with_dim
from schedopt.units import format_bytes

TRANSFER_BYTES = 4 << 20  # the most of an array that is mapped or decoded at once, unless one chunk is larger
_LEAST_MAPPED_BYTES = 256 << 10
_PAGE_GRAIN = 16 << 10  # what touching one element of a file costs, in bytes
_LINE_GRAIN = 64  # the same in memory
_HUGE_PAGE = 2 << 20  # the kernel may map this much around a page that is touched
_FEW_CHANNELS = 4


@dataclass(frozen=True)
class ArrayLayout:
    """What the planner knows of an array. Halide works on a `direct` one in place; the others are copied."""

    kind: Literal["direct", "copied", "chunked"]
    box: Box
    itemsize: int
    grain: tuple[int, ...]  # the extents of the least that a read touches: a chunk, a page or a cache line
    write_grain: tuple[int, ...]  # the same for a write; it is a shard where Zarr has shards

    @classmethod
    def dense(cls, box: Box, itemsize: int, *, in_memory: bool) -> "ArrayLayout":
        grain = _grain(box, range(len(box)), (_LINE_GRAIN if in_memory else _PAGE_GRAIN) // itemsize)
        return cls("direct" if in_memory else "copied", box, itemsize, grain, grain)


class ArrayAccess:
    """An array whose elements have coordinates. It reads as zero outside its box, and ignores writes there."""

    def __init__(self, array: Any, box: Box) -> None:
        self.array, self.box = array, box
        self.dtype = np.dtype(array.dtype).newbyteorder("=")
        self._mapping = mapping_of(array)
        self.layout = self._layout()

    def view(self, box: Box) -> np.ndarray | None:
        """Returns the box without a copy, if Halide can work on it where it lies."""
        return crop(self.array, self.box, box) if self.layout.kind == "direct" and contains(self.box, box) else None

    def read_into(self, pixels: np.ndarray, box: Box, transfer: int = TRANSFER_BYTES) -> None:
        inside = overlap(box, self.box)
        if inside != box:
            pixels.fill(0)
        for piece in self._pieces(inside, self.layout.grain, transfer):
            found = np.asarray(self.array[index_of(piece, self.box)])
            copy_pixels(crop(pixels, box, piece), found)
            self.release(found)

    def write(self, pixels: np.ndarray, box: Box, transfer: int = TRANSFER_BYTES) -> None:
        for piece in self._pieces(overlap(box, self.box), self.layout.write_grain, transfer):
            if isinstance(self.array, np.ndarray):
                copy_pixels(place := crop(self.array, self.box, piece), crop(pixels, box, piece))
                self.release(place)
            else:
                self.array[index_of(piece, self.box)] = crop(pixels, box, piece)

    def _layout(self) -> ArrayLayout:
        array, box, itemsize = self.array, self.box, self.dtype.itemsize
        if chunks := _extents_in(getattr(array, "chunks", None), len(box)):
            shards = _extents_in(getattr(array, "shards", None), len(box))
            return ArrayLayout("chunked", box, itemsize, chunks, shards or chunks)
        if not isinstance(array, np.ndarray):
            return ArrayLayout.dense(box, itemsize, in_memory=False)
        strides = array.strides[::-1]
        is_plain = array.dtype.isnative and array.flags.aligned and array.flags.writeable and self._mapping is None
        is_direct = is_plain and strides[:1] in ((), (itemsize,)) and all(0 <= stride < 2**31 for stride in strides)
        innermost_first = sorted(range(len(box)), key=lambda dim: abs(strides[dim]))
        grain = _grain(box, innermost_first, (_LINE_GRAIN if self._mapping is None else _PAGE_GRAIN) // itemsize)
        return ArrayLayout("direct" if is_direct else "copied", box, itemsize, grain, grain)

    def _pieces(self, box: Box | None, grain: Sequence[int], transfer: int) -> Iterator[Box]:
        """Halves a box until moving a piece takes at most `transfer` bytes beside it. No chunk is cut in two."""
        pending = [] if box is None else [box]
        while pending:
            piece = pending.pop()
            cut = (
                self._cut_chunks(piece, grain, transfer)
                if self.layout.kind == "chunked"
                else self._cut(piece, transfer)
            )
            if cut is None:
                yield piece
                continue
            dim, at = cut
            low, extent = piece[dim]
            pending += [with_dim(piece, dim, at, low + extent - at), with_dim(piece, dim, low, at - low)]

    def _cut_chunks(self, box: Box, grain: Sequence[int], transfer: int) -> tuple[int, int] | None:
        spans = [
            range((low - start) // size, (low - start + extent - 1) // size + 1)
            for (low, extent), (start, _), size in zip(box, self.box, grain, strict=True)
        ]
        if math.prod(map(len, spans)) <= max(1, transfer // (math.prod(grain) * self.dtype.itemsize)):
            return None
        dim = max(dim for dim, span in enumerate(spans) if len(span) > 1)
        return dim, self.box[dim][0] + spans[dim][len(spans[dim]) // 2] * grain[dim]

    def _cut(self, box: Box, transfer: int) -> tuple[int, int] | None:
        if self._mapping is not None:
            steps = [abs(stride) for stride in self.array.strides[::-1]]
            size = sum(step * (extent - 1) for step, extent in zip(steps, extents(box), strict=True))
        else:
            steps = list(range(len(box)))
            size = 0 if isinstance(self.array, np.ndarray) else points(box) * self.dtype.itemsize
        if size <= max(transfer, _LEAST_MAPPED_BYTES):
            return None
        dim = max((dim for dim, (_, extent) in enumerate(box) if extent > 1), key=steps.__getitem__)
        return dim, box[dim][0] + box[dim][1] // 2

    def release(self, part: np.ndarray) -> None:
        """Takes the pages under a part of a mapped file out of the process. The file keeps what was written."""
        if self._mapping is None or self._mapping.mode == "c" or not part.ndim:  # private changes would be lost
            return
        pages: Any = self._mapping.base
        low, high = _byte_range(part, address_of(np.frombuffer(pages, np.uint8)))
        start, stop = max(0, low - _HUGE_PAGE) // mmap.PAGESIZE * mmap.PAGESIZE, min(len(pages), high + _HUGE_PAGE)
        pages.madvise(mmap.MADV_DONTNEED, start, stop - start)


def mapping_of(array: Any) -> np.memmap | None:
    """Returns the memmap that an array is, or is a view of."""
    while isinstance(array, np.ndarray):
        if isinstance(array, np.memmap) and isinstance(array.base, mmap.mmap):
            return array
        array = array.base
    return None


def address_of(array: np.ndarray) -> int:
    return int(array.__array_interface__["data"][0])


def share_elements(first: Any, second: Any) -> bool:
    """Returns whether writing one array would change the other."""
    one, other = mapping_of(first), mapping_of(second)
    if one is not None and other is not None and one is not other and one.filename and other.filename:
        low, high = _byte_range(first, address_of(one) - one.offset)
        other_low, other_high = _byte_range(second, address_of(other) - other.offset)
        is_one_file = os.path.realpath(one.filename) == os.path.realpath(other.filename)
        return is_one_file and low < other_high and other_low < high
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        return bool(np.shares_memory(first, second))
    if hasattr(first, "store_path") and hasattr(second, "store_path"):  # Zarr
        return len({os.path.realpath(str(array.store_path).removeprefix("file://")) for array in (first, second)}) == 1
    return first is second or (hasattr(first, "id") and first.id == getattr(second, "id", None))  # HDF5


def whole(array: Any) -> ArrayAccess:
    """Returns the ArrayAccess of an array whose coordinates start at zero."""
    return ArrayAccess(array, tuple((0, extent) for extent in array.shape[::-1]))


def blocks_of(box: Box, itemsize: int) -> Iterator[Box]:
    """Cuts a box across its outer dimensions into blocks that are small enough to hold."""
    if points(box) * itemsize <= TRANSFER_BYTES // 4:
        yield box
        return
    dim = max(dim for dim, (_, extent) in enumerate(box) if extent > 1)
    low, extent = box[dim]
    yield from blocks_of(with_dim(box, dim, low, extent // 2), itemsize)
    yield from blocks_of(with_dim(box, dim, low + extent // 2, extent - extent // 2), itemsize)


def reserve(descriptor: int, size: int) -> None:
    """Claims a file's blocks now, since a full disk would kill the process when a mapped page is written."""
    if hasattr(os, "posix_fallocate"):
        os.posix_fallocate(descriptor, 0, size)
    else:
        os.ftruncate(descriptor, size)


def temporary_array(shape: Sequence[int], dtype: DTypeLike) -> np.ndarray:
    """Returns zeros in a mapped temporary file. The file has no name, so it is removed whenever the process ends."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    try:
        with tempfile.TemporaryFile() as file:
            reserve(file.fileno(), size)
            return np.memmap(file, dtype, "r+", shape=math.prod(shape)).reshape(shape)
    except OSError as error:
        raise SchedoptError(
            f"cannot make a temporary file of {format_bytes(size)} in {tempfile.gettempdir()}: {error.strerror}; "
            "set TMPDIR to a folder with more room"
        ) from error


def read_box(source: Any, box: Box, transfer: int = TRANSFER_BYTES) -> np.ndarray:
    """Returns a copy of a box of an ArrayAccess, or of anything else that has `read_into`."""
    pixels = np.empty(shape_of(box), source.dtype)
    source.read_into(pixels, box, transfer)
    return pixels


def copy_pixels(target: np.ndarray, source: np.ndarray) -> None:
    """Copies interleaved channels one by one, since NumPy's inner loop would otherwise run over just those few."""
    axis = min(range(target.ndim), key=lambda axis: abs(target.strides[axis]), default=0)
    if target.ndim > 1 and target.shape[axis] <= _FEW_CHANNELS and target.strides != source.strides:
        pairs = zip(np.moveaxis(target, axis, 0), np.moveaxis(source, axis, 0), strict=True)
        for target_plane, source_plane in pairs:
            target_plane[...] = source_plane
    else:
        target[...] = source


def _byte_range(array: np.ndarray, origin: int) -> tuple[int, int]:
    """Returns where an array's bytes start and end, counted from the address `origin`."""
    first = address_of(array) - origin
    reaches = [stride * (extent - 1) for stride, extent in zip(array.strides, array.shape, strict=True)]
    return first + sum(min(0, n) for n in reaches), first + sum(max(0, n) for n in reaches) + array.itemsize


def _extents_in(chunks: Any, rank: int) -> tuple[int, ...]:
    """Zarr and HDF5 give a chunk's shape, while Dask and Xarray list every chunk of each axis."""
    if not isinstance(chunks, Sequence) or len(chunks) != rank:
        return ()
    return tuple(int(size if isinstance(size, numbers.Integral) else max(size)) for size in reversed(chunks))


def _grain(box: Box, innermost_first: Sequence[int], elements: int) -> tuple[int, ...]:
    grain = [1] * len(box)
    for dim in innermost_first:
        grain[dim] = max(1, min(box[dim][1], elements))
        elements //= box[dim][1]
    return tuple(grain)
