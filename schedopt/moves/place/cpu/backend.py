"""The CPU backend: it prices a group under many tilings, serial and parallel, with and without sliding windows."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from schedopt.analysis.facts import PipelineFacts
from schedopt.analysis.intervals import End
from schedopt.cost.machine import Machine
from schedopt.cost.stage import InnerLoops
from schedopt.cost.tile import CpuCosts, GroupLoops, Tile
from schedopt.cost.weights import CpuWeights
from schedopt.moves.place.backend import Fusion, Options, Written
from schedopt.moves.place.cpu.inner_loops import InnerLoopChooser
from schedopt.moves.place.cpu.levels.nesting import Level, Nesting
from schedopt.moves.place.cpu.levels.placing import is_affine
from schedopt.moves.place.cpu.loops import band_vars, may_fuse_vectors
from schedopt.moves.place.cpu.tile_shapes import Grid, grid_of, tile_shapes
from schedopt.moves.place.cpu.writer import GroupWriter
from schedopt.moves.place.decisions import GroupDecision, Restrictions, Tiling
from schedopt.schedule.names import MadeLabels

_TASKS_PER_THREAD = (1, 2, 4, 8)
_TALLEST_STEPPED = 128  # An image that is shorter than such a strip takes a slower path.


class _Choices(NamedTuple):
    """All that is tried for one stage. Every shape is priced in every way."""

    grid: Grid
    levels: Mapping[tuple[str | None, int], Mapping[str, Level]]  # by the `row` and the `step` of a Tiling
    sharings: Sequence[bool]  # whether threads share the tiles
    few_tasks: Sequence[int]  # the counts of bands
    is_decided: bool = False


class _Way(NamedTuple):
    """One way to run tiles, apart from their shape. Each array has an entry for each shape."""

    row: str | None
    step: int
    parallel: bool
    tasks: np.ndarray
    cycles: np.ndarray
    scratch: np.ndarray


class CpuBackend:
    def __init__(
        self, facts: PipelineFacts, machine: Machine, restrictions: Restrictions, reassociate: bool, weights: CpuWeights
    ) -> None:
        self._facts, self._machine, self._restrictions = facts, machine, restrictions
        self.costs = CpuCosts(facts, machine, weights)
        self._grids: dict[tuple[object, ...], Grid] = {}
        self._inner_loops: dict[Fusion, tuple[tuple[InnerLoops, ...], ...]] = {}
        self.chooser = InnerLoopChooser(facts, machine, self.costs, restrictions, reassociate)

    def options(self, fusion: Fusion, decided: GroupDecision | None = None) -> Sequence[Options] | None:
        group, output = self.chooser.of(fusion, decided), fusion.output
        tilings = decided.tilings if decided else [None] * len(group.stages[output])
        nesting = Nesting(self._facts, self._restrictions, fusion, group)
        first, *others = (self._options(group, nesting, stage, tiling) for stage, tiling in enumerate(tilings))
        code = sum(self.costs.code(cost) for costs in group.stages.values() for cost in costs)
        return [replace(first, cycles=first.cycles + (code + self.costs.whole_buffer(output))), *others]

    def inner_loops(self, fusion: Fusion) -> tuple[tuple[InnerLoops, ...], ...]:
        if fusion not in self._inner_loops:
            stages = self.chooser.of(fusion).stages.values()
            self._inner_loops[fusion] = tuple(tuple(cost.loops for cost in costs) for costs in stages)
        return self._inner_loops[fusion]

    def write(self, fusion: Fusion, decided: GroupDecision, labels: Mapping[str, str], made: MadeLabels) -> Written:
        return GroupWriter(self._facts, self.chooser, self.costs, fusion, decided, labels, made).group()

    def _options(self, group: GroupLoops, nesting: Nesting, stage: int, decided: object) -> Options:
        """Prices the tile shapes of one stage, with members for each tile and with windows along each row."""
        output, choices = next(iter(group.stages)), self._choices(group, nesting, stage, decided)
        if not may_fuse_vectors(self._facts, group):
            choices = choices._replace(grid=choices.grid.unfused(group.stages[output][stage].loops.vector))
        tile, shapes = self.costs.tile(group, stage, choices.grid.ranges), choices.grid.shapes
        ways = list(self._ways(group, nesting, stage, choices, tile))

        def tiling(at: int) -> Tiling:
            way, shape = ways[at // len(shapes)], at % len(shapes)
            return Tiling(tuple(shapes[shape].items()), way.row, way.parallel, int(way.tasks[shape]), way.step)

        has_no_loop = tile.computed and not self._facts.extents(output, stage)  # for the members to be computed at
        cycles = np.concatenate([way.cycles for way in ways]) + (math.inf if has_no_loop else 0)
        return Options(cycles, np.concatenate([way.scratch for way in ways]), tiling)

    def _choices(self, group: GroupLoops, nesting: Nesting, stage: int, decided: object) -> _Choices:
        facts, (output, *members), threads = self._facts, group.stages, self._machine.threads
        cost, is_pure = group.stages[output][stage], len(group.stages[output]) == 1
        has_bands = self._restrictions.has_bands and is_pure and not cost.loops.suffers_under_a_guard
        if isinstance(decided, Tiling):
            return _Choices(
                grid_of(facts, output, stage, cost, [dict(decided.sizes)], [decided.row] if decided.row else []),
                {(decided.row, decided.step): nesting.levels(decided.row, decided.step)},
                [decided.parallel],
                [decided.tasks] if has_bands and decided.tasks else [],
                is_decided=True,
            )
        feeds, loops = not cost.body.accesses.keys().isdisjoint(members), cost.loops
        key = (output, stage, loops.vector, *loops.block.items(), bool(cost.operands), feeds)
        if key not in self._grids:
            self._grids[key] = grid_of(facts, output, stage, cost, *tile_shapes(facts, output, stage, cost, feeds))
        return _Choices(
            self._grids[key],
            nesting.choices(self._grids[key].rows if self._restrictions.sliding and feeds and is_pure else ()),
            [False, True] if threads > 1 else [False],
            [threads * each for each in _TASKS_PER_THREAD] if has_bands else [],
        )

    def _ways(self, group: GroupLoops, nesting: Nesting, stage: int, choices: _Choices, tile: Tile) -> Iterator[_Way]:
        (grid, levels, sharings, few_tasks, is_decided), costs, output = choices, self.costs, next(iter(group.stages))
        for (row, step), placed in levels.items():
            rows = grid.rows[row] if row else 1
            work = tile.cycles + nesting.steps(tile, placed, rows) * costs.weights.sliding_step
            if row and step and not is_decided:
                tallest = min(_TALLEST_STEPPED, self._facts.extents(output, stage)[row])
                work = work + np.where(np.ceil(rows / step) * step <= tallest, 0, math.inf)
            held = nesting.held(tile, placed)
            live = sum(held.values()) if row else tile.live_of(held, _outermost_hosts(placed))
            faults = costs.page_faults(tile, held.values(), live)
            total = (work + costs.scratch(tile, live) + faults) * grid.tiles
            for parallel in () if is_decided and few_tasks and not row else sharings:
                cycles = costs.on_the_clock(total, grid.tasks if parallel else None)
                yield self._way(grid, row, step, parallel, 0, cycles, live)
            if few_tasks and not row and (is_decided or np.any(faults)):
                is_hoisted, vector = is_affine(group), group.stages[output][stage].loops.vector
                longest = grid.most_tiles(band_vars(grid.counts, vector, is_hoisted))
                needless = 0 if is_decided else np.where(faults * (longest > 1), 0, math.inf)
                # A serial band would keep what it stores on the stack until the pipeline returns.
                if is_decided or is_hoisted or sharings[-1]:
                    yield self._in_bands(choices, longest, tile, work + needless, [*held.values()])

    def _in_bands(self, choices: _Choices, longest: End, tile: Tile, work: End, held: Sequence[End]) -> _Way:
        """Hoisted buffers fault their pages in once for each task, but none of them is freed early."""
        grid, few_tasks, parallel = choices.grid, choices.few_tasks, choices.sharings[-1]
        costs, live, ones = self.costs, sum(held), np.ones(len(grid.shapes))
        total, faults = (work + costs.scratch(tile, live)) * grid.tiles, costs.page_faults(tile, held, live)
        prices = []
        for tasks in few_tasks:
            count = np.ceil(longest / (each := np.ceil(longest / tasks)))
            # The last band may be short, and its thread then waits.
            padded = total * count * each / longest if parallel else total
            prices.append(ones * costs.on_the_clock(padded + count * faults, count if parallel else None))
        return self._way(grid, None, 0, parallel, np.take(few_tasks, np.argmin(prices, 0)), np.min(prices, 0), live)

    def _way(self, grid: Grid, row: str | None, step: int, parallel: bool, tasks: End, cycles: End, live: End) -> _Way:
        ones = np.ones(len(grid.shapes))
        copies = np.minimum(grid.tasks, self._machine.threads) if parallel else 1
        return _Way(row, step, parallel, ones * tasks, ones * cycles, ones * copies * live)


def _outermost_hosts(levels: Mapping[str, Level]) -> dict[str, str]:
    hosts: dict[str, str] = {}
    for name, level in levels.items():
        hosts[name] = hosts.get(level.loop.host, level.loop.host)
    return hosts
