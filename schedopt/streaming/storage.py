"""Reads and writes boxes of any array that has a shape, a dtype and slicing."""

import math
import numbers
import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from schedopt.calling.conversion import check_values, holds_every_value
from schedopt.calling.jobs import copy_pixels
from schedopt.calling.mapped_files import mapping_of, release_pages
from schedopt.errors import SchedoptError
from schedopt.ir.case import Box, contains, extents
from schedopt.streaming.boxes import crop, index_of, overlap, points, shape_of, with_dim
from schedopt.streaming.places import is_zarr, parts_of
from schedopt.units import format_bytes

TRANSFER_BYTES = 4 << 20  # the most that moving a piece of an array takes, unless one chunk takes more
_LEAST_MAPPED_BYTES = 256 << 10
_LEAST_PIECE_BYTES = 1 << 10
_PAGE_GRAIN = 16 << 10  # what touching one element of a file costs, in bytes
_LINE_GRAIN = 64  # the same in memory
# The copies of a chunk that are held at once, as measured in Zarr 3.1. Reading has the stored bytes, the decoded ones
# and the result. Writing takes more, most of all for a part of a chunk, and Zarr's threads let go of the last late.
_READ_COPIES, _WRITE_COPIES, _PATCH_COPIES = 3, 2, 5
_FRUGAL_CODECS = ("Zstd", "Blosc", "Crc32c", "Transpose")  # Any other, such as gzip, takes two copies more.


@dataclass(frozen=True)
class ArrayLayout:
    """What the planner knows of an array. Halide works on a `direct` one in place; the others are copied."""

    kind: Literal["direct", "copied", "chunked"]
    box: Box
    itemsize: int
    grain: tuple[int, ...]  # the extents of the least that a read touches: a chunk, a page or a cache line
    write_grain: tuple[int, ...]  # the same for a write; it is a shard where Zarr has shards
    copies: float = 1  # of a piece, while it is read
    working_bytes: int = 0  # what the array says that it holds beside those

    @classmethod
    def dense(cls, box: Box, itemsize: int, *, in_memory: bool) -> "ArrayLayout":
        grain = _grain(box, range(len(box)), (_LINE_GRAIN if in_memory else _PAGE_GRAIN) // itemsize)
        return cls("direct" if in_memory else "copied", box, itemsize, grain, grain)

    def moving_bytes(self, region: Sequence[tuple[Any, Any]], *, writes: bool) -> Any:
        """Returns the bytes that each point takes on its way. The ends of the region may be arrays."""
        if not writes or self.copies < _READ_COPIES:
            return self.copies * self.itemsize
        is_patch: Any = False
        for (low, high), (start, extent), size in zip(region, self.box, self.write_grain, strict=True):
            end = high + 1 - start
            is_patch = is_patch | ((low - start) % size != 0) | ((end % size != 0) & (end < extent))
        return (self.copies + np.where(is_patch, _PATCH_COPIES, _WRITE_COPIES)) * self.itemsize


@dataclass(eq=False)
class ArrayAccess:
    """An array whose elements have coordinates. It reads as zero outside its box, and ignores writes there."""

    array: Any
    box: Box
    dtype: Any = None  # of the pipeline; the array's own may differ
    order: tuple[int, ...] = ()  # The box is that of array.transpose(order).
    mapped: int = 0  # how many of those axes, from the first, are mapped over
    what: str = "the array"

    def __post_init__(self) -> None:
        self.dtype = np.dtype(self.dtype or self.array.dtype).newbyteorder("=")
        self.order = self.order or tuple(range(len(self.box)))

    @property
    def may_lose_values(self) -> bool:
        return not holds_every_value(np.dtype(self.array.dtype), self.dtype)

    def view(self, box: Box) -> np.ndarray | None:
        """Returns the box without a copy, if Halide can work on it where it lies."""
        return self._part(box) if self.layout.kind == "direct" and contains(self.box, box) else None

    def read_into(self, pixels: np.ndarray, box: Box, transfer: int = TRANSFER_BYTES) -> None:
        inside = overlap(box, self.box)
        if inside != box:
            pixels.fill(0)
        for piece in self._pieces(inside, transfer, writes=False):
            self._read_piece(piece, crop(pixels, box, piece))

    def check_values(self, transfer: int) -> None:
        """Reads the whole array if its type has values that the pipeline's lacks, and refuses any such value."""
        for piece in self._pieces(self.box if self.may_lose_values else None, transfer, writes=False):
            self._read_piece(piece, None)

    def write(self, pixels: np.ndarray, box: Box, transfer: int = TRANSFER_BYTES) -> None:
        for piece in self._pieces(overlap(box, self.box), transfer, writes=True):
            if isinstance(self.array, np.ndarray):
                copy_pixels(place := self._part(piece), crop(pixels, box, piece))
                self.release(place)
            else:
                self.array[self._index(piece)] = crop(pixels, box, piece).transpose(np.argsort(self.order))

    def release(self, part: np.ndarray) -> None:
        """Takes the pages under a part of a mapped file out of the process."""
        if (mapping := mapping_of(self.array)) is not None:
            release_pages(mapping, part)

    def _read_piece(self, piece: Box, pixels: np.ndarray | None) -> None:
        check_values(found := self._part(piece), self.dtype, self.what)
        if pixels is not None:
            copy_pixels(pixels, found)
        self.release(found)

    def _index(self, box: Box) -> tuple[slice, ...]:
        slices = index_of(box, self.box)
        return tuple(slices[at] for at in np.argsort(self.order))

    def _part(self, box: Box) -> np.ndarray:
        found = self.array[(*self._index(box), ...) if isinstance(self.array, np.ndarray) else self._index(box)]
        if hasattr(found, "__dask_graph__"):
            found = _computed_here(found)
        return np.asarray(found).transpose(self.order)

    def _by_dim(self, by_axis: Sequence[int]) -> tuple[int, ...]:
        return tuple(by_axis[axis] for axis in reversed(self.order)) if by_axis else ()

    @cached_property
    def layout(self) -> ArrayLayout:
        array, box, itemsize = self.array, self.box, self.dtype.itemsize
        widening = np.dtype(array.dtype).itemsize / itemsize
        working = int(getattr(array, "working_bytes", 0))
        if chunks := self._by_dim(_extents_in(getattr(array, "chunks", None), len(box))):
            shards = self._by_dim(_extents_in(getattr(array, "shards", None), len(box)))
            copies = (1 if hasattr(array, "working_bytes") else _chunk_copies(array)) * widening
            return ArrayLayout("chunked", box, itemsize, chunks, shards or chunks, copies, working)
        if isinstance(array, np.ndarray):
            strides, is_in_memory = self._by_dim(array.strides), mapping_of(array) is None
            is_plain = array.dtype == self.dtype and array.flags.aligned and array.flags.writeable and is_in_memory
            is_direct = is_plain and strides[:1] in ((), (itemsize,)) and all(0 <= step < 2**31 for step in strides)
        else:
            strides, is_in_memory, is_direct = self._by_dim(range(len(box), 0, -1)), False, False
        innermost_first = sorted(range(len(box)), key=lambda dim: abs(strides[dim]))
        grain = _grain(box, innermost_first, (_LINE_GRAIN if is_in_memory else _PAGE_GRAIN) // itemsize)
        copies = 0 if is_in_memory else widening
        return ArrayLayout("direct" if is_direct else "copied", box, itemsize, grain, grain, copies, working)

    def _pieces(self, box: Box | None, transfer: int, *, writes: bool) -> Iterator[Box]:
        """Halves a box until moving a piece takes at most `transfer` bytes beside it. No chunk is cut in two."""
        layout, pending = self.layout, [] if box is None else [box]
        while pending:
            piece = pending.pop()
            point_bytes = layout.moving_bytes([(low, low + extent - 1) for low, extent in piece], writes=writes)
            if layout.kind == "chunked":
                cut = self._cut_chunks(piece, layout.write_grain if writes else layout.grain, transfer / point_bytes)
            else:
                cut = self._cut(piece, transfer, point_bytes)
            if cut is None:
                yield piece
                continue
            dim, at = cut
            low, extent = piece[dim]
            pending += [with_dim(piece, dim, at, low + extent - at), with_dim(piece, dim, low, at - low)]

    def _cut_chunks(self, box: Box, grain: Sequence[int], most_points: float) -> tuple[int, int] | None:
        spans = [
            range((low - start) // size, (low - start + extent - 1) // size + 1)
            for (low, extent), (start, _), size in zip(box, self.box, grain, strict=True)
        ]
        if math.prod(map(len, spans)) <= max(1, most_points / math.prod(grain)):
            return None
        dim = max(dim for dim, span in enumerate(spans) if len(span) > 1)
        return dim, self.box[dim][0] + spans[dim][len(spans[dim]) // 2] * grain[dim]

    def _cut(self, box: Box, transfer: int, point_bytes: float) -> tuple[int, int] | None:
        steps, fits = (
            self._by_dim(range(len(box), 0, -1)),
            points(box) * point_bytes <= max(transfer, _LEAST_PIECE_BYTES),
        )
        if mapping_of(self.array) is not None:
            steps = tuple(map(abs, self._by_dim(self.array.strides)))
            mapped = sum(step * (extent - 1) for step, extent in zip(steps, extents(box), strict=True))
            fits = mapped <= max(transfer, _LEAST_MAPPED_BYTES)
        if fits:
            return None
        dim = max((dim for dim, (_, extent) in enumerate(box) if extent > 1), key=steps.__getitem__)
        return dim, box[dim][0] + box[dim][1] // 2


def _computed_here(lazy: Any) -> Any:
    """A cluster's workers may find other files under the same names, so they get only what they already hold."""
    import dask.threaded

    is_on_cluster = "distributed" in sys.modules and sys.modules["distributed"].futures_of(lazy)
    return lazy.compute(scheduler=None if is_on_cluster else dask.threaded.get)


def _chunk_copies(array: Any) -> int:
    """Returns the copies that reading a chunk holds. A wrapper holds one more than what it wraps."""
    if not is_zarr(array):
        return max([_READ_COPIES, *(_chunk_copies(part) + 1 for part in parts_of(array).arrays if is_zarr(part))])
    codecs = [type(codec).__name__ for codec in (*array.filters, *array.compressors)]
    return _READ_COPIES + bool(array.shards) + 2 * sum(not name.startswith(_FRUGAL_CODECS) for name in codecs)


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


def _extents_in(chunks: Any, rank: int) -> tuple[int, ...]:
    """Zarr and HDF5 give a chunk's shape, while Dask and Xarray list every chunk of each axis."""
    if not isinstance(chunks, Sequence) or len(chunks) != rank:
        return ()
    return tuple(int(size if isinstance(size, numbers.Integral) else max(size)) for size in chunks)


def _grain(box: Box, innermost_first: Sequence[int], elements: int) -> tuple[int, ...]:
    grain = [1] * len(box)
    for dim in innermost_first:
        grain[dim] = max(1, min(box[dim][1], elements))
        elements //= box[dim][1]
    return tuple(grain)
