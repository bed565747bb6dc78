"""A plan for streaming: the passes, their tiles and code, and the stores between them."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from schedopt.bridge.streaming.tile_code import Bits, TileCode, compiled
from schedopt.ir.case import Box, Scalar
from schedopt.streaming.binding import Element
from schedopt.streaming.index_maps import StraightRun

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

    pipeline: bytes
    target: str
    threads: int
    params: Mapping[str, Scalar]
    windows: tuple[InputWindow, ...]
    written: Mapping[Element, np.dtype]
    swept: tuple[int, ...]  # the dimensions in which an update has no pure Var
    is_update: bool
    is_roomy: bool  # whether there is room to read the next tile and write the last one during the work
    has_large_buffers: bool
    transfer_bytes: int
    built_in: Bits  # the values of the Params that Halide's bindings cannot set

    def code(self) -> TileCode:
        return compiled(self.pipeline, self.target, self.built_in)


@dataclass(frozen=True, eq=False)
class StreamPass:
    name: str
    program: TileProgram
    domain: Box  # the range of each loop over tiles, innermost first
    sizes: tuple[int, ...]
    tile_of: Callable[[Box], PassTile]  # from a part of the domain
    peak_bytes: int  # predicted from Halide's lowered code
    schedule: str

    @property
    def count(self) -> int:
        return math.prod(-(-extent // size) for (_, extent), size in zip(self.domain, self.sizes, strict=True))

    def tiles(self) -> Iterator[PassTile]:
        axes = [
            [(start, min(size, low + extent - start)) for start in range(low, low + extent, size)]
            for (low, extent), size in zip(self.domain, self.sizes, strict=True)
        ]
        return (self.tile_of(part[::-1]) for part in itertools.product(*axes[::-1]))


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

    @property
    def peak_bytes(self) -> int:
        return self.held_bytes + max(item.peak_bytes for item in self.passes)
