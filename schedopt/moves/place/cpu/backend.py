"""The CPU backend: it prices a group under many tilings, serial and parallel, with and without sliding windows."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from schedopt.analysis.facts import PipelineFacts
from schedopt.analysis.intervals import End, Ranges
from schedopt.cost.machine import Machine
from schedopt.cost.stage import InnerLoops, StageCost
from schedopt.cost.tile import CpuCosts, GroupLoops, Tile, centred
from schedopt.cost.weights import CpuWeights
from schedopt.moves.place.backend import Fusion, Options, Written
from schedopt.moves.place.cpu.inner_loops import InnerLoopChooser
from schedopt.moves.place.cpu.levels.nesting import Level, Nesting
from schedopt.moves.place.cpu.levels.placing import is_affine
from schedopt.moves.place.cpu.loops import may_fuse_vectors
from schedopt.moves.place.cpu.writer import GroupWriter
from schedopt.moves.place.decisions import GroupDecision, Restrictions, Tiling
from schedopt.schedule.names import MadeLabels

_WIDTHS = (1024, 512, 256, 128, 96, 64, 32)  # 96 and 24 hold whole register tiles of three or six.
_HEIGHTS = (512, 256, 128, 64, 32, 24, 16, 8, 4, 2, 1)
_DEPTHS = (64, 16, 4)
_REDUCTION_STEPS = (16, 4, 1)
_TASKS_PER_THREAD = (1, 2, 4, 8)
_TALLEST_STEPPED = 128  # An image that is shorter than such a strip takes a slower path.
_LONG = 32  # A shorter dimension is taken for channels rather than rows.


class _Grid(NamedTuple):
    """The tile shapes that are tried for one stage. Each array has an entry for each shape."""

    shapes: Sequence[Mapping[str, int]]
    rows: Mapping[str, End]  # the Vars that windows may slide along, with their rows in one tile
    ranges: Ranges  # of a tile in the middle
    tiles: End
    tasks: End
    along_vectors: End  # the tiles along the Var of the vectors
    longest: End  # the most tiles along one Var, other than that of the vectors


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
        self._grids: dict[tuple[object, ...], _Grid] = {}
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
        output, *members = group.stages
        cost, threads = group.stages[output][stage], self._machine.threads
        is_pure = len(group.stages[output]) == 1
        may_hoist = self._restrictions.has_bands and is_pure
        if isinstance(decided, Tiling):
            grid = self._grid(output, stage, cost, [dict(decided.sizes)], [decided.row] if decided.row else [])
            levels, sharings = (
                {(decided.row, decided.step): nesting.levels(decided.row, decided.step)},
                [decided.parallel],
            )
            few_tasks = [decided.tasks] if may_hoist and decided.tasks else []
        else:
            feeds, loops = not cost.body.accesses.keys().isdisjoint(members), cost.loops
            key = (output, stage, loops.vector, *loops.block.items(), bool(cost.operands), feeds)
            if key not in self._grids:
                self._grids[key] = self._grid(output, stage, cost, *self._shapes(output, stage, cost, feeds))
            grid, can_slide = self._grids[key], self._restrictions.sliding and feeds and is_pure
            levels, sharings = (
                nesting.choices(grid.rows if can_slide else ()),
                [False, True] if threads > 1 else [False],
            )
            few_tasks = [threads * each for each in _TASKS_PER_THREAD] if may_hoist else []
        if not may_fuse_vectors(self._facts, group):
            grid = grid._replace(tasks=np.maximum(grid.along_vectors, grid.tasks / grid.along_vectors))
        tile, shapes, ways = self.costs.tile(group, stage, grid.ranges), grid.shapes, list[_Way]()
        for (row, step), placed in levels.items():
            rows = grid.rows[row] if row else 1
            work = tile.cycles + nesting.steps(tile, placed, rows) * self.costs.weights.sliding_step
            if step and not decided:
                fits = np.ceil(rows / step) * step <= min(
                    _TALLEST_STEPPED, self._facts.extents(output, stage)[row or ""]
                )
                work = work + np.where(fits, 0, math.inf)
            held = nesting.held(tile, placed)
            live = sum(held.values()) if row else tile.live_of(held, _outermost_hosts(placed))
            faults = self.costs.page_faults(tile, held.values(), live)
            total = (work + self.costs.scratch(tile, live) + faults) * grid.tiles
            for parallel in () if decided and few_tasks and not row else sharings:
                cycles = self.costs.on_the_clock(total, grid.tasks if parallel else None)
                ways.append(self._way(grid, row, step, parallel, 0, cycles, live))
            if few_tasks and not row and (decided or np.any(faults)):
                is_hoisted = is_affine(group)
                longest = grid.longest if is_hoisted else np.maximum(grid.longest, grid.along_vectors)
                needless = 0 if decided else np.where(faults * (longest > 1), 0, math.inf)
                # A serial band would keep what it stores on the stack until the pipeline returns.
                if decided or is_hoisted or sharings[-1]:
                    banded = grid._replace(longest=longest)
                    ways.append(
                        self._in_bands(banded, tile, work + needless, [*held.values()], few_tasks, sharings[-1])
                    )

        def tiling(at: int) -> Tiling:
            way, shape = ways[at // len(shapes)], at % len(shapes)
            return Tiling(tuple(shapes[shape].items()), way.row, way.parallel, int(way.tasks[shape]), way.step)

        has_no_loop = tile.computed and not self._facts.extents(output, stage)  # for the members to be computed at
        cycles = np.concatenate([way.cycles for way in ways]) + (math.inf if has_no_loop else 0)
        return Options(cycles, np.concatenate([way.scratch for way in ways]), tiling)

    def _in_bands(
        self, grid: _Grid, tile: Tile, work: End, held: Sequence[End], few_tasks: Sequence[int], parallel: bool
    ) -> _Way:
        """Hoisted buffers fault their pages in once for each task, but none of them is freed early."""
        costs, live, ones = self.costs, sum(held), np.ones(len(grid.shapes))
        total, faults = (work + costs.scratch(tile, live)) * grid.tiles, costs.page_faults(tile, held, live)
        prices = []
        for tasks in few_tasks:
            count = np.ceil(grid.longest / (each := np.ceil(grid.longest / tasks)))
            # The last band may be short, and its thread then waits.
            padded = total * count * each / grid.longest if parallel else total
            prices.append(ones * costs.on_the_clock(padded + count * faults, count if parallel else None))
        return self._way(grid, None, 0, parallel, np.take(few_tasks, np.argmin(prices, 0)), np.min(prices, 0), live)

    def _way(self, grid: _Grid, row: str | None, step: int, parallel: bool, tasks: End, cycles: End, live: End) -> _Way:
        ones = np.ones(len(grid.shapes))
        copies = np.minimum(grid.tasks, self._machine.threads) if parallel else 1
        return _Way(row, step, parallel, ones * tasks, ones * cycles, ones * copies * live)

    def _grid(
        self, output: str, stage: int, cost: StageCost, shapes: Sequence[Mapping[str, int]], rows: Sequence[str]
    ) -> "_Grid":
        facts, block = self._facts, cost.loops.block
        extents = facts.extents(output, stage)
        sizes = {var: np.array([shape.get(var, extents[var]) for shape in shapes], float) for var in extents}
        counts = {var: np.ceil(extents[var] / size) for var, size in sizes.items()}
        split = {var: size for var, size in sizes.items() if np.any(counts[var] > 1)}
        # The last tile is only as large as what is left, in whole blocks.
        covered = {var: math.ceil(extents[var] / block.get(var, 1)) * block.get(var, 1) for var in split}
        tiles = math.prod(
            np.where(counts[var] > 1, (3 * covered[var] / size + counts[var]) / 4, 1) for var, size in split.items()
        )
        tasks = math.prod((counts[var] for var in facts.graph.funcs[output].args if var in counts), start=np.ones(1))
        ranges = centred(facts.regions.whole[output].loops[stage], split)
        longest = np.max(
            [count for var, count in counts.items() if var != cost.loops.vector] or [np.ones(len(shapes))], 0
        )
        along = counts[cost.loops.vector] if cost.loops.vector in {*counts} & {*facts.graph.funcs[output].args} else 1
        return _Grid(shapes, {row: sizes[row] for row in rows}, ranges, tiles, tasks, along, longest)

    def _shapes(self, output: str, stage: int, cost: StageCost, feeds: bool) -> tuple[list[dict[str, int]], list[str]]:
        """Returns the tile sizes to try, and the Vars that windows may slide along. A Var left out is not split.

        `feeds` says that the stage reads members of its group.
        """
        func, extents, block = self._facts.graph.funcs[output], self._facts.extents(output, stage), cost.loops.block
        pure = [var for var in func.pure_vars(func.stages[stage]) if extents[var] > block.get(var, 1)]
        column = cost.loops.vector if cost.loops.vector in func.args else pure[0] if len(pure) > 1 else None
        rest = [var for var in pure if var != column]
        long = [var for var in rest if extents[var] >= _LONG] or sorted(rest, key=extents.__getitem__)[-1:]
        row, depth = (*long, None, None)[:2]

        def splits(var: str | None, sizes: Sequence[int]) -> list[dict[str, int]]:
            """Sizes are whole blocks, and are evened out so that the last tile is nearly full."""
            if var is None:
                return [{}]
            unit = block.get(var, 1)
            blocks = math.ceil(extents[var] / unit)
            even = [unit * math.ceil(blocks / math.ceil(blocks / max(1, size // unit))) for size in sizes]
            return [{}, *({var: size} for size in dict.fromkeys(even) if size < extents[var])]

        narrow = [1] if cost.operands or not row or len(func.stages) > 1 or feeds else []
        wide = [size for size in (1 << 16, 1 << 14, 1 << 12) if size < extents.get(column or "", 0)]
        others = {var: block.get(var, 1) for var in rest if var not in (row, depth)}
        rvars = [rvar.var for rvar in func.stages[stage].rvars]
        choices = (
            splits(column, [*wide, *_WIDTHS, *narrow]),
            splits(row, _HEIGHTS[1:] if depth else _HEIGHTS),
            splits(depth, (*_DEPTHS, 1)),
            [{}, others] if others else [{}],
            splits(rvars[-1] if rvars and feeds and rvars[-1] not in block else None, _REDUCTION_STEPS),
        )
        shapes = [a | b | c | d | e for a, b, c, d, e in itertools.product(*choices)]
        return shapes, [var for var in (row, depth, *list(others)[-1:]) if var and extents[var] >= 8]


def _outermost_hosts(levels: Mapping[str, Level]) -> dict[str, str]:
    hosts: dict[str, str] = {}
    for name, level in levels.items():
        hosts[name] = hosts.get(level.loop.host, level.loop.host)
    return hosts
