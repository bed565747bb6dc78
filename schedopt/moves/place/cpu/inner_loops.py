"""Chooses the innermost loops of each stage on a CPU: what is vectorized, and what is unrolled around it."""

import contextlib
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice

from schedopt.analysis.bodies import Body, TooLarge, Unroll, Unrolled
from schedopt.analysis.facts import ROW_LANE, PipelineFacts
from schedopt.analysis.independent_steps import independent_rvar
from schedopt.analysis.reductions import commutes
from schedopt.analysis.strides import periods, stride
from schedopt.cost.branches import phased_choices
from schedopt.cost.machine import Machine
from schedopt.cost.operations import (
    LONGEST_SHUFFLED_STRIDE,
    WIDEST_CHEAP_GATHER,
    clamped_loads,
    has_polynomials,
    repeats,
)
from schedopt.cost.stage import Definition, InnerLoops, StageCost, stage_cost
from schedopt.cost.tile import CpuCosts, GroupLoops
from schedopt.moves.place.backend import Fusion
from schedopt.moves.place.cpu.accumulators import accumulators
from schedopt.moves.place.cpu.alignment import Aligner
from schedopt.moves.place.cpu.channels import can_join, has_free_layout, looked_up_channels
from schedopt.moves.place.cpu.layouts import NARROWEST_VECTOR, scatters
from schedopt.moves.place.cpu.output_loads import may_load_misaligned
from schedopt.moves.place.cpu.shared_loads import sharing_loops
from schedopt.moves.place.cpu.tails import Tails
from schedopt.moves.place.cpu.transposes import transposed_blocks
from schedopt.moves.place.decisions import Blocks, GroupDecision, Restrictions
from schedopt.schedule.stage_loops import GUARD

_LONGEST_CHANNEL_LOOP = 4
_LONGEST_FIXED_LOOP = 32  # A longer loop is unrolled only if its bounds are constant, and it makes a choice.
_MOST_UNROLLED_TERMS = 1500
_MOST_WIDENED_TERMS = 250
_MOST_TERMS_IN_UNROLLED_REDUCTION = 60
_FEWEST_STEPS_FOR_REGISTER_TILE = 8
_FEWEST_HIDING_VECTORS = 8
_HOPELESS = 8  # No other loops along a Var make up for its plainest being so many times slower than the best.
_MISCOMPILED_LANES = 8  # On x86, Halide 21 loses the running total when it sums this many 8-bit differences.
_WORTHWHILE_SHARING = 0.9
_FEWEST_WASTEFUL_TERMS, _MOST_REPEATED = 120, 3
_BLOCKED_STEPS = 4
_LONGEST_UNROLLED_ROW = 512
_NEGLIGIBLE_SHARE = 0.001
_CLEAR_GAIN = 0.98  # A later candidate has more code or a less natural order, so it must be clearly better.


class InnerLoopChooser:
    def __init__(
        self, facts: PipelineFacts, machine: Machine, costs: CpuCosts, restrictions: Restrictions, reassociate: bool
    ) -> None:
        """With `reassociate`, float sums may be taken in another order."""
        self._facts, self._machine, self._costs, self._restrictions = facts, machine, costs, restrictions
        self._reassociate = reassociate
        self.tails, self.aligner = Tails(facts, restrictions), Aligner(facts, restrictions.rounding_up)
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
        if loops.unrolled and cost.body.outer_reductions:
            natural = self._lanes(cost.body, loops.vector or "", extents.get(loops.vector or "", 1))
            vectors = -(-loops.lanes // natural)
            return {1: Blocks.ONE_ROW, 2: Blocks.ONE_VECTOR}.get(vectors, Blocks.ANY)
        if any(loop.copies < extents[loop.var] for loop in loops.unrolled):
            return Blocks.ANY
        if loops.vector and loops.lanes > self._lanes(cost.body, loops.vector, extents[loops.vector]):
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
        allowed = (
            loops
            for plain in self._arrangements(stage, innermost)
            for loops in self._with_variants(stage, body, plain)
            if (not loops.suffers_under_a_guard or self._avoids_guards(stage, loops))
            and not may_load_misaligned(self._facts, self._machine, stage, body, loops)
            # Fewer lanes would pass over each row several times.
            and (loops.vector != ROW_LANE or loops.lanes == self._facts.extents(*stage[:2])[ROW_LANE])
            and math.prod(loops.block.values()) <= (self._restrictions.most_block_points or math.inf)
        )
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

    def _avoids_guards(self, stage: Definition, loops: InnerLoops) -> bool:
        tail = self.tails.choose(stage, loops, may_round_up=loops.turned is None)
        return self._restrictions.helper_funcs and tail.strategy != GUARD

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

    def _with_variants(self, stage: Definition, body: Body, loops: InnerLoops) -> Iterator[InnerLoops]:
        """Yields the loops, and then the same with channels in the vectors, or with aligned blocks."""
        yield loops
        if self._restrictions.helper_funcs and can_join(self._facts, stage, body, loops):
            yield loops._replace(joins_channels=True)
        yield from self.aligner.variants(stage, body, loops)

    def _arrangements(self, stage: Definition, innermost: Mapping[str, int]) -> Iterator[InnerLoops]:
        facts, number = self._facts, stage.number
        body, func = facts.bodies.of(*stage), facts.graph.funcs[stage.name]
        has_rvars, pure = bool(func.stages[number].rvars), func.pure_vars(func.stages[number])
        accumulates = has_rvars and len(pure) == len(func.args)
        extents, reductions = facts.extents(stage.name, number), body.outer_reductions
        is_small = len(body.terms) <= _MOST_TERMS_IN_UNROLLED_REDUCTION
        is_heavy = has_polynomials(body)  # Its loop costs nothing beside it, and copies of it would spill.
        may_unroll = is_small and not is_heavy and facts.may_unroll(stage.name, stage.inlined)
        for vector in self._vector_vars(stage, body, innermost):
            # Halide would write out every lane of every unrolled step at both edges.
            unrolls_rvars = may_unroll and bool(accumulates or reductions or (has_rvars and not vector))
            unrolls_rvars &= not (vector and clamped_loads(body, vector))
            natural = self._lanes(body, vector, extents[vector]) if vector else 1
            widths = [natural]
            if vector and (len(body.terms) <= _MOST_WIDENED_TERMS or phased_choices(body, {vector})):
                # Several vectors of sums hide the latency of each.
                times: tuple[int, ...] = (
                    (2, 4, 8) if reductions and not is_heavy else (2, 4) if accumulates or reductions else (2,)
                )
                # Four vectors of floats fill one of bytes. Halide shuffles f(x / 3) only if 3 divides the lanes.
                is_narrowed = 4 * natural * min(each.size for each in func.types) <= self._machine.vector_bytes
                times += (4,) * is_narrowed + (3,) * (3 in periods(body.terms, vector))
                widths += [n * natural for n in times if n * natural <= extents[vector]]
            if vector and NARROWEST_VECTOR <= (period := self.aligner.period(stage, body, vector)) < natural:
                widths.append(period)
            if vector and self._pads_to_one_vector(stage, body, vector, natural):
                widths.append(2 * natural)
            looks_up = vector and any(stride(index, vector) is None for load in body.loads for index in load.args)
            if looks_up and min(4 * natural, self._machine.vector_bytes) > WIDEST_CHEAP_GATHER:
                widths.append(WIDEST_CHEAP_GATHER // 4)
            orders = [False] if not has_rvars else [True, False] if vector else [True]
            for inside in orders:
                for lanes in widths:
                    plain = InnerLoops(vector, lanes, (), inside, unrolls_rvars and (inside or not has_rvars))
                    for unrolled in ((), *self._unrollings(stage, body, plain, innermost)):
                        if self._can_unroll(stage, body, loops := plain._replace(unrolled=unrolled)):
                            yield loops
                            if accumulates and not inside:
                                yield from self._blocked_steps(stage, body, loops)
            if vector and not has_rvars and not reductions:
                yield from self._whole_rows(stage, body, InnerLoops(vector, natural))
            if vector and is_small and not reductions:
                found = transposed_blocks(facts, self._machine, stage, InnerLoops(vector, natural), innermost)
                yield from (loops for loops in found if self._can_unroll(stage, body, loops))
            if vector and reductions:
                lanes = 2 * natural if self._pads_to_one_vector(stage, body, vector, natural) else natural
                yield from self._register_tiles(stage, body, InnerLoops(vector, lanes, unrolls_rvars=unrolls_rvars))
            if vector and reductions and unrolls_rvars and not has_rvars and self._restrictions.helper_funcs:
                found = sharing_loops(
                    facts, self._machine, body, InnerLoops(vector, natural), extents, self._reassociate
                )
                yield from (loops for loops in found if self._can_unroll(stage, body, loops))
        yield from self._channel_vectors(stage, body)
        yield from self._independent_steps(stage, body)
        if (
            accumulates
            and facts.may_vectorize(stage.name, stage.inlined)
            and (across := self._across_lanes(stage, body))
        ):
            yield across
        if has_rvars and any(term.name in facts.dot_products for term in reductions):
            yield from self._dot_product_tiles(stage, body)

    def _pads_to_one_vector(self, stage: Definition, body: Body, vector: str, lanes: int) -> bool:
        """Returns whether a short row is better rounded up to one vector, than cut into two of these `lanes`."""
        extent = self._facts.extents(*stage[:2])[vector]
        is_narrowed = lanes < extent < 2 * lanes <= self._lanes(body, vector, 2 * lanes)
        return is_narrowed and self.tails.can_round_up(stage, {vector: 2 * lanes})

    def _blocked_steps(self, stage: Definition, body: Body, loops: InnerLoops) -> Iterator[InnerLoops]:
        """Yields a few steps of a long reduction for each block, so that the sums go through memory less often."""
        var = self._facts.graph.funcs[stage.name].stages[stage.number].rvars[0].var
        is_long = self._facts.extents(*stage[:2])[var] >= 8 * _BLOCKED_STEPS
        is_small = len(body.terms) <= _MOST_TERMS_IN_UNROLLED_REDUCTION and not has_polynomials(body)
        blocked = loops._replace(unrolled=(*loops.unrolled, Unroll(var, _BLOCKED_STEPS)))
        if is_long and is_small and not body.outer_reductions and self._can_unroll(stage, body, blocked):
            yield blocked

    def _whole_rows(self, stage: Definition, body: Body, natural: InnerLoops) -> Iterator[InnerLoops]:
        """Yields a short row unrolled, if it joins several buffers. Each vector then loads from one, with no gather."""
        facts, var = self._facts, natural.vector or ""
        extent, indices = facts.extents(*stage[:2])[var], (index for load in body.loads for index in load.args)
        is_known = var in facts.fixed[stage.name] or stage.name in facts.graph.outputs
        is_small = natural.lanes < extent <= _LONGEST_UNROLLED_ROW
        is_small &= len(body.terms) * extent <= _MOST_UNROLLED_TERMS * natural.lanes
        joins = any(stride(index, var) is None and stride(index, var, folds_clamps=True) for index in indices)
        if is_known and is_small and joins and facts.may_unroll(stage.name, stage.inlined) and not body.has_effects:
            yield natural._replace(lanes=extent, piece=natural.lanes)

    def _independent_steps(self, stage: Definition, body: Body) -> Iterator[InnerLoops]:
        """Yields vectors along an RVar that only walks a row, as in dynamic programming or an update of a region."""
        facts = self._facts
        found = None if stage.is_wrapper else independent_rvar(facts, stage.name, stage.number, body)
        if found and not body.outer_reductions and facts.may_vectorize(stage.name, stage.inlined):
            var, extent = found, facts.extents(*stage[:2])[found]
            natural = self._lanes(body, var, extent)
            yield from (InnerLoops(var, lanes) for lanes in (natural, 2 * natural) if 2 * lanes <= extent)

    def _channel_vectors(self, stage: Definition, body: Body) -> Iterator[InnerLoops]:
        """Yields vectors along the channels of a lookup. The pixels of a coarse table's cell share their indices."""
        facts, extents = self._facts, self._facts.extents(stage.name, stage.number)
        if stage.number or self._vector_vars(stage, body, {}) == [None]:
            return
        for var in looked_up_channels(facts, stage.name, body):
            yield (loops := InnerLoops(var, extents[var]))
            for other in [other for other in extents if other != var][:1]:
                unrolled = loops._replace(unrolled=(Unroll(other, period := self.aligner.period(stage, body, other)),))
                if 0 < period * len(body.terms) <= _MOST_UNROLLED_TERMS and self._can_unroll(stage, body, unrolled):
                    yield unrolled

    def _vector_vars(self, stage: Definition, body: Body, innermost: Mapping[str, int]) -> list[str | None]:
        """Returns the Vars to try vectors along. None stands for scalar loops."""
        facts, number = self._facts, stage.number
        func, extents = facts.graph.funcs[stage.name], facts.extents(stage.name, number)
        is_undefined = all(value.name == "undef" for value in body.values)
        if is_undefined or not facts.may_vectorize(stage.name, stage.inlined) or body.has_effects:
            return [None]
        long = [var for var in func.pure_vars(func.stages[number]) if extents[var] >= NARROWEST_VECTOR]
        strides = facts.strides.get(stage.name)
        if strides:
            long.sort(key=lambda var: abs(strides[func.args.index(var)]))
        else:
            long.sort(key=lambda var: var != func.args[innermost.get(stage.name, 0)])
        is_dense = bool(long) and (strides or long[0] == func.args[innermost.get(stage.name, 0)])
        reduces = func.stages[number].rvars or body.outer_reductions
        if is_dense and not reduces and extents[long[0]] >= 4 * NARROWEST_VECTOR:
            return [long[0]]
        return [*long[:3], None]

    def _lanes(self, body: Body, vector: str, extent: int) -> int:
        """Returns as many lanes as a native vector holds of the widest type in which the stage works."""
        sizes = [term.type.size for term in body.terms if term.reads and vector in term.vars]
        lanes = self._machine.vector_bytes // max(2, min(4, max(sizes, default=4)))
        while lanes > max(min(extent, self._restrictions.most_block_points or extent), NARROWEST_VECTOR):
            lanes //= 2
        return lanes

    def _unrollings(
        self, stage: Definition, body: Body, loops: InnerLoops, innermost: Mapping[str, int]
    ) -> Iterator[Unrolled]:
        """Yields the short loops, such as colour channels, and for a scan several rows that hide its latency."""
        facts, number = self._facts, stage.number
        func, extents = facts.graph.funcs[stage.name], facts.extents(stage.name, number)
        others = [var for var in func.pure_vars(func.stages[number]) if var != loops.vector]
        short: list[Unroll] = []
        chosen_by = {
            var for term in body.terms if term.op == "select" or term.name == "mux" for var in term.args[0].vars
        }
        for var in others:
            size = len(body.terms) * extents[var] * math.prod(loop.copies for loop in short)
            longest = (
                _LONGEST_FIXED_LOOP if var in facts.fixed[stage.name] and var in chosen_by else _LONGEST_CHANNEL_LOOP
            )
            if 1 < extents[var] <= longest and size <= _MOST_UNROLLED_TERMS:
                short.append(Unroll(var, extents[var], int(facts.regions.whole[stage.name].loops[number][var][0])))
        if short:
            # Copies with constant indices can fold a mux, but may need a specialization on the outputs' channels.
            relative, absolute = (
                tuple(loop if loop.var in known else loop._replace(first=None) for loop in short)
                for known in (facts.fixed[stage.name], facts.fixed[stage.name] | facts.fixed_by_channels[stage.name])
            )
            is_interleaved = has_free_layout(facts, stage.name) or self._interleaves(
                stage, body, relative, loops.vector, innermost
            )
            alone = math.prod(loop.copies for loop in short) * _work(body, loops.vector)
            work = [_work(facts.bodies.of(*stage, unrolled), loops.vector) for unrolled in (relative, absolute)]
            if is_interleaved or work[0] < _WORTHWHILE_SHARING * alone:
                yield relative
            if is_interleaved or work[1] < work[0]:
                yield absolute
            if body.outer_reductions:  # The registers may not hold the sums for all of them.
                yield from (relative[:count] for count in range(1, len(relative)))
        long = [var for var in others if extents[var] >= 32]
        if loops.reduces_inside and not loops.vector and long and not scatters(facts, stage.name, number):
            yield (Unroll(long[0], 4),)

    def _interleaves(
        self, stage: Definition, body: Body, unrolled: Unrolled, vector: str | None, innermost: Mapping[str, int]
    ) -> bool:
        """Returns whether the unrolled copies touch neighbouring elements of a buffer."""
        touched = [(stage.name, body.places[0]), *((load.name, load.args) for load in body.loads)]
        return any(
            abs(self._facts.layout(name, innermost)[dim]) <= LONGEST_SHUFFLED_STRIDE
            and loop.var in index.vars
            and vector not in index.vars
            for name, indices in touched
            if any(vector in index.vars for index in indices)
            for dim, index in enumerate(indices)
            for loop in unrolled
        )

    def _can_unroll(self, stage: Definition, body: Body, loops: InnerLoops) -> bool:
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

    def _accumulator_vectors(self, name: str, lanes: int) -> int:
        return sum(self._machine.vectors(lanes, element.size) for element in self._facts.graph.funcs[name].types)

    def _register_tiles(self, stage: Definition, body: Body, natural: InnerLoops) -> Iterator[InnerLoops]:
        """Yields tiles of accumulators that leave a register for each vector of one operand, and one to spare."""
        facts, reductions = self._facts, body.outer_reductions
        if max(repeats(facts, term.factors) for term in reductions) < _FEWEST_STEPS_FOR_REGISTER_TILE:
            return
        extents, loads, registers = facts.extents(*stage[:2]), body.loads, self._machine.vector_registers
        repeated = [load for load in loads if repeats(facts, load.vars) > 1 and natural.vector in load.vars]
        sharing = [var for var in extents if extents[var] > 1 and any(var not in load.vars for load in repeated)]
        # Rows that share no load still hide each other's latency, where a row is too short for that.
        is_short = extents[natural.vector or ""] < _FEWEST_HIDING_VECTORS * natural.lanes
        others = [var for var in extents if is_short and var != natural.vector and extents[var] > 1]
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
                    if (
                        copies > 1
                        and (width == 1 or lanes <= extents[natural.vector or ""])
                        and self._can_unroll(stage, body, loops)
                    ):
                        yield loops

    def _dot_product_tiles(self, stage: Definition, body: Body) -> Iterator[InnerLoops]:
        """Yields loops for the stage that adds up the lanes of some dot products, which share their operands."""
        func, extents = self._facts.graph.funcs[stage.name], self._facts.extents(stage.name, stage.number)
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

    def _across_lanes(self, stage: Definition, body: Body) -> InnerLoops | None:
        """Returns loops that are vectorized along the first RVar, if the order of its steps is immaterial."""
        func = self._facts.graph.funcs[stage.name]
        update = func.stages[stage.number]
        vector = update.rvars[0].var
        extent = self._facts.extents(stage.name, stage.number)[vector]
        if update.predicate or extent < 2 * NARROWEST_VECTOR or not commutes(func, update, floats=self._reassociate):
            return None
        if any(term.op in ("effect", "reduce") for term in body.terms):
            return None
        lanes = self._lanes(body, vector, extent)
        lanes *= max(times for times in (1, 2, 4) if times == 1 or 4 * times * lanes <= extent)
        if lanes == _MISCOMPILED_LANES:
            lanes = 2 * lanes if extent >= 2 * lanes else lanes // 2
        return InnerLoops(vector, lanes, reduces_inside=True, reduces_across_lanes=True)


def _work(body: Body, vector: str | None) -> int:
    """Returns the vector operations on pixels, by which it is judged whether unrolled copies share enough."""
    return sum(term.reads and (vector is None or vector in term.vars) for term in body.terms)


def definitions(facts: PipelineFacts, fusion: Fusion, name: str) -> list[Definition]:
    """Returns the stages that the group runs for one of its stored Funcs."""
    is_wrapper = name in fusion.wrapped
    numbers = range(1 if is_wrapper else len(facts.graph.funcs[name].stages))
    return [Definition(name, number, fusion.funcs[name], is_wrapper) for number in numbers]
