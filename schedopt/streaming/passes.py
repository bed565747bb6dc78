"""A plan for streaming: the passes, their tiles and code, and the stores between them."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from schedopt.ir.case import Box, Scalar
from schedopt.streaming.binding import Element
from schedopt.streaming.index_maps import StraightRun
from schedopt.streaming.tile_code import TileCode, TilePipeline, compiled

Runs = tuple[tuple[StraightRun, ...] | None, ...]  # a view's map in each dimension; None for no change


class PassTile(NamedTuple):
    box: Box  # of the outputs; an update may turn out to touch more
    params: Mapping[str, int]  # the part of an update's RDom that it runs


@dataclass(frozen=True)
class InputWindow:
    """One input of a tile's pipeline, and the array that it shows."""

    buffer: str
    array: Element
    box: Box  # what all the tiles together read
    maps: tuple[Runs, ...]  # of the views between the array and the buffer, the array's own first


@dataclass(frozen=True, eq=False)
class TileProgram:
    """All that a process needs to run tiles of a pass, but for the arrays."""

    pipeline: TilePipeline
    params: Mapping[str, Scalar]
    origins: Mapping[str, str]  # the algorithm's name for each of those
    windows: tuple[InputWindow, ...]
    written: Mapping[Element, np.dtype]
    swept: tuple[int, ...]  # the dimensions in which an update has no pure Var
    is_update: bool
    is_roomy: bool  # whether there is room to read the next tile and write the last one during the work
    has_large_buffers: bool
    transfer_bytes: int
    cache: Any  # as Store takes it

    def code(self) -> TileCode:
        return compiled(self.pipeline, self.cache)


@dataclass(frozen=True, eq=False)
class StreamPass:
    name: str
    program: TileProgram
    domain: Box  # the range of each loop over tiles, innermost first
    sizes: tuple[int, ...]
    travel: int  # the loop that runs fastest; the others keep their order
    boxes: np.ndarray | None  # For an update, this has the box that each tile writes. Other tiles write their part.
    ranges: Mapping[int, tuple[str, str]]  # the Params for the min and extent of each loop that is an RVar's
    peak_bytes: int  # predicted from Halide's lowered code
    schedule: str
    search_seconds: float  # what the search that was left out would cost, or 0 if there was one
    skipped: tuple[str, ...]  # the lines of the caller's schedule that do not fit it

    @property
    def count(self) -> int:
        return math.prod(-(-extent // size) for (_, extent), size in zip(self.domain, self.sizes, strict=True))

    def tiles(self) -> Iterator[PassTile]:
        axes = [
            [(start, min(size, low + extent - start)) for start in range(low, low + extent, size)]
            for (low, extent), size in zip(self.domain, self.sizes, strict=True)
        ]
        order = sorted(range(len(axes)), key=lambda loop: (loop == self.travel, -loop))
        for number, sides in enumerate(itertools.product(*map(axes.__getitem__, order))):
            part = tuple(side for _, side in sorted(zip(order, sides, strict=True)))
            params = {
                name: end for loop, names in self.ranges.items() for name, end in zip(names, part[loop], strict=True)
            }
            yield PassTile(part if self.boxes is None else tuple(map(tuple, self.boxes[number].tolist())), params)


class PassStore(NamedTuple):
    """The array that holds a Func, or one element of its Tuple, between passes."""

    box: Box
    dtype: np.dtype
    is_spilled: bool


@dataclass(frozen=True, eq=False)
class StreamPlan:
    passes: tuple[StreamPass, ...]
    stores: Mapping[Element, PassStore]
    memory_limit: int | None
    held_bytes: int  # of the stores that stay in memory
    whole_run_bytes: int  # an estimate of one run over whole arrays, with every Func stored

    def with_params(self, values: Mapping[str, Scalar]) -> "StreamPlan":
        def filled(item: StreamPass) -> StreamPass:
            params = {name: values[origin] for name, origin in item.program.origins.items()}
            return replace(item, program=replace(item.program, params=params))

        return replace(self, passes=tuple(map(filled, self.passes)))

    @property
    def peak_bytes(self) -> int:
        return self.held_bytes + max(item.peak_bytes for item in self.passes)
