"""Fills the transparent parts of an RGBA image from ever coarser averages of the rest (pull-push)."""

import halide as hl
import numpy as np

from .example import DEFAULT_SIZE, Arrays, Built, Draft, Example, Size, require_at_least
from .handles import Handles
from .idioms import GUARD, compute_at, in_strips, slide, starting_at_zero, stored_in_strips, xi, yi
from .pixels import RGB8, c, x, y
from .pyramids import doubled, gaussian_pyramid
from .samples import planar

ALPHA = 3
# A hole too wide for the coarsest level comes out black.
LEAST_COVER = 2**-20


def build(size: Size = DEFAULT_SIZE, scheduled: bool = True, *, levels: int = 6) -> Built:
    require_at_least(1, levels=levels)
    draft = Draft()
    image = RGB8.to_float(draft.input("input", hl.UInt(8), (*size, 4)))
    premultiplied = draft.stage("premultiplied")
    premultiplied[x, y, c] = hl.select(c == ALPHA, 1.0, image[x, y, c]) * image[x, y, ALPHA]
    known = gaussian_pyramid(draft, "known", premultiplied, levels)

    filled = known[-1]
    for level in reversed(range(levels - 1)):
        coarse = doubled(f"filled_{level + 1}_doubled", filled)
        filled = draft.stage(f"filled_{level}", level)
        filled[x, y, c] = known[level][x, y, c] + (1 - known[level][x, y, ALPHA]) * coarse[x, y, c]
    output = RGB8.output(draft, "interpolated", filled[x, y, c] / hl.max(filled[x, y, ALPHA], LEAST_COVER))
    return draft.finish({output: RGB8.extents(size)}, scheduled)


def make_inputs(photo: np.ndarray) -> Arrays:
    """Returns the photograph with a random 70% of its pixels removed."""
    kept = np.random.default_rng(0).random(photo.shape[:2]) < 0.3
    kept[0, 0] = True
    opaque = np.dstack([photo, np.full(kept.shape, 255, np.uint8)])
    return {"input": planar(opaque) * kept}


def expert_schedule(funcs: Handles) -> None:
    """The two finest levels are filled as each strip needs them. Only the halvings and the coarse levels are stored."""
    lanes = funcs.lanes()
    output = in_strips(starting_at_zero(funcs["interpolated"]), 64, 2 * lanes, GUARD).reorder(xi, c, x, yi).unroll(c)
    for level, (short, known) in enumerate(
        zip(funcs.matching(r"known_\d+_short"), funcs.matching(r"known_\d+"), strict=True), 1
    ):
        stored_in_strips(known, 32, lanes).reorder(xi, x, c, yi)
        compute_at([short], known, yi, lanes)
        if level == 1:
            fine = funcs["premultiplied"].in_(short)
            slide([fine], known, 2 * lanes)
            fine.reorder(xi, c, x, y).unroll(c)
    for level, tall in enumerate(reversed(funcs.matching(r"filled_\d+_doubled_tall"))):
        filled = funcs[f"filled_{level}"]
        if level == 0:
            compute_at([tall], output, yi, lanes)
            continue
        if level == 1:
            slide([filled], output, lanes)
        else:
            stored_in_strips(filled, 16, lanes)
        compute_at([tall], filled.align_bounds(x, 2), y if level == 1 else yi, lanes)


EXAMPLE = Example(
    "interpolate",
    "Fills missing pixels from a pyramid of the known ones",
    build,
    make_inputs,
    expert_schedule=expert_schedule,
)
