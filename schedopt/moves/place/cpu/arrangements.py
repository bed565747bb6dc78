"""Lists the ways to arrange the innermost loops of a stage on a CPU, without pricing them."""

import math
from collections.abc import Iterator, Mapping
from functools import partial

from schedopt.analysis.bodies import Body, Unroll, Unrolled
from schedopt.analysis.facts import ROW_LANE, PipelineFacts
from schedopt.analysis.independent_steps import independent_rvar
from schedopt.analysis.strides import periods, stride
from schedopt.cost.branches import phased_choices
from schedopt.cost.machine import Machine
from schedopt.cost.operations import LONGEST_SHUFFLED_STRIDE, WIDEST_CHEAP_GATHER, clamped_loads, has_polynomials
from schedopt.cost.stage import Definition, InnerLoops
from schedopt.moves.place.cpu.alignment import Aligner
from schedopt.moves.place.cpu.channels import can_join, has_free_layout, looked_up_channels
from schedopt.moves.place.cpu.lanes import natural_lanes
from schedopt.moves.place.cpu.layouts import NARROWEST_VECTOR, scatters
from schedopt.moves.place.cpu.output_loads import may_load_misaligned
from schedopt.moves.place.cpu.reduction_loops import MOST_LIGHT_TERMS, ReductionLoops, accumulates, is_light
from schedopt.moves.place.cpu.shared_loads import sharing_loops
from schedopt.moves.place.cpu.tails import Tails
from schedopt.moves.place.cpu.transposes import transposed_blocks
from schedopt.moves.place.decisions import Restrictions
from schedopt.schedule.stage_loops import GUARD

_LONGEST_CHANNEL_LOOP = 4
_LONGEST_FIXED_LOOP = 32  # A longer loop is unrolled only if its bounds are constant, and it makes a choice.
_MOST_UNROLLED_TERMS = 1500
_MOST_WIDENED_TERMS = 250
_WORTHWHILE_SHARING = 0.9
_LONGEST_UNROLLED_ROW = 512


class Arrangements:
    def __init__(self, facts: PipelineFacts, machine: Machine, restrictions: Restrictions, reassociate: bool) -> None:
        """With `reassociate`, float sums may be taken in another order."""
        self._facts, self._machine, self._restrictions, self._reassociate = facts, machine, restrictions, reassociate
        self._lanes = partial(natural_lanes, machine, restrictions)
        self._sums = ReductionLoops(facts, machine, restrictions, reassociate)
        self.tails, self.aligner = Tails(facts, restrictions), Aligner(facts, restrictions.rounding_up)

    def of(self, stage: Definition, innermost: Mapping[str, int]) -> Iterator[InnerLoops]:
        """Yields the arrangements that are allowed, the most natural first."""
        facts, body = self._facts, self._facts.bodies.of(*stage)
        return (
            loops
            for plain in self._plain(stage, body, innermost)
            for loops in self._with_variants(stage, body, plain)
            if (not loops.suffers_under_a_guard or self._avoids_guards(stage, loops))
            and not may_load_misaligned(facts, self._machine, stage, body, loops)
            # Fewer lanes would pass over each row several times.
            and (loops.vector != ROW_LANE or loops.lanes == facts.extents(*stage[:2])[ROW_LANE])
            and math.prod(loops.block.values()) <= (self._restrictions.most_block_points or math.inf)
        )

    def _plain(self, stage: Definition, body: Body, innermost: Mapping[str, int]) -> Iterator[InnerLoops]:
        for vector in self._vector_vars(stage, body, innermost):
            for loops in self._along(stage, body, vector, innermost):
                if self._sums.can_unroll(stage, body, loops):
                    yield loops
        yield from self._channel_vectors(stage, body)
        yield from self._independent_steps(stage, body)
        yield from self._sums.across_lanes(stage, body)
        yield from self._sums.dot_product_tiles(stage, body)

    def _along(
        self, stage: Definition, body: Body, vector: str | None, innermost: Mapping[str, int]
    ) -> Iterator[InnerLoops]:
        """Yields the loops whose vectors go along one Var, or the scalar ones."""
        facts, has_rvars = self._facts, bool(self._facts.graph.funcs[stage.name].stages[stage.number].rvars)
        is_sum, reductions = accumulates(facts, stage), body.outer_reductions
        unrolls_rvars = is_light(body) and facts.may_unroll(stage.name, stage.inlined)
        unrolls_rvars &= bool(is_sum or reductions or (has_rvars and not vector))
        # Halide would write out every lane of every unrolled step at both edges.
        unrolls_rvars &= not (vector and clamped_loads(body, vector))
        widths = self._widths(stage, body, vector) if vector else [1]
        for inside in [False] if not has_rvars else [True, False] if vector else [True]:
            for lanes in widths:
                plain = InnerLoops(vector, lanes, (), inside, unrolls_rvars and (inside or not has_rvars))
                for unrolled in ((), *self._unrollings(stage, body, plain, innermost)):
                    yield (loops := plain._replace(unrolled=unrolled))
                    yield from self._sums.blocked_steps(stage, body, loops)
        natural = InnerLoops(vector, widths[0])
        if vector and reductions:
            lanes = natural.lanes * (1 + self._pads_to_one_vector(stage, body, vector, natural.lanes))
            yield from self._sums.register_tiles(stage, body, InnerLoops(vector, lanes, unrolls_rvars=unrolls_rvars))
            if unrolls_rvars and not has_rvars and self._restrictions.helper_funcs:
                extents = facts.extents(*stage[:2])
                yield from sharing_loops(facts, self._machine, body, natural, extents, self._reassociate)
        elif vector:
            yield from () if has_rvars else self._whole_rows(stage, body, natural)
            if len(body.terms) <= MOST_LIGHT_TERMS:
                yield from transposed_blocks(facts, self._machine, stage, natural, innermost)

    def _widths(self, stage: Definition, body: Body, vector: str) -> list[int]:
        """Returns the counts of lanes to try, the natural one first."""
        func, extent = self._facts.graph.funcs[stage.name], self._facts.extents(*stage[:2])[vector]
        widths = [natural := self._lanes(body, vector, extent)]
        if len(body.terms) <= _MOST_WIDENED_TERMS or phased_choices(body, {vector}):
            # Several vectors of sums hide the latency of each.
            times = [2, 4] if body.outer_reductions or accumulates(self._facts, stage) else [2]
            times += [8] * bool(body.outer_reductions and not has_polynomials(body))
            # Four vectors of floats fill one of bytes. Halide shuffles f(x / 3) only if 3 divides the lanes.
            is_narrowed = 4 * natural * min(each.size for each in func.types) <= self._machine.vector_bytes
            times += [4] * is_narrowed + [3] * (3 in periods(body.terms, vector))
            widths += [n * natural for n in times if n * natural <= extent]
        if NARROWEST_VECTOR <= (period := self.aligner.period(stage, body, vector)) < natural:
            widths.append(period)
        if self._pads_to_one_vector(stage, body, vector, natural):
            widths.append(2 * natural)
        looks_up = any(stride(index, vector) is None for load in body.loads for index in load.args)
        if looks_up and min(4 * natural, self._machine.vector_bytes) > WIDEST_CHEAP_GATHER:
            widths.append(WIDEST_CHEAP_GATHER // 4)
        return widths

    def _with_variants(self, stage: Definition, body: Body, loops: InnerLoops) -> Iterator[InnerLoops]:
        """Yields the loops, and then the same with channels in the vectors, or with aligned blocks."""
        yield loops
        if self._restrictions.helper_funcs and can_join(self._facts, stage, body, loops):
            yield loops._replace(joins_channels=True)
        yield from self.aligner.variants(stage, body, loops)

    def _avoids_guards(self, stage: Definition, loops: InnerLoops) -> bool:
        tail = self.tails.choose(stage, loops, may_round_up=loops.turned is None)
        return self._restrictions.helper_funcs and tail.strategy != GUARD

    def _pads_to_one_vector(self, stage: Definition, body: Body, vector: str, lanes: int) -> bool:
        """Returns whether a short row is better rounded up to one vector, than cut into two of these `lanes`."""
        extent = self._facts.extents(*stage[:2])[vector]
        is_narrowed = 2 * NARROWEST_VECTOR <= lanes < extent < 2 * lanes <= self._lanes(body, vector, 2 * lanes)
        return is_narrowed and self.tails.can_round_up(stage, {vector: 2 * lanes})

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
        var = None if stage.is_wrapper else independent_rvar(facts, stage.name, stage.number, body)
        if var and not body.outer_reductions and facts.may_vectorize(stage.name, stage.inlined):
            extent = facts.extents(*stage[:2])[var]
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
                is_small = 0 < period * len(body.terms) <= _MOST_UNROLLED_TERMS
                if is_small and self._sums.can_unroll(stage, body, unrolled):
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

    def _unrollings(
        self, stage: Definition, body: Body, loops: InnerLoops, innermost: Mapping[str, int]
    ) -> Iterator[Unrolled]:
        """Yields the short loops, such as colour channels, and for a scan several rows that hide its latency."""
        facts, number = self._facts, stage.number
        func, extents = facts.graph.funcs[stage.name], facts.extents(stage.name, number)
        others = [var for var in func.pure_vars(func.stages[number]) if var != loops.vector]
        short: list[Unroll] = []
        tests = (term.args[0] for term in body.terms if term.op == "select" or term.name == "mux")
        choosing = {var for test in tests for var in test.vars} & facts.fixed[stage.name]
        for var in others:
            size = len(body.terms) * extents[var] * math.prod(loop.copies for loop in short)
            longest = _LONGEST_FIXED_LOOP if var in choosing else _LONGEST_CHANNEL_LOOP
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


def _work(body: Body, vector: str | None) -> int:
    """Returns the vector operations on pixels, by which it is judged whether unrolled copies share enough."""
    return sum(term.reads and (vector is None or vector in term.vars) for term in body.terms)
