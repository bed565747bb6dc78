"""What the placement search knows about a pipeline, whatever is decided."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import cached_property

from schedopt.analysis.bodies import Bodies, Body
from schedopt.analysis.intervals import EVERYTHING, Intervals
from schedopt.analysis.regions import Regions, constant_vars, lengths
from schedopt.analysis.terms import Term
from schedopt.ir.case import Case, extents
from schedopt.ir.graph import Graph


class PipelineFacts:
    def __init__(self, graph: Graph, case: Case, target: str, vector_bytes: int) -> None:
        self.graph, self.case, self.target, self.vector_bytes = graph, case, target, vector_bytes
        self.bodies = Bodies(graph)
        self.regions = Regions(self.bodies, case)
        self.constant = constant_vars(self.bodies)
        self.rank = {name: index for index, name in enumerate(graph.order)}
        self.trips = _Trips(self.bodies, self.regions.intervals)
        self.buffer_bytes = {name: self.regions.stored_bytes(name) for name in graph.order}
        for name, box in {**graph.embedded, **case.inputs}.items():
            self.buffer_bytes[name] = math.prod(extents(box)) * self.element_bytes(name)

    def element_bytes(self, name: str) -> int:
        if name in self.graph.funcs:
            return self.graph.funcs[name].point_bytes
        return self.graph.inputs[name].type.size if name in self.graph.inputs else 4

    def extents(self, name: str, stage: int) -> dict[str, int]:
        """Of each loop of the stage, when the Func is computed whole."""
        loops = self.regions.whole[name].loops[stage]
        return {var: int(min(extent, 2**31)) for var, extent in zip(loops, lengths(loops.values()), strict=True)}

    def stage_bodies(self, name: str, inlined: frozenset[str]) -> list[Body]:
        return [self.bodies.of(name, stage, inlined) for stage in range(len(self.graph.funcs[name].stages))]

    def can_round_up(self, body: Body, variables: Collection[str]) -> bool:
        """Whether computing past the end of the region, along `variables`, is sure to read no more of any input.

        Halide enlarges the allocations of Funcs for such reads, but an input is only as large as the caller makes it.
        """
        for term in body.terms:
            if term.op == "effect" or term.name in ("require", "unsafe_promise_clamped"):
                return False
            if term.op not in ("func", "image") or term.vars.isdisjoint(variables):
                continue
            if term.name in self.graph.outputs or any(index.reads for index in term.args):
                return False
            if term.op == "image" and not all(self._stays_inside(term, probe, variables) for probe in self._probes):
                return False
        return True

    def _stays_inside(self, load: Term, probe: tuple[Case, Intervals], variables: Collection[str]) -> bool:
        case, intervals = probe
        box = {**self.graph.embedded, **case.inputs}[load.name]
        for index, (low, extent) in zip(load.args, box, strict=True):
            ends = intervals.of(index, dict.fromkeys(index.vars, EVERYTHING), {})
            if not index.vars.isdisjoint(variables) and not (low <= ends[0] and ends[1] < low + extent):
                return False
        return True

    @cached_property
    def _probes(self) -> list[tuple[Case, Intervals]]:
        """A clamp that holds for inputs of one pixel too must be a clamp to the input's own size."""
        tiny = {name: tuple((low, 1) for low, _ in box) for name, box in self.case.inputs.items()}
        return [(case, Intervals(self.bodies, case)) for case in (self.case, replace(self.case, inputs=tiny))]


class _Trips(Mapping[str, float]):
    """The extent of each RVar of an inlined reduction."""

    def __init__(self, bodies: Bodies, intervals: Intervals) -> None:
        self._ranges, self._intervals = bodies.inner_ranges, intervals

    def __getitem__(self, name: str) -> float:
        return max(1.0, self._intervals.point(self._ranges[name][1]))

    def __contains__(self, name: object) -> bool:
        return name in self._ranges

    def __iter__(self) -> Iterator[str]:
        return iter(self._ranges)

    def __len__(self) -> int:
        return len(self._ranges)
