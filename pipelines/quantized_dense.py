"""A fully connected layer in 8-bit integers: dot products in 32 bits, a bias, and rounding back to 8 bits.

The size is (units, batch). Each sample and each unit's weights are a row of DEPTH bytes.
"""

import halide as hl
import numpy as np

from .example import Arrays, Built, Draft, Example, Size
from .pixels import x, y

SIZE = (1024, 1024)
DEPTH = 512
# A sum is divided by 2 ** SHIFT, and ZERO_POINT then stands for zero.
SHIFT, ZERO_POINT = 12, 128


def build(size: Size = SIZE, scheduled: bool = True) -> Built:
    draft = Draft()
    samples = draft.input("input", hl.UInt(8), (DEPTH, size[1]))
    weights = draft.input("weights", hl.Int(8), (DEPTH, size[0]))
    bias = draft.input("bias", hl.Int(32), size[:1])

    k = hl.RDom([(0, DEPTH)], "k").x
    dot, quantized = draft.stage("dot"), draft.stage("quantized")
    dot[x, y] = bias[x]
    dot[x, y] += hl.i32(samples[k, y]) * hl.i32(weights[k, x])
    quantized[x, y] = hl.u8_sat(((dot[x, y] + (1 << SHIFT - 1)) >> SHIFT) + ZERO_POINT)
    return draft.finish({quantized: size}, scheduled)


def make_inputs(photo: np.ndarray) -> Arrays:
    (batch, units), random = photo.shape[:2], np.random.default_rng(0)
    return {
        "input": np.resize(photo, (batch, DEPTH)),
        "weights": random.integers(-128, 128, (units, DEPTH), np.int8),
        "bias": random.integers(-(2**16), 2**16, units, np.int32),
    }


EXAMPLE = Example(
    "quantized_dense", "A fully connected layer of 8-bit dot products", build, make_inputs, default_size=SIZE
)
