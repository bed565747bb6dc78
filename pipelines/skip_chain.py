"""A chain with skip connections, shaped like a U-Net of one channel and one resolution.

Each skip is a tone curve of the input. It feeds the chain on the way in and gates it on the way out, so no order can
keep the skips from all being alive at the turn. Computing each twice can.
"""

import halide as hl
import numpy as np

from .example import DEFAULT_SIZE, Arrays, Built, Draft, Example, Size, require_at_least
from .handles import Handles
from .idioms import in_tiles, slide
from .pixels import repeat_edges, x, y
from .samples import grey


def build(size: Size = DEFAULT_SIZE, scheduled: bool = True, *, skips: int = 8) -> Built:
    require_at_least(1, skips=skips)
    draft = Draft()
    chain = image = repeat_edges(draft.input("input", hl.Float(32), size))
    curves = [draft.stage(f"skip_{index}") for index in range(skips)]
    for index, skip in enumerate(curves):
        skip[x, y] = image[x, y] * (1 + (1 - image[x, y]) * ((index + 1) / 16))
        chain, smooth = draft.stage(f"inward_{index}"), _smooth(chain)
        chain[x, y] = (smooth + skip[x, y]) / 2
    for index, skip in reversed(list(enumerate(curves))):
        chain, smooth = draft.stage(f"outward_{index}"), _smooth(chain)
        chain[x, y] = smooth + (skip[x, y] - smooth) * skip[x, y] / 2
    return draft.finish({chain: size}, scheduled)


def _smooth(image: hl.Func) -> hl.Expr:
    return image[x, y] / 2 + (image[x - 1, y] + image[x + 1, y] + image[x, y - 1] + image[x, y + 1]) / 8


def make_inputs(photo: np.ndarray) -> Arrays:
    return {"input": grey(photo)}


def expert_schedule(funcs: Handles) -> None:
    """The chain slides down each tile. The skips are inline, since a tone curve costs less than a buffer."""
    *earlier, last = funcs.matching(r"(in|out)ward_\d+")
    lanes = 2 * funcs.lanes()
    slide([funcs["input_clamped"], *earlier], in_tiles(last, 640, 270, lanes), lanes)


EXAMPLE = Example(
    "skip_chain",
    "A chain with eight cheap skip connections, each read early and late",
    build,
    make_inputs,
    expert_schedule=expert_schedule,
)
