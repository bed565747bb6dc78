"""A long chain of 3x3 integer stencils on a 12-bit grey image."""

import halide as hl
import numpy as np

from .example import DEFAULT_SIZE, Arrays, Built, Draft, Example, Size, require_at_least
from .handles import Handles
from .idioms import in_strips, slide
from .pixels import repeat_edges, total, x, y
from .samples import grey

# Sixteenths. The kernel does not separate, and takes a quarter turn at each stage so that the picture stays put.
KERNEL = np.array([[1, 3, 1], [2, 4, 1], [1, 2, 1]])


def build(size: Size = DEFAULT_SIZE, scheduled: bool = True, *, stages: int = 16) -> Built:
    require_at_least(1, stages=stages)
    draft = Draft()
    image = repeat_edges(draft.input("input", hl.UInt(16), size))
    for index in range(stages):
        taps = np.ndenumerate(np.rot90(KERNEL, index))
        terms = [int(tap) * image[x + column - 1, y + row - 1] for (row, column), tap in taps]
        image = draft.stage(f"stencil_{index}")
        # This rounds as (sum + 8) / 16 does. Halide's vectors and scalars disagree on that form if it overflows.
        image[x, y] = (total(terms) / 8 + 1) / 2
    return draft.finish({image: size}, scheduled)


def make_inputs(photo: np.ndarray) -> Arrays:
    return {"input": (grey(photo) * 4095).astype(np.uint16)}


def expert_schedule(funcs: Handles) -> None:
    """All the stages slide down each strip together."""
    *earlier, last = funcs.matching(r"stencil_\d+")
    lanes = 2 * funcs.lanes(16)
    slide([funcs["input_clamped"], *earlier], in_strips(last, 270, lanes), lanes)


EXAMPLE = Example(
    "stencil_chain", "Sixteen 3x3 stencils, one after another", build, make_inputs, expert_schedule=expert_schedule
)
