"""Infers the region of each Func that its consumers need, independently of Halide's own bounds inference.

It starts from the outputs and visits consumers before producers. For each Func, it bounds every index that the Func
reads while its loops cover its own region, and widens the producer's region to include that. The placement search takes
the same steps from one tile in place of a whole output.
"""

import math
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from schedopt.analysis.bodies import Bodies, Body, Index, is_pointwise_reduction
from schedopt.analysis.intervals import End, Interval, Intervals, Ranges, hull
from schedopt.analysis.terms import Term, distinct
from schedopt.ir.case import Case
from schedopt.ir.expr import Expr, postorder
from schedopt.ir.graph import Func, Graph, Stage

Region = list[Interval]
Needs = dict[str, Region]


class Computed(NamedTuple):
    """What it takes to compute a region of a Func: the region that is stored, and the ranges of the loops."""

    stored: Region
    loops: list[Ranges]  # of each stage


def lengths(region: Iterable[Interval]) -> list[End]:
    return [high - low + 1 for low, high in region]


def volume(region: Iterable[Interval]) -> End:
    return math.prod(lengths(region))


class Regions:
    """The regions of a pipeline in one case.

    `whole` holds the region of each Func when all of them are computed at root. The Funcs in `unbounded` have no finite
    region, so they must be inlined.
    """

    def __init__(self, bodies: Bodies, case: Case) -> None:
        self.bodies, self.graph, self.case = bodies, bodies.graph, case
        self.intervals = Intervals(bodies, case)
        self.whole: dict[str, Computed] = {}
        self.unbounded: set[str] = set()
        self._reduction_ranges: dict[int, Ranges] = {}
        needs: Needs = {name: [(low, low + n - 1) for low, n in box] for name, box in case.outputs.items()}
        for name in reversed(self.graph.order):
            func = self.graph.funcs[name]
            # Nothing needs a Func whose every use was folded away.
            region = needs.get(name) or [(0, 0)] * len(func.args)
            self.whole[name] = self.compute(func, region, [bodies.of(name, n) for n in range(len(func.stages))], needs)
            if not all(map(math.isfinite, lengths(self.whole[name].stored))):
                self.unbounded.add(name)
            # An extern stage is assumed to read the same region that it writes.
            for argument in func.reads if func.extern else ():
                rank = len(self.graph.funcs[argument].args)
                extend(needs, argument, (self.whole[name].stored + [(0, 0)] * rank)[:rank])

    def compute(self, func: Func, region: Region, bodies: Sequence[Body], needs: Needs) -> Computed:
        """Returns what it takes to compute `region` of `func`, and adds the regions that this reads to `needs`.

        The stages are visited last to first, since an update may read more of the Func than its consumers do.
        """
        region = self._bounded(func, region)
        stored = region
        loops: list[Ranges] = []
        for stage, body in zip(func.stages[::-1], bodies[::-1], strict=True):
            pure = func.pure_vars(stage)
            ranges = {var: ends for var, ends in zip(func.args, region, strict=True) if var in pure}
            ranges |= self.reduction_ranges(stage)
            loops.append(ranges)
            known = self.read(body, ranges, needs)
            if len(func.stages) > 1:
                written = [self.intervals.of(index, ranges, known) for index in body.places[0]]
                region = list(map(hull, region, needs[func.name])) if func.name in body.accesses else region
                stored = list(map(hull, map(hull, stored, region), written))
        return Computed(stored, loops[::-1])

    def read(self, body: Body, ranges: Ranges, needs: Needs) -> dict[Term, Interval]:
        """Adds what a body reads over `ranges` to `needs`, and returns the intervals that were found on the way."""
        known: dict[Term, Interval] = {}
        for name, dims in body.accesses.items():
            extend(needs, name, [self._span(indices, ranges, known) for indices in dims])
        return known

    def reduction_ranges(self, stage: Stage) -> Ranges:
        if id(stage) not in self._reduction_ranges:
            ranges = self._reduction_ranges[id(stage)] = {}
            for rvar in stage.rvars:
                assert rvar.min and rvar.extent
                low, extent = (self.intervals.point(self.bodies.term(part)) for part in (rvar.min, rvar.extent))
                ranges[rvar.var] = (low, low + max(1, extent) - 1)
        return self._reduction_ranges[id(stage)]

    def stored_bytes(self, name: str) -> float:
        return float(volume(self.whole[name].stored) * self.graph.funcs[name].point_bytes)

    def _span(self, indices: Sequence[Index], ranges: Ranges, known: dict[Term, Interval]) -> Interval:
        span = None
        for base, lowest, highest in indices:
            low, high = self.intervals.of(base, ranges, known)
            ends = (low + lowest if lowest else low, high + highest if highest else high)
            span = hull(span, ends) if span else ends
        assert span
        return span

    def _bounded(self, func: Func, region: Region) -> Region:
        """Returns the region after the Func's `bound` directives have been applied."""
        region = list(region)
        for bound in func.bounds:
            if bound.extent:
                dim = func.args.index(bound.var)
                low = self.intervals.point(self.bodies.term(bound.min)) if bound.min else region[dim][0]
                region[dim] = (low, low + self.intervals.point(self.bodies.term(bound.extent)) - 1)
        return region


def extend(needs: Needs, name: str, region: Region) -> None:
    """Widens what is needed of a Func so that it includes `region`."""
    needs[name] = list(map(hull, needs[name], region)) if name in needs else region


def constant_vars(bodies: Bodies, constrained: Collection[tuple[str, str]] = ()) -> dict[str, set[str]]:
    """Returns the Vars and RVars of each Func whose range is the same at every size, so that they can be unrolled.

    `constrained` pairs outputs with the Vars whose range a constraint on their buffer fixes.
    """
    graph = bodies.graph
    varying = {name: set(graph.funcs[name].args) if name in graph.outputs else set() for name in graph.order}
    for name, var in constrained:
        varying[name].discard(var)
    constant = {}
    for name in reversed(graph.order):
        func = graph.funcs[name]
        literal = [item for item in func.bounds if item.min and item.extent and _is_literal(item.min, item.extent)]
        varying[name] = (varying[name] | {item.var for item in func.bounds}) - {item.var for item in literal}
        rvars = [rvar for stage in func.stages for rvar in stage.rvars]
        fixed = {rvar.var for rvar in rvars if _is_literal(rvar.min, rvar.extent)}
        fixed -= {rvar.var for rvar in rvars if not _is_literal(rvar.min, rvar.extent)}
        for number in reversed(range(len(func.stages))):
            for load in bodies.of(name, number).loads:
                steady = fixed | set(func.args) - varying[name]
                if load.op == "func":
                    pairs = zip(graph.funcs[load.name].args, load.args, strict=True)
                    varying[load.name] |= {var for var, index in pairs if not _is_constant(index, steady)}
        for argument in func.reads if func.extern else ():
            varying[argument] = set(graph.funcs[argument].args)
        constant[name] = fixed | set(func.args) - varying[name]
    return constant


def _is_literal(*parts: Expr | None) -> bool:
    return all(node.op not in ("param", "image", "var") for node in postorder(filter(None, parts)))


def _is_constant(index: Term, constants: set[str]) -> bool:
    return index.vars <= constants and not index.reads and all(term.op != "param" for term in distinct([index]))


def must_inline(graph: Graph) -> set[str]:
    """Returns the Funcs that must be inlined because nothing bounds the indices at which they are read.

    The answer does not depend on the sizes, so arbitrary ones are used.
    """
    outputs = {name: ((0, 64),) * len(graph.funcs[name].args) for name in graph.outputs}
    inputs = {name: ((0, 64),) * item.dimensions for name, item in graph.inputs.items() if item.is_buffer}
    with np.errstate(all="ignore"):
        unbounded = Regions(Bodies(graph), Case(outputs, inputs)).unbounded
    return {name for name in unbounded if is_pointwise_reduction(graph.funcs[name]) and not graph.funcs[name].extern}
