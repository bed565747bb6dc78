"""Tone mapping by fast local Laplacian filtering (Aubry, Paris, Hasinoff, Kautz and Durand, 2014).

Brightness is remapped around each of a few reference values. Every band of the result is then taken from the two
remapped copies whose references are nearest the local brightness.
"""

import halide as hl
import numpy as np
from numpy.typing import DTypeLike

from .example import DEFAULT_SIZE, Built, Draft, Example, Size, require_at_least
from .handles import Handles
from .idioms import GUARD, compute_at, in_strips, slide, starting_at_zero, stored_in_strips, xi, yi
from .pixels import PixelFormat, c, x, y
from .pyramids import collapse, gaussian_pyramid, laplacian_pyramid
from .samples import photo_input

# Differences in brightness below about this much count as detail, and larger ones as edges.
DETAIL_SIGMA = 0.125
# Keeps the gain of nearly black pixels in check.
BLACK_FLOOR = 1 / 32
# Areas that are darker than this are shadows, and the others are highlights.
PIVOT = 0.625


def build(
    size: Size = DEFAULT_SIZE,
    scheduled: bool = True,
    *,
    levels: int = 6,
    references: int = 8,
    relit: bool = False,
    dtype: DTypeLike = np.uint8,
    channels: int = 3,
) -> Built:
    require_at_least(2, levels=levels, references=references)
    draft, pixels = Draft(), PixelFormat(dtype, channels)
    image = pixels.to_float(pixels.input(draft, "input", size))
    grey = draft.stage("grey")
    grey[x, y] = pixels.luma(image)
    guides = gaussian_pyramid(draft, "guide", grey, levels)
    candidates = laplacian_pyramid(draft, "remapped", _remap(draft, grey, references), levels)

    bands = [draft.stage(f"band_{level}", level) for level in range(levels - 1)]
    for level, band in enumerate(bands):
        position = guides[level][x, y] * (references - 1)
        below = hl.clamp(hl.i32(position), 0, references - 2)
        band[x, y] = hl.lerp(candidates[level][x, y, below], candidates[level][x, y, below + 1], position - below)

    lighting = _relight(draft, guides[-1]) if relit else guides[-1]
    gain = draft.stage("gain")
    gain[x, y] = (collapse(draft, "collapsed", [*bands, lighting])[x, y] + BLACK_FLOOR) / (grey[x, y] + BLACK_FLOOR)
    mapped = pixels.output(draft, "tone_mapped", (image[x, y, c] + BLACK_FLOOR) * gain[x, y] - BLACK_FLOOR)
    return draft.finish({mapped: pixels.extents(size)}, scheduled)


def _remap(draft: Draft, grey: hl.Func, references: int) -> hl.Func:
    """Scales small differences from each reference by `detail`, and large ones by `contrast`."""
    detail, contrast = draft.param("detail", 1.5), draft.param("contrast", 0.75)
    index, remapped = hl.Var("reference"), draft.stage("remapped")
    reference = hl.f32(index) / (references - 1)
    difference = grey[x, y] - reference
    nearness = hl.exp(difference * difference * (-0.5 / DETAIL_SIGMA**2))
    remapped[x, y, index] = reference + difference * hl.lerp(contrast, detail, nearness)
    return remapped


def _relight(draft: Draft, lighting: hl.Func) -> hl.Func:
    """Draws the coarsest level towards PIVOT. Black and white stay, and up to `shadows` = 1 the curve always rises."""
    relit, level = hl.Func("relit"), lighting[x, y]
    relit[x, y] = level + draft.param("shadows", 0.5) * 3 * level * (1 - level) * (PIVOT - level)
    return relit


def expert_schedule(funcs: Handles) -> None:
    """The remapped images slide into their first halving. The finest band remaps the two that it needs again."""
    lanes, reference = funcs.lanes(), hl.Var("reference")
    output = in_strips(starting_at_zero(funcs["tone_mapped"]), 64, 2 * lanes, GUARD).reorder(xi, c, x, yi).unroll(c)
    stored_in_strips(funcs["grey"], 32, 2 * lanes)
    for short, halved in zip(
        funcs.matching(r".*_\d+_short"), funcs.matching(r"(guide|remapped_gaussian)_\d+"), strict=True
    ):
        stored_in_strips(halved, 32, lanes)
        compute_at([short], halved, yi, lanes)
    first = funcs["remapped_gaussian_1"]
    slide([funcs["remapped"].in_(funcs["remapped_gaussian_1_short"])], first, 2 * lanes, reference)
    compute_at([funcs["gain"].align_bounds(x, 2)], output, yi, lanes)
    compute_at([funcs["remapped_gaussian_1_doubled_tall"]], output, yi, lanes)
    finest, *coarser = reversed(funcs.matching(r"collapsed_[1-9]"))
    slide([finest.align_bounds(x, 2)], output, lanes)
    for level in coarser:
        stored_in_strips(level.align_bounds(x, 2), 16, lanes)


EXAMPLE = Example(
    "local_laplacian", "Tone mapping by local Laplacian filtering", build, photo_input, expert_schedule=expert_schedule
)
