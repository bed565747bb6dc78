"""Adds a soft glow to an 8-bit RGB image: its bright parts are blurred and screened over it, in integers.

The image is indexed (c, x, y), which is what Halide makes of an H x W x 3 array.
"""

import halide as hl
import numpy as np

from .example import DEFAULT_SIZE, Arrays, Built, Draft, Example, Size
from .handles import Handles
from .idioms import GUARD, ROUND_UP, task, yi
from .pixels import c, total, x, y

TAPS = {-2: 1, -1: 4, 0: 6, 1: 4, 2: 1}
THRESHOLD = 96


def build(size: Size = DEFAULT_SIZE, scheduled: bool = True) -> Built:
    draft = Draft()
    source = draft.input("input", hl.UInt(8), (3, *size))
    source.dim(0).set_bounds(0, 3).dim(1).set_stride(3)
    image, bright = hl.BoundaryConditions.repeat_edge(source), hl.Func("bright")
    bright[c, x, y] = hl.u16(hl.max(image[c, x, y], THRESHOLD) - THRESHOLD)

    columns, glow, lit = draft.stage("glow_columns"), draft.stage("glow"), draft.stage("lit")
    columns[c, x, y] = total([tap * bright[c, x, y + at] for at, tap in TAPS.items()])
    glow[c, x, y] = total([tap * columns[c, x + at, y] for at, tap in TAPS.items()]) / 256
    lit[c, x, y] = source[c, x, y] + hl.u8(glow[c, x, y] * hl.u16(255 - source[c, x, y]) / 256)
    lit.output_buffer().dim(1).set_stride(3)
    return draft.finish({lit.bound(c, 0, 3): (3, *size)}, scheduled)


def make_inputs(photo: np.ndarray) -> Arrays:
    return {"input": photo.copy()}


def expert_schedule(funcs: Handles) -> None:
    """No stage mixes the channels, so vectors run over channels and columns at once, and nothing is deinterleaved."""
    lit, lanes = funcs["lit"], funcs.lanes(16)
    lit.split(y, task, yi, 64, GUARD).parallel(task).vectorize(c).vectorize(x, lanes)
    bright = funcs["bright"].store_at(lit, task).compute_at(lit, yi)
    for func in (bright, funcs["glow_columns"].compute_at(lit, yi)):
        func.bound(c, 0, 3).vectorize(c).vectorize(x, lanes, ROUND_UP)


EXAMPLE = Example(
    "interleaved_glow",
    "A soft glow on 8-bit RGB that is indexed (c, x, y)",
    build,
    make_inputs,
    expert_schedule=expert_schedule,
)
