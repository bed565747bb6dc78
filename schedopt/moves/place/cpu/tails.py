"""Chooses how a split loop ends. Every choice is right at every size, and reads no more of any input."""

from collections.abc import Mapping
from typing import NamedTuple

from schedopt.analysis.facts import PipelineFacts
from schedopt.analysis.strides import Condition
from schedopt.cost.stage import Definition, InnerLoops
from schedopt.moves.place.decisions import Restrictions
from schedopt.schedule.formula import MULTIPLE
from schedopt.schedule.stage_loops import GUARD, ROUND_UP, SHIFT_INWARDS


class Tail(NamedTuple):
    strategy: str = GUARD
    conditions: tuple[Condition, ...] = ()  # If there are any, a specialization takes this tail, and the rest guards.


class Tails:
    """RoundUp is the cheapest, since it only enlarges allocations. ShiftInwards needs a loop that is long enough."""

    def __init__(self, facts: PipelineFacts, restrictions: Restrictions) -> None:
        self._facts, self.restrictions = facts, restrictions

    def choose(self, stage: Definition, loops: InnerLoops, *, may_round_up: bool = True) -> Tail:
        """Returns the tail for all the splits of a block."""
        facts, func, block = self._facts, self._facts.graph.funcs[stage.name], loops.block
        if not block or not block.keys() <= set(func.args):
            return Tail()
        if may_round_up and self.can_round_up(stage, block):
            return Tail(ROUND_UP)
        is_pure = stage.is_wrapper or len(func.stages) == 1
        if not self.restrictions.shifting_inwards or not is_pure or func.stages[0].specializations:
            return Tail()
        if stage.name in facts.hazards.computed_once:
            return Tail()
        if stage.name not in facts.graph.outputs and self._looks_up_with_garbage(stage):
            return Tail()
        if loops.phases == 1 and (loops.aligned or self._reads_in_blocks(stage, block)):
            return Tail()
        found = [facts.least_extents.conditions(stage.name, var, size) for var, size in block.items()]
        if loops.phases > 1 and stage.name in facts.graph.outputs:
            found.append(self._whole_periods(stage.name, loops))
        if None in found or not facts.may_unroll(stage.name, stage.inlined) or facts.bodies.of(*stage).has_effects:
            return Tail()
        return Tail(SHIFT_INWARDS, tuple(dict.fromkeys(each for conditions in found for each in conditions or ())))

    def can_round_up(self, stage: Definition, block: Mapping[str, int]) -> bool:
        facts = self._facts
        return (
            self.restrictions.rounding_up
            and stage.name not in facts.graph.outputs
            and not any(facts.graph.funcs[reader].extern for reader in facts.graph.consumers[stage.name])
            and facts.growth.can_round_up(facts.bodies.of(*stage), block)
        )

    def _whole_periods(self, output: str, loops: InnerLoops) -> tuple[Condition, ...] | None:
        """A block that shifts inwards keeps its phases only if the row ends with a whole period."""
        dim = self._facts.graph.funcs[output].args.index(loops.vector or "")
        if self._facts.boxes[output][dim][1] % loops.phases:
            return None
        return (Condition(output, "extent", dim, loops.phases, MULTIPLE),)

    def _reads_in_blocks(self, stage: Definition, block: Mapping[str, int]) -> bool:
        """A load at x % 16 is dense only if Halide knows that the vector starts at a multiple, which shifting hides."""
        indices = (load.args for load in self._facts.bodies.of(*stage).loads)
        return any(index.op == "mod" and index.args[0].name in block for args in indices for index in args)

    def _looks_up_with_garbage(self, stage: Definition) -> bool:
        """A shifted vector may read points of a producer that were never computed. They must not become addresses."""
        body = self._facts.bodies.of(*stage)
        checks = any(term.name in ("require", "unsafe_promise_clamped") for term in body.terms)
        return checks or (
            any(index.reads for load in body.loads for index in load.args)
            and any(load.op == "func" for load in body.loads)
        )
