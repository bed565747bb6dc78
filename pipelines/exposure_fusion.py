"""Exposure fusion (Mertens, Kautz and Van Reeth, 2007).

Each frame is weighted by contrast, saturation and closeness to mid-grey, and the frames are blended band by band in a
Laplacian pyramid, so that the weights leave no seams.
"""

import halide as hl
import numpy as np
from numpy.typing import DTypeLike

from .example import DEFAULT_SIZE, Arrays, Built, Draft, Example, Size, require_at_least
from .handles import Handles
from .idioms import GUARD, compute_at, starting_at_zero, task, vectorized, xi, xo, yi
from .pixels import PixelFormat, c, total, x, y
from .pyramids import collapse, gaussian_pyramid, laplacian_pyramid
from .samples import planar, to_uint8

EXPOSURE_SIGMA = 0.2
# Added to contrast and saturation, so that a flat or grey patch is still judged by its exposure.
MEASURE_FLOOR = 1 / 1024


def build(
    size: Size = DEFAULT_SIZE,
    scheduled: bool = True,
    *,
    frames: int = 3,
    levels: int = 5,
    running_sum: bool = False,
    dtype: DTypeLike = np.uint8,
    channels: int = 3,
) -> Built:
    """Each frame is a branch of its own up to the blend or, with `running_sum`, is added to the frames before it."""
    require_at_least(1, frames=frames, levels=levels)
    draft, pixels = Draft(), PixelFormat(dtype, channels)
    inputs = [pixels.input(draft, f"frame{index}", size) for index in range(frames)]
    images = {image.name(): pixels.to_float(image) for image in inputs}
    qualities = {name: _quality(draft, name, image, pixels) for name, image in images.items()}
    quality_sum = draft.stage("quality_sum")
    quality_sum[x, y] = total([quality[x, y] for quality in qualities.values()])

    shares: list[dict[str, hl.Expr]] = [{} for _ in range(levels)]
    for name, image in images.items():
        weight = draft.stage(f"{name}_weight_0")
        weight[x, y] = qualities[name][x, y] / quality_sum[x, y]
        weights = gaussian_pyramid(draft, f"{name}_weight", weight, levels)
        for level, band in enumerate(laplacian_pyramid(draft, name, image, levels)):
            shares[level][name] = weights[level][x, y] * band[x, y, c]
    blend = [_blend(draft, level, shares[level], running_sum) for level in range(levels)]
    fused = pixels.output(draft, "fused", collapse(draft, "collapsed", blend)[x, y, c])
    return draft.finish({fused: pixels.extents(size)}, scheduled)


def _quality(draft: Draft, name: str, image: hl.Func, pixels: PixelFormat) -> hl.Func:
    grey, quality = draft.stage(f"{name}_grey"), draft.stage(f"{name}_quality")
    grey[x, y] = pixels.luma(image)
    contrast = hl.abs(grey[x - 1, y] + grey[x + 1, y] + grey[x, y - 1] + grey[x, y + 1] - 4 * grey[x, y])
    values = [image[x, y, channel] for channel in range(pixels.channels)]
    mean = total(values) / len(values)
    saturation = hl.sqrt(total([(value - mean) * (value - mean) for value in values]) / len(values))
    # Scaled to three channels, so that a grey frame is judged as its RGB copy would be.
    distance = total([(value - 0.5) * (value - 0.5) for value in values]) * (3 / len(values))
    exposure = hl.exp(distance * hl.f32(-0.5 / EXPOSURE_SIGMA**2))
    quality[x, y] = (contrast + MEASURE_FLOOR) * (saturation + MEASURE_FLOOR) * exposure
    return quality


def _blend(draft: Draft, level: int, shares: dict[str, hl.Expr], running_sum: bool) -> hl.Func:
    """Returns the sum of the frames' weighted bands."""
    terms: list[hl.Expr] = []
    for name, share in shares.items():
        stage = draft.stage(f"{name}_weighted_{level}", level)
        stage[x, y, c] = total([*terms, share]) if running_sum else share
        terms = [stage[x, y, c]] if running_sum else [*terms, stage[x, y, c]]
    if running_sum:
        return stage
    blended = draft.stage(f"blended_{level}", level)
    blended[x, y, c] = total(terms)
    return blended


def make_inputs(photo: np.ndarray) -> Arrays:
    """Returns the photograph two stops under, as it is, and two stops over."""
    gains = [np.float32(2 ** (stops / 2.2)) for stops in (-2, 0, 2)]
    return {f"frame{index}": to_uint8(planar(photo) * gain) for index, gain in enumerate(gains)}


def expert_schedule(funcs: Handles) -> None:
    """Each tile builds and collapses its own pyramids, in buffers that its task reuses."""
    lanes = funcs.lanes()
    fused = starting_at_zero(funcs["fused"])
    stored = funcs.matching(r"frame\d+_(quality|(weight|gaussian)_[1-9])|collapsed_[1-9]")
    fused.tile(x, y, xo, task, x, yi, 640, 272, GUARD).split(x, x, xi, 2 * lanes, GUARD).reorder(xi, x, c, yi, xo, task)
    compute_at([stage.hoist_storage(fused, task) for stage in stored], fused, xo, lanes)
    fused.vectorize(xi).parallel(task).never_partition([yi, xo, task])
    for short in funcs.matching(r".*_short"):
        compute_at([short], funcs[funcs.name_of(short).removesuffix("_short")], y, lanes)

    def window(producer: hl.Func, consumer: hl.Func, within: hl.Var) -> None:
        vectorized(producer.store_at(consumer, within).compute_at(consumer, y), 2 * lanes)

    for frame in map("frame{}".format, range(len(funcs.inputs))):
        weight, image = funcs[f"{frame}_weight_0"], funcs[f"{frame}_float"]
        window(funcs[f"{frame}_grey"], funcs[f"{frame}_quality"], hl.Var.outermost())
        window(weight.in_(funcs[f"{frame}_weight_1_short"]), funcs[f"{frame}_weight_1"], hl.Var.outermost())
        window(image.in_(funcs[f"{frame}_gaussian_1_short"]), funcs[f"{frame}_gaussian_1"], c)
        compute_at([weight.in_(funcs[f"{frame}_weighted_0"])], fused, yi, lanes)
    compute_at(funcs.matching(r".*_1_doubled_tall"), fused, c, lanes)
    compute_at(funcs.matching(r".*_2_doubled_tall"), funcs["collapsed_1"], y, lanes)
    for level in funcs.matching(r"collapsed_[1-9]"):
        level.align_bounds(x, 2)


EXAMPLE = Example(
    "exposure_fusion",
    "Blends three exposures through Laplacian pyramids",
    build,
    make_inputs,
    expert_schedule=expert_schedule,
)
