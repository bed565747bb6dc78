"""Unsharp masking: adds back the brightness detail that a Gaussian blur removes."""

import numpy as np
from numpy.typing import DTypeLike

from .example import DEFAULT_SIZE, Built, Draft, Example, Size
from .filters import gaussian_taps, separable
from .handles import Handles
from .idioms import compute_at, in_strips, slide, xi, yi
from .pixels import PixelFormat, c, x, y
from .samples import photo_input


def build(
    size: Size = DEFAULT_SIZE,
    scheduled: bool = True,
    *,
    sigma: float = 1.5,
    dtype: DTypeLike = np.uint8,
    channels: int = 3,
) -> Built:
    draft, pixels = Draft(), PixelFormat(dtype, channels)
    image = pixels.to_float(pixels.input(draft, "input", size))
    amount = draft.param("amount", 1.0)
    grey, detail = draft.stage("grey"), draft.stage("detail")
    grey[x, y] = pixels.luma(image)
    detail[x, y] = amount * (grey[x, y] - separable(draft, "blurred", grey, gaussian_taps(sigma))[x, y])
    # Every channel gets the same detail, so edges gain no colour fringes.
    sharpened = pixels.output(draft, "sharpened", image[x, y, c] + detail[x, y])
    return draft.finish({sharpened: pixels.extents(size)}, scheduled)


def expert_schedule(funcs: Handles) -> None:
    """The grey image slides down each strip, and the three channels share each vector of detail."""
    lanes = 2 * funcs.lanes()
    sharpened = in_strips(funcs["sharpened"], 144, funcs.lanes(8)).reorder(xi, c, x, yi).unroll(c)
    slide([funcs["grey"]], sharpened, lanes)
    compute_at([funcs["blurred_columns"]], sharpened, yi, lanes)


EXAMPLE = Example(
    "unsharp", "Sharpens a photograph with an unsharp mask", build, photo_input, expert_schedule=expert_schedule
)
