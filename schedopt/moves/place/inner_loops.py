"""The innermost loops of a stage on a CPU: what is vectorized, and what is unrolled."""

import math
from dataclasses import dataclass

from schedopt.analysis.bodies import Body, Unrolled
from schedopt.analysis.reductions import commutes
from schedopt.analysis.regions import lengths
from schedopt.ir.graph import Func
from schedopt.moves.place.facts import PipelineFacts
from schedopt.moves.place.operations import Pricer, clamped_loads

_NARROWEST_VECTOR = 4
_LONGEST_UNROLLED = 4  # of a pure Var, such as a colour channel
_MOST_UNROLLED_TERMS = 1500
_LONGEST_UNROLLED_REDUCTION = 9
_ACCUMULATOR_LATENCY = 4  # cycles from one step of a reduction to the next
_STRIDED_LATENCY = 24  # where each step goes through memory, lane by lane
_LOOP_CYCLES = 1.0
_EDGE_CYCLES = 3
_FOLDING_CYCLES = 8  # to reduce the lanes of a vector to one value
# On x86, Halide 21 loses the running total when it folds this many lanes of what it takes for 8-bit differences.
_MISCOMPILED_FOLD = 8


@dataclass(frozen=True)
class InnerLoops:
    body: Body
    vector: str | None
    lanes: int
    unrolled: tuple[str, ...]
    reduces_inside: bool  # whether the RVars lie inside the loop over vectors
    cycles: float  # of one point
    size: int  # of its code, in Terms
    reduces_across_lanes: bool = False  # whether `vector` is an RVar, so that its lanes are reduced to one value


class InnerLoopChooser:
    def __init__(self, facts: PipelineFacts, fixed_layouts: frozenset[str]) -> None:
        self._facts = facts
        graph = facts.graph
        free = [name for name in graph.order if name not in fixed_layouts and graph.funcs[name].stages]
        self.layouts = {name: dim for name in free if (dim := self._innermost(graph.funcs[name]))}
        self._pricer = Pricer(facts.vector_bytes, self.layouts, facts.trips)
        self._chosen: dict[tuple[str, frozenset[str]], list[InnerLoops]] = {}

    def of(self, name: str, inlined: frozenset[str]) -> list[InnerLoops]:
        """The cheapest for each stage."""
        if (name, inlined) not in self._chosen:
            func = self._facts.graph.funcs[name]
            self._chosen[name, inlined] = [self._choose(func, stage, inlined) for stage in range(len(func.stages))]
        return self._chosen[name, inlined]

    def _innermost(self, func: Func) -> int:
        """The first dimension that is long enough for vectors, and that no update scans along."""
        extents = lengths(self._facts.regions.whole[func.name].stored)
        long = [dim for dim, extent in enumerate(extents) if extent >= 2 * _NARROWEST_VECTOR]
        if not long and any(stage.rvars for stage in func.stages):  # an accumulator must be dense to stay in a register
            long = [dim for dim, extent in enumerate(extents) if extent >= _NARROWEST_VECTOR]
        scans = [stage for number, stage in enumerate(func.stages) if stage.rvars and not self._scatters(func, number)]
        pure = [dim for dim in long if all(func.args[dim] in func.pure_vars(stage) for stage in scans)]
        return next(iter(pure or long), 0)

    def _scatters(self, func: Func, number: int) -> bool:
        """Whether pixels decide where the stage writes, as in a histogram."""
        return any(index.reads for index in self._facts.bodies.of(func.name, number).places[0])

    def _choose(self, func: Func, number: int, inlined: frozenset[str]) -> InnerLoops:
        facts, stage = self._facts, func.stages[number]
        body = facts.bodies.of(func.name, number, inlined)
        extents, pure = facts.extents(func.name, number), func.pure_vars(stage)
        stored_along = func.args[self.layouts.get(func.name, 0)] if func.args else None
        vectors: list[str | None] = [var for var in pure if extents[var] >= _NARROWEST_VECTOR]
        if (
            stored_along
            and stored_along in vectors
            and not stage.rvars
            and extents[stored_along] >= 4 * _NARROWEST_VECTOR
        ):
            vectors = [stored_along]
        else:
            vectors = [*sorted(vectors, key=lambda var: var != stored_along), None]
        if any(term.op == "effect" for term in body.terms):
            vectors = [None]
        options = [
            self._kernel(func, number, inlined, vector, unrolled)
            for vector in vectors
            for unrolled in dict.fromkeys([(), self._unrollable(func, number, body, vector)])
        ]
        options += self._widened(func, number, inlined, min(options, key=lambda option: option.cycles))
        if self._can_fold(func, number, body):
            options.append(self._folding_kernel(func, number, body))
        # A later option must be clearly better: it has more code, or a less natural order.
        best = options[0]
        for option in options[1:]:
            best = option if option.cycles < 0.93 * best.cycles else best
        return best

    def _widened(self, func: Func, number: int, inlined: frozenset[str], kernel: InnerLoops) -> list[InnerLoops]:
        """Several vectors at once, so that a reduction has other work while it waits for its last step."""
        if not kernel.vector or not (kernel.reduces_inside or self._inlined_steps(kernel.body)):
            return []
        extent = self._facts.extents(func.name, number)[kernel.vector]
        unrolled = self._unrollable(func, number, kernel.body, kernel.vector)
        return [
            self._kernel(func, number, inlined, kernel.vector, each, lanes)
            for lanes in (2 * kernel.lanes, 4 * kernel.lanes)
            if extent % lanes == 0 or extent > 16 * lanes
            for each in dict.fromkeys([(), unrolled])
        ]

    def _inlined_steps(self, body: Body) -> float:
        """Of the reductions inlined into the body, each of which waits for the one before."""
        loops = {term.name: {*term.factors, *term.vars} for term in body.terms if term.op == "reduce" and term.factors}
        return sum(map(self._pricer.repeats, loops.values()))

    def _can_fold(self, func: Func, number: int, body: Body) -> bool:
        """Floats keep their order: a long sum taken in another differs by more than rounding."""
        stage = func.stages[number]
        return (
            commutes(func, stage, floats=False)
            and not stage.predicate
            and len(func.pure_vars(stage)) == len(func.args)
            and self._facts.extents(func.name, number)[stage.rvars[0].var] >= 2 * _NARROWEST_VECTOR
            and not any(term.op in ("effect", "reduce") for term in body.terms)
        )

    def _folding_kernel(self, func: Func, number: int, body: Body) -> InnerLoops:
        vector = func.stages[number].rvars[0].var
        extent = self._facts.extents(func.name, number)[vector]
        lanes = self._lanes(body, vector, extent)
        if lanes == _MISCOMPILED_FOLD:
            lanes = 2 * lanes if extent >= 2 * lanes else lanes // 2
        cycles = self._pricer.cycles(func.name, func.point_bytes, body, vector, lanes, hoisted=False)
        return InnerLoops(
            body, vector, lanes, (), True, cycles + _FOLDING_CYCLES / lanes, len(body.terms), reduces_across_lanes=True
        )

    def _unrollable(self, func: Func, number: int, body: Body, vector: str | None) -> Unrolled:
        facts = self._facts
        ranges, extents = facts.regions.whole[func.name].loops[number], facts.extents(func.name, number)
        pure = func.pure_vars(func.stages[number])
        chosen: list[tuple[str, range]] = []
        size = len(body.terms)
        for var in pure:
            fits = 1 < extents[var] <= _LONGEST_UNROLLED and size * extents[var] <= _MOST_UNROLLED_TERMS
            if var != vector and var in facts.constant[func.name] and fits:
                chosen.append((var, range(int(ranges[var][0]), int(ranges[var][1]) + 1)))
                size *= extents[var]
        return tuple(chosen)

    def _kernel(
        self, func: Func, number: int, inlined: frozenset[str], vector: str | None, unrolled: Unrolled, lanes: int = 0
    ) -> InnerLoops:
        facts, stage = self._facts, func.stages[number]
        body = facts.bodies.of(func.name, number, inlined)
        expanded = facts.bodies.of(func.name, number, inlined, unrolled)
        copies = math.prod(len(span) for _, span in unrolled)
        extents = facts.extents(func.name, number)
        accumulates = bool(stage.rvars) and len(func.pure_vars(stage)) == len(func.args)
        inside = accumulates or (bool(stage.rvars) and vector not in func.args[:1])
        lanes = lanes or (self._lanes(body, vector, extents[vector]) if vector else 1)
        cycles = self._pricer.cycles(func.name, func.point_bytes, expanded, vector, lanes, hoisted=not inside)
        clamped = clamped_loads(expanded, vector) if vector else []
        at_edge = sum(self._pricer.repeats(load.vars) for load in clamped)
        # The first and last vector of each row take the boundary condition one lane at a time.
        cycles += at_edge * _EDGE_CYCLES * min(1, 2 * lanes / extents[vector]) if vector else 0
        cycles = (cycles + _LOOP_CYCLES / lanes) / copies
        cycles = max(cycles, self._inlined_steps(body) * _ACCUMULATOR_LATENCY / lanes)
        names = [var for var, _ in unrolled]
        if inside and not self._scatters(func, number):
            dense = not vector or vector == func.args[self.layouts.get(func.name, 0)]
            cycles = max(cycles, (_ACCUMULATOR_LATENCY if dense else _STRIDED_LATENCY) / lanes / copies)
            first = stage.rvars[0].var
            small = extents[first] <= _LONGEST_UNROLLED_REDUCTION and len(expanded.terms) * extents[first] <= 400
            if accumulates and small and first in facts.constant[func.name]:
                names.append(first)
        return InnerLoops(body, vector, lanes, tuple(names), inside, cycles, len(expanded.terms) + len(clamped) * lanes)

    def _lanes(self, body: Body, vector: str, extent: int) -> int:
        """As many as a native vector holds of the widest type in which the stage works."""
        sizes = [term.type.size for term in body.terms if term.reads and vector in term.vars]
        lanes = self._facts.vector_bytes // max(2, min(4, max(sizes, default=4)))
        while lanes > max(extent, _NARROWEST_VECTOR):
            lanes //= 2
        return lanes
