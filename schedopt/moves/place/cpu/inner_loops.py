"""Chooses the innermost loops of each stage on a CPU: what is vectorized, and what is unrolled around it."""

import contextlib
import math
from collections.abc import Mapping
from dataclasses import replace
from itertools import islice

from schedopt.analysis.bodies import Body, TooLarge
from schedopt.analysis.facts import PipelineFacts
from schedopt.analysis.strides import periods
from schedopt.cost.branches import phased_choices
from schedopt.cost.machine import Machine
from schedopt.cost.stage import Definition, InnerLoops, StageCost, stage_cost
from schedopt.cost.tile import CpuCosts, GroupLoops
from schedopt.moves.place.backend import Fusion
from schedopt.moves.place.cpu.arrangements import Arrangements
from schedopt.moves.place.cpu.channels import has_free_layout
from schedopt.moves.place.cpu.lanes import natural_lanes
from schedopt.moves.place.decisions import Blocks, GroupDecision, Restrictions
from schedopt.schedule.stage_loops import GUARD

_HOPELESS = 8  # No other loops along a Var make up for its plainest being so many times slower than the best.
_FEWEST_WASTEFUL_TERMS, _MOST_REPEATED = 120, 3
_NEGLIGIBLE_SHARE = 0.001
_CLEAR_GAIN = 0.98  # A later candidate has more code or a less natural order, so it must be clearly better.


class InnerLoopChooser:
    _ARRANGEMENTS = Arrangements

    def __init__(
        self, facts: PipelineFacts, machine: Machine, costs: CpuCosts, restrictions: Restrictions, reassociate: bool
    ) -> None:
        """With `reassociate`, float sums may be taken in another order."""
        self._facts, self._machine, self._costs, self._restrictions = facts, machine, costs, restrictions
        self._reassociate = reassociate
        self._arrangements = self._ARRANGEMENTS(facts, machine, restrictions, reassociate)
        self.tails, self.aligner = self._arrangements.tails, self._arrangements.aligner
        self._chosen: dict[tuple[object, ...], StageCost] = {}
        self._priced_terms, self._narrower = 0, dict[int, InnerLoopChooser]()
        self._candidates: dict[tuple[object, ...], list[StageCost]] = {}

    @property
    def priced_terms(self) -> int:
        return self._priced_terms + sum(each.priced_terms for each in self._narrower.values())

    def of(self, fusion: Fusion, decided: GroupDecision | None = None) -> GroupLoops:
        """Returns every stage of a group with the loops that were decided on, or else with its cheapest."""
        innermost, points = dict(fusion.innermost), fusion.blocks.most_points
        if points and points < (self._restrictions.most_block_points or math.inf):
            if points not in self._narrower:
                restrictions = replace(self._restrictions, most_block_points=points)
                self._narrower[points] = InnerLoopChooser(
                    self._facts, self._machine, self._costs, restrictions, self._reassociate
                )
            return self._narrower[points].of(fusion, decided)

        def cost(at: int, stage: Definition) -> StageCost:
            if decided is None:
                return self._choose(
                    stage, innermost, stage.name == fusion.output, Blocks.ANY if points else fusion.blocks
                )
            return stage_cost(self._facts, self._machine, innermost, stage, decided.inner_loops[at][stage.number])

        stages = {
            name: [cost(at, stage) for stage in definitions(self._facts, fusion, name)]
            for at, name in enumerate(fusion.funcs)
        }
        return GroupLoops(stages, fusion.wrapped, innermost)

    def _choose(self, stage: Definition, innermost: Mapping[str, int], is_root: bool, blocks: Blocks) -> StageCost:
        body = self._facts.bodies.of(*stage)
        is_shared = is_root and stage.number > 0 and self._machine.threads > 1
        key = (stage, is_shared, *(innermost.get(name, 0) for name in (stage.name, *body.accesses)))
        if key not in self._candidates:
            self._candidates[key] = self.candidates(stage, innermost, is_shared)
        if (key, blocks, is_root) not in self._chosen:
            # The bounds of a whole buffer lie outside every specialization, so Halide cannot see that they are aligned.
            usable = [
                each
                for each in self._candidates[key]
                if not is_root or not any(self.aligner.condition(stage, *at) for at in each.loops.aligned)
            ]
            allowed = [each for each in usable if not blocks or self._narrowness(stage, each) >= blocks]
            self._chosen[key, blocks, is_root] = self.best(stage, allowed or usable or self._candidates[key])
        return self._chosen[key, blocks, is_root]

    def _narrowness(self, stage: Definition, cost: StageCost) -> Blocks:
        """Returns the strictest kind of Blocks that allows these loops."""
        extents, loops = self._facts.extents(stage.name, stage.number), cost.loops
        var = loops.vector or ""
        natural = natural_lanes(self._machine, self._restrictions, cost.body, var, extents.get(var, 1))
        if loops.unrolled and cost.body.outer_reductions:
            return {1: Blocks.ONE_ROW, 2: Blocks.ONE_VECTOR}.get(-(-loops.lanes // natural), Blocks.ANY)
        if loops.lanes > natural or any(loop.copies < extents[loop.var] for loop in loops.unrolled):
            return Blocks.ANY
        return Blocks.ONE_VECTOR if loops.vector in self._facts.graph.funcs[stage.name].args[1:] else Blocks.ONE_ROW

    def best(self, stage: Definition, candidates: list[StageCost]) -> StageCost:
        whole = self._facts.regions.whole[stage.name].loops[stage.number]
        # Tiles can adapt to any register tile, but not to the order of an update's RVars or of a transpose's loops.
        packed = None if candidates[0].body.outer_reductions else ()
        cycles = [
            float(self._costs.loops(each, whole, packed)) / self._busy_threads(stage, each.loops)
            + self._costs.code(each)
            for each in candidates
        ]
        best = 0
        for index, each in enumerate(cycles):
            best = index if each < _CLEAR_GAIN * cycles[best] else best
        return candidates[best]

    def _busy_threads(self, stage: Definition, loops: InnerLoops) -> int:
        """A block that covers most of a small stage leaves nothing to share among threads."""
        extents, args = self._facts.extents(stage.name, stage.number), self._facts.graph.funcs[stage.name].args
        blocks = math.prod(-(-extents[var] // loops.block.get(var, 1)) for var in args if var in extents)
        return max(1, min(blocks, self._machine.threads))

    def candidates(self, stage: Definition, innermost: Mapping[str, int], is_shared: bool = False) -> list[StageCost]:
        """Returns the arrangements that are worth pricing, the most natural first.

        `is_shared` says that the Func's buffer lies outside the parallel loop.
        """
        found, body = [], self._facts.bodies.of(*stage)
        allowed = self._arrangements.of(stage, innermost)
        is_free = has_free_layout(self._facts, stage.name)
        most = 1 if self._is_negligible(stage, body) or self._repeats_much(stage, body) else None
        arrangements = list(dict.fromkeys(islice(allowed, None if is_free else most)))
        if is_free:  # The same tiles must suit a packed image.
            unrolled = [each for each in arrangements if any(loop.first is not None for loop in each.unrolled)]
            arrangements = (unrolled or arrangements)[:most]
        plainest: dict[str | None, float] = {}  # cycles for a point, along each Var that alignment cannot help
        for loops in arrangements or [InnerLoops()]:
            if not loops.piece and plainest.get(loops.vector, 0) > _HOPELESS * min(plainest.values(), default=0):
                continue
            self._priced_terms += len(body.terms) * math.prod(loop.copies for loop in loops.unrolled)
            is_guarded = self.tails.choose(stage, loops).strategy == GUARD
            final = loops._replace(is_guarded=is_guarded, is_atomic=is_shared and loops.reduces_across_lanes)
            with contextlib.suppress(TooLarge):
                found.append(stage_cost(self._facts, self._machine, innermost, stage, final))
                if not loops.reduces_across_lanes and not periods(body.terms, loops.vector or ""):
                    plainest.setdefault(loops.vector, self._costs.weights.cycles(found[-1].per_point))
        return found

    def _is_negligible(self, stage: Definition, body: Body) -> bool:
        """The first loops will do for a stage that has almost none of the work, as on the top of a pyramid."""
        operations = len(body.terms) * math.prod(self._facts.extents(*stage[:2]).values())
        is_plain = not stage.number and not body.outer_reductions
        return is_plain and operations < _NEGLIGIBLE_SHARE * self._facts.operations

    def _repeats_much(self, stage: Definition, body: Body) -> bool:
        """A large body that inlining has multiplied is slow to price, and no loops would make up for its work."""
        facts = self._facts
        if len(body.terms) < _FEWEST_WASTEFUL_TERMS or phased_choices(body, set(facts.graph.funcs[stage.name].args)):
            return False
        stages = [
            stage[:2],
            *((name, at) for name in stage.inlined for at in range(len(facts.graph.funcs[name].stages))),
        ]
        apart = sum(len(facts.bodies.of(*each).terms) * math.prod(facts.extents(*each).values()) for each in stages)
        return len(body.terms) * math.prod(facts.extents(*stage[:2]).values()) > _MOST_REPEATED * apart


def definitions(facts: PipelineFacts, fusion: Fusion, name: str) -> list[Definition]:
    """Returns the stages that the group runs for one of its stored Funcs."""
    is_wrapper = name in fusion.wrapped
    numbers = range(1 if is_wrapper else len(facts.graph.funcs[name].stages))
    return [Definition(name, number, fusion.funcs[name], is_wrapper) for number in numbers]
