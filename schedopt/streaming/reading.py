"""Reads the boxes that tiles need, through views, and without decoding a chunk again for the next tile."""

import itertools
from bisect import bisect_right
from collections.abc import Iterator
from typing import Any

import numpy as np

from schedopt.ir.case import Box, contains
from schedopt.streaming.boxes import crop, overlap, points, shape_of, with_dim
from schedopt.streaming.index_maps import StraightRun
from schedopt.streaming.passes import InputWindow, Runs, TileProgram
from schedopt.streaming.storage import ArrayAccess, read_box

_Span = tuple[tuple[int, int], list[StraightRun]]  # a range of the array, and the runs that lie in it


class Gathered:
    """A view of an array. Runs that touch in the array are read together, so a mirrored corner is one read."""

    def __init__(self, source: "ArrayAccess | Gathered", maps: Runs) -> None:
        self._source, self._maps = source, maps
        self.dtype: np.dtype = source.dtype

    def view(self, box: Box) -> np.ndarray | None:
        spans = self._spans(box)
        return self._source.view(tuple(dim[0][0] for dim in spans)) if _is_shift(spans, box) else None

    def read_into(self, pixels: np.ndarray, box: Box, transfer: int) -> None:
        spans = self._spans(box)
        if _is_shift(spans, box):
            self._source.read_into(pixels, tuple(dim[0][0] for dim in spans), transfer)
            return
        pixels.fill(0)  # a schedule may round a tile up past the ends of the maps
        for chosen in itertools.product(*spans):
            held = tuple(span for span, _ in chosen)
            block = read_box(self._source, held, transfer)
            for runs in itertools.product(*(runs for _, runs in chosen)):
                found = crop(block, held, tuple(run.targets for run in runs))
                turned = found[tuple(slice(None, None, run.step or 1) for run in reversed(runs))]
                crop(pixels, box, tuple((run.start, run.length) for run in runs))[...] = turned

    def reads(self, box: Box) -> Iterator[Box]:
        """Yields the boxes of the array that `read_into` reads."""
        for chosen in itertools.product(*self._spans(box)):
            held = tuple(span for span, _ in chosen)
            yield from self._source.reads(held) if isinstance(self._source, Gathered) else [held]

    def _spans(self, box: Box) -> list[list[_Span]]:
        found = []
        for runs, (low, extent) in zip(self._maps, box, strict=True):
            if runs is None:
                runs = (StraightRun(low, extent, low, 1),)
            first, last = (bisect_right(runs, at, key=lambda run: run.start) for at in (low, low + extent - 1))
            parts = [part for run in runs[max(0, first - 1) : last] if (part := run.within(low, extent)).length > 0]
            spans: list[_Span] = []
            for part in sorted(parts, key=lambda run: run.targets):
                if spans and part.targets[0] <= sum(spans[-1][0]):
                    (start, length), members = spans[-1]
                    spans[-1] = ((start, max(length, sum(part.targets) - start)), [*members, part])
                else:
                    spans.append((part.targets, [part]))
            found.append(spans)
        return found


def _is_shift(spans: list[list[_Span]], box: Box) -> bool:
    return all(
        len(dim) == 1 and [(run.length, run.step) for run in dim[0][1]] == [(extent, 1)]
        for dim, (_, extent) in zip(spans, box, strict=True)
    )


def seen_through(window: InputWindow, source: Any) -> Any:
    """Returns what a window shows of its array."""
    for maps in window.maps:
        source = Gathered(source, maps)
    return source


class TileReader:
    """Reads one window, tile after tile.

    A halo makes neighbouring tiles share chunks. With room to spare, a read therefore runs on to the end of its chunks
    in the direction of the next tile, and the next read copies what the two have in common.
    """

    def __init__(self, window: InputWindow, storage: ArrayAccess, program: TileProgram) -> None:
        self._source, self._layout, self._program = seen_through(window, storage), storage.layout, program
        self._window = window
        self._changes = window.array in program.written
        self._carries = program.is_roomy and storage.layout.kind == "chunked"
        self._last: tuple[np.ndarray, Box] | None = None
        self.bytes_read = 0

    def read(self, box: Box, following: Box | None = None) -> np.ndarray:
        if (pixels := self._source.view(box)) is not None and fits_indices(pixels, box, self._program):
            self.bytes_read += pixels.nbytes
            return pixels
        if self._last is None or not contains(self._last[1], box) or self._changes:
            wanted = self._extended(box, following) if self._carries and following else box
            kept, missing = self._common_part(wanted)
            last, self._last = self._last if kept else None, None
            pixels = np.empty(shape_of(wanted), self._source.dtype)
            if last and kept:
                crop(pixels, wanted, kept)[...] = crop(*last, kept)
            self._source.read_into(crop(pixels, wanted, missing), missing, self._program.transfer_bytes)
            self.bytes_read += points(missing) * pixels.itemsize
            self._last = pixels, wanted
        return crop(*self._last, box)

    def _extended(self, box: Box, following: Box) -> Box:
        moved = [dim for dim in range(len(box)) if box[dim] != following[dim]]
        if len(moved) != 1:
            return box
        dim = moved[0]
        (low, extent), size, origin = box[dim], self._layout.grain[dim], self._layout.box[dim][0]
        high, (first, length) = low + extent, self._window.box[dim]
        if sum(following[dim]) > high:
            high = max(high, min(first + length, high + (origin - high) % size))
        elif following[dim][0] < low:
            low = min(low, max(first, low - (low - origin) % size))
        return with_dim(box, dim, low, high - low)

    def _common_part(self, box: Box) -> tuple[Box | None, Box]:
        """Returns the part of a box that the last read holds, and the rest, provided that the rest is a box too."""
        kept = overlap(box, self._last[1]) if self._carries and self._last else None
        short = [dim for dim in range(len(box)) if kept and kept[dim] != box[dim]]
        if kept is None or len(short) != 1:
            return None, box
        (low, extent), (start, length) = box[short[0]], kept[short[0]]
        if start != low and start + length != low + extent:
            return None, box
        return kept, with_dim(box, short[0], start + length if start == low else low, extent - length)


def fits_indices(pixels: np.ndarray, box: Box, program: TileProgram) -> bool:
    """Returns whether the code can address a view, whose strides are those of a larger array."""
    reach = sum((abs(low) + extent) * stride for (low, extent), stride in zip(box, pixels.strides[::-1], strict=True))
    return program.has_large_buffers or reach < 2**31
