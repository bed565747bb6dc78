"""Writes the stages of a group's Funcs on a CPU: the tail that each takes, its fast paths, and its storage."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from schedopt.analysis.facts import PipelineFacts
from schedopt.analysis.intervals import Ranges
from schedopt.analysis.regions import lengths
from schedopt.analysis.strides import Condition
from schedopt.cost.stage import Definition, InnerLoops, StageCost
from schedopt.cost.tile import CpuCosts, GroupLoops
from schedopt.moves.place.backend import Fusion, Written
from schedopt.moves.place.cpu.accumulators import accumulators
from schedopt.moves.place.cpu.inner_loops import InnerLoopChooser, definitions
from schedopt.moves.place.cpu.layouts import storage_order
from schedopt.moves.place.cpu.levels.butterflies import Butterfly
from schedopt.moves.place.cpu.levels.nesting import Level
from schedopt.moves.place.cpu.levels.placing import is_affine
from schedopt.moves.place.cpu.levels.strips import stepped_strip, strip_cap
from schedopt.moves.place.cpu.loops import TileLoops, may_fuse_vectors, write_loops
from schedopt.moves.place.cpu.reduction_writer import ReductionWriter
from schedopt.moves.place.cpu.specializations import specializations
from schedopt.moves.place.cpu.tails import Tail
from schedopt.moves.place.cpu.tile_shapes import rvar_for_threads
from schedopt.moves.place.cpu.transposes import write_turned
from schedopt.moves.place.decisions import Tiling
from schedopt.schedule.directives import Directive, Specialization
from schedopt.schedule.formula import IF_ZERO, Formula
from schedopt.schedule.names import MadeLabels, arg_label, label_inputs
from schedopt.schedule.stage_loops import GUARD, SHIFT_INWARDS, StageLoops

_FEW_POINTS = 4096
_COSTLY_TAIL = 0.04  # A tail that takes this share of a tile's time is worth a second copy of the group's code.


class HeldTiles(NamedTuple):
    """A Tiling, with what follows from it."""

    tiling: Tiling
    held: Mapping[str, float]  # the bytes of each member that its stage reads


class PlacedGroup(NamedTuple):
    """A group whose members have their places."""

    fusion: Fusion
    loops: GroupLoops
    labels: Mapping[str, str]
    stored_as: Mapping[str, str]  # the label of each Func, or of its wrapper if it has one
    made: MadeLabels
    levels: Mapping[str, Level]
    butterflies: Mapping[str, Butterfly]


class StageWriter:
    def __init__(
        self, facts: PipelineFacts, chooser: InnerLoopChooser, costs: CpuCosts, group: PlacedGroup, written: Written
    ) -> None:
        self._facts, self._tails, self._aligner, self._costs = facts, chooser.tails, chooser.aligner, costs
        self._fusion, self._group, self._labels, self._stored_as, self._made, self._levels, self._butterflies = group
        self._written, self._reductions = written, ReductionWriter(facts, chooser.tails, group.labels, written)

    def member(self, name: str, regions: Sequence[Ranges] | None, parallel: bool = False) -> None:
        """Writes the loops of a Func inside another. `regions` are those of its stages in a typical tile."""
        self.storage(name, self._stored_as[name])
        for at, stage in enumerate(definitions(self._facts, self._fusion, name)):
            cost = self._group.stages[name][at]
            tail = self._tails.choose(stage, cost.loops, may_round_up=self._guests_round_up(stage))
            if tail.strategy == SHIFT_INWARDS and not (regions and _holds_a_block(regions[at], cost.loops)):
                tail = Tail()
            rows = [level.loop.row for level in self._levels.values() if level.loop[:2] == (name, at)]
            self._stage(stage, cost, TileLoops(row=next(iter(rows), None), parallel_rows=parallel), tail)

    def output_stage(self, stage: Definition, tiled: HeldTiles, tile_cycles: float, ranges: Ranges) -> str:
        """Writes one stage of the group's output, and returns its innermost loop over tiles."""
        facts, cost = self._facts, self._group.stages[stage.name][stage.number]
        extents, block = facts.extents(stage.name, stage.number), cost.loops.block
        # Members would be computed for all of a loop that is rounded up.
        tail = self._tails.choose(
            stage, cost.loops, may_round_up=not tiled.held and not self._has_register_tile(stage, cost)
        )
        tail = Tail() if tiled.tiling.tasks else tail  # Its blocks are split off inside guarded tiles.
        # The tail of a reduction or of shuffled stores is always costly.
        if tail.conditions and not cost.body.outer_reductions and not cost.loops.suffers_under_a_guard:
            var = cost.loops.vector or next(iter(block))
            whole_rows = tile_cycles * extents[var] / lengths([ranges[var]])[0]
            is_costly = extents[var] % block[var] and self._costs.tails(cost, ranges) > _COSTLY_TAIL * whole_rows
            is_alone = not tiled.held and cost.per_tail["tail_lane"]  # A scalar branch is then the shorter.
            tail = tail if (is_costly or is_alone) and math.prod(extents.values()) > _FEW_POINTS else Tail()
        aligned_if = {each for name in tiled.held for each in self._growth_conditions(name)}
        cost = replace(cost, conditions=cost.conditions | aligned_if)
        return self._stage(stage, cost, self._tile_loops(stage, tiled, block), tail)

    def _growth_conditions(self, name: str) -> Iterator[Condition]:
        """Yields what a member's blocks are aligned under. Halide knows that they are only in a path for that case."""
        for stage, cost in zip(definitions(self._facts, self._fusion, name), self._group.stages[name], strict=True):
            yield from filter(None, (self._aligner.condition(stage, *each) for each in cost.loops.aligned))

    def _tile_loops(self, stage: Definition, tiled: HeldTiles, block: Mapping[str, int]) -> TileLoops:
        facts, (tiling, held), name = self._facts, tiled, stage.name
        sizes, row, extents = dict(tiling.sizes), tiling.row, facts.extents(name, stage.number)
        if held and not sizes:  # One tile holds everything, but the members need a loop to be computed at.
            last = row or [var for var in extents if var not in block or len(block) == len(extents)][-1]
            sizes[last] = -(-extents[last] // block.get(last, 1)) * block.get(last, 1)
        tiles = TileLoops(sizes, row=row, holds_members=bool(held), fuses=self._tails.restrictions.fusing_loops)
        if row and any(
            at.loop.host == name and at.window.slides and not at.loop.is_guarded for at in self._levels.values()
        ):
            # Halide folds a long chain of windows only in a loop of bounded extent.
            rows = sizes[row] = sizes.get(row, extents[row])
            if tiling.step:
                sizes[row], conditions = stepped_strip(facts, name, row, rows, tiling.step)
                tiles = tiles._replace(shifted=row, step=tiling.step, shifts_if=conditions)
            else:
                cap = strip_cap(facts, name, row, rows)
                is_long = facts.least_extents.conditions(name, row, rows) == ()
                tiles = tiles._replace(shifted=row if cap or is_long else None, capped=cap and self._formula(cap))
            if not self._tails.restrictions.rewinding_anywhere:
                found = (facts.growth.conditions(at, level.window.var) for at, level in self._levels.items())
                tiles = tiles._replace(
                    shifts_if=(*tiles.shifts_if, *sorted({at for each in found for at in each or ()}))
                )
        return tiles._replace(
            counts={var: -(-extents[var] // size) for var, size in sizes.items()},
            threads=facts.case.threads if tiling.parallel else 1,
            is_allocated=name not in facts.graph.outputs,
            shared_rvar=rvar_for_threads(facts, name, stage.number, self._group.stages[name][stage.number]),
            tasks=tiling.tasks,
            is_hoisted=is_affine(self._group),
            fuses_vectors=may_fuse_vectors(facts, self._group),
        )

    def _stage(self, stage: Definition, cost: StageCost, tiles: TileLoops, tail: Tail) -> str:
        """Writes a stage, with a fast path for its planned layout and tail. Returns its innermost loop over tiles."""
        facts, number, label = self._facts, stage.number, self._stored_as[stage.name]
        func = facts.func(stage.name, stage.name in self._fusion.wrapped)
        has_register_tile = self._has_register_tile(stage, cost)
        rvars = self._reductions.unrolled_rvars(stage, cost)
        if held := self._butterflies_in(stage).values():
            rvars = list(dict.fromkeys([*rvars, *(var for each in held for var in each.unrolled)]))
            tiles = tiles._replace(holds_butterflies=True)
        constant, steps = facts.constant[stage.name], 0 if rvars else self._reductions.scalar_steps(stage, cost)

        def write(branch: Specialization | None, loops: InnerLoops, strategy: str, partitions: bool = False) -> str:
            own, is_long = StageLoops(func, number, label, branch), isinstance(branch, tuple) or not tiles.shifts_if
            tile_loop = write_loops(
                own,
                loops,
                tiles if is_long else tiles._replace(shifted=None),
                strategy,
                constant,
                rvars,
                partitions_blocks=partitions,
                scalar_steps=steps,
            )
            is_unmarked = number > 0 and branch is None and not func.stages[number].touched
            if is_unmarked and not own.directives:
                own.add("unscheduled")
            self._add(own.directives)
            return tile_loop

        authored = range(len(func.stages[number].specializations))
        for branch in authored:
            write(branch, cost.loops, tail.strategy)
        paths, conditions = specializations(facts, stage, cost), (*tail.conditions, *tiles.shifts_if)
        fast_paths = {
            tuple(map(self._formula, (*each, *conditions))): loops
            for each, loops in paths.items()
            if each or conditions
        }
        is_shaped = () not in paths or bool(tiles.shifts_if) or cost.loops.phases > 1
        plain = cost.loops._replace(joins_channels=False) if () not in paths else cost.loops
        plain = plain._replace(phases=1) if conditions else plain
        if conditions or set(fast_paths.values()) - {plain}:
            for formulas, loops in fast_paths.items():
                tile_loop = write(formulas, loops, tail.strategy, has_register_tile and tail.strategy == GUARD)
            # What is left is smaller than one block, unless the shape is another.
            is_tiny = not is_shaped and not has_register_tile and not cost.loops.unrolled
            if not is_tiny or tiles.sizes or tiles.row:
                write(None, InnerLoops() if is_tiny else plain, GUARD)
        else:
            tile_loop = write(None, cost.loops, tail.strategy, has_register_tile and tail.strategy == GUARD)
            if not authored:
                self._add(Directive(label, "specialize", formulas, number) for formulas in fast_paths)
        for var, period in () if stage.name in facts.graph.outputs else cost.loops.aligned:
            modulus, condition = min(period, cost.loops.block[var]), self._aligner.condition(stage, var, period)
            chosen = self._formula(condition._replace(op=IF_ZERO, value=modulus)) if condition else modulus
            self._add([Directive(label, "align_bounds", (arg_label(func, var), chosen))])
        self._reductions.write_inlined(stage, cost, label)
        if cost.loops.turned is not None:
            self._written.extend(write_turned(facts, stage, cost.loops, self._labels, self._made))
        return tile_loop

    def _has_register_tile(self, stage: Definition, cost: StageCost) -> bool:
        """Returns whether some Func is kept in registers for each block."""
        loops = cost.loops
        return loops.turned is not None or bool(loops.unrolled and accumulators(self._facts, stage, loops.block))

    def _butterflies_in(self, stage: Definition) -> dict[str, Butterfly]:
        place = stage.name, stage.number
        return {name: each for name, each in self._butterflies.items() if (each.reader, each.stage) == place}

    def _guests_round_up(self, host: Definition) -> bool:
        """What is computed in a loop that is rounded up is computed for all of it, and must be able to bear that."""
        funcs = self._facts.graph.funcs
        guests = {name: [each.vector] for name, each in self._butterflies_in(host).items()}
        for name, level in self._levels.items():
            if level.loop.host in (host.name, *guests):
                guests[name] = list(funcs[name].args)
        return all(
            self._tails.can_round_up(stage, dict.fromkeys(along, 1))
            for name, along in guests.items()
            for stage in definitions(self._facts, self._fusion, name)
        )

    def storage(self, name: str, label: str) -> None:
        func, dim = self._facts.graph.funcs[name], self._group.innermost.get(name, 0)
        self._add(storage_order(func, dim, label))
        loops = self._group.stages[name][-1].loops
        has_rows = sum(extent > 1 for extent in self._facts.whole_extents[name]) > 1
        is_ours = name not in self._facts.graph.outputs and not func.has_storage_directives
        if name != self._fusion.output and is_ours and has_rows and loops.vector == func.args[dim]:
            # Every row then starts on a vector's boundary, so that stores do not straddle cache lines.
            lanes = min(loops.lanes & -loops.lanes, self._costs.machine.vector_bytes // func.types[0].size)
            self._add([Directive(label, "align_storage", (arg_label(func, func.args[dim]), lanes))])

    def _add(self, directives: Iterable[Directive]) -> None:
        self._written.directives += directives

    def _formula(self, condition: Condition) -> Formula:
        subject = self._labels.get(condition.name) or label_inputs(self._facts.graph)[condition.name]
        return Formula(subject, condition.field, condition.dim, condition.op, condition.value)


def _holds_a_block(ranges: Ranges, loops: InnerLoops) -> bool:
    """ShiftInwards stays inside the Func's region only if a full tile has room for a block."""
    extents = dict(zip(ranges, lengths(ranges.values()), strict=True))
    return all(extents[var] >= size for var, size in loops.block.items())
