"""Aligns blocks to the period of a resampling or a mosaic, so that Halide can work out x / 8 and y % 2 as it compiles.

    for y:                                                   for y / 2:
        vectorized x: f = select(y % 2, a[x / 8], b[x])  =>      vectorized x: f[even row] = b[x]
                                                                 vectorized x: f[odd row] = one value of a

A Func gets `align_bounds`. An output cannot grow, so it is specialized for the min that it was planned with.
Behind a clamp to [0, width - 1], the modulus is `select(input.min(0) == 0, 8, 1)`, so that no input is too small.
"""

import math
from collections.abc import Iterator

from schedopt.analysis.bodies import Aligned, Body, Unroll
from schedopt.analysis.facts import PipelineFacts
from schedopt.analysis.strides import Condition, periods, stride
from schedopt.cost.branches import phased_choices
from schedopt.cost.operations import LONGEST_SHUFFLED_STRIDE
from schedopt.cost.stage import Definition, InnerLoops

_LONG = LONGEST_SHUFFLED_STRIDE + 1  # Halide seldom needs alignment to shuffle for a shorter period.
_MOST_TERMS = 3000


class Aligner:
    def __init__(self, facts: PipelineFacts, may_grow: bool) -> None:
        self._facts, self._may_grow = facts, may_grow

    def variants(self, stage: Definition, body: Body, loops: InnerLoops) -> Iterator[InnerLoops]:
        """Yields the loops with aligned blocks, and then with the rows of one period unrolled in each block too."""
        aligned = []
        for var, size in loops.block.items():
            needs_short = var == loops.vector and bool(loops.unrolled or phased_choices(body, {var}))
            period = self.period(stage, body, var, 2 if needs_short else _LONG)
            if period and max(period, size) % min(period, size) == 0:
                aligned.append(Aligned(var, period))
        if aligned:
            yield loops._replace(aligned=tuple(aligned))
        yield from self._phases(stage, body, loops)
        func, copies = self._facts.graph.funcs[stage.name], math.prod(loop.copies for loop in loops.unrolled)
        if not loops.vector or len(func.stages) > 1 or body.outer_reductions:
            return
        for row in (var for var in func.args if var not in loops.block):
            is_phased = any(row in choice.args[0].vars for choice in phased_choices(body, {row, loops.vector}))
            if is_phased and self.period(stage, body, row, 2) == 2 and 2 * copies * len(body.terms) <= _MOST_TERMS:
                yield loops._replace(unrolled=(*loops.unrolled, Unroll(row, 2)), aligned=(*aligned, Aligned(row, 2)))

    def _phases(self, stage: Definition, body: Body, loops: InnerLoops) -> Iterator[InnerLoops]:
        """Yields a lane for each period, where an index such as x / 4 * 5 + x % 4 would need a gather."""
        var, facts = loops.vector, self._facts
        if not var or stage.number or loops.piece or loops.turned is not None or body.outer_reductions:
            return
        indices = (index for load in body.loads for index in load.args if not index.reads)
        period = self.period(stage, body, var, 2) if any(stride(index, var) is None for index in indices) else 0
        size = period * len(body.terms) * math.prod(loop.copies for loop in loops.unrolled)
        if 0 < period < _LONG and size <= _MOST_TERMS and 2 * period * loops.lanes <= facts.extents(*stage[:2])[var]:
            yield loops._replace(lanes=period * loops.lanes, phases=period, aligned=(Aligned(var, period),))

    def period(self, stage: Definition, body: Body, var: str, shortest: int = _LONG) -> int:
        """Returns the period to which blocks along `var` are worth aligning and can be, or else 0."""
        facts, func = self._facts, self._facts.graph.funcs[stage.name]
        found = {each for each in periods(body.terms, var) if each >= shortest}
        period = min((each for each in found if each >= _LONG), default=max(found, default=0))
        if not period or var not in func.args or not facts.may_unroll(stage.name, stage.inlined):
            return 0
        if stage.name in facts.graph.outputs:
            return 0 if facts.boxes[stage.name][func.args.index(var)][0] % period else period
        needed = facts.growth.conditions(stage.name, var) if self._may_grow else None
        can_grow = (needed is not None and len(needed) <= 1) or self._reads_no_more(stage, var, period)
        return period if self._may_grow and can_grow else 0

    def condition(self, stage: Definition, var: str, period: int) -> Condition | None:
        """Returns the min that an input must have for the Func to be aligned, if any other would be too small."""
        needed = self._facts.growth.conditions(stage.name, var)
        return min(needed) if needed and not self._reads_no_more(stage, var, period) else None

    def _reads_no_more(self, stage: Definition, var: str, period: int) -> bool:
        """Returns whether all the points of one period read the same values, as f(x / 2) does."""
        func = self._facts.graph.funcs[stage.name]
        if len(func.stages) > 1 or func.bounds or func.has_effects:
            return False
        body = self._facts.bodies.of(*stage, (), (Aligned(var, period),))
        is_checked = any(term.name in ("require", "unsafe_promise_clamped") for term in body.terms)
        return not is_checked and all(
            var not in term.vars for term in body.terms if term.op in ("func", "image", "reduce")
        )
