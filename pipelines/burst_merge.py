"""Merges a burst of shaky, noisy grey frames: aligns each to the first by tiles, then averages where they agree."""

import halide as hl
import numpy as np

from .example import DEFAULT_SIZE, Arrays, Built, Draft, Example, Size, require_at_least
from .handles import Handles
from .idioms import GUARD, ROUND_UP, compute_at, in_strips, slide, starting_at_zero, task, yi
from .pixels import c, repeat_edges, total, x, y
from .samples import grey, with_noise

TILE = 16
REACH = 2
# A frame's weight falls from this to zero as its summed difference over 3x3 pixels rises to it.
FULL_WEIGHT = 384


def build(size: Size = DEFAULT_SIZE, scheduled: bool = True, *, frames: int = 4) -> Built:
    """The third dimension, c, counts frames."""
    require_at_least(2, frames=frames)
    draft = Draft()
    burst = repeat_edges(draft.input("burst", hl.UInt(8), (*size, frames)))
    aligned = _align(draft, burst)

    difference, columns, weight = draft.stage("difference"), draft.stage("difference_columns"), draft.stage("weight")
    difference[x, y, c] = hl.absd(aligned[x, y, c], burst[x, y, 0])
    columns[x, y, c] = total([hl.i16(difference[x, y + at, c]) for at in (-1, 0, 1)])
    weight[x, y, c] = hl.max(FULL_WEIGHT - total([columns[x + at, y, c] for at in (-1, 0, 1)]), 0)

    other = hl.RDom([(1, frames - 1)], "other").x
    sums, merged = draft.stage("sums"), draft.stage("merged")
    share = hl.i32(weight[x, y, other])
    sums[x, y] = (FULL_WEIGHT * hl.i32(burst[x, y, 0]), FULL_WEIGHT)
    sums[x, y] = (sums[x, y][0] + share * hl.i32(aligned[x, y, other]), sums[x, y][1] + share)
    merged[x, y] = hl.u8((sums[x, y][0] + sums[x, y][1] / 2) / sums[x, y][1])
    return draft.finish({merged: size}, scheduled)


def _align(draft: Draft, burst: hl.Func) -> hl.Func:
    """Moves each tile of each frame by the shift that best matches the first frame."""
    dx, dy = hl.Var("dx"), hl.Var("dy")
    mismatch, shift, aligned = draft.stage("mismatch"), draft.stage("shift"), draft.stage("aligned")
    tile = hl.RDom([(0, TILE)] * 2, "tile")
    column, row = x * TILE + tile.x, y * TILE + tile.y
    mismatch[x, y, dx, dy, c] = 0
    mismatch[x, y, dx, dy, c] += hl.i32(hl.absd(burst[column + dx, row + dy, c], burst[column, row, 0]))

    candidate = hl.RDom([(-REACH, 2 * REACH + 1)] * 2, "candidate")
    best = hl.argmin(mismatch[x, y, candidate.x, candidate.y, c], "least_mismatch")
    shift[x, y, c] = (best[0], best[1])
    shift_x, shift_y = (hl.clamp(shift[x / TILE, y / TILE, c][axis], -REACH, REACH) for axis in (0, 1))
    aligned[x, y, c] = burst[x + shift_x, y + shift_y, c]
    return aligned


def make_inputs(photo: np.ndarray) -> Arrays:
    frames = [np.roll(grey(photo) * 255, shift, axis=(0, 1)) for shift in ((0, 0), (1, -2), (-1, 1), (2, 0))]
    return {"burst": with_noise(np.stack(frames), deviation=10, seed=0)}


def expert_schedule(funcs: Handles) -> None:
    """One pass finds the shifts, summing a tile's differences across vector lanes. A second merges each strip."""
    lanes = funcs.lanes(16)
    merged = in_strips(starting_at_zero(funcs["merged"]), 64, lanes, GUARD)
    mismatch, shift, sums = funcs["mismatch"], funcs["shift"], funcs["sums"]
    shift.compute_root().parallel(y).reorder(x, c, y)
    compute_at([funcs["burst_clamped"].in_(mismatch)], shift, y, 2 * lanes)
    across, down = mismatch.rvars()
    mismatch.compute_at(shift, x)
    mismatch.update().atomic().vectorize(across).unroll(down)

    aligned = funcs["aligned"]
    compute_at([funcs["burst_clamped"].in_([aligned, funcs["difference"], sums])], merged, task, 2 * lanes)
    slide([aligned.align_bounds(x, TILE)], merged, TILE)
    slide([funcs["difference"]], merged, 2 * lanes)
    compute_at([funcs["difference_columns"]], merged, yi, lanes)
    compute_at([sums], merged, x, lanes)
    sums.update().vectorize(x, lanes, ROUND_UP).unroll(sums.rvars()[0])


EXAMPLE = Example(
    "burst_merge",
    "Aligns four noisy frames by tiles and merges them",
    build,
    make_inputs,
    expert_schedule=expert_schedule,
)
