"""A fully connected layer in 8-bit integers: dot products in 32 bits, a bias, and rounding back to 8 bits.

The size is (units, batch). Each sample and each unit's weights are a row of DEPTH bytes.
"""

import halide as hl
import numpy as np

from .example import Arrays, Built, Draft, Example, Size
from .handles import Handles
from .idioms import task, xi, xo, yi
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


def expert_schedule(funcs: Handles) -> None:
    """Vectors run along the dot products, two bytes to each 32-bit lane, and a tile of them shares its loads."""
    quantized, dot, lanes = funcs["quantized"], funcs["dot"], funcs.lanes()
    for name in ("input", "weights"):
        funcs.inputs[name].dim(0).set_min(0).dim(1).set_stride(DEPTH)
    quantized.tile(x, y, xo, task, x, y, 4 * lanes, 32).split(y, y, yi, 2).reorder(x, yi, y, xo, task)
    quantized.vectorize(x).unroll(yi).parallel(task)

    step, lane, pair, u = hl.RVar("step"), hl.RVar("lane"), hl.RVar("pair"), hl.Var("u")
    by_lane = dot.update().split(dot.rvars()[0], step, lane, 2 * lanes).split(lane, lane, pair, 2).rfactor(lane, u)
    dot.compute_at(quantized, y).vectorize(x)
    dot.update().split(x, x, xi, 4).reorder(lane, xi, y, x).atomic().vectorize(lane).vectorize(xi).unroll(y)
    by_lane.compute_at(dot, x).reorder_storage(u, x, y).vectorize(u).unroll(x).unroll(y)
    # A vectorized pair of products becomes one instruction, such as pmaddwd.
    by_lane.update().reorder(pair, u, x, y, step).atomic().vectorize(pair).vectorize(u).unroll(x).unroll(y)


EXAMPLE = Example(
    "quantized_dense",
    "A fully connected layer of 8-bit dot products",
    build,
    make_inputs,
    default_size=SIZE,
    expert_schedule=expert_schedule,
)
