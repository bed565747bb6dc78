"""Edge-preserving smoothing on a bilateral grid (Chen, Paris and Durand, 2007).

Pixels are counted into a coarse grid over position and brightness, the grid is blurred, and each pixel reads it back.
"""

import halide as hl
import numpy as np

from .example import DEFAULT_SIZE, Arrays, Built, Draft, Example, Size
from .filters import filter_along
from .handles import Handles
from .idioms import GUARD, ROUND_UP, compute_at, slide, starting_at_zero, task, xi, yi
from .pixels import c, repeat_edges, x, y
from .samples import grey, to_uint8

CELL = 8
BIN = 16
TAPS = [tap / 16 for tap in (1, 4, 6, 4, 1)]
SUM, COUNT = 0, 1


def build(size: Size = DEFAULT_SIZE, scheduled: bool = True) -> Built:
    draft, z = Draft(), hl.Var("z")
    image = repeat_edges(draft.input("input", hl.UInt(8), size))

    cell = hl.RDom([(-CELL // 2, CELL)] * 2, "cell")
    sample = hl.i32(image[x * CELL + cell.x, y * CELL + cell.y])
    grid = draft.stage("grid")
    grid[x, y, z, c] = 0.0
    grid[x, y, (sample + BIN // 2) / BIN, c] += hl.select(c == SUM, hl.f32(sample), 1.0)
    for axis, name in ((2, "brightness"), (1, "columns"), (0, "rows")):
        blurred = draft.stage(f"grid_blurred_{name}")
        blurred[x, y, z, c] = filter_along(grid, axis, TAPS)
        grid = blurred

    sliced, smoothed = draft.stage("sliced"), draft.stage("smoothed")
    sliced[x, y, c] = _trilinear(grid, hl.i32(image[x, y]))
    smoothed[x, y] = hl.u8(hl.clamp(sliced[x, y, SUM] / sliced[x, y, COUNT], 0.0, 255.0) + 0.5)
    return draft.finish({smoothed: size}, scheduled)


def _trilinear(grid: hl.Func, value: hl.Expr) -> hl.Expr:
    def along_x(row: hl.Expr, z: hl.Expr) -> hl.Expr:
        return hl.lerp(grid[x / CELL, row, z, c], grid[x / CELL + 1, row, z, c], hl.f32(x % CELL) / CELL)

    def along_y(z: hl.Expr) -> hl.Expr:
        return hl.lerp(along_x(y / CELL, z), along_x(y / CELL + 1, z), hl.f32(y % CELL) / CELL)

    return hl.lerp(along_y(value / BIN), along_y(value / BIN + 1), hl.f32(value % BIN) / BIN)


def make_inputs(photo: np.ndarray) -> Arrays:
    return {"input": to_uint8(grey(photo) * 255)}


def expert_schedule(funcs: Handles) -> None:
    """Each strip makes its own part of the grid. A sum and its count are adjacent, so that one load fetches both."""
    z, lanes = hl.Var("z"), funcs.lanes()
    smoothed = starting_at_zero(funcs["smoothed"]).split(y, task, y, 34 * CELL, GUARD).parallel(task)
    smoothed.split(y, yi, y, CELL, GUARD).vectorize(x, lanes, GUARD)
    grid, brightness, columns, rows = funcs.matching("grid.*")
    compute_at([brightness], smoothed, task, lanes)
    compute_at([columns], rows, y, lanes)
    slide([rows], smoothed, lanes)
    grid.compute_at(brightness, y).vectorize(x, lanes, ROUND_UP)
    grid.update().reorder(c, *grid.rvars(), x).unroll(c).unroll(grid.rvars()[0])
    brightness.reorder(xi, x, z, c, y)
    rows.reorder_storage(c, z, x, y).reorder(c, xi, x, z, y).unroll(c)
    sliced = funcs["sliced"].compute_at(smoothed, y).reorder_storage(c, x, y)
    sliced.split(x, x, xi, CELL, ROUND_UP).reorder(c, xi, x).vectorize(c).unroll(xi)
    compute_at([funcs["input_clamped"].in_(sliced)], smoothed, y, funcs.lanes(8))


EXAMPLE = Example(
    "bilateral_grid",
    "Edge-preserving smoothing through a grid of local histograms",
    build,
    make_inputs,
    expert_schedule=expert_schedule,
)
