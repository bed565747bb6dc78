"""A dense 3x3 layer of a convolutional network, with a bias and a ReLU.

Feature maps are indexed (c, x, y), so channels are innermost. The input is already padded by one pixel on each side.
"""

import halide as hl
import numpy as np

from .example import Arrays, Built, Draft, Example, Size, require_at_least
from .handles import Handles
from .idioms import ci, in_registers, task, xi
from .pixels import c, x, y
from .samples import feature_map, random_weights

SIZE = (128, 128)
CHANNELS = 64


def build(size: Size = SIZE, scheduled: bool = True, *, channels: int = CHANNELS) -> Built:
    require_at_least(1, channels=channels)
    draft = Draft()
    features = draft.input("input", hl.Float(32), (channels, size[0] + 2, size[1] + 2))
    weights = draft.input("weights", hl.Float(32), (channels, channels, 3, 3))
    bias = draft.input("bias", hl.Float(32), (channels,))

    tap = hl.RDom([(0, channels), (0, 3), (0, 3)], "tap")
    convolved, activated = draft.stage("convolved"), draft.stage("activated")
    convolved[c, x, y] = bias[c]
    convolved[c, x, y] += weights[c, tap.x, tap.y, tap.z] * features[tap.x, x + tap.y, y + tap.z]
    activated[c, x, y] = hl.max(convolved[c, x, y], 0.0)
    return draft.finish({activated.bound(c, 0, channels): (channels, *size)}, scheduled, vectorized="c")


def make_inputs(photo: np.ndarray) -> Arrays:
    return {
        "input": np.pad(feature_map(photo, CHANNELS), [(1, 1), (1, 1), (0, 0)]),
        "weights": random_weights((3, 3, CHANNELS, CHANNELS), 9 * CHANNELS, seed=1),
        "bias": random_weights((CHANNELS,), 16, seed=2),
    }


def expert_schedule(funcs: Handles) -> None:
    """A tile of accumulators takes two vectors of output channels for five pixels."""
    activated, convolved, lanes = funcs["activated"], funcs["convolved"], funcs.lanes()
    funcs.inputs["input"].dim(0).set_min(0).dim(1).set_stride(CHANNELS)
    activated.tile(c, x, ci, xi, 2 * lanes, 5).split(y, task, y, 8)
    activated.reorder(ci, xi, x, y, c, task).vectorize(ci, lanes).unroll(ci).unroll(xi).parallel(task)
    in_registers(convolved.compute_at(activated, x), c, x, lanes, 2, 5).unroll(convolved.rvars()[0], 2)
    packed = funcs.inputs["weights"].in_().compute_at(activated, c)
    packed.vectorize(packed.args()[0], lanes)


EXAMPLE = Example(
    "conv_layer",
    "A 3x3 network layer of 64 channels, which are innermost",
    build,
    make_inputs,
    default_size=SIZE,
    expert_schedule=expert_schedule,
)
