"""Inner loops for reductions: register tiles, blocks of steps, and vectors whose lanes are added up."""

import math
from collections.abc import Iterator
from functools import partial

from schedopt.analysis.bodies import Body, Unroll
from schedopt.analysis.facts import PipelineFacts
from schedopt.analysis.reductions import commutes
from schedopt.cost.machine import Machine
from schedopt.cost.operations import has_polynomials, repeats
from schedopt.cost.stage import Definition, InnerLoops
from schedopt.moves.place.cpu.accumulators import accumulators
from schedopt.moves.place.cpu.lanes import natural_lanes
from schedopt.moves.place.cpu.layouts import NARROWEST_VECTOR
from schedopt.moves.place.decisions import Restrictions

MOST_LIGHT_TERMS = 60
_FEWEST_STEPS_FOR_REGISTER_TILE = 8
_FEWEST_HIDING_VECTORS = 8
_MISCOMPILED_LANES = 8  # On x86, Halide 21 loses the running total when it sums this many 8-bit differences.
_BLOCKED_STEPS = 4
_LONG = 32  # The processor overlaps the sums of several points, if they have fewer steps.


class ReductionLoops:
    def __init__(self, facts: PipelineFacts, machine: Machine, restrictions: Restrictions, reassociate: bool) -> None:
        """With `reassociate`, float sums may be taken in another order."""
        self._facts, self._machine, self._restrictions, self._reassociate = facts, machine, restrictions, reassociate
        self._lanes = partial(natural_lanes, machine, restrictions)

    def can_unroll(self, stage: Definition, body: Body, loops: InnerLoops) -> bool:
        if not loops.unrolled:
            return True
        if not self._facts.may_unroll(stage.name, stage.inlined) or body.has_effects:
            return False
        if not (reductions := body.outer_reductions):
            return True
        found = accumulators(self._facts, stage, loops.block) if loops.vector else None
        held = sum(self._accumulator_vectors(term.name, loops.lanes) for term in reductions)
        fits = held * math.prod(loop.copies for loop in loops.unrolled) < self._machine.vector_registers
        return self._restrictions.helper_funcs and found is not None and fits

    def register_tiles(self, stage: Definition, body: Body, natural: InnerLoops) -> Iterator[InnerLoops]:
        """Yields tiles of accumulators that leave a register for each vector of one operand, and one to spare."""
        facts, reductions = self._facts, body.outer_reductions
        if (steps := max(repeats(facts, term.factors) for term in reductions)) < _FEWEST_STEPS_FOR_REGISTER_TILE:
            return
        extents, loads, registers = facts.extents(*stage[:2]), body.loads, self._machine.vector_registers
        repeated = [load for load in loads if repeats(facts, load.vars) > 1 and natural.vector in load.vars]
        sharing = [var for var in extents if extents[var] > 1 and any(var not in load.vars for load in repeated)]
        # Rows that share no load still hide each other's latency, where a row is too short for that.
        is_short = extents[natural.vector or ""] < _FEWEST_HIDING_VECTORS * natural.lanes
        others = [var for var in extents if is_short and steps >= _LONG and var != natural.vector and extents[var] > 1]
        elements = max(len(facts.graph.funcs[term.name].types) for term in reductions)  # Each has its operands.
        for rows in sharing[:2] or others[:1]:
            for width in range(1, registers // 8 + 3):
                lanes = width * natural.lanes
                each = max(self._accumulator_vectors(term.name, lanes) for term in reductions)
                most = min(8, extents[rows], (registers - elements * (width + 1)) // each)
                even = max((count for count in range(1, most + 1) if extents[rows] % count == 0), default=1)
                # A multiple of four rows may be ruled out for an output; see output_loads.py.
                fewer = most - 2 if most % 4 == 0 and stage.name in facts.graph.outputs and stage.number else most
                for copies in dict.fromkeys((most, even, fewer)):
                    loops = natural._replace(lanes=lanes, unrolled=(Unroll(rows, copies),))
                    if copies > 1 and (width == 1 or lanes <= extents[natural.vector or ""]):
                        yield loops

    def blocked_steps(self, stage: Definition, body: Body, loops: InnerLoops) -> Iterator[InnerLoops]:
        """Yields a few steps of a long reduction for each block, so that the sums go through memory less often."""
        is_plain = not loops.reduces_inside and not body.outer_reductions and len(loops.unrolled) <= 1
        if is_plain and is_light(body) and accumulates(self._facts, stage):
            var = self._facts.graph.funcs[stage.name].stages[stage.number].rvars[0].var
            if self._facts.extents(*stage[:2])[var] >= _LONG:
                yield loops._replace(unrolled=(*loops.unrolled, Unroll(var, _BLOCKED_STEPS)))

    def dot_product_tiles(self, stage: Definition, body: Body) -> Iterator[InnerLoops]:
        """Yields loops for the stage that adds up the lanes of some dot products, which share their operands."""
        func, extents = self._facts.graph.funcs[stage.name], self._facts.extents(stage.name, stage.number)
        merges = any(term.name in self._facts.dot_products for term in body.outer_reductions)
        if not merges or not func.stages[stage.number].rvars:
            return
        lane, loads = func.stages[stage.number].rvars[0].var, [load for load in body.loads if load.name != stage.name]
        sharing = [var for var in func.args if extents[var] > 1 and any(var not in load.vars for load in loads)]
        half = self._machine.vector_registers // 2
        for copies in ((half // 2, 2), (2, half // 2), (2, 2), (2,), (4,)):
            unrolled = tuple(
                Unroll(var, min(count, extents[var])) for var, count in zip(sharing or func.args, copies, strict=False)
            )
            loops = InnerLoops(lane, extents[lane], unrolled, reduces_inside=True, reduces_across_lanes=True)
            if unrolled and accumulators(self._facts, stage, loops.block):
                yield loops

    def across_lanes(self, stage: Definition, body: Body) -> Iterator[InnerLoops]:
        """Yields loops that are vectorized along the first RVar, if the order of its steps is immaterial."""
        if not accumulates(self._facts, stage) or not self._facts.may_vectorize(stage.name, stage.inlined):
            return
        func = self._facts.graph.funcs[stage.name]
        update = func.stages[stage.number]
        vector = update.rvars[0].var
        extent = self._facts.extents(stage.name, stage.number)[vector]
        if update.predicate or extent < 2 * NARROWEST_VECTOR or not commutes(func, update, floats=self._reassociate):
            return
        if body.has_effects or body.outer_reductions:
            return
        lanes = self._lanes(body, vector, extent)
        lanes *= max(times for times in (1, 2, 4) if times == 1 or 4 * times * lanes <= extent)
        if lanes == _MISCOMPILED_LANES:
            lanes = 2 * lanes if extent >= 2 * lanes else lanes // 2
        yield InnerLoops(vector, lanes, reduces_inside=True, reduces_across_lanes=True)

    def _accumulator_vectors(self, name: str, lanes: int) -> int:
        return sum(self._machine.vectors(lanes, element.size) for element in self._facts.graph.funcs[name].types)


def accumulates(facts: PipelineFacts, stage: Definition) -> bool:
    """Returns whether the stage has RVars, and each point stays in its place over their steps."""
    func = facts.graph.funcs[stage.name]
    return bool(func.stages[stage.number].rvars) and len(func.pure_vars(func.stages[stage.number])) == len(func.args)


def is_light(body: Body) -> bool:
    """Returns whether steps are worth unrolling. Beside an exp, a loop costs nothing, and copies would spill."""
    return len(body.terms) <= MOST_LIGHT_TERMS and not has_polynomials(body)
