"""The CPU backend: it prices a group under many tilings, serial and parallel, with and without sliding windows."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from schedopt.analysis.facts import PipelineFacts
from schedopt.analysis.intervals import End, Ranges
from schedopt.cost.machine import Machine
from schedopt.cost.stage import StageCost
from schedopt.cost.tile import CpuCosts, GroupLoops, Tile, centred
from schedopt.cost.weights import CpuWeights
from schedopt.moves.place.backend import Fusion, Options, Restrictions, Written
from schedopt.moves.place.cpu.inner_loops import InnerLoopChooser
from schedopt.moves.place.cpu.sliding import Window, windows
from schedopt.moves.place.cpu.writer import GroupWriter, Tiling, unguarded_strip
from schedopt.schedule.names import MadeLabels

_WIDTHS = (1024, 512, 256, 128, 64, 32)
_HEIGHTS = (512, 256, 128, 64, 32, 16, 8, 4, 2, 1)
_DEPTHS = (64, 16, 4)
_REDUCTION_STEPS = (16, 4, 1)
_LONG = 32  # A shorter dimension is taken for channels rather than rows.


class Priced(NamedTuple):
    """One way to run a group's tiles, for every tile shape."""

    row: str | None
    windows: Mapping[str, Window]
    parallel: bool
    cycles: End
    scratch: End


class _Grid(NamedTuple):
    """The tile shapes that are tried for one stage. Each array has an entry for each shape."""

    shapes: Sequence[Mapping[str, int]]
    rows: Mapping[str, End]  # the Vars that windows may slide along, with their steps in one tile
    ranges: Ranges  # of a tile in the middle
    tiles: End
    tasks: End


class CpuBackend:
    def __init__(
        self, facts: PipelineFacts, machine: Machine, restrictions: Restrictions, reassociate: bool, weights: CpuWeights
    ) -> None:
        self._facts, self._machine, self._restrictions = facts, machine, restrictions
        self.costs = CpuCosts(facts, machine, weights)
        self._grids: dict[tuple[object, ...], _Grid] = {}
        self.chooser = InnerLoopChooser(facts, machine, self.costs, restrictions, reassociate)

    def options(self, fusion: Fusion) -> Sequence[Options] | None:
        group = self.chooser.of(fusion)
        stages = [self._options(group, stage) for stage in range(len(group.stages[fusion.group_output]))]
        code = sum(self.costs.code(cost) for costs in group.stages.values() for cost in costs)
        fixed = code + self._whole_buffer(self.costs, fusion.group_output)
        return [replace(stages[0], cycles=stages[0].cycles + fixed), *stages[1:]]

    def write(self, fusion: Fusion, tilings: Sequence[object], labels: Mapping[str, str], made: MadeLabels) -> Written:
        writer = GroupWriter(self._facts, self.chooser, self.costs, fusion, labels, made)
        return writer.group([tiling for tiling in tilings if isinstance(tiling, Tiling)])

    def cycles_under(self, weights: CpuWeights, fusion: Fusion, tilings: Sequence[Any]) -> End:
        """Prices a group with the loops and tiles that it has been given, under other weights."""
        costs, group = CpuCosts(self._facts, self._machine, weights), self.chooser.of(fusion)
        cycles = self._whole_buffer(costs, fusion.group_output)
        for stage, tiling in enumerate(tilings):
            rows, cost = [tiling.row] if tiling.row else [], group.stages[fusion.group_output][stage]
            grid = self._grid(fusion.group_output, stage, cost, [tiling.sizes], rows)
            ways = self._priced(costs, group, stage, grid, rows)[1]
            cycles = (
                cycles + next(way for way in ways if (way.row, way.parallel) == (tiling.row, tiling.parallel)).cycles
            )
        return cycles

    def _whole_buffer(self, costs: CpuCosts, name: str) -> End:
        """Prices the allocation of a group's output."""
        size = 0 if name in self._facts.graph.outputs else self._facts.buffer_bytes[name]
        return costs.fresh_buffer(size) / self._machine.threads

    def _options(self, group: GroupLoops, stage: int) -> Options:
        output, *members = group.stages
        cost = group.stages[output][stage]
        feeds = not cost.body.accesses.keys().isdisjoint(members)
        key = (
            output,
            stage,
            cost.loops.vector,
            *cost.loops.block.items(),
            cost.loops.is_guarded,
            bool(cost.operands),
            feeds,
        )
        if key not in self._grids:
            self._grids[key] = self._grid(output, stage, cost, *self._shapes(output, stage, cost, feeds))
        grid = self._grids[key]
        shapes, can_slide = grid.shapes, self._restrictions.sliding and feeds and len(group.stages[output]) == 1
        tile, ways = self._priced(self.costs, group, stage, grid, grid.rows if can_slide else ())
        read, ones = frozenset(tile.computed), np.ones(len(shapes))
        cycles, scratch = (np.concatenate([way[field] * ones for way in ways]) for field in (3, 4))  # type: ignore[operator]
        kinds = [way[:3] for way in ways]
        if read and not self._facts.extents(output, stage):
            cycles += math.inf  # There is no loop to compute them at.
        return Options(cycles, scratch, lambda at: Tiling(shapes[at % len(shapes)], *kinds[at // len(shapes)], read))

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
        steps = {row: sizes[row] / block.get(row, 1) for row in rows}
        return _Grid(shapes, steps, centred(facts.regions.whole[output].loops[stage], split), tiles, tasks)

    def _priced(
        self, costs: CpuCosts, group: GroupLoops, stage: int, grid: "_Grid", rows: Iterable[str]
    ) -> tuple[Tile, list[Priced]]:
        """Prices the tile shapes of one stage, with members for each tile and with windows along each of `rows`."""
        tile, tiles, tasks = costs.tile(group, stage, grid.ranges), grid.tiles, grid.tasks
        ways = []
        for row in (None, *rows):
            slid = self._windows(group, row) if row else {}
            if row and not slid:
                continue
            cycles, live = self._with_scratch(costs, tile, slid, grid.rows[row] if row else 0)
            ways.append(Priced(row, slid, False, cycles * tiles, live))
            if self._machine.threads > 1:
                shared = costs.in_parallel(cycles * tiles, tasks)
                ways.append(Priced(row, slid, True, shared, live * np.minimum(tasks, self._machine.threads)))
        return tile, ways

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
            splits(row, _HEIGHTS[bool(depth) :]),
            splits(depth, (*_DEPTHS, 1)),
            [{}, others] if others else [{}],
            splits(rvars[-1] if rvars and feeds and rvars[-1] not in block else None, _REDUCTION_STEPS),
        )
        shapes = [a | b | c | d | e for a, b, c, d, e in itertools.product(*choices)]
        if cost.loops.unrolled and cost.loops.is_guarded and cost.operands:
            # Halide peels ragged blocks off by partitioning a loop over them, which it cannot do to a fused loop.
            shapes = [each for each in shapes if len(each) == 1 or all(each.get(var) != block[var] for var in block)]
        return shapes, [var for var in (row, depth, *list(others)[-1:]) if var and extents[var] >= 8]

    def _windows(self, group: GroupLoops, row: str) -> Mapping[str, Window]:
        output = next(iter(group.stages))
        is_unguarded = self._restrictions.shifting_inwards and unguarded_strip(self._facts, group, output, row, 2)
        return windows(self._facts, group, row, is_guarded=not is_unguarded)

    def _with_scratch(self, costs: CpuCosts, tile: Tile, slid: Mapping[str, Window], steps: End) -> tuple[End, End]:
        """Returns the cycles of a tile with the cost of its buffers, and the bytes that it holds at once."""
        unslid = [size for name, size in tile.stored.items() if name not in slid]
        live = sum(unslid) if slid else tile.live
        for name, window in slid.items():
            low, high = tile.computed[name].stored[window.dim]
            live = live + tile.stored[name] / (high - low + 1) * window.folded_rows
        cycles = (
            tile.cycles + costs.scratch(tile.stored.values(), live) + steps * len(slid) * costs.weights.sliding_step
        )
        return cycles + costs.large_tiles(unslid), live
