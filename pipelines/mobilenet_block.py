"""The inverted residual block of MobileNetV2 (Sandler, Howard, Zhu, Zhmoginov and Chen, 2018), without biases.

A 1x1 layer widens the features, a 3x3 layer filters each channel alone, and a 1x1 layer narrows them again and adds
the input. Feature maps are indexed (c, x, y), and are zero outside the frame.
"""

import halide as hl
import numpy as np

from .example import Arrays, Built, Draft, Example, Size
from .handles import Handles
from .idioms import GUARD, ROUND_UP, ci, in_registers, task, xi, xo, yi, yo
from .pixels import c, x, y
from .samples import feature_map, random_weights

SIZE = (224, 224)
NARROW, WIDE = 32, 128


def build(size: Size = SIZE, scheduled: bool = True) -> Built:
    draft = Draft()
    features = draft.input("input", hl.Float(32), (NARROW, *size))
    expand = draft.input("expand_weights", hl.Float(32), (WIDE, NARROW))
    depthwise = draft.input("depthwise_weights", hl.Float(32), (WIDE, 3, 3))
    project = draft.input("project_weights", hl.Float(32), (NARROW, WIDE))

    columns, rows = features.dim(1).extent(), features.dim(2).extent()
    padded = hl.Func("padded")
    inside = (x >= 0) & (x < columns) & (y >= 0) & (y < rows)
    padded[c, x, y] = hl.select(inside, features[c, hl.clamp(x, 0, columns - 1), hl.clamp(y, 0, rows - 1)], 0.0)

    narrow, expanded = hl.RDom([(0, NARROW)], "narrow").x, draft.stage("expanded")
    expanded[c, x, y] = 0.0
    expanded[c, x, y] += expand[c, narrow] * padded[narrow, x, y]

    tap, filtered = hl.RDom([(0, 3), (0, 3)], "tap"), draft.stage("filtered")
    filtered[c, x, y] = 0.0
    filtered[c, x, y] += depthwise[c, tap.x, tap.y] * _relu6("expanded", expanded)[c, x + tap.x - 1, y + tap.y - 1]

    wide, projected = hl.RDom([(0, WIDE)], "wide").x, draft.stage("projected")
    projected[c, x, y] = 0.0
    projected[c, x, y] += project[c, wide] * _relu6("filtered", filtered)[wide, x, y]

    output = draft.stage("block")
    output[c, x, y] = features[c, x, y] + projected[c, x, y]
    return draft.finish({output.bound(c, 0, NARROW): (NARROW, *size)}, scheduled, vectorized="c")


def _relu6(name: str, features: hl.Func) -> hl.Func:
    activated = hl.Func(f"{name}_activated")
    activated[c, x, y] = hl.clamp(features[c, x, y], 0.0, 6.0)
    return activated


def make_inputs(photo: np.ndarray) -> Arrays:
    return {
        "input": 4 * feature_map(photo, NARROW),
        "expand_weights": random_weights((NARROW, WIDE), NARROW, seed=1),
        "depthwise_weights": random_weights((3, 3, WIDE), 9, seed=2),
        "project_weights": random_weights((WIDE, NARROW), WIDE, seed=3),
    }


def expert_schedule(funcs: Handles) -> None:
    """The wide features slide down each tile, and each of the three layers sums in registers."""
    block, lanes, columns = funcs["block"], funcs.lanes(), 4
    for name, stride in (("expand", WIDE), ("depthwise", WIDE), ("project", NARROW)):
        funcs.inputs[f"{name}_weights"].dim(0).set_min(0).dim(1).set_stride(stride)

    def layer(result: hl.Func, summed: hl.Func, vectors: int, unrolled: int, tail: hl.TailStrategy) -> None:
        result.tile(c, x, ci, xi, vectors * lanes, columns, tail).vectorize(ci, lanes).unroll(ci).unroll(xi)
        summed.compute_at(result, c).bound_storage(x, columns)
        in_registers(summed, c, x, lanes, vectors, columns).unroll(summed.rvars()[0], unrolled)

    block.tile(x, y, xo, yo, x, yi, 56, 56).fuse(xo, yo, task).parallel(task)
    layer(block, funcs["projected"], 2, 2, GUARD)
    layer(funcs["filtered_activated"].compute_at(block, x), funcs["filtered"], 1, 3, ROUND_UP)
    wide = funcs["expanded_activated"].store_at(block, task).compute_at(block, yi)
    layer(wide, funcs["expanded"], 2, 2, ROUND_UP)
    funcs["padded"].compute_at(wide, x).vectorize(c, lanes).unroll(c)


EXAMPLE = Example(
    "mobilenet_block",
    "A MobileNetV2 block: 1x1, depthwise 3x3 and 1x1 layers",
    build,
    make_inputs,
    default_size=SIZE,
    expert_schedule=expert_schedule,
)
