"""Writes the directives of one group on a CPU: where each Func is computed and stored, and which share loops."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from msgspec import structs

from schedopt.analysis.facts import PipelineFacts
from schedopt.analysis.intervals import Ranges
from schedopt.cost.tile import CpuCosts, centred
from schedopt.moves.place.backend import Fusion, Written
from schedopt.moves.place.cpu.inner_loops import InnerLoopChooser, definitions
from schedopt.moves.place.cpu.levels.butterflies import Butterfly, butterflies, with_butterflies
from schedopt.moves.place.cpu.levels.nesting import Level, Nesting
from schedopt.moves.place.cpu.levels.placing import Placer, Tiles, is_affine
from schedopt.moves.place.cpu.loops import task_loop
from schedopt.moves.place.cpu.siblings import siblings
from schedopt.moves.place.cpu.specializations import specializations
from schedopt.moves.place.cpu.stage_writer import HeldTiles, PlacedGroup, StageWriter
from schedopt.moves.place.decisions import GroupDecision, Tiling
from schedopt.schedule.directives import Directive
from schedopt.schedule.names import MadeLabels, arg_label
from schedopt.schedule.stage_loops import ROUND_UP, StageLoops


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
        self._chooser, self._made = chooser, made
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
        restrictions = self._tails.restrictions
        nesting = Nesting(facts, restrictions, self._fusion, self.loops)
        self._levels = nesting.levels(self._tilings[0].row, self._tilings[0].step)
        self._find_butterflies()
        stages = self.stage_writer()
        stages.storage(output, label)
        tile_loop, regions, tilings = "", dict[str, Sequence[Ranges]](), list[HeldTiles]()
        for stage, tiling in zip(definitions(facts, self._fusion, output), self._tilings, strict=True):
            ranges = centred(facts.regions.whole[output].loops[stage.number], dict(tiling.sizes))
            tile = self._costs.tile(self.loops, stage.number, ranges)
            for name, computed in tile.computed.items():
                regions.setdefault(name, computed.loops)
            tasks = tiling.tasks if tile.computed and not tiling.row and restrictions.has_bands else 0
            tilings.append(HeldTiles(structs.replace(tiling, tasks=tasks), nesting.held(tile, self._levels)))
            found = stages.output_stage(stage, tilings[-1], tile.cycles, ranges)
            tile_loop = tile_loop or (found if tile.computed else "")
        for name in self._fusion.members:
            if name in self._butterflies and name in regions:
                self._place_butterfly(name)
            else:
                self._place(name, next((each for each in tilings if name in each.held), None), tile_loop)
            stages.member(name, regions.get(name))
        if len(tilings) == 1 and restrictions.helper_funcs:
            self._share_loops(tilings[0])
        return self.written

    def stage_writer(self) -> StageWriter:
        group = PlacedGroup(
            self._fusion, self.loops, self._labels, self.stored_as, self._made, self._levels, self._butterflies
        )
        return StageWriter(self._facts, self._chooser, self._costs, group, self.written)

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

    def _place_butterfly(self, name: str) -> None:
        (reader, number, unrolled, vector), funcs = self._butterflies[name], self._facts.graph.funcs
        label, loops = self.stored_as[name], self.loops.stages[reader][number].loops
        stage = StageLoops(funcs[reader], number, self.stored_as[reader])
        level = stage.names[[*stage.rvars, loops.vector or ""][len(unrolled)]]
        self._add([Directive(label, "compute_at", (self.stored_as[reader], level))])
        self._add([Directive(label, "bound_storage", (arg_label(funcs[name], vector), loops.lanes))])
        self.written.reasons[label] = f"its updates stay in registers for each vector of {self.stored_as[reader]}"

    def _share_loops(self, tiles: HeldTiles) -> None:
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
            has_reductions = updates or cost.body.outer_reductions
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

    def _place(self, name: str, tiled: HeldTiles | None, tile_loop: str) -> None:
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

    def _add(self, directives: Iterable[Directive]) -> None:
        self.written.directives += directives
