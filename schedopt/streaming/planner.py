"""Turns a request into passes that are known to fit.

The passes are planned from the last to the first, since what one reads is what an earlier one must make.
"""

import math

import numpy as np

from schedopt.analysis.bodies import Bodies
from schedopt.analysis.intervals import Interval
from schedopt.analysis.regions import Regions, volume
from schedopt.analysis.terms import Term, distinct
from schedopt.bridge.environment import with_large_buffers
from schedopt.bridge.serialized.snapshot import Snapshot
from schedopt.calling.signature import dtype_of
from schedopt.errors import MemoryLimitError, PipelineError, UsageError
from schedopt.ir.case import Box, Case, contains
from schedopt.ir.expr import INT32
from schedopt.problem.problem import Problem
from schedopt.problem.roles import is_copy
from schedopt.schedule.names import base_name
from schedopt.streaming.binding import Element
from schedopt.streaming.boxes import describe, enclosing, points
from schedopt.streaming.cuts import Passes, choose_passes
from schedopt.streaming.index_maps import straight_runs
from schedopt.streaming.pass_fitting import DoesNotFit, PassFitter
from schedopt.streaming.passes import InputWindow, PassStore, Runs, StreamPass, StreamPlan
from schedopt.streaming.request import StreamRequest
from schedopt.streaming.tilings import Estimator, PassWork
from schedopt.streaming.views import with_views
from schedopt.units import format_bytes, parse_limit

USUAL_BYTES = 256 << 20  # what a job with no limit aims for
_HELD_SHARE = 4  # stores stay in memory while they take no more than the limit divided by this
_LARGE_INDEX = 1 << 30
_LONG_AXIS = 1 << 24
_MOST_COORDINATE = 2**31 - 2**20  # A schedule rounds its loops up, and needs room to do so.


def plan_stream(request: StreamRequest) -> StreamPlan:
    """Returns the plan. If the limit is too low, raises MemoryLimitError, which names a limit that does fit."""
    graph = request.flow.graph
    outputs = {name: layout.box for (name, _), layout in request.layouts if name in graph.outputs}
    case = Case(outputs, {}, dict(request.params), request.threads)
    with np.errstate(all="ignore"):
        _check_coordinates(request, case)
        estimator = Estimator(*with_views(graph, case), case, request)
        whole_run = _whole_run_bytes(estimator)
        asked = None if request.memory_limit is None else parse_limit(request.memory_limit, whole_run)
        limit, cause = USUAL_BYTES if asked is None else asked, ""
        while True:
            estimator.limit = limit
            try:
                passes, stores, held = _Planner(estimator).plan()
                break
            except DoesNotFit as error:
                limit, cause = _rounded_up(max(error.needed * 16 / 15, limit * 1.05)), error.cause
    if cause and asked is not None:
        raise MemoryLimitError(
            f"the job cannot be streamed in {format_bytes(asked)}: {cause}; "
            f"the least memory that would do is {format_bytes(limit)}"
        )
    return StreamPlan(passes, stores, asked, held, whole_run)


def _check_coordinates(request: StreamRequest, case: Case) -> None:
    """Refuses a very long axis on which an index would overflow, since Halide would then read or write anywhere."""
    longest = max(max(-low, low + n) for _, item in request.layouts for low, n in (*item.box, (0, 0)))
    if longest <= _LONG_AXIS:
        return
    regions = Regions(Bodies(request.flow.graph), case)
    for name in regions.graph.order:
        for number, loops in enumerate(regions.whole[name].loops):
            body, known = regions.bodies.of(name, number), dict[Term, Interval]()
            indices = distinct(
                index for place in (*body.places, *(load.args for load in body.loads)) for index in place
            )
            spans = [
                regions.intervals.of(term, loops, known) for term in indices if term.type == INT32 and not term.reads
            ]
            reach = max((abs(end) for span in spans for end in span if math.isfinite(end)), default=0)
            if reach > _MOST_COORDINATE:
                raise UsageError(
                    f"on an axis of {longest:,} elements, an index in {base_name(name)} reaches {int(reach):,}, and "
                    f"Halide's 32-bit coordinates are safe only up to {_MOST_COORDINATE:,}; cut the axis into parts"
                )


def _rounded_up(count: float) -> int:
    """Returns the next size that format_bytes prints with nothing lost."""
    unit = 1024 ** min(4, (math.ceil(count).bit_length() - 1) // 10) if count >= 1 else 1
    return math.ceil(count) if unit == 1 else math.ceil(count / unit * 10) * unit // 10


def _whole_run_bytes(estimator: Estimator) -> int:
    graph = estimator.graph
    names = [name for name in graph.order if name not in estimator.layouts and name not in estimator.regions.unbounded]
    sizes = {name: estimator.bytes_of(name) for name in names if not is_copy(graph, name)}
    step = {name: at for at, name in enumerate(graph.order)}
    changes = np.zeros(len(step) + 1)
    for name, size in sizes.items():
        changes[step[name]] += size
        changes[max(map(step.__getitem__, graph.consumers[name])) + 1] -= size
    return int(np.cumsum(changes).max()) + sum(map(estimator.bytes_of, estimator.layouts))


class _Planner:
    def __init__(self, estimator: Estimator) -> None:
        self._estimator, self._graph = estimator, estimator.graph
        self._needed: dict[str, Box] = {name: estimator.box_of(name) for name in self._graph.outputs}
        self._touched: dict[str, Box] = {}

    def plan(self) -> tuple[tuple[StreamPass, ...], dict[Element, PassStore], int]:
        estimator = self._estimator
        chosen = choose_passes(estimator)
        allowance = self._allowance(chosen)
        is_large = self._needs_large_buffers()
        target = with_large_buffers(estimator.request.target) if is_large else estimator.request.target
        passes = []
        for work in reversed(chosen.works):
            name = work.funcs[0]
            if name not in self._needed:
                continue  # only an update with no steps reads it
            box = self._needed[name]
            if all(extent > 0 for _, extent in estimator.domain(work, box)):
                fitter = PassFitter(estimator, work, estimator.members(work, chosen.stored), box, target)
                windows = self._windows(work, fitter)
                passes.append(fitter.fit(estimator.limit - allowance, windows, self._touched.get(name, box), is_large))
        stores: dict[Element, PassStore] = {}
        held = 0
        for name in sorted(chosen.stored & self._needed.keys(), key=lambda name: (estimator.bytes_of(name), name)):
            box, func = (
                enclosing(self._needed[name], self._touched.get(name, self._needed[name])),
                self._graph.funcs[name],
            )
            size = points(box) * func.point_bytes
            is_spilled = held + size > allowance
            held += 0 if is_spilled else size
            stores |= {
                (name, at): PassStore(box, dtype_of(kind, name), is_spilled) for at, kind in enumerate(func.types)
            }
        return tuple(passes[::-1]), stores, held

    def _allowance(self, chosen: Passes) -> int:
        """Returns the bytes set aside for the stores that stay in memory. The others go to temporary files."""
        estimator, least = self._estimator, 0.0
        for work in chosen.works if chosen.stored else ():
            domain = tuple((low, max(1, n)) for low, n in estimator.domain(work, estimator.box_of(work.funcs[0])))
            least = max(least, estimator.tilings(work, estimator.members(work, chosen.stored), domain).peaks.min())
        room = min(estimator.limit / _HELD_SHARE, estimator.limit - 2 * least)
        sums = np.cumsum([0.0, *sorted(map(estimator.bytes_of, chosen.stored))])
        return int(sums[sums <= room].max(initial=0))

    def _needs_large_buffers(self) -> bool:
        """Returns whether an index may overflow 32 bits.

        A tile keeps its coordinates, and Halide multiplies those by the strides before it subtracts the min.
        """
        estimator = self._estimator
        names = [
            name for name in self._graph.order if name in estimator.layouts or name not in estimator.regions.unbounded
        ]
        reaches = (
            volume((min(0, low), max(0, low + n - 1)) for low, n in estimator.box_of(name))
            * self._graph.funcs[name].point_bytes
            for name in names
        )
        return max(reaches) >= _LARGE_INDEX

    def _windows(self, work: PassWork, fitter: PassFitter) -> tuple[InputWindow, ...]:
        """Returns the inputs of a pass, and notes what they need of earlier passes."""
        touched, required = fitter.whole_need()
        own = work.funcs[0]
        windows = []
        for buffer, (name, element) in fitter.tile_graph.buffers.items():
            box, maps = required[buffer], []
            while name in self._estimator.views:
                runs, box = self._mapped(name, box)
                name = self._estimator.views[name].shown
                maps += [runs] if any(runs) else []
            windows.append(InputWindow(buffer, (name, element), required[buffer], tuple(maps[::-1])))
            if name in self._estimator.layouts:
                self._check_holds(name, box, own)
            elif name != own:
                self._needed[name] = enclosing(self._needed.get(name, box), box)
        if work.is_update:
            self._touched[own] = enclosing(self._touched.get(own, self._needed[own]), touched)
            if any(
                node.op == "func" and node.name == own for node in self._graph.funcs[own].stages[work.stage or 0].nodes
            ):
                self._needed[own] = enclosing(self._needed[own], touched)
        return tuple(windows)

    def _mapped(self, view: str, box: Box) -> tuple[Runs, Box]:
        """Returns a view's maps over a box, and the box that they reach."""
        maps, reached = [], []
        for index, (low, extent) in zip(self._estimator.views[view].maps, box, strict=True):
            runs = index and straight_runs(index, self._estimator.params, low, extent)
            if index and not runs:
                shown = base_name(self._estimator.views[view].shown)
                raise PipelineError(f"an index into {shown} wraps around too often to follow; clamp what it wraps")
            maps.append(tuple(runs) if runs else None)
            targets = [run.targets for run in runs] if runs else [(low, extent)]
            first = min(start for start, _ in targets)
            reached.append((first, max(map(sum, targets)) - first))
        return tuple(maps), tuple(reached)

    def _check_holds(self, source: str, box: Box, reader: str) -> None:
        flow, held = self._estimator.request.flow, self._estimator.layouts[source].box
        if not contains(held, box) and not self._is_enough(source):
            raise UsageError(
                f"computing {base_name(flow.results.get(reader, reader))} reads {describe(box)} of "
                f"{base_name(flow.earlier.get(source, source))}, whose array holds {describe(held)}; "
                "give that a boundary condition, or ask for a smaller output"
            )

    def _is_enough(self, source: str) -> bool:
        """Returns whether the pipeline as written keeps within an array, although its stored Funcs do not.

        The points that these compute from beyond the array's edge, which reads as zero, are then never used.
        """
        flow, layouts = self._estimator.request.flow, self._estimator.layouts
        problem = Problem(Snapshot.load(flow.algorithm.data), None, None, self._estimator.request.target, 1)
        graph = problem.graph
        outputs = {own: layouts[name].box[: len(graph.funcs[own].args)] for name, own in flow.results.items()}
        inputs = {name: layouts[name].box[: item.dimensions] for name, item in graph.inputs.items() if name in layouts}
        needed = problem.as_written.lowered.required(Case(outputs, inputs, self._estimator.params))
        return source in inputs and source in needed and contains(inputs[source], needed[source])
