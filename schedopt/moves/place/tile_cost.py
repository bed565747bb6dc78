"""What one tile of a group costs in work, recomputation and memory traffic, for many tile sizes at once."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from schedopt.analysis.intervals import End, Ranges
from schedopt.analysis.regions import Computed, Needs, Region, lengths
from schedopt.moves.place.backend import Fusion
from schedopt.moves.place.facts import PipelineFacts
from schedopt.moves.place.inner_loops import InnerLoopChooser, InnerLoops

_ROW_CYCLES = 12  # to enter an innermost loop
_REALIZATION_CYCLES = 120  # bounds and allocation of a member, each tile
_ROW_MISS_CYCLES = 60  # before the prefetcher follows a new row of a large buffer
_ROW_WRITE_CYCLES = 200
_CACHED_BYTES = 512 << 10
_CYCLES_PER_BYTE_READ = (0.02, 0.12)  # of a buffer that stays in cache, and of one that does not
# What a byte stored for a tile costs beyond the first-level cache, by the tile's working set.
_WORKING_SETS = np.log2([16 << 10, 64 << 10, 384 << 10, 2 << 20, 16 << 20, 64 << 20])
_CYCLES_PER_BYTE_KEPT = (0.0, 0.025, 0.04, 0.14, 0.25, 0.8)
# A whole buffer is written to cold pages, and the allocator gives large ones back to the system after each run.
_WHOLE_SIZES = np.log2([256 << 10, 2 << 20, 16 << 20, 32 << 20])
_CYCLES_PER_BYTE_WRITTEN = (0.05, 0.5, 1.0, 1.2)
# So does one member's tile, once it has the size of a whole image.
_COLD_SIZES = np.log2([4 << 20, 8 << 20])
_CYCLES_PER_COLD_BYTE = (0.0, 0.6)


@dataclass
class Tile:
    cycles: End
    computed: dict[str, Computed]  # the members that this stage needs, consumers first
    stored: dict[str, End]  # their bytes
    live: End  # the most of those at once


def whole_buffer_cycles(size: float) -> float:
    return float(size * np.interp(math.log2(size + 1), _WHOLE_SIZES, _CYCLES_PER_BYTE_WRITTEN))


def cache_cycles(stored: End, live: End) -> End:
    return stored * np.interp(np.log2(live + 1), _WORKING_SETS, _CYCLES_PER_BYTE_KEPT)


def cold_cycles(sizes: Iterable[End]) -> End:
    return sum(size * np.interp(np.log2(size + 1), _COLD_SIZES, _CYCLES_PER_COLD_BYTE) for size in sizes)


def loop_cycles(kernel: InnerLoops, ranges: Ranges) -> End:
    extents = dict(zip(ranges, lengths(ranges.values()), strict=True))
    inner = extents.pop(kernel.vector or next(iter(extents), ""), 1)
    rows = math.prod(extents.values())
    points = np.ceil(inner / kernel.lanes) * kernel.lanes if kernel.lanes > 1 else inner
    entries = math.prod(extent for var, extent in extents.items() if var not in kernel.unrolled)
    return rows * points * kernel.cycles + entries * (1 if kernel.reduces_inside else _ROW_CYCLES)


class TileCosts:
    def __init__(self, facts: PipelineFacts, kernels: InnerLoopChooser) -> None:
        self._facts, self._kernels = facts, kernels

    def of(self, fusion: Fusion, stage: int, ranges: Ranges, unstored: Collection[str] = ()) -> Tile:
        """`unstored` are members that their author computes further in, so that they take no room in the tile."""
        facts, funcs = self._facts, fusion.funcs
        kernel = self._kernels.of(fusion.group_output, funcs[fusion.group_output])[stage]
        needs: Needs = {}
        facts.regions.read(kernel.body, ranges, needs)
        needs.pop(fusion.group_output, None)
        last_reader = dict.fromkeys(needs, fusion.group_output)
        cycles = loop_cycles(kernel, ranges) + self._row_misses(fusion.group_output, ranges, kernel)
        computed, stored = {}, {}
        for name in fusion.members:
            if name not in needs:
                continue
            func, kernels = facts.graph.funcs[name], self._kernels.of(name, funcs[name])
            computed[name] = facts.regions.compute(func, needs[name], [each.body for each in kernels], needs)
            last_reader = dict.fromkeys(needs, name) | last_reader
            del needs[name]
            cycles = cycles + sum(map(loop_cycles, kernels, computed[name].loops)) + _REALIZATION_CYCLES
            stored[name] = 0 if name in unstored else self.bytes_of(name, computed[name].stored, kernels[0].lanes)
        for name, region in needs.items():
            cycles = cycles + self._reading(name, region)
        return Tile(cycles, computed, stored, _most_live(stored, last_reader))

    def bytes_of(self, name: str, region: Region, lanes: int) -> End:
        extents = lengths(region)
        if lanes > 1:
            dim = self._kernels.layouts.get(name, 0)
            extents[dim] = np.ceil(extents[dim] / lanes) * lanes
        return math.prod(extents) * self._facts.element_bytes(name)

    def _reading(self, name: str, region: Region) -> End:
        whole = self._facts.buffer_bytes.get(name, 0)
        extents = lengths(region)
        size = np.minimum(math.prod(extents) * self._facts.element_bytes(name), whole)
        if whole <= _CACHED_BYTES:
            return size * _CYCLES_PER_BYTE_READ[0]
        row = np.minimum(extents[self._kernels.layouts.get(name, 0)] * self._facts.element_bytes(name), whole)
        return size * _CYCLES_PER_BYTE_READ[1] + size / row * _ROW_MISS_CYCLES

    def _row_misses(self, group_output: str, ranges: Ranges, kernel: InnerLoops) -> End:
        if self._facts.buffer_bytes[group_output] <= _CACHED_BYTES:
            return 0
        args = self._facts.graph.funcs[group_output].args
        across = [ends for var, ends in ranges.items() if var != args[self._kernels.layouts.get(group_output, 0)]]
        rows = across if not kernel.reduces_inside else [ranges[var] for var in args if ranges.get(var) is not None][1:]
        return math.prod(lengths(rows)) * _ROW_WRITE_CYCLES


def _most_live(stored: Mapping[str, End], last_reader: Mapping[str, str]) -> End:
    freed_by: dict[str, list[str]] = {}
    for name in stored:
        freed_by.setdefault(last_reader[name], []).append(name)
    most = live = 0
    for name in reversed(list(stored)):
        live = live + stored[name]
        most = np.maximum(most, live)
        live = live - sum(stored[done] for done in freed_by.get(name, ()))
    return most


def centred(whole: Ranges, sizes: Mapping[str, End]) -> Ranges:
    """A tile in the middle of the loops, where no boundary cuts what it needs."""
    ranges = dict(whole)
    for var, size in sizes.items():
        low, high = whole[var]
        start = low + np.floor((high - low + 1 - size) / 2 / size) * size
        ranges[var] = (start, start + size - 1)
    return ranges


def code_size(kernels: Sequence[InnerLoops]) -> int:
    return sum(kernel.size + 25 for kernel in kernels)
