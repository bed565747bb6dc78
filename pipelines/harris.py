"""The corner response of Harris and Stephens (1988): det(M) - k trace(M)^2 of the structure tensor M."""

import halide as hl
import numpy as np
from numpy.typing import DTypeLike

from .example import DEFAULT_SIZE, Built, Draft, Example, Size
from .filters import box_taps, sobel, structure_tensor
from .handles import Handles
from .idioms import compute_at, in_strips, share_loop, slide, yi
from .pixels import PixelFormat, c, x, y
from .samples import photo_input


def build(
    size: Size = DEFAULT_SIZE,
    scheduled: bool = True,
    *,
    marked: bool = False,
    dtype: DTypeLike = np.uint8,
    channels: int = 3,
) -> Built:
    """The output is the float response or, if `marked`, the photograph with a dot on each corner."""
    draft, pixels = Draft(), PixelFormat(dtype, channels)
    image = pixels.to_float(pixels.input(draft, "input", size))
    grey, response = draft.stage("grey"), draft.stage("response")
    grey[x, y] = pixels.luma(image)
    xx, xy, yy = structure_tensor(draft, *sobel(draft, grey), box_taps(3))
    response[x, y] = xx * yy - xy * xy - draft.param("k", 0.04) * (xx + yy) * (xx + yy)
    if not marked:
        return draft.finish({response: size}, scheduled)

    corner = draft.stage("corner")
    is_peak = response[x, y] >= _window_maximum(draft, "strongest", response)[x, y]
    corner[x, y] = hl.u8(is_peak & (response[x, y] > draft.param("threshold", 1e-5)))
    is_dot = _window_maximum(draft, "dot", corner)[x, y] > 0
    red = hl.f32(c == 0)
    picture = pixels.output(draft, "marked", hl.select(is_dot, red, image[x, y, c]))
    return draft.finish({picture: pixels.extents(size)}, scheduled)


def _window_maximum(draft: Draft, name: str, image: hl.Func) -> hl.Func:
    columns, window = draft.stage(f"{name}_columns"), draft.stage(name)
    columns[x, y] = hl.max(*(image[x, y + at] for at in range(-2, 3)))
    window[x, y] = hl.max(*(columns[x + at, y] for at in range(-2, 3)))
    return window


def expert_schedule(funcs: Handles) -> None:
    """The grey image and its slopes slide down each strip. Stages that read the same values share a loop."""
    lanes = 2 * funcs.lanes()
    response = in_strips(funcs["response"], 64, lanes)
    slopes, columns = funcs.matching("slope_."), funcs.matching("tensor_.._columns")
    slide([funcs["grey"], *slopes], response, lanes)
    compute_at(columns, response, yi, lanes)
    share_loop(slopes)
    share_loop(columns)


EXAMPLE = Example("harris", "The Harris corner response", build, photo_input, expert_schedule=expert_schedule)
