"""Chooses the tile and the schedule of one pass together, and checks the pair against Halide's lowered code.

The estimates propose a tile. The schedule is searched for that tile, within what its buffers leave of the limit. The
lowered code then says what the tile really takes, which corrects the estimates, and they propose again.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from schedopt.analysis.regions import Needs, Region, volume
from schedopt.bridge.serialized.snapshot import Snapshot
from schedopt.bridge.serialized.write import write_graph
from schedopt.calling.signature import dtype_of
from schedopt.driver.competition import Competition
from schedopt.ir.case import Box, Case, extents, format_extents
from schedopt.problem.options import Options
from schedopt.problem.problem import Candidate, Problem
from schedopt.replay.fitting import replayed
from schedopt.schedule.names import base_name
from schedopt.schedule.text.format import format_directives
from schedopt.schedule.text.parse import parse_schedule
from schedopt.solvers.tightening import Shot, tightened
from schedopt.streaming.boxes import box_from, enclosing, points
from schedopt.streaming.hasty import hasty
from schedopt.streaming.passes import InputWindow, PassTile, StreamPass, TileProgram
from schedopt.streaming.tile_code import TilePipeline
from schedopt.streaming.tile_graph import tile_graph
from schedopt.streaming.tilings import Estimator, Members, PassWork
from schedopt.units import format_bytes

_LEAST_TIGHTENING = 0.1
_TILES_AT_ONCE = 4096
_PRICE_OF_THE_LIMIT = 0.25  # the share of time that filling the whole limit must save
_UNROLLED_EXTENT = 4
# With so few operations for each Func, a pass is over long before the search for its schedule would be.
_FEW_OPERATIONS, _MOST_HASTY = 2e7, 1e9
_SEARCH_SECONDS, _SEARCH_SECONDS_A_FUNC = 0.5, 0.1
_HOPELESS = 4  # no schedule is searched for a tile whose buffers alone are this many times too large


class DoesNotFit(Exception):
    """A pass misses the memory limit. `needed` is the limit that it would meet, and `cause` says why."""

    def __init__(self, needed: float, cause: str) -> None:
        super().__init__(cause)
        self.needed, self.cause = needed, cause


class _TileBytes(NamedTuple):
    """What one tile shape takes under one schedule, according to Halide's lowered code."""

    pick: int  # among the tilings
    buffer_bytes: int
    scratch_bytes: int
    largest: tuple[str, Box]  # of the buffers
    part: Box  # of the domain: the tile with the largest buffers

    @property
    def peak(self) -> int:
        return self.buffer_bytes + self.scratch_bytes


class PassFitter:
    """Finds the tile shape and the schedule of one pass. `fit` returns the finished pass."""

    def __init__(self, estimator: Estimator, work: PassWork, members: Members, box: Box, target: str) -> None:
        self._estimator, self._work, self._members, self._target = estimator, work, members, target
        self._func = estimator.graph.funcs[work.funcs[0]]
        self._loops, self._domain = estimator.loops(work), estimator.domain(work, box)
        self._swept = tuple(dim for dim, var in enumerate(self._func.args) if var not in self._loops)
        self._tilings = estimator.tilings(work, members, self._domain)
        fixed = [
            loop
            for loop, (var, (_, extent)) in enumerate(zip(self._loops, self._domain, strict=True))
            if var in self._func.args and self._tilings.sizes[:, loop].min() == extent <= _UNROLLED_EXTENT
        ]
        self.tile_graph = tile_graph(estimator, work, members, self._domain, fixed)
        self._params = {name: estimator.params[original] for name, original in self.tile_graph.params.items()}
        self._carried: Box | None = None
        self._skipped: tuple[str, ...] = ()
        self._search_seconds = _SEARCH_SECONDS + _SEARCH_SECONDS_A_FUNC * len(members.computed)
        self._snapshot = Snapshot.load(write_graph(self.tile_graph.graph, estimator.request.flow.algorithm.call_types))
        self._first = self._fastest(self._tilings.peaks, estimator.limit)
        self._problem = self._problem_for(self._first)
        self._plain = hasty(self._problem)

    def whole_need(self) -> tuple[Box, dict[str, Box]]:
        """Returns what all the tiles together touch of the outputs, and of each input."""
        case = self._required(self._plain, self._domain)
        return case.outputs[self.tile_graph.graph.outputs[0]], dict(case.inputs)

    def fit(self, limit: int, windows: tuple[InputWindow, ...], store: Box, is_large: bool) -> StreamPass:
        """Returns the pass, or raises DoesNotFit. `store` is the box that an update and later stages touch."""
        self._carried = store if self._estimator.request.is_lazy else None
        candidate, fit = self._scheduled(limit)
        if fit.peak > limit:
            raise DoesNotFit(fit.peak + self._estimator.limit - limit, self._cause(fit))
        graph, request = self._estimator.graph, self._estimator.request
        written = {
            (name, element): dtype_of(kind, name)
            for name in self._work.funcs
            for element, kind in enumerate(graph.funcs[name].types)
        }
        program = TileProgram(
            TilePipeline.of(candidate.snapshot, self._target, request.threads), self._params, self.tile_graph.params,
            windows, written, self._swept, self._work.is_update, bool(self._tilings.is_roomy[fit.pick]), is_large,
            self._estimator.transfer_bytes, request.cache,
        )  # fmt: skip
        sizes = tuple(self._tilings.sizes[fit.pick].tolist())
        schedule = "\n".join(format_directives(candidate.directives))
        is_hasty = candidate is self._plain and not request.is_thorough
        return StreamPass(
            self._name(), program, self._domain, sizes, int(self._tilings.travel[fit.pick]),
            self._written_boxes(fit.pick), self.tile_graph.ranges, fit.peak, schedule,
            self._search_seconds if is_hasty else 0, self._skipped,
        )  # fmt: skip

    def _written_boxes(self, pick: int) -> np.ndarray | None:
        """Returns the box that each tile of an update writes, in the order in which the tiles run."""
        if not self._work.is_update:
            return None
        parts, count = next(self._batches(pick, math.inf))
        ends = [np.broadcast_to(end, count) for side in self._tile(parts).box for end in side]
        return np.array(ends, np.int64).T.reshape(count, len(self._func.args), 2)

    def _scheduled(self, limit: int) -> tuple[Candidate, _TileBytes]:
        tilings, plain, request = self._tilings, self._plain, self._estimator.request
        if request.schedule:
            replay = replayed(self._snapshot, parse_schedule(request.schedule)[0], strict=False, target=self._target)
            self._skipped = tuple(map(str, replay.skipped))
            if replay.applied:  # If it computes more than a tile needs, it reads zeros past an array's edge.
                own = Candidate(self._problem, replay.applied)
                return own, self._refined(own, self._measured(own, self._first), limit)
        fit = self._measured(plain, self._first)
        is_short = tilings.operations[self._first] < min(
            _MOST_HASTY, _FEW_OPERATIONS * len(self._members.computed + self._work.funcs)
        )
        if is_short and not request.is_thorough and (small := self._refined(plain, fit, limit)).peak <= limit:
            return plain, small
        if fit.buffer_bytes > limit:
            fit = self._refined(plain, fit._replace(scratch_bytes=0), limit, with_scratch=False)
        if fit.buffer_bytes > limit * _HOPELESS:
            return plain, fit._replace(scratch_bytes=0)
        tried = set()
        while fit.pick not in tried:  # if nothing fits, search again for the smallest tile
            tried.add(fit.pick)
            problem = self._problem if fit.pick == self._first else self._problem_for(fit.pick)
            room = max(0, limit - fit.buffer_bytes)
            candidate = Competition(problem, Options(room)).best().result.candidate
            if self._estimator.request.threads == 1 and any(item.name == "parallel" for item in candidate.directives):
                candidate = Candidate(problem, [item for item in candidate.directives if item.name != "parallel"])
            fit = self._refined(candidate, self._measured(candidate, fit.pick), limit)
            if fit.peak <= limit or len(tried) > 1:
                break
        return candidate, fit

    def _refined(self, candidate: Candidate, fit: _TileBytes, limit: int, with_scratch: bool = True) -> _TileBytes:
        """Returns the fastest tiling that is found to fit under one schedule, or else the smallest."""
        tilings, fits = self._tilings, {fit.pick: fit}

        def aim_at(known: _TileBytes, aim: int) -> Shot[_TileBytes]:
            scratch = (tilings.scratch_bytes + 1) * known.scratch_bytes / (tilings.scratch_bytes[known.pick] + 1)
            peaks = tilings.buffer_bytes * known.buffer_bytes / tilings.buffer_bytes[known.pick] + scratch
            if (pick := self._fastest(peaks, aim)) not in fits:
                fits[pick] = self._measured(candidate, pick, with_scratch)
            return Shot(fits[pick], peaks[pick], fits[pick].peak)

        for _ in range(2):  # The second time, the estimates are corrected by a tile that is near the limit.
            fit = tightened(limit, partial(aim_at, fit), _LEAST_TIGHTENING)
        if fit.peak > limit:
            aim_at(fit, 0)
        if fitting := [item for item in fits.values() if item.peak <= limit]:
            return min(fitting, key=lambda item: self._price(tilings.nanoseconds[item.pick], item.peak))
        return min(fits.values(), key=lambda item: item.peak)

    def _fastest(self, peaks: np.ndarray, limit: float) -> int:
        """Returns the index of the fastest tiling that fits, or if none does, of the fastest among the smallest."""
        fitting = peaks <= (limit if peaks.min() <= limit else peaks.min() * 1.01)
        return int(np.argmin(np.where(fitting, self._price(self._tilings.nanoseconds, peaks), np.inf)))

    def _price(self, nanoseconds: Any, peak: Any) -> Any:
        """Memory has a price too, so a tile grows only while that pays, and not with the array."""
        return nanoseconds * (1 + _PRICE_OF_THE_LIMIT * peak / max(1, self._estimator.limit))

    def _measured(self, candidate: Candidate, pick: int, with_scratch: bool = True) -> _TileBytes:
        """Returns the most that any tile takes. It stops early at a tile that passes the whole job's limit."""
        estimator, is_roomy = self._estimator, bool(self._tilings.is_roomy[pick])
        buffers, scratch = (-1, self._domain), (-1, self._domain)  # the most so far, each with its tile
        for parts, count in self._batches(pick):
            calls = self._required(candidate, parts)
            read, written = self._buffers(calls)
            buffers = max(buffers, _worst(estimator.buffer_bytes(_regions(read), _regions(written), is_roomy), parts))
            scratch = max(scratch, _worst(candidate.lowered.rough_peaks(calls, count) if with_scratch else 0, parts))
            if buffers[0] + scratch[0] > estimator.limit:
                break
        calls_of = {part: self._required(candidate, part) for part in (buffers[1], scratch[1])}
        exact = [candidate.lowered.trace(call).peak_bytes for call in calls_of.values() if with_scratch]
        read, written = self._buffers(calls_of[buffers[1]])
        funcs = estimator.graph.funcs
        largest = max((read | written).items(), key=lambda item: points(item[1]) * funcs[item[0]].point_bytes)
        return _TileBytes(pick, buffers[0], max([scratch[0], *exact]), largest, buffers[1])

    def _buffers(self, call: Case) -> tuple[dict[str, Box], dict[str, Box]]:
        """Returns the box that a call reads of each array, and the box that it writes."""
        read = {self.tile_graph.buffers[buffer][0]: box for buffer, box in call.inputs.items()}
        return read, dict.fromkeys(self._work.funcs, next(iter(call.outputs.values())))

    def _batches(self, pick: int, at_once: float = _TILES_AT_ONCE) -> Iterator[tuple[Box, int]]:
        """Yields every tile, many at a time, as a box of arrays. Each batch is spread over the whole domain."""
        sizes = self._tilings.sizes[pick].tolist()
        counts = [-(-extent // size) for extent, size in zip(extents(self._domain), sizes, strict=True)]
        total = math.prod(counts)
        step = max(1, math.ceil(total / at_once))
        for first in range(step):
            numbers = np.arange(first, total, step)
            places = np.unravel_index(numbers, counts, order="F") if counts else ()
            sides = zip(self._domain, sizes, places, strict=True)
            yield (
                tuple((low + at * size, np.minimum(size, n - at * size)) for (low, n), size, at in sides),
                len(numbers),
            )

    def _tile(self, part: Box) -> PassTile:
        if not self._work.is_update:
            return PassTile(part, {})
        params = {
            name: value
            for loop, names in self.tile_graph.ranges.items()
            for name, value in zip(names, part[loop], strict=True)
        }
        with np.errstate(all="ignore"):
            written = self._estimator.written(self._work, _region(part))
        # Halide widens this box to all that the update touches, so a dimension that has no estimate starts as a point.
        box = box_from(ends if np.isfinite(ends[1] - ends[0]).all() else (0, 0) for ends in written)
        if self._carried:
            box = tuple(self._carried[dim] if dim in self._swept else side for dim, side in enumerate(box))
        return PassTile(box, params)

    def _estimated(self, part: Box) -> Case:
        tile, estimator = self._tile(part), self._estimator
        read, _ = estimator.clipped(
            self._work, self._members, estimator.walk(self._work, self._members, _region(part))[0]
        )
        inputs = {
            buffer: box_from(read[name]) if name in read else tuple((low, 1) for low, _ in estimator.box_of(name))
            for buffer, (name, _) in self.tile_graph.buffers.items()
        }
        outputs = dict.fromkeys(self.tile_graph.graph.outputs, tile.box)
        return Case(outputs, inputs, {**self._params, **tile.params}, estimator.request.threads)

    def _required(self, candidate: Candidate, part: Box) -> Case:
        """Returns the call that computes a part of the domain, or a batch of them, with the boxes that Halide needs."""
        case, graph = self._estimated(part), self.tile_graph.graph
        while True:
            required, box = candidate.lowered.required_arrays(case), case.outputs[graph.outputs[0]]
            grown = box
            for name in graph.outputs:
                grown = enclosing(grown, tuple(required.get(graph.buffers_of(name)[0], box)))
            inputs = {name: box_from(_region(required.get(name, guess))) for name, guess in case.inputs.items()}
            case = Case(dict.fromkeys(graph.outputs, grown), inputs, case.params, case.threads)
            if all(np.all(new == old) for new, old in zip(extents(grown), extents(box), strict=True)):
                return case

    def _problem_for(self, pick: int) -> Problem:
        """Returns the problem of scheduling the tile that is estimated to take most."""
        estimator, (parts, _) = self._estimator, next(self._batches(pick))
        needs, _, _, scratch = estimator.walk(self._work, self._members, _region(parts))
        buffers = estimator.buffer_bytes(*estimator.clipped(self._work, self._members, needs), False)
        case = self._estimated(_worst(np.minimum(np.nan_to_num(buffers + scratch), 1e18), parts)[1])
        return Problem(self._snapshot, {**case.outputs, **case.inputs}, case.params, self._target, case.threads)

    def _name(self) -> str:
        results = self._estimator.request.flow.results
        names = ", ".join(base_name(results.get(name, name)) for name in self._work.funcs)
        return f"{names}.update({self._work.stage - 1})" if self._work.stage else names

    def _cause(self, fit: _TileBytes) -> str:
        """Says which Func makes the smallest tile as large as it is."""
        estimator, (name, box) = self._estimator, fit.largest
        array = estimator.array_under(name, estimator.graph.funcs) or name
        shown = base_name(estimator.request.flow.results.get(array, array))
        size, layout = points(box) * estimator.graph.funcs[name].point_bytes, estimator.layout_of(name)
        start = f"the smallest tile of {self._name()}"
        needs = estimator.walk(self._work, self._members, _region(fit.part))[0]
        if fit.scratch_bytes > fit.buffer_bytes:
            inner = [name for name in (*self._members.computed, *self._work.funcs) if name in needs]
            chief = max(inner, key=lambda name: (len(estimator.graph.funcs[name].stages) > 1, volume(needs[name])))
            return f"{start} needs {format_bytes(fit.scratch_bytes)} for {base_name(chief)} and the other Funcs in it"
        if 4 * size < fit.buffer_bytes and any(item.kind == "chunked" for item in estimator.layouts.values()):
            return f"{start} needs room for a whole chunk of each array, so store them in smaller chunks"
        if name in self._work.funcs:
            chunks = " (whole chunks)" if layout.kind == "chunked" and estimator.request.workers else ""
            return f"{start} writes {format_extents(box)} of {shown}{chunks}, which is {format_bytes(size)}"
        reader = name  # the first Func on the way to the output that needs much less than this
        while reader not in self._work.funcs and (reader == name or 2 * volume(needs[reader]) >= points(box)):
            users = [
                user for user in estimator.graph.consumers[reader] if user in needs and user not in self._members.read
            ]
            reader = max(users, key=lambda user: volume(needs[user]), default=self._work.funcs[0])
        through = "" if reader in self._work.funcs else f" through {base_name(reader)}"
        return f"{start} may read {format_extents(box)} of {shown}{through}, which is {format_bytes(size)}"


def _worst(sizes: np.ndarray | float, parts: Iterable[tuple[Any, Any]]) -> tuple[int, Box]:
    """Returns the greatest of the sizes of a batch of tiles, and the tile that has it."""
    at = np.argmax(sizes)
    return math.ceil(np.max(sizes)), tuple((int(low[at]), int(extent[at])) for low, extent in parts)


def _region(box: Iterable[tuple[Any, Any]]) -> Region:
    return [(low * 1.0, low + extent - 1.0) for low, extent in box]


def _regions(boxes: Mapping[str, Box]) -> Needs:
    return {name: _region(box) for name, box in boxes.items()}
