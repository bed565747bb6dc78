"""What tiles cost on a CPU, in work, recomputation and memory traffic. Many tile sizes are priced at once."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, reduce
from typing import NamedTuple

import numpy as np

from schedopt.analysis.facts import PipelineFacts
from schedopt.analysis.intervals import End, Interval, Ranges, hull
from schedopt.analysis.regions import Computed, Needs, Region, lengths, volume
from schedopt.cost.machine import Machine
from schedopt.cost.stage import Operand, StageCost, dense_dims
from schedopt.cost.weights import PREFERENCES, CpuWeights, on_curve

_FRESH_BUFFER_KNOTS = (256 << 10, 2 << 20, 16 << 20, 32 << 20)  # glibc maps the largest afresh for every call.
_LARGE_TILE_KNOTS = (2 << 20, 16 << 20, 32 << 20)
_RUN_KNOTS = (16, 128, 1 << 10, 8 << 10)  # Narrow tiles share cache lines with their neighbours.
_PREFETCHED_BYTES = 1024
_MALLOC_PADDING = 128 << 10  # glibc always keeps this much at the top of a heap.
_OFTEN_KEPT_BYTES = 1 << 20  # Many programs have freed a block of half this size, and their glibc keeps so much.
_PADDED = 1.05  # Halide's buffers are a little larger than their regions.
_FRAGMENTED = 1.3  # A freed buffer leaves a gap that the next may not fit.
_LAST_WAIT = 0.3  # of a task; like tasks that start together also end nearly together
_ROUGH_CYCLES_PER_NODE = 0.012
_TABLE_PASSES = 2
_REMEMBERED_PARTS = 3000
_PAGE_BYTES = 4096  # The system scatters pages, so only the address within one decides the cache set.
_FOLLOWED_ROWS = 16  # The prefetcher and the first-level TLB keep up with about this many rows at once.


@dataclass(frozen=True)
class GroupLoops:
    """The stored Funcs of one group, its output first and consumers before producers, with the cost of each stage."""

    stages: Mapping[str, Sequence[StageCost]]
    wrapped: Collection[str]
    innermost: Mapping[str, int]

    @cached_property
    def readers(self) -> dict[str, list[tuple[str, int]]]:
        """The stages that read each Func or input, inside the group or outside it, other than its own."""
        readers: dict[str, list[tuple[str, int]]] = {name: [] for name in self.stages}
        for reader, costs in self.stages.items():
            for number, cost in enumerate(costs):
                for name in cost.body.accesses:
                    if name != reader:
                        readers.setdefault(name, []).append((reader, number))
        return readers

    def rounding(self, name: str) -> tuple[tuple[str, int], ...]:
        """Returns the blocks that a member is allocated in: its own, and those of readers whose Vars are the same."""
        output, costs = next(iter(self.stages)), [*self.stages[name]]
        readers = (self.stages[reader][number] for reader, number in self.readers[name] if reader != output)
        costs += (cost for cost in readers if not cost.loops.is_guarded)
        return tuple(sorted({item for cost in costs for item in cost.loops.block.items()}))


@dataclass
class Tile:
    cycles: End
    computed: dict[str, Computed]  # the members that this stage needs, consumers first
    stored: dict[str, End]  # their bytes
    last_readers: dict[str, str]
    work: dict[str, End]  # the share of `cycles` that goes to the loops of each member
    beside: float  # the largest whole buffer of the pipeline's own that the tile touches, and that malloc learns from

    @cached_property
    def live(self) -> End:
        """The most bytes of the members that are live at once."""
        return self.live_of(self.stored, {})

    def live_of(self, held: Mapping[str, End], hosts: Mapping[str, str]) -> End:
        """Returns the same for buffers of other sizes, when some members are computed in the loops of others."""
        freed_by: dict[str, list[str]] = {}
        for name in held:
            reader = self.last_readers[name]
            freed_by.setdefault(hosts.get(reader, reader), []).append(name)
        most = live = 0
        for name in reversed(list(held)):
            live = live + held[name]
            most = np.maximum(most, live)
            live = live - sum(held[done] for done in freed_by.get(name, ()))
        return most


class _Part(NamedTuple):
    """One Func's share of a tile."""

    cycles: End
    needs: Needs
    computed: Computed
    bytes: End


class CpuCosts:
    """Prices loops and buffers. Every result is linear in the weights, which is what lets them be fitted."""

    def __init__(self, facts: PipelineFacts, machine: Machine, weights: CpuWeights) -> None:
        self._facts, self.machine, self.weights = facts, machine, weights
        l1, l2, l3 = machine.l1_bytes, machine.l2_bytes, machine.l3_bytes
        self._cache_knots = (l1 / 2, 2 * l1, 0.75 * l2, 4 * l2, max(2 * l3, 8 * l2))
        # The weights are those of one thread. A second takes about as long for what lies beyond its own caches.
        self._contention = min(machine.threads, 2)
        self._parts: dict[tuple[object, ...], _Part] = {}
        self._priced = cache(lambda cost: [*map(weights.cycles, (cost.per_point, cost.per_row, cost.per_tail))])

    def tile(self, group: GroupLoops, stage: int, ranges: Ranges, unstored: Collection[str] = ()) -> Tile:
        """Prices one tile of a stage of the group's output, with all that is computed for it.

        `unstored` are members that their author computes further in, so that they take no room in the tile.
        """
        output, *members = group.stages
        first = self._remembered(group, output, [group.stages[output][stage]], ranges.values(), ranges)
        needs, cycles = {name: region for name, region in first.needs.items() if name != output}, first.cycles
        last_reader = dict.fromkeys(needs, output)
        computed, stored, work = {}, {}, {}
        for name in filter(needs.__contains__, members):
            part = self._remembered(group, name, group.stages[name], needs.pop(name))
            for producer, region in part.needs.items():
                if producer != name:
                    needs[producer] = list(map(hull, needs[producer], region)) if producer in needs else region
                    last_reader.setdefault(producer, name)
            cycles, work[name], computed[name] = cycles + part.cycles, part.cycles, part.computed
            stored[name] = 0 if name in unstored else part.bytes
        whole, args = self._facts.regions.whole[output].loops[stage], self._facts.graph.funcs[output].args
        passes = math.prod(volume([whole[var]]) / volume([ranges[var]]) for var in ranges if var not in args)
        for name, region in needs.items():
            is_table = any(name in group.stages[at][n].body.looked_up for at, n in group.readers.get(name, ()))
            share = (
                self._share_of_table(name, region, volume(ranges.values()) / volume(whole.values())) if is_table else 1
            )
            cycles = cycles + share * self._reading(name, region, group.innermost, passes)
        wholes = [self._facts.buffer_bytes[name] for name in (output, *needs) if name not in self._facts.boxes]
        beside = min(_LARGE_TILE_KNOTS[0], max((size for size in wholes if size <= _FRESH_BUFFER_KNOTS[-1]), default=0))
        return Tile(cycles, computed, stored, last_reader, work, beside)

    def _share_of_table(self, name: str, region: Region, share_of_tile: End) -> End:
        """Any tile may look up all of a table, but small tiles miss the caches there no more often than large ones."""
        fair = _TABLE_PASSES * self._facts.buffer_bytes[name] * share_of_tile
        return np.fmin(1, fair / (volume(region) * self._facts.element_bytes(name)))

    def _remembered(
        self,
        group: GroupLoops,
        name: str,
        costs: Sequence[StageCost],
        region: Iterable[Interval],
        ranges: Ranges | None = None,
    ) -> "_Part":
        """The search changes one Func at a time, so most members of a group are priced as they were just before."""
        region = list(region)
        ends = hash(tuple(end.tobytes() if isinstance(end, np.ndarray) else end for pair in region for end in pair))
        packed = [operand.name for cost in costs for operand in cost.operands if operand.name in group.stages]
        rounding = group.rounding(name) if ranges is None else None
        key = (*costs, ends, rounding, *packed)
        if (part := self._parts.pop(key, None)) is None:
            part = (
                self._output_part(group, name, costs[0], ranges, packed)
                if ranges is not None
                else self._member_part(group, name, region, packed, dict(rounding or ()))
            )
            if len(self._parts) > _REMEMBERED_PARTS:
                del self._parts[next(iter(self._parts))]
        self._parts[key] = part
        return part

    def _output_part(
        self, group: GroupLoops, name: str, cost: StageCost, ranges: Ranges, packed: Collection[str]
    ) -> "_Part":
        needs: Needs = {}
        self._facts.regions.read(cost.body, ranges, needs)
        writing = self._writing(name, ranges, group.innermost) if cost.per_point else 0
        return _Part(self.loops(cost, ranges, set(packed) - {name}) + writing, needs, Computed([], [ranges]), 0)

    def _member_part(
        self, group: GroupLoops, name: str, region: Region, packed: Collection[str], block: Mapping[str, int]
    ) -> "_Part":
        costs, needs = group.stages[name], {name: region}
        func = self._facts.func(name, name in group.wrapped)
        computed = self._facts.regions.compute(func, region, [cost.body for cost in costs], needs)
        cycles = sum(self.loops(cost, loops, packed) for cost, loops in zip(costs, computed.loops, strict=True))
        return _Part(cycles + self.weights.realization, needs, computed, self._bytes_of(name, computed.stored, block))

    def loops(self, cost: StageCost, ranges: Ranges, packed: Collection[str] | None = None) -> End:
        """Prices the loops of a stage over some ranges.

        The `packed` Funcs lie in small buffers of their own. With None, the caches are left out.
        """
        extents, block = dict(zip(ranges, lengths(ranges.values()), strict=True)), cost.loops.block
        counts = {var: np.ceil(extent / block[var]) if var in block else extent for var, extent in extents.items()}
        along, blocks = cost.along, math.prod(counts.values())
        visits = blocks / math.prod(counts[var] for var in extents if var in cost.inner_rvars)
        rows = visits / counts[along] if along and along not in cost.inner_rvars else visits
        per_point, per_row, per_tail = self._priced(cost)
        cycles = blocks * (math.prod(block.values()) * per_point) + rows * per_row
        if cost.loops.is_guarded and (vector := cost.loops.vector):
            # A tile of whole blocks bears its share of the tail in the last one.
            share = extents[vector] / cost.whole_width if cost.whole_width % block[vector] else 0
            cycles = cycles + np.where(extents[vector] % block[vector], 1, share) * blocks / counts[vector] * per_tail
        if cost.operands and packed is not None:
            cycles = cycles + visits / cost.operands[0].steps * self._rereading(cost, counts.get(along, 1), packed)
        return cycles

    def tails(self, cost: StageCost, ranges: Ranges) -> End:
        """Prices a predicated vector at the end of every row."""
        blocks = [
            (high - low + 1) / cost.loops.block.get(var, 1)
            for var, (low, high) in ranges.items()
            if var != cost.loops.vector
        ]
        return math.prod(blocks) * self._priced(cost)[2]

    def scratch(self, tile: Tile, live: End) -> End:
        """Prices the trip through the caches of what a tile stores, given its working set."""
        return sum(tile.stored.values()) * self._cache_curve(live, self.weights.scratch)

    def page_faults(self, tile: Tile, held: Collection[End], live: End, padding: float = _PADDED) -> End:
        """Prices allocating a tile's buffers once, and freeing them. Sizes read from lowered code need no `padding`.

        glibc keeps freed memory only up to twice the largest buffer that it has freed, and gives the rest back.
        """
        largest, live = reduce(np.maximum, held, 0), np.minimum(padding * sum(held), _FRAGMENTED * live)
        trimmed = np.where(
            live + _MALLOC_PADDING > 2 * np.maximum(largest, tile.beside), np.maximum(0, live - _MALLOC_PADDING), 0
        )
        mapped = live * on_curve(largest, _LARGE_TILE_KNOTS, (0.0, *self.weights.large_tile))
        chance = np.where(trimmed > 0, np.where(live < _OFTEN_KEPT_BYTES, 0.5, 1.0), 0.0)
        return mapped + chance * (trimmed * self.weights.trimmed_byte + self.weights.trim)

    def whole_buffer(self, name: str) -> End:
        """Prices the allocation of a group's output."""
        size = 0 if name in self._facts.graph.outputs else self._facts.buffer_bytes[name]
        each_byte = on_curve(size, _FRESH_BUFFER_KNOTS, self.weights.fresh_buffer) * self._contention
        each_byte = each_byte + (size >= _FRESH_BUFFER_KNOTS[-1]) * self.weights.trimmed_byte
        return size * each_byte / self.machine.threads

    def whole_buffer_faults(self, live: Iterable[Collection[float]]) -> End:
        """Prices what malloc gives back after each call, given the whole buffers that are live at each step."""
        heaps = [[size for size in sizes if size < _FRESH_BUFFER_KNOTS[-1]] for sizes in live]
        most, largest = max(map(sum, heaps), default=0), max((size for heap in heaps for size in heap), default=0)
        trimmed = most if most > 2 * largest + _MALLOC_PADDING else 0
        return trimmed / self.machine.threads * self.weights.trimmed_byte

    def code(self, cost: StageCost) -> End:
        """Prices a stage's code, which costs compile time. A slower pipeline is allowed less for each cycle saved."""
        return cost.code_size * self._code_price * self.weights.code

    @cached_property
    def _code_price(self) -> float:
        rough_cycles = self._facts.operations * _ROUGH_CYCLES_PER_NODE / self.machine.threads
        return float(max(PREFERENCES.cpu_code_term, rough_cycles * PREFERENCES.cpu_code_share))

    def on_the_clock(self, cycles: End, tasks: End | None) -> End:
        """Returns the time of work that is cut into `tasks`, or is serial.

        At the end, each thread but the last waits for a part of a task.
        """
        if tasks is None:
            return cycles
        threads = self.machine.threads
        share = np.maximum(np.ceil(tasks / threads), tasks / threads + _LAST_WAIT * (1 - 1 / threads)) / tasks
        return cycles * share + self.weights.launch + self.weights.task * (tasks / threads)

    def _cache_curve(self, size: End, weights: Sequence[End]) -> End:
        return on_curve(size, self._cache_knots, (0.0, *weights))

    def _uncached(self, whole: float) -> End:
        """Prices a byte's trip to main memory, which is the likelier the more of the last cache its buffer fills."""
        return min(1.0, whole / (2 * self.machine.l3_bytes)) * self.weights.main_memory

    def _is_large(self, size: float) -> bool:
        return size > self.machine.l2_bytes

    def _rereading(self, cost: StageCost, blocks: End, packed: Collection[str]) -> End:
        """Prices the operands of one block.

        What stays the same along a row was last read by the previous block, and the rest by the previous row. Two
        threads often share one core and its caches.
        """
        times = [1.0 if operand.name in packed else self._crowding(operand) for operand in cost.operands]
        of_block = sum(
            operand.bytes * max(each, self._contention) for operand, each in zip(cost.operands, times, strict=True)
        )
        new = sum(operand.new_bytes for operand in cost.operands)
        kept = sum(operand.bytes for operand in cost.operands if not operand.new_bytes)
        lines = sum(
            operand.rows
            for operand in cost.operands
            if operand.name not in packed and self._is_large(4 * self._facts.buffer_bytes[operand.name])
        )
        return (
            new * self._cache_curve(of_block + self._contention * (blocks - 1) * new, self.weights.reload)
            + kept * self._cache_curve(of_block, self.weights.reload)
            + max(0, lines - _FOLLOWED_ROWS) * self.weights.scattered_line
        )

    def _crowding(self, operand: Operand) -> float:
        """Returns how many times its size an operand takes of a cache.

        Rows that lie a multiple of a large power of two apart all fall into the same few sets.
        """
        facts, name = self._facts, operand.name
        if operand.rows <= _FOLLOWED_ROWS:
            return 1.0
        run, strides = operand.bytes / operand.rows, facts.strides.get(name) or (operand.width,)
        pitches = [int(abs(stride) * facts.element_bytes(name)) for stride in strides]
        pitch = min((each for each in pitches if each >= run), default=1)
        return max(1.0, math.gcd(pitch, _PAGE_BYTES) / run)

    def _bytes_of(self, name: str, region: Region, block: Mapping[str, int]) -> End:
        extents = zip(self._facts.graph.funcs[name].args, lengths(region), strict=True)
        rounded = [np.ceil(extent / block[var]) * block[var] if var in block else extent for var, extent in extents]
        return math.prod(rounded) * self._facts.element_bytes(name)

    def _runs(self, name: str, extents: Sequence[End], innermost: Mapping[str, int]) -> tuple[End, End]:
        """Returns the bytes in a region of a whole buffer, and the runs that they lie in."""
        facts = self._facts
        dense = dense_dims(facts, self.machine, name, innermost)
        run = math.prod(facts.whole_extents[name][dim] for dim in dense[:-1]) * extents[dense[-1]]
        run = np.minimum(run * facts.element_bytes(name), facts.buffer_bytes[name])
        runs = math.prod(extent for dim, extent in enumerate(extents) if dim not in dense)
        size = np.minimum(run * runs, facts.buffer_bytes[name])
        return size, size / run

    def _breaks(self, name: str, run: End, runs: End, innermost: Mapping[str, int]) -> End:
        """Prices leaving a row of a buffer in main memory before its end, which the prefetcher runs on to.

        The next tile uses what was fetched, if the rows are few enough for the cache to keep it.
        """
        facts = self._facts
        row = self._runs(name, facts.whole_extents[name], innermost)
        unused = np.clip(row[0] / row[1] - run, 0, np.minimum(_PREFETCHED_BYTES, 4 * run))
        unused = unused * np.minimum(1, runs * (run + unused) / (self.machine.l2_bytes / 2))
        return unused * min(1.0, facts.buffer_bytes[name] / self.machine.l3_bytes) * self.weights.overshoot

    def _reading(self, name: str, region: Region, innermost: Mapping[str, int], passes: End) -> End:
        """`passes` counts the tiles along RVars, which all run before the next tile of the same row."""
        whole = self._facts.buffer_bytes[name]
        extents = list(map(np.minimum, lengths(region), self._facts.whole_extents[name]))
        if not self._is_large(whole):
            size = math.prod(extents) * self._facts.element_bytes(name)
            return np.minimum(size, whole) * self.weights.cached_read
        size, runs = self._runs(name, extents, innermost)
        each_byte = self.weights.streamed_read + self._uncached(whole)
        each_run = on_curve(size / runs, _RUN_KNOTS, self.weights.read_run)
        each_run = each_run + self._breaks(name, size / runs, runs * passes, innermost)
        return self._contention * (size * each_byte + runs * each_run)

    def _writing(self, name: str, ranges: Ranges, innermost: Mapping[str, int]) -> End:
        facts = self._facts
        if not self._is_large(facts.buffer_bytes[name]):
            return 0
        # Where an RVar stands in for a Var, as in a scan, the stage covers the whole dimension.
        extents = [
            ranges[var][1] - ranges[var][0] + 1 if var in ranges else whole
            for var, whole in zip(facts.graph.funcs[name].args, facts.whole_extents[name], strict=True)
        ]
        steps = math.prod(lengths(ranges.values()))
        size, runs = self._runs(name, extents, innermost)
        share = np.minimum(1, steps / math.prod(extents))
        each_byte = self.weights.streamed_write + 2 * self._uncached(facts.buffer_bytes[name])
        each_run = on_curve(size / runs, _RUN_KNOTS, self.weights.written_run) + self._breaks(
            name, size / runs, runs, innermost
        )
        return self._contention * share * (size * each_byte + runs * each_run)


def centred(whole: Ranges, sizes: Mapping[str, End]) -> Ranges:
    """Returns a tile in the middle of the loops, where no boundary cuts what it needs."""
    ranges = dict(whole)
    for var, size in sizes.items():
        low, high = whole[var]
        start = low + np.floor((high - low + 1 - size) / 2 / size) * size
        ranges[var] = (start, start + size - 1)
    return ranges
