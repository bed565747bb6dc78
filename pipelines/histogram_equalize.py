"""Histogram equalization: each brightness becomes its rank among all the pixels."""

import halide as hl

from .example import DEFAULT_SIZE, Built, Draft, Example, Size
from .handles import Handles
from .idioms import GUARD, compute_at, in_strips, task, xi, yi
from .pixels import RGB8, c, repeat_edges, total, x, y
from .samples import photo_input

LUMA_256THS = (77, 150, 29)


def build(size: Size = DEFAULT_SIZE, scheduled: bool = True) -> Built:
    draft, value = Draft(), hl.Var("value")
    source = RGB8.input(draft, "input", size)
    image, luma = repeat_edges(source), draft.stage("luma")
    luma[x, y] = hl.u8(total([weight * hl.u16(image[x, y, at]) for at, weight in enumerate(LUMA_256THS)]) / 256)

    # Rows are counted apart, so that they can be counted in parallel.
    column, row = hl.RDom([(0, source.width())], "column"), hl.RDom([(0, source.height())], "row")
    row_counts, counts = draft.stage("row_counts"), draft.stage("counts")
    row_counts[value, y] = 0
    row_counts[hl.i32(luma[column.x, y]), y] += 1
    counts[value] = 0
    counts[value] += row_counts[value, row.x]

    brighter = hl.RDom([(1, 255)], "brighter")
    cumulative, rank = draft.stage("cumulative"), draft.stage("rank")
    cumulative[value] = counts[value]
    cumulative[brighter.x] += cumulative[brighter.x - 1]
    rank[value] = hl.i16(hl.i64(cumulative[value]) * 255 / hl.i64(cumulative[255]))

    shift, equalized = draft.stage("shift"), draft.stage("equalized")
    shift[x, y] = rank[hl.i32(luma[x, y])] - hl.i16(luma[x, y])
    equalized[x, y, c] = hl.u8(hl.clamp(hl.i16(image[x, y, c]) + shift[x, y], 0, 255))
    return draft.finish({equalized.bound(c, 0, 3): RGB8.extents(size)}, scheduled)


def expert_schedule(funcs: Handles) -> None:
    """Rows are counted in parallel. Brightness is computed twice, since that is cheaper than storing it."""
    lanes, counts, rows = funcs.lanes(8), funcs["counts"], funcs["row_counts"]
    value = counts.args()[0]
    rows.compute_root().vectorize(value, lanes)
    rows.update().split(y, task, y, 16, GUARD).parallel(task).unroll(rows.rvars()[0], 4)
    compute_at([funcs["luma"].in_(rows)], rows, y, lanes)
    counts.compute_root().vectorize(value, lanes).update().reorder(value, *counts.rvars()).vectorize(value, lanes)
    funcs["cumulative"].compute_root()
    funcs["rank"].compute_root()
    in_strips(funcs["equalized"], 32, lanes).reorder(xi, c, x, yi).unroll(c)


EXAMPLE = Example(
    "histogram_equalize",
    "Spreads brightness evenly: a histogram, a scan and a lookup",
    build,
    photo_input,
    expert_schedule=expert_schedule,
)
