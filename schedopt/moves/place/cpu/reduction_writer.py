"""Writes the loops over RVars on a CPU: those of a stage itself, and those of the reductions that it inlines."""

import math
from collections.abc import Mapping

from schedopt.analysis.facts import PipelineFacts
from schedopt.analysis.packed_sums import packed_steps
from schedopt.cost.stage import Definition, InnerLoops, StageCost, short_rvars
from schedopt.moves.place.backend import Written
from schedopt.moves.place.cpu.accumulators import Accumulator, accumulators
from schedopt.moves.place.cpu.layouts import storage_order
from schedopt.moves.place.cpu.selectors import selecting_rvars
from schedopt.moves.place.cpu.shared_loads import write_shared_steps
from schedopt.moves.place.cpu.tails import Tails
from schedopt.schedule.directives import Directive
from schedopt.schedule.names import arg_label
from schedopt.schedule.stage_loops import GUARD, ROUND_UP, StageLoops

_LARGE_REGISTER_TILE = 4
_SCALAR_STEPS, _MOST_SCALAR_TERMS = 4, 30


class ReductionWriter:
    def __init__(self, facts: PipelineFacts, tails: Tails, labels: Mapping[str, str], written: Written) -> None:
        self._facts, self._tails, self._labels, self._written = facts, tails, labels, written

    def unrolled_rvars(self, stage: Definition, cost: StageCost) -> list[str]:
        if cost.loops.reduces_across_lanes:
            return self._rows_of_lanes(stage, cost)
        return self._unrolled_rvars(stage, stage.name, stage.number, cost.loops)

    def scalar_steps(self, stage: Definition, cost: StageCost) -> int:
        """A short scalar loop, as of a histogram, spends much of its time on the loop itself."""
        rvars = () if stage.is_wrapper else self._facts.graph.funcs[stage.name].stages[stage.number].rvars
        is_short = len(cost.body.terms) <= _MOST_SCALAR_TERMS and not any(
            t.op in ("reduce", "effect") for t in cost.body.terms
        )
        is_long = rvars and self._facts.extents(*stage[:2])[rvars[0].var] >= 16 * _SCALAR_STEPS
        return (
            _SCALAR_STEPS
            if is_long and is_short and not cost.loops.block and self._facts.may_unroll(stage.name, stage.inlined)
            else 0
        )

    def _rows_of_lanes(self, stage: Definition, cost: StageCost) -> list[str]:
        """Returns the second RVar, if one vector covers the first. The sum of a small patch is then straight code."""
        facts, extents = self._facts, self._facts.extents(*stage[:2])
        first, *rest = (rvar.var for rvar in facts.graph.funcs[stage.name].stages[stage.number].rvars)
        is_one_vector = first in facts.constant[stage.name] and extents[first] == cost.loops.lanes
        is_short = len(cost.body.terms) <= _MOST_SCALAR_TERMS and not (cost.loops.unrolled or cost.loops.is_atomic)
        may_unroll = is_one_vector and is_short and facts.may_unroll(stage.name, stage.inlined)
        return [var for var in rest[:1] if may_unroll and var in facts.constant[stage.name] and extents[var] <= 16]

    def _unrolled_rvars(self, stage: Definition, name: str, number: int, loops: InnerLoops) -> list[str]:
        """Returns those of the stage itself, or of a stage of a reduction that is inlined into it."""
        short = list(short_rvars(self._facts, name, number) if loops.unrolls_rvars else ())
        if math.prod(loop.copies for loop in loops.unrolled) >= _LARGE_REGISTER_TILE:
            del short[1:]  # With more, LLVM loads the operands too early, and spills them.
        inlined = self._facts.bodies.inlined_in(name, stage.inlined)
        return list(dict.fromkeys([*short, *selecting_rvars(self._facts, name, number, inlined)]))

    def write_inlined(self, stage: Definition, cost: StageCost, label: str) -> None:
        """Schedules the reductions that are inlined into a stage."""
        facts, loops = self._facts, cost.loops
        tiled = {each.name: each for each in (loops.unrolled and accumulators(facts, stage, loops.block)) or ()}
        for name in dict.fromkeys(term.name for term in cost.body.terms if term.op == "reduce"):
            if name in tiled:
                self._accumulator(tiled[name], stage, loops, label)
            elif self._labels[name] not in self._written.reasons:
                func = facts.graph.funcs[name]
                for number in () if func.has_loop_directives else range(1, len(func.stages)):
                    own = StageLoops(func, number, self._labels[name])
                    if loops.shared and name == cost.body.outer_reductions[0].name:
                        write_shared_steps(own, loops.shared, [])
                    for var in () if loops.shared else self._unrolled_rvars(stage, name, number, loops):
                        own.add("unroll", own.names[var])
                    self._written.directives.extend(own.directives)
                if name == stage.name:
                    self._written.reasons[self._labels[name]] = f"it accumulates in registers, and {label} stores it"

    def _accumulator(self, accumulator: Accumulator, stage: Definition, loops: InnerLoops, consumer: str) -> None:
        facts, name, label = self._facts, accumulator.name, self._labels[accumulator.name]
        func, block = facts.graph.funcs[name], {var: loops.block[at] for at, var in accumulator.follows.items()}
        vector = accumulator.follows.get(loops.vector or "")
        at_block = arg_label(
            facts.graph.funcs[stage.name], loops.unrolled[0].var if loops.reduces_across_lanes else loops.vector or ""
        )
        self._written.directives.extend([Directive(label, "compute_at", (consumer, at_block))])
        self._written.directives.extend(storage_order(func, func.args.index(vector) if vector else 0, label))
        self._written.directives.extend(
            Directive(label, "bound_storage", (arg_label(func, var), size * (1 + accumulator.is_masked)))
            for var, size in block.items()
        )
        inlined = facts.bodies.inlined_in(name, stage.inlined)
        for number in range(len(func.stages)):
            own, inner = StageLoops(func, number, label), {}
            for var in sorted(block, key=lambda var: var != vector):
                rounds = self._tails.can_round_up(Definition(name, number, inlined), {var: block[var]})
                inner[var] = own.split(var, None, own.fresh(var, "in"), block[var], ROUND_UP if rounds else GUARD)[1]
            pair = [own.names.pop(facts.dot_products[name])] if number and name in facts.dot_products else []
            if not pair and vector and (packed := packed_steps(facts, name, number, inlined)):
                pair = own.split(packed.rvar, None, "packed", packed.steps)[1:]
                own.names = {packed.rvar: own.names[packed.rvar], **own.names}  # It is the long one.
            if number and loops.shared and not pair:
                write_shared_steps(own, loops.shared, [*inner.values()])
            else:
                own.reorder([*pair, *inner.values(), *own.names.values()])
            if pair:  # Halide turns a vectorized sum of two products into one instruction, such as pmaddwd.
                own.add("atomic")
                own.add("vectorize", *pair)
            for var, loop in inner.items():
                lanes = block[var] & -block[var]
                if var == vector and lanes < block[var]:  # LLVM spills a vector whose width is no power of two.
                    own.add("vectorize", loop, lanes, GUARD)
                own.add("vectorize" if var == vector and lanes == block[var] else "unroll", loop)
            for var in () if pair or loops.shared else self._unrolled_rvars(stage, name, number, loops):
                own.add("unroll", own.names[var])
            if not pair and not own.has_predicate:  # Its guards go when the consumer's loops are partitioned.
                own.add("never_partition_all")
            self._written.directives.extend(own.directives)
        tile = "x".join(map(str, block.values())) or "1"
        self._written.reasons[label] = f"a tile of {tile} sums stays in registers for each block of {consumer}"
