"""The shapes of tile that are tried for a stage of a group's output, and how many tiles each shape makes."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from schedopt.analysis.facts import PipelineFacts
from schedopt.analysis.independent_steps import shared_rvar
from schedopt.analysis.intervals import End, Ranges
from schedopt.cost.stage import StageCost
from schedopt.cost.tile import centred

_WIDTHS = (1024, 512, 256, 128, 96, 64, 32)  # 96 and 24 hold whole register tiles of three or six.
_HEIGHTS = (512, 256, 128, 64, 32, 24, 16, 8, 4, 2, 1)
_DEPTHS = (64, 16, 4)
_REDUCTION_STEPS = (16, 4, 1)
_LONG = 32  # A shorter dimension is taken for channels rather than rows.


class Grid(NamedTuple):
    """Some tile shapes for one stage. Each array has an entry for each shape."""

    shapes: Sequence[Mapping[str, int]]
    rows: Mapping[str, End]  # the Vars that windows may slide along, with their rows in one tile
    ranges: Ranges  # of a tile in the middle
    tiles: End
    counts: Mapping[str, End]  # of the tiles along each pure Var
    tasks: End

    def most_tiles(self, along: Iterable[str]) -> End:
        return np.max([np.ones(len(self.shapes)), *map(self.counts.__getitem__, along)], 0)

    def unfused(self, var: str | None) -> "Grid":
        """Returns the grid in which threads share either the tiles along `var`, or those along the other Vars."""
        along = self.counts.get(var or "", 1)
        return self._replace(tasks=np.maximum(along, self.tasks / along))


def rvar_for_threads(facts: PipelineFacts, output: str, stage: int, cost: StageCost) -> str | None:
    """Returns an RVar whose tiles are the tasks, if it is split into any."""
    var = shared_rvar(facts, output, stage, cost.body)
    return None if var in cost.loops.block else var


def grid_of(
    facts: PipelineFacts,
    output: str,
    stage: int,
    cost: StageCost,
    shapes: Sequence[Mapping[str, int]],
    rows: Sequence[str],
) -> Grid:
    extents, block = facts.extents(output, stage), cost.loops.block
    sizes = {var: np.array([shape.get(var, extents[var]) for shape in shapes], float) for var in extents}
    counts = {var: np.ceil(extents[var] / size) for var, size in sizes.items()}
    split = {var: size for var, size in sizes.items() if np.any(counts[var] > 1)}
    # The last tile is only as large as what is left, in whole blocks.
    covered = {var: math.ceil(extents[var] / block.get(var, 1)) * block.get(var, 1) for var in split}
    tiles = math.prod(
        np.where(counts[var] > 1, (3 * covered[var] / size + counts[var]) / 4, 1) for var, size in split.items()
    )
    pure = {var: counts[var] for var in facts.graph.funcs[output].args if var in counts}
    ranges, tasks = centred(facts.regions.whole[output].loops[stage], split), math.prod(pure.values(), start=np.ones(1))
    if shared := rvar_for_threads(facts, output, stage, cost):
        tasks = np.where(counts[shared] > 1, counts[shared], tasks)
    return Grid(shapes, {row: sizes[row] for row in rows}, ranges, tiles, pure, tasks)


def tile_shapes(
    facts: PipelineFacts, output: str, stage: int, cost: StageCost, feeds: bool
) -> tuple[list[dict[str, int]], list[str]]:
    """Returns the tile sizes to try, and the Vars that windows may slide along. A Var left out is not split.

    `feeds` says that the stage reads members of its group.
    """
    func, extents, block = facts.graph.funcs[output], facts.extents(output, stage), cost.loops.block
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
        splits(shared, _HEIGHTS)
        if (shared := rvar_for_threads(facts, output, stage, cost))
        else splits(rvars[-1] if rvars and feeds and rvars[-1] not in block else None, _REDUCTION_STEPS),
    )
    shapes = [a | b | c | d | e for a, b, c, d, e in itertools.product(*choices)]
    return shapes, [var for var in (row, depth, *list(others)[-1:]) if var and extents[var] >= 8]
