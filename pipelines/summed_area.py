"""The summed-area table of an 8-bit grey image (Crow, 1984): a scan along the rows, then one down the columns.

The sums are 32 bits wide and wrap around, which leaves the differences between them right.
"""

import halide as hl
import numpy as np

from .example import Arrays, Built, Draft, Example, Size
from .handles import Handles
from .idioms import GUARD, in_strips, task, yi
from .pixels import x, y
from .samples import grey, to_uint8

SIZE = (3840, 2160)


def build(size: Size = SIZE, scheduled: bool = True) -> Built:
    draft = Draft()
    image = draft.input("input", hl.UInt(8), size)
    column, row = hl.RDom([(1, image.width() - 1)], "column").x, hl.RDom([(1, image.height() - 1)], "row").x
    row_sums, table = draft.stage("row_sums"), draft.stage("table")
    row_sums[x, y] = hl.u32(image[x, y])
    row_sums[column, y] += row_sums[column - 1, y]
    table[x, y] = row_sums[x, y]
    table[x, row] += table[x, row - 1]
    return draft.finish({table: size}, scheduled)


def make_inputs(photo: np.ndarray) -> Arrays:
    return {"input": to_uint8(grey(photo) * 255)}


def expert_schedule(funcs: Handles) -> None:
    """Each row is scanned while it is in the cache, and then threads scan wide strips of columns."""
    table, rows, lanes = funcs["table"], funcs["row_sums"], funcs.lanes()
    in_strips(table, 32, lanes)
    rows.compute_at(table, yi).vectorize(x, lanes).update().unroll(rows.rvars()[0], 8)
    update = table.update().split(x, task, x, 960, GUARD).reorder(x, *table.rvars(), task)
    update.vectorize(x, lanes, GUARD).parallel(task)


EXAMPLE = Example(
    "summed_area",
    "A summed-area table, from a scan along each axis",
    build,
    make_inputs,
    default_size=SIZE,
    expert_schedule=expert_schedule,
)
