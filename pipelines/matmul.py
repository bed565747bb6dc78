"""The product of two float32 matrices. The size is (columns, rows) of the result, and the right factor is square."""

import halide as hl
import numpy as np

from .example import Arrays, Built, Draft, Example, Size
from .handles import Handles
from .idioms import GUARD, in_registers, in_strips, task, yi
from .pixels import x, y
from .samples import grey, random_weights

SIZE = (1024, 1024)


def build(size: Size = SIZE, scheduled: bool = True) -> Built:
    draft = Draft()
    left, right = draft.input("left", hl.Float(32), size), draft.input("right", hl.Float(32), (size[0], size[0]))
    k, product = hl.RDom([(0, left.width())], "k").x, draft.stage("product")
    product[x, y] = 0.0
    product[x, y] += left[k, y] * right[x, k]
    return draft.finish({product: size}, scheduled)


def make_inputs(photo: np.ndarray) -> Arrays:
    width = photo.shape[1]
    return {"left": grey(photo), "right": random_weights((width, width), width, seed=0)}


def expert_schedule(funcs: Handles) -> None:
    """Each task packs a panel of columns of the right factor, and runs a tile of accumulators down it."""
    product, lanes = funcs["product"], funcs.lanes()
    columns, rows = 2 * lanes, 6
    in_strips(product, 32, lanes)
    # An output cannot live in registers, so rfactor moves the whole sum into a Func that can.
    tile = product.update().rfactor([])
    update = product.update().split(x, task, x, columns, GUARD)
    update.split(y, y, yi, rows, hl.TailStrategy.ShiftInwardsAndBlend)
    update.reorder(x, yi, y, task).vectorize(x, lanes).unroll(x).unroll(yi).parallel(task)
    tile.compute_at(product, y).bound_storage(x, columns)
    in_registers(tile, x, y, lanes, 2, rows).unroll(tile.rvars()[0], 4)
    panel = funcs.inputs["right"].in_().compute_at(product, task)
    panel.bound_storage(panel.args()[0], columns).vectorize(panel.args()[0], lanes, GUARD)


EXAMPLE = Example(
    "matmul",
    "The product of two float32 matrices",
    build,
    make_inputs,
    default_size=SIZE,
    expert_schedule=expert_schedule,
)
