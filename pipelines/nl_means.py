"""Non-local means (Buades, Coll and Morel, 2005): averages nearby pixels by how alike their surroundings are."""

import halide as hl
import numpy as np
from numpy.typing import DTypeLike

from .example import DEFAULT_SIZE, Arrays, Built, Draft, Example, Size, require_at_least
from .filters import box_taps, filter_along
from .handles import Handles
from .idioms import compute_at, xo, yo
from .pixels import PixelFormat, c, total, x, y
from .samples import planar, with_noise


def build(
    size: Size = DEFAULT_SIZE,
    scheduled: bool = True,
    *,
    search_radius: int = 2,
    patch_radius: int = 2,
    dtype: DTypeLike = np.uint8,
    channels: int = 3,
) -> Built:
    require_at_least(0, search_radius=search_radius, patch_radius=patch_radius)
    draft, pixels = Draft(), PixelFormat(dtype, channels)
    image = draft.keep(pixels.to_float(pixels.input(draft, "input", size)))
    strength = draft.param("strength", 0.08)
    dx, dy = hl.Var("dx"), hl.Var("dy")
    patch = box_taps(2 * patch_radius + 1)

    distance, columns, weight = draft.stage("distance"), draft.stage("distance_columns"), draft.stage("weight")
    gaps = [image[x, y, channel] - image[x + dx, y + dy, channel] for channel in range(channels)]
    distance[x, y, dx, dy] = total([gap * gap for gap in gaps]) / channels
    columns[x, y, dx, dy] = filter_along(distance, 1, patch)
    weight[x, y, dx, dy] = hl.exp(filter_along(columns, 0, patch) * (-1 / (strength * strength)))

    near = hl.RDom([(-search_radius, 2 * search_radius + 1)] * 2, "near")
    weighted, weight_sum = draft.stage("weighted_sum"), draft.stage("weight_sum")
    weighted[x, y, c] = 0.0
    weighted[x, y, c] += weight[x, y, near.x, near.y] * image[x + near.x, y + near.y, c]
    weight_sum[x, y] = 0.0
    weight_sum[x, y] += weight[x, y, near.x, near.y]
    denoised = pixels.output(draft, "denoised", weighted[x, y, c] / weight_sum[x, y])
    return draft.finish({denoised: pixels.extents(size)}, scheduled)


def make_inputs(photo: np.ndarray) -> Arrays:
    return {"input": with_noise(planar(photo), deviation=12, seed=0)}


def expert_schedule(funcs: Handles) -> None:
    """Each small tile takes one offset at a time, so that its distances and sums stay in the cache."""
    denoised, weighted, weights, lanes = funcs["denoised"], funcs["weighted_sum"], funcs["weight_sum"], funcs.lanes()
    denoised.tile(x, y, xo, yo, x, y, 128, 36).reorder(x, y, c, xo, yo).vectorize(x, 4 * lanes).parallel(yo)
    across, down = weighted.rvars()
    compute_at([funcs["input_float"], weighted, weights], denoised, xo, lanes)
    compute_at([funcs["distance"]], weighted, across, lanes)
    for func in (funcs["input_float"], weighted, weights, funcs["distance"]):
        func.hoist_storage(denoised, yo)
    weighted.update().reorder(c, x, y, across, down).unroll(c).vectorize(x, 2 * lanes)
    weights.update().reorder(x, y, across, down).vectorize(x, 2 * lanes).compute_with(weighted.update(), y)
    compute_at([funcs["distance_columns"]], weighted, y, lanes)
    # Several vectors at once hide the latency of exp.
    compute_at([funcs["weight"]], weighted, y, 4 * lanes)


EXAMPLE = Example("nl_means", "Denoising by non-local means", build, make_inputs, expert_schedule=expert_schedule)
