"""One head of scaled dot-product attention (Vaswani and others, 2017): softmax(Q K^T / sqrt(DEPTH)) V.

The size is (keys, queries). Each query, key and value is a row of DEPTH numbers, and y counts the queries.
"""

import halide as hl
import numpy as np

from .example import Arrays, Built, Draft, Example, Size
from .handles import Handles
from .idioms import in_registers, task, xi, yi
from .pixels import x, y
from .samples import feature_map, random_weights

SIZE = (2048, 2048)
DEPTH = 64


def build(size: Size = SIZE, scheduled: bool = True) -> Built:
    draft = Draft()
    queries = draft.input("queries", hl.Float(32), (DEPTH, size[1]))
    keys, values = (draft.input(name, hl.Float(32), (DEPTH, size[0])) for name in ("keys", "values"))
    depth, key = hl.RDom([(0, DEPTH)], "depth").x, hl.RDom([(0, keys.height())], "key").x

    score, highest = draft.stage("score"), draft.stage("highest")
    score[x, y] = 0.0
    score[x, y] += queries[depth, y] * keys[depth, x]
    highest[y] = hl.Float(32).min()
    highest[y] = hl.max(highest[y], score[key, y])

    weight, weight_sum = draft.stage("weight"), draft.stage("weight_sum")
    weight[x, y] = hl.exp((score[x, y] - highest[y]) * DEPTH**-0.5)
    weight_sum[y] = 0.0
    weight_sum[y] += weight[key, y]

    mixed, attended = draft.stage("mixed"), draft.stage("attended")
    mixed[x, y] = 0.0
    mixed[x, y] += weight[key, y] * values[x, key]
    attended[x, y] = mixed[x, y] / weight_sum[y]
    return draft.finish({attended.bound(x, 0, DEPTH): (DEPTH, size[1])}, scheduled)


def make_inputs(photo: np.ndarray) -> Arrays:
    """Makes a query of each pixel in the first column, and a key of each pixel in the first row."""
    return {
        "queries": feature_map(photo[:, 0], DEPTH),
        "keys": feature_map(photo[0], DEPTH),
        "values": random_weights((photo.shape[1], DEPTH), 1, seed=1),
    }


def expert_schedule(funcs: Handles) -> None:
    """Each task takes a few queries, one in each vector lane, so that the softmax needs no sum across lanes."""
    attended, lanes = funcs["attended"], funcs.lanes()
    for name in ("keys", "values"):
        funcs.inputs[name].dim(0).set_min(0).dim(1).set_stride(DEPTH)
    attended.split(y, task, y, 3 * lanes).tile(x, y, xi, yi, 2 * lanes, 6).reorder(xi, yi, y, x, task).parallel(task)
    attended.vectorize(xi, lanes).unroll(xi).unroll(yi)
    in_registers(funcs["mixed"].compute_at(attended, y), x, y, lanes, 2, 6)

    scores = funcs["score"].in_().compute_at(attended, task).reorder_storage(y, x)
    scores.split(x, x, xi, 4).reorder(y, xi, x).vectorize(y, lanes).unroll(y).unroll(xi)
    in_registers(funcs["score"].compute_at(scores, x).reorder_storage(y, x), y, x, lanes, 3, 4)
    transposed = funcs.inputs["queries"].in_().compute_at(attended, task)
    transposed.reorder_storage(*reversed(transposed.args()))

    funcs["weight"].compute_at(attended, task).reorder_storage(y, x).reorder(y, x).vectorize(y)
    for name in ("highest", "weight_sum"):
        funcs[name].compute_at(attended, task).vectorize(y)
        funcs[name].update().reorder(y, *funcs[name].rvars()).vectorize(y)


EXAMPLE = Example(
    "attention",
    "One head of attention: two matrix products and a softmax",
    build,
    make_inputs,
    default_size=SIZE,
    expert_schedule=expert_schedule,
)
