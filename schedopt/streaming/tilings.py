"""Estimates the time and the memory of one pass, for some thousand tile shapes at once.

The estimates only choose. What a tile really needs is Halide's answer, which `pass_fitting` gets before anything runs.
"""

import itertools
import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, reduce
from typing import Any, NamedTuple

import numpy as np

from schedopt.analysis.bodies import Body, is_pointwise_reduction
from schedopt.analysis.facts import PipelineFacts
from schedopt.analysis.hazards import Hazards
from schedopt.analysis.intervals import Ranges, hull
from schedopt.analysis.reductions import commutes
from schedopt.analysis.regions import Needs, Region, lengths, volume
from schedopt.cost.machine import Machine
from schedopt.cost.stage import Definition, InnerLoops, StageCost, stage_cost
from schedopt.cost.tile import CpuCosts
from schedopt.cost.weights import CPU_WEIGHTS, CYCLES_PER_SECOND
from schedopt.ir.case import Box, Case, extents
from schedopt.ir.constraints import Constraints
from schedopt.ir.graph import Graph, Stage, depth_first
from schedopt.streaming.boxes import box_from, points
from schedopt.streaming.index_maps import evaluate, is_exact
from schedopt.streaming.request import StreamRequest
from schedopt.streaming.storage import TRANSFER_BYTES, ArrayLayout
from schedopt.streaming.views import View

# These are rough times in nanoseconds for what lies outside Halide. Its own work is priced by the cost model.
_TILE = 200_000
_CHUNK = 300_000
_BYTE = {"direct": 0.02, "copied": 0.4, "chunked": 1.5}
_UNHIDDEN = 0.3  # the share of the time for reading and writing that overlapping them with the work does not hide

_CANDIDATES = 2500
_UNCUT_EXTENT = 4  # colour channels and the like stay together
_VECTOR = 32
_MOST_TINY_TILES = 16_384  # With more tiles than this, each must have at least _LEAST_OPERATIONS.
_LEAST_OPERATIONS = 20_000
_LIVE_UPDATES = 3  # how many Funcs with updates are taken to be live at once


class PassWork(NamedTuple):
    """What a pass computes: whole Funcs, or one stage of a Func whose stages are passes of their own."""

    funcs: tuple[str, ...]
    stage: int | None = None

    @property
    def is_update(self) -> bool:
        return bool(self.stage)


class Members(NamedTuple):
    computed: tuple[str, ...]  # producers first, without the PassWork's own Funcs
    read: tuple[str, ...]  # arrays, and views of them


@dataclass(frozen=True, eq=False)
class Tilings:
    """The candidate tilings of a pass. Each array has one element for each candidate.

    A roomy tiling holds two tiles, so that it can read the next and write the last while Halide works.
    """

    sizes: np.ndarray  # the extent of a tile along each loop
    is_roomy: np.ndarray
    travel: np.ndarray  # the loop along which one tile follows another
    nanoseconds: np.ndarray
    buffer_bytes: np.ndarray  # of the tiles in flight
    scratch_bytes: np.ndarray  # of the Funcs inside a tile
    operations: np.ndarray  # of the whole pass

    @property
    def peaks(self) -> np.ndarray:
        return self.buffer_bytes + self.scratch_bytes


class Estimator:
    """Estimates the passes of one job.

    The domain of a pass is what its tiles divide: the Vars of its Funcs or, for an update, the RVars and then the pure
    Vars.
    """

    def __init__(self, graph: Graph, views: Mapping[str, View], case: Case, request: StreamRequest) -> None:
        self.graph, self.views, self.request = graph, views, request
        self.params = dict(request.params)
        self._facts = PipelineFacts(graph, case, request.target, Constraints(), Hazards())
        self._costs = CpuCosts(self._facts, Machine.of(request.target, request.threads), CPU_WEIGHTS)
        self.regions, self._stage_costs = self._facts.regions, cache(self._stage_cost)
        self.layouts = {name: layout for (name, element), layout in request.layouts if not element}
        self.limit = 0

    def box_of(self, name: str) -> Box:
        """Returns an output's box, or about as much of another Func as the outputs need."""
        return self.layouts[name].box if name in self.layouts else box_from(self.regions.whole[name].stored)

    def bytes_of(self, name: str) -> int:
        return points(self.box_of(name)) * self.graph.funcs[name].point_bytes

    def array_under(self, name: str, stored: Collection[str]) -> str | None:
        """Returns the source or stored Func that reading `name` comes to, or None if it must be computed."""
        while name in self.views:
            name = self.views[name].shown
        return name if name in stored or not self.graph.funcs[name].stages else None

    def members(self, work: PassWork, stored: Collection[str]) -> Members:
        def reads(name: str) -> Sequence[str]:
            return () if self.array_under(name, stored) else self.graph.funcs[name].reads

        first = (node.name for stage in self._stages(work) for node in stage.nodes if node.op == "func")
        found = list(depth_first((name for name in first if name not in work.funcs), reads))
        read = tuple(name for name in found if self.array_under(name, stored))
        return Members(tuple(name for name in found if name not in read), read)

    def loops(self, work: PassWork) -> list[str]:
        func = self.graph.funcs[work.funcs[0]]
        stage = func.stages[work.stage or 0]
        return [*(rvar.var for rvar in stage.rvars), *func.pure_vars(stage)]

    def domain(self, work: PassWork, box: Box) -> Box:
        """Returns the range of each loop, when `box` of the PassWork's Funcs is needed."""
        func = self.graph.funcs[work.funcs[0]]
        stage = func.stages[work.stage or 0]
        ranges = dict(zip(func.args, box, strict=True))
        for rvar, guess in zip(stage.rvars, box_from(self.regions.reduction_ranges(stage).values()), strict=True):
            ends = [end for end in (rvar.min, rvar.extent) if end and is_exact(end)]
            exact = [int(evaluate(end, self.params)) for end in ends]
            ranges[rvar.var] = (exact[0], exact[1]) if len(exact) == 2 else guess
        return tuple(ranges[var] for var in self.loops(work))

    def cut_rvars(self, work: PassWork, domain: Box) -> list[str]:
        """Returns the RVars whose range a tile may narrow. A small one is cut only to keep the order of the rest."""
        found: list[str] = []
        for rvar, (_, extent) in zip(self._stages(work)[0].rvars, domain, strict=False):
            if rvar.min and rvar.extent and is_exact(rvar.min) and is_exact(rvar.extent):
                found += [rvar.var] if found or extent > _UNCUT_EXTENT else []
        return found

    def written(self, work: PassWork, tile: Region) -> Region:
        """Returns the region of its own Funcs that a tile writes."""
        if not work.is_update:
            return tile
        ranges = dict(zip(self.loops(work), tile, strict=True))
        place = self.regions.bodies.of(work.funcs[0], work.stage or 0).places[0]
        return [self.regions.intervals.of(index, ranges, {}) for index in place]

    def walk(self, work: PassWork, members: Members, tile: Region) -> tuple[Needs, Any, Any, Any]:
        """Returns what a tile needs of each Func, its operations, its time, and the bytes of its scratch."""
        needs: Needs = {}
        uses: dict[str, Any] = {}  # a Func that is used less often than it has points is inlined
        operations: Any = 0.0
        nanoseconds: Any = 0.0

        def count(name: str, number: int, body: Body, ranges: Ranges, share: Any = 1.0) -> None:
            nonlocal operations, nanoseconds
            steps = volume(ranges.values()) * share if np.all(np.isfinite(share)) and np.all(share) else uses[name]
            operations = operations + steps * len(body.terms)
            nanoseconds = nanoseconds + steps * self._nanoseconds_per_step(name, number, ranges)
            for callee, times in Counter(load.name for load in body.loads).items():
                uses[callee] = uses.get(callee, 0) + steps * times

        held: list[Any] = []  # the sizes of the Funcs that must be stored, and of those that a schedule may fuse
        fusable = [0.0 * volume(tile)]
        if work.stage is None:
            needs |= dict.fromkeys(work.funcs, tile)
            uses |= dict.fromkeys(work.funcs, math.inf)
        else:
            body, ranges = self.regions.bodies.of(work.funcs[0], work.stage), dict(zip(self.loops(work), tile))  # noqa: B905
            self.regions.read(body, ranges, needs)
            count(work.funcs[0], work.stage, body, ranges)
            written = self.written(work, tile)
            needs[work.funcs[0]] = list(map(hull, written, needs.get(work.funcs[0], written)))
        for name in reversed([*members.computed, *(work.funcs if work.stage is None else ())]):
            if name not in needs:
                continue  # every read of it has been folded away
            func = self.graph.funcs[name]
            bodies = [self.regions.bodies.of(name, number) for number in range(len(func.stages))]
            computed = self.regions.compute(func, needs[name], bodies, needs)
            size, can_inline = volume(computed.stored), is_pointwise_reduction(func)
            share = np.fmin(1.0, uses[name] / size) if can_inline else 1.0
            for number, (body, loops) in enumerate(zip(bodies, computed.loops, strict=True)):
                count(name, number, body, loops, share)
            if name not in work.funcs or len(func.stages) > 1:
                (fusable if can_inline else held).append(
                    (np.fmin(size, uses[name]) if can_inline else size) * func.point_bytes
                )
        largest = np.sort(np.broadcast_arrays(fusable[0], *held), axis=0)[-_LIVE_UPDATES:].sum(axis=0)
        return needs, operations, nanoseconds, largest + np.max(np.broadcast_arrays(*fusable), axis=0)

    def tilings(self, work: PassWork, members: Members, domain: Box) -> Tilings:
        sizes = self._sizes(work, domain)
        counts = np.ceil(np.array(extents(domain)) / sizes)
        starts = np.array([low for low, _ in domain]) + (counts - 1) // 2 * sizes
        tile = [(starts[:, loop], starts[:, loop] + sizes[:, loop] - 1) for loop in range(len(domain))]
        tiles, calls = counts.prod(axis=1), np.prod(np.array(extents(domain)) / sizes, axis=1)
        with np.errstate(all="ignore"):
            needs, operations, computing, scratch = self.walk(work, members, tile)
            read, written = self.clipped(work, members, needs)
            across = np.argmax(counts > 1, axis=1) if domain else 0
            ways, modes = [(False, across), *[(True, across)] * self._can_be_roomy(work, members)], []
            if len(ways) > 1 and len(domain) > 1 and not work.is_update:  # Going down a band keeps its rows long.
                ways.append((True, np.where(counts[:, 1] > 1, 1, across)))
            for is_roomy, travel in ways:
                moving = sum(self._moving(name, region, travel if is_roomy else -1) for name, region in read.items())
                moving = moving + sum(self._moving(name, region, -1, writes=True) for name, region in written.items())
                busy = np.maximum(moving, computing) + _UNHIDDEN * np.minimum(moving, computing)
                time = busy * calls + moving if is_roomy else (moving + computing) * calls
                time = (time + _TILE * tiles) * (1 + 2 * self.request.workers / tiles)
                modes.append(
                    (is_roomy, travel, time, self.buffer_bytes(read, written, is_roomy), scratch, operations * calls)
                )
        worthwhile = (tiles <= _MOST_TINY_TILES) | (operations >= _LEAST_OPERATIONS) | (tiles == tiles.min())
        columns = (
            np.concatenate([np.broadcast_to(part, tiles.shape)[worthwhile] for part in parts])
            for parts in zip(*modes, strict=True)
        )
        return Tilings(np.tile(sizes[worthwhile].astype(np.int64), (len(modes), 1)), *map(_finite, columns))

    def clipped(self, work: PassWork, members: Members, needs: Needs) -> tuple[Needs, Needs]:
        """Returns the regions that a tile reads and writes. An index that nothing here bounds spans its array."""

        def within(name: str) -> Region:
            if name in self.regions.unbounded and name not in self.layouts:
                return needs[name]
            pairs = zip(needs[name], self.box_of(name), strict=True)
            return [(np.clip(a, low, low + n - 1), np.clip(b, low, low + n - 1)) for (a, b), (low, n) in pairs]

        read = {name: within(name) for name in members.read if name in needs}
        written = {name: within(name) for name in work.funcs}
        if work.is_update:
            name = work.funcs[0]
            if self.request.is_lazy:
                sides = zip(self.graph.funcs[name].args, written[name], self.regions.whole[name].stored, strict=True)
                written[name] = [part if var in self.loops(work) else full for var, part, full in sides]
            read[name] = written[name]
        return read, written

    def buffer_bytes(self, read: Needs, written: Needs, is_roomy: bool) -> Any:
        """Returns the bytes of the tiles in flight, with the chunks or pages that are on their way."""
        total: Any = 0.0
        gathering: Any = 0.0
        for name, region in read.items():
            layout, sides = self.layout_of(name), lengths(region)
            size = math.prod(sides)
            if is_roomy and layout.kind == "chunked":  # reading runs on to the end of a chunk, along one dimension
                ends = zip(sides, layout.grain, extents(layout.box), strict=True)
                longer = [np.maximum(side, np.minimum(side + grain, full)) / side for side, grain, full in ends]
                size = size * np.max(np.broadcast_arrays(1.0, *longer), axis=0)
            total = total + size * self.graph.funcs[name].point_bytes
            if name in self.views and any(self.views[name].maps):
                gathering = np.maximum(gathering, size * self.graph.funcs[name].point_bytes)
        total = total + sum(volume(region) * self.graph.funcs[name].point_bytes for name, region in written.items())
        reading, writing = [
            reduce(np.maximum, (self._transfer(*item, writes) for item in needs.items()), 0)
            for needs, writes in ((read, False), (written, True))
        ]
        working = sum(layout.working_bytes for _, layout in self.request.layouts)
        return (
            working + gathering + (2 * total + reading + writing if is_roomy else total + np.maximum(reading, writing))
        )

    @property
    def transfer_bytes(self) -> int:
        return min(TRANSFER_BYTES, self.limit // 16)

    def layout_of(self, name: str) -> ArrayLayout:
        """Returns the layout of the array under a Func. A stored Func that is small is likely to stay in memory."""
        name = self.array_under(name, self.graph.funcs) or name
        if name in self.layouts:
            return self.layouts[name]
        itemsize = self.graph.funcs[name].types[0].size
        return ArrayLayout.dense(self.box_of(name), itemsize, in_memory=self.bytes_of(name) <= self.limit // 8)

    def _nanoseconds_per_step(self, name: str, number: int, ranges: Ranges) -> Any:
        finite = {var: (1, np.clip(np.nan_to_num(high - low + 1), 1, 1e9)) for var, (low, high) in ranges.items()}
        cost = self._stage_costs(name, number)
        threads = self.request.threads if cost.loops.vector else 1
        return self._costs.loops(cost, finite) / volume(finite.values()) / threads * 1e9 / CYCLES_PER_SECOND

    def _stage_cost(self, name: str, number: int) -> StageCost:
        """The schedule is not known yet, so a stage is taken to have vectors and threads if it has a long pure Var."""
        func, machine, sides = self.graph.funcs[name], self._costs.machine, self._facts.extents(name, number)
        long = [var for var in func.pure_vars(func.stages[number]) if sides[var] > _UNCUT_EXTENT]
        loops = InnerLoops(long[0], machine.vector_bytes // 4) if long else InnerLoops(reduces_inside=number > 0)
        innermost = {
            each: func.args.index(long[0])
            for each in (name, *func.reads)
            if long and len(self.graph.funcs[each].args) == len(func.args)
        }
        return stage_cost(self._facts, machine, innermost, Definition(name, number, frozenset()), loops)

    def _stages(self, work: PassWork) -> list[Stage]:
        stages = [stage for name in work.funcs for stage in self.graph.funcs[name].stages]
        return stages if work.stage is None else [stages[work.stage]]

    def _can_be_roomy(self, work: PassWork, members: Members) -> bool:
        is_direct = all(self.layout_of(name).kind == "direct" for name in (*work.funcs, *members.read))
        return not is_direct and not self.request.is_lazy

    def _transfer(self, name: str, region: Region, writes: bool) -> Any:
        layout = self.layout_of(name)
        point_bytes = 0 if layout.kind == "direct" else layout.moving_bytes(region, writes=writes)
        chunk = math.prod(layout.write_grain if writes else layout.grain) if layout.kind == "chunked" else 0
        return np.maximum(chunk * point_bytes, np.minimum(self.transfer_bytes, points(layout.box) * point_bytes))

    def _moving(self, name: str, region: Region, travel: Any, writes: bool = False) -> Any:
        """Returns the time to read or write a region. Along the dimension `travel`, no chunk is read twice."""
        layout = self.layout_of(name)
        grain = layout.write_grain if writes else layout.grain
        touched: Any = 1.0
        for dim, ((low, high), size, (start, full)) in enumerate(zip(region, grain, layout.box, strict=True)):
            side = high - low + 1
            if layout.kind == "chunked":
                count = np.where(travel == dim, side / size, (high - start) // size - (low - start) // size + 1)
                count = np.maximum(count, (side + size - 1) / size * ((side % size != 0) & (side < full) & writes))
            else:
                count = np.minimum(side + size - 1, np.maximum(side, full)) / size
            touched = touched * count
        each = math.prod(grain) * self.graph.funcs[name].point_bytes * _BYTE[layout.kind]
        return touched * (each + _CHUNK if layout.kind == "chunked" else each)

    def _sizes(self, work: PassWork, domain: Box) -> np.ndarray:
        """Returns the tile shapes to try, with one row for each."""
        func, stage, loops = self.graph.funcs[work.funcs[0]], self._stages(work)[0], self.loops(work)
        if fixed := dict(self.request.chunks).get(func.name):
            return np.array([fixed], float)
        rvars = self.cut_rvars(work, domain)
        cut = [var in rvars or (var in func.args and n > _UNCUT_EXTENT) for var, (_, n) in zip(loops, domain)]  # noqa: B905
        steps = max(3, min(40, int(_CANDIDATES ** (1 / max(1, sum(cut))))))
        cut = [is_cut or var in self.request.flow.frames for is_cut, var in zip(cut, loops, strict=True)]
        axes = []
        for loop, (_, extent) in enumerate(domain):
            chunk, is_strict = self._chunk_along(work, loop)
            wanted = {math.ceil(extent / round(count)) for count in np.geomspace(1, max(1, extent), steps)}
            sides = {_rounded(size, chunk, is_strict, loop) for size in wanted} if cut[loop] else {extent}
            axes.append(sorted({max(1, min(size, extent)) for size in sides}))
        sizes = np.array(list(itertools.product(*axes)), float)
        if not commutes(func, stage, floats=False):
            # To keep the order of the steps, a tile that narrows one loop covers a single step of each loop outside it.
            ordered = [loops.index(loop.var) for loop in stage.loops if loop.is_ordered]
            for inner, outer in itertools.combinations(ordered, 2):
                sizes = sizes[(sizes[:, inner] >= domain[inner][1]) | (sizes[:, outer] == 1)]
        return sizes

    def _chunk_along(self, work: PassWork, loop: int) -> tuple[int, bool]:
        """Returns the chunk extent that tiles should follow along a loop, and whether they must."""
        written = [layout for (name, _), layout in self.request.layouts if name in work.funcs]
        if sizes := [layout.write_grain[loop] for layout in written if layout.kind == "chunked"]:
            return math.lcm(*sizes), bool(self.request.workers)
        rank = len(self.loops(work))
        alike = (item for item in self.layouts.values() if item.kind == "chunked" and len(item.box) == rank)
        return next((layout.grain[loop] for layout in alike), 1), False


def _rounded(size: int, chunk: int, is_strict: bool, loop: int) -> int:
    if is_strict or (chunk > 1 and size > chunk // 2):
        return -(-size // chunk) * chunk
    if chunk > 1:
        return -(-chunk // (chunk // size))
    return -(-size // _VECTOR) * _VECTOR if loop == 0 and size > 2 * _VECTOR else size


def _finite(column: np.ndarray) -> np.ndarray:
    return column if column.dtype == bool else np.minimum(np.nan_to_num(column, nan=1e24), 1e24)
