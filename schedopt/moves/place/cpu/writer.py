"""Writes the directives of one group on a CPU: where each Func is computed and stored, and which tails it takes."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from msgspec import structs

from schedopt.analysis.facts import PipelineFacts
from schedopt.analysis.intervals import Ranges
from schedopt.analysis.regions import lengths
from schedopt.analysis.strides import Condition
from schedopt.cost.stage import Definition, InnerLoops, StageCost
from schedopt.cost.tile import CpuCosts, centred
from schedopt.moves.place.backend import Fusion, Written
from schedopt.moves.place.cpu.accumulators import accumulators, outer_reductions
from schedopt.moves.place.cpu.inner_loops import InnerLoopChooser, definitions
from schedopt.moves.place.cpu.layouts import storage_order
from schedopt.moves.place.cpu.levels.butterflies import Butterfly, butterflies, with_butterflies
from schedopt.moves.place.cpu.levels.nesting import Level, Nesting
from schedopt.moves.place.cpu.levels.placing import Placer, Tiles, is_affine
from schedopt.moves.place.cpu.levels.strips import stepped_strip, strip_cap
from schedopt.moves.place.cpu.loops import TileLoops, may_fuse_vectors, task_loop, write_loops
from schedopt.moves.place.cpu.reduction_writer import ReductionWriter
from schedopt.moves.place.cpu.siblings import siblings
from schedopt.moves.place.cpu.specializations import specializations
from schedopt.moves.place.cpu.tails import Tail
from schedopt.moves.place.decisions import GroupDecision, Tiling
from schedopt.schedule.directives import Directive, Specialization
from schedopt.schedule.formula import IF_ZERO, Formula
from schedopt.schedule.names import MadeLabels, arg_label, label_inputs
from schedopt.schedule.stage_loops import GUARD, ROUND_UP, SHIFT_INWARDS, StageLoops

_FEW_POINTS = 4096
_COSTLY_TAIL = 0.04  # A tail that takes this share of a tile's time is worth a second copy of the group's code.


class _Tiles(NamedTuple):
    """A Tiling, with what follows from it."""

    tiling: Tiling
    held: Mapping[str, float]  # the bytes of each member that its stage reads


class GroupWriter:
    def __init__(
        self,
        facts: PipelineFacts,
        chooser: InnerLoopChooser,
        costs: CpuCosts,
        fusion: Fusion,
        decided: GroupDecision,
        labels: Mapping[str, str],
        made: MadeLabels,
    ) -> None:
        self._facts, self._tails, self._costs, self._fusion = facts, chooser.tails, costs, fusion
        self.loops, self._labels, self.written = chooser.of(fusion, decided), labels, Written()
        self._aligner, self._reductions = chooser.aligner, ReductionWriter(facts, chooser.tails, labels, self.written)
        self._tilings = [tiling for tiling in decided.tilings if isinstance(tiling, Tiling)]
        self._butterflies: dict[str, Butterfly] = {}
        self._levels: dict[str, Level] = {}
        self.stored_as = {name: labels[name] for name in fusion.funcs}
        for name in filter(fusion.wrapped.__contains__, fusion.funcs):
            wrapper = made.named(Directive(labels[name], "in_"))
            self.stored_as[name] = wrapper.result
            self._add([wrapper])
            if facts.is_stored_as_given(name):
                self._add([Directive(labels[name], "compute_inline")])

    def group(self) -> Written:
        facts, output = self._facts, self._fusion.output
        label = self.stored_as[output]
        if output in self._fusion.wrapped or not facts.is_stored_as_given(output):
            self._add([Directive(label, "compute_root")])
        self._storage(output, label)
        restrictions, nesting = (
            self._tails.restrictions,
            Nesting(facts, self._tails.restrictions, self._fusion, self.loops),
        )
        self._levels = nesting.levels(self._tilings[0].row, self._tilings[0].step)
        self._find_butterflies()
        tile_loop, regions, tilings = "", dict[str, Sequence[Ranges]](), list[_Tiles]()
        for stage, tiling in zip(definitions(facts, self._fusion, output), self._tilings, strict=True):
            ranges = centred(facts.regions.whole[output].loops[stage.number], dict(tiling.sizes))
            tile = self._costs.tile(self.loops, stage.number, ranges)
            for name, computed in tile.computed.items():
                regions.setdefault(name, computed.loops)
            tasks = tiling.tasks if tile.computed and not tiling.row and restrictions.has_bands else 0
            tilings.append(_Tiles(structs.replace(tiling, tasks=tasks), nesting.held(tile, self._levels)))
            found = self._output_stage(stage, tilings[-1], tile.cycles, ranges)
            tile_loop = tile_loop or (found if tile.computed else "")
        for name in self._fusion.members:
            if name in self._butterflies and name in regions:
                self._place_butterfly(name)
            else:
                self._place(name, next((each for each in tilings if name in each.held), None), tile_loop)
            self.member(name, regions.get(name))
        if len(tilings) == 1 and restrictions.helper_funcs:
            self._share_loops(tilings[0])
        return self.written

    @cached_property
    def _is_affine(self) -> bool:
        return is_affine(self.loops)

    def _find_butterflies(self) -> None:
        """Windows, their hosts, and RVars that are split into tiles have loops of their own."""
        facts, output = self._facts, self._fusion.output
        if not self._tails.restrictions.helper_funcs:
            return
        excluded = {*self._levels, *(level.loop.host for level in self._levels.values())}
        if any(var not in facts.graph.funcs[output].args for each in self._tilings for var, _ in each.sizes):
            excluded.add(output)
        self._butterflies = butterflies(facts, self._fusion, self.loops, excluded)
        self.loops = with_butterflies(self.loops, self._butterflies)

    def _butterflies_in(self, stage: Definition) -> dict[str, Butterfly]:
        place = stage.name, stage.number
        return {name: each for name, each in self._butterflies.items() if (each.reader, each.stage) == place}

    def _place_butterfly(self, name: str) -> None:
        (reader, number, unrolled, vector), funcs = self._butterflies[name], self._facts.graph.funcs
        label, loops = self.stored_as[name], self.loops.stages[reader][number].loops
        stage = StageLoops(funcs[reader], number, self.stored_as[reader])
        level = stage.names[[*stage.rvars, loops.vector or ""][len(unrolled)]]
        self._add([Directive(label, "compute_at", (self.stored_as[reader], level))])
        self._add([Directive(label, "bound_storage", (arg_label(funcs[name], vector), loops.lanes))])
        self.written.reasons[label] = f"its updates stay in registers for each vector of {self.stored_as[reader]}"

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

    def _share_loops(self, tiles: _Tiles) -> None:
        facts, hosts = self._facts, {level.loop.host for level in self._levels.values()}
        # Fused loops do not survive a window that warms up with a select, as any may in a strip that has steps.
        if (
            tiles.tiling.step
            or not self._tails.restrictions.rewinding_anywhere
            or any(level.window.selects for level in self._levels.values())
        ):
            return

        def is_plain(name: str) -> bool:
            (own, *updates), cost = definitions(facts, self._fusion, name), self.loops.stages[name][0]
            has_reductions = updates or any(term.op == "reduce" for term in cost.body.terms)
            is_specialized = (
                any(specializations(facts, own, cost))
                or cost.loops.aligned
                or facts.graph.funcs[name].stages[0].specializations
            )
            is_rounded = bool(cost.loops.vector) and self._tails.choose(own, cost.loops).strategy == ROUND_UP
            return is_rounded and not (has_reductions or is_specialized or cost.loops.unrolled)

        for first, *others in siblings(
            facts, self.loops, [name for name in tiles.held if name not in hosts and is_plain(name)]
        ):
            loop = arg_label(facts.graph.funcs[first], self.loops.stages[first][0].loops.vector or "")
            for name in others:
                if self._levels.get(name) == self._levels.get(first):
                    self._add([Directive(self._labels[name], "compute_with", (self._labels[first], loop))])
                    self.written.reasons[self._labels[name]] += f"; it shares its loads with {self._labels[first]}"

    def member(self, name: str, regions: Sequence[Ranges] | None, parallel: bool = False) -> None:
        """Writes the loops of a Func inside another. `regions` are those of its stages in a typical tile."""
        self._storage(name, self.stored_as[name])
        for at, stage in enumerate(definitions(self._facts, self._fusion, name)):
            cost = self.loops.stages[name][at]
            tail = self._tails.choose(stage, cost.loops, may_round_up=self._guests_round_up(stage))
            if tail.strategy == SHIFT_INWARDS and not (regions and _holds_a_block(regions[at], cost.loops)):
                tail = Tail()
            rows = [level.loop.row for level in self._levels.values() if level.loop[:2] == (name, at)]
            self._stage(stage, cost, TileLoops(row=next(iter(rows), None), parallel_rows=parallel), tail)

    def _output_stage(self, stage: Definition, tiled: _Tiles, tile_cycles: float, ranges: Ranges) -> str:
        """Writes one stage of the group's output, and returns its innermost loop over tiles."""
        facts, cost = self._facts, self.loops.stages[stage.name][stage.number]
        extents, block = facts.extents(stage.name, stage.number), cost.loops.block
        # Members would be computed for all of a loop that is rounded up.
        tail = self._tails.choose(
            stage, cost.loops, may_round_up=not tiled.held and not self._has_accumulators(stage, cost)
        )
        tail = Tail() if tiled.tiling.tasks else tail  # Its blocks are split off inside guarded tiles.
        if tail.conditions and not outer_reductions(cost.body):  # The tail of a reduction is always costly.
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
        for stage, cost in zip(definitions(self._facts, self._fusion, name), self.loops.stages[name], strict=True):
            yield from filter(None, (self._aligner.condition(stage, *each) for each in cost.loops.aligned))

    def _tile_loops(self, stage: Definition, tiled: _Tiles, block: Mapping[str, int]) -> TileLoops:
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
            tasks=tiling.tasks,
            is_hoisted=self._is_affine,
            fuses_vectors=may_fuse_vectors(facts, self.loops),
        )

    def _stage(self, stage: Definition, cost: StageCost, tiles: TileLoops, tail: Tail) -> str:
        """Writes a stage, with a fast path for its planned layout and tail. Returns its innermost loop over tiles."""
        facts, number, label = self._facts, stage.number, self.stored_as[stage.name]
        func = facts.func(stage.name, stage.name in self._fusion.wrapped)
        has_accumulators = self._has_accumulators(stage, cost)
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
        is_shaped = () not in paths or bool(tiles.shifts_if)
        plain = cost.loops._replace(joins_channels=False) if () not in paths else cost.loops
        if conditions or set(fast_paths.values()) - {plain}:
            for formulas, loops in fast_paths.items():
                tile_loop = write(formulas, loops, tail.strategy, has_accumulators and tail.strategy == GUARD)
            # What is left is smaller than one block, unless the shape is another.
            is_tiny = not is_shaped and not has_accumulators and not cost.loops.unrolled
            if not is_tiny or tiles.sizes or tiles.row:
                write(None, InnerLoops() if is_tiny else plain, GUARD)
        else:
            tile_loop = write(None, cost.loops, tail.strategy, has_accumulators and tail.strategy == GUARD)
            if not authored:
                self._add(Directive(label, "specialize", formulas, number) for formulas in fast_paths)
        for var, period in () if stage.name in facts.graph.outputs else cost.loops.aligned:
            modulus, condition = min(period, cost.loops.block[var]), self._aligner.condition(stage, var, period)
            chosen = self._formula(condition._replace(op=IF_ZERO, value=modulus)) if condition else modulus
            self._add([Directive(label, "align_bounds", (arg_label(func, var), chosen))])
        self._reductions.write_inlined(stage, cost, label)
        return tile_loop

    def _has_accumulators(self, stage: Definition, cost: StageCost) -> bool:
        return bool(cost.loops.unrolled and accumulators(self._facts, stage, cost.loops.block))

    def _place(self, name: str, tiled: _Tiles | None, tile_loop: str) -> None:
        label, output = self.stored_as[name], self.stored_as[self._fusion.output]
        if tiled is None:  # Its every use is folded away.
            self._add([Directive(label, "compute_root")])
            return
        tiles, level = Tiles(output, tile_loop, str(tiled.tiling)), self._levels.get(name)
        if tiled.tiling.tasks and self._is_affine:
            tiles = tiles._replace(band=task_loop(StageLoops(self._facts.graph.funcs[self._fusion.output], 0, output)))
        elif tiled.tiling.tasks:
            tiles = tiles._replace(keeps_on_stack=tiled.tiling.parallel)
        placer = Placer(self._facts, self.loops, self.stored_as, self._tails.restrictions.hoisting)
        self._add(placer.directives(name, level, tiles, tiled.held[name]))
        self.written.reasons[label] = placer.reason(level, tiles)

    def _storage(self, name: str, label: str) -> None:
        func, dim = self._facts.graph.funcs[name], self.loops.innermost.get(name, 0)
        self._add(storage_order(func, dim, label))
        loops = self.loops.stages[name][-1].loops
        has_rows = sum(extent > 1 for extent in self._facts.whole_extents[name]) > 1
        is_ours = name not in self._facts.graph.outputs and not func.has_storage_directives
        if name != self._fusion.output and is_ours and has_rows and loops.vector == func.args[dim]:
            # Every row then starts on a vector's boundary, so that stores do not straddle cache lines.
            lanes = min(loops.lanes & -loops.lanes, self._costs.machine.vector_bytes // func.types[0].size)
            self._add([Directive(label, "align_storage", (arg_label(func, func.args[dim]), lanes))])

    def _add(self, directives: Iterable[Directive]) -> None:
        self.written.directives += directives

    def _formula(self, condition: Condition) -> Formula:
        subject = self._labels.get(condition.name) or label_inputs(self._facts.graph)[condition.name]
        return Formula(subject, condition.field, condition.dim, condition.op, condition.value)


def _holds_a_block(ranges: Ranges, loops: InnerLoops) -> bool:
    """ShiftInwards stays inside the Func's region only if a full tile has room for a block."""
    extents = dict(zip(ranges, lengths(ranges.values()), strict=True))
    return all(extents[var] >= size for var, size in loops.block.items())
