"""An exponential blur of any width at a fixed cost: a running average down, up, right and left."""

import halide as hl

from .example import DEFAULT_SIZE, Built, Draft, Example, Size
from .handles import Handles
from .idioms import GUARD, task, xi, yi
from .pixels import RGB8, c, x, y
from .samples import photo_input


def build(size: Size = DEFAULT_SIZE, scheduled: bool = True) -> Built:
    draft = Draft()
    source = RGB8.input(draft, "input", size)
    decay = draft.param("decay", 0.75)
    columns = _scan_both_ways(draft.stage("scanned_columns"), RGB8.to_float(source), 1, source.height(), decay)
    rows = _scan_both_ways(draft.stage("scanned_rows"), columns, 0, source.width(), decay)
    return draft.finish({RGB8.output(draft, "blurred", rows[x, y, c]): RGB8.extents(size)}, scheduled)


def _scan_both_ways(scan: hl.Func, image: hl.Func, axis: int, extent: hl.Expr, decay: hl.Param) -> hl.Func:
    def at(position: hl.Expr) -> tuple[hl.Expr, ...]:
        return (x, position, c) if axis else (position, y, c)

    step = hl.RDom([(1, extent - 1)], "step").x
    scan[x, y, c] = image[x, y, c]
    for here, previous in ((step, step - 1), (extent - 1 - step, extent - step)):
        scan[at(here)] = hl.lerp(scan[at(here)], scan[at(previous)], decay)
    return scan


def expert_schedule(funcs: Handles) -> None:
    """One channel is scanned at a time. Strips are transposed in blocks, so that the scans along x use vectors too."""
    blurred, columns, rows, lanes = funcs["blurred"], funcs["scanned_columns"], funcs["scanned_rows"], funcs.lanes()
    blurred.split(y, task, y, 4 * lanes).tile(x, y, xi, yi, 4 * lanes, lanes).reorder(xi, yi, y, x, task)
    blurred.vectorize(xi).parallel(task)
    columns.compute_at(blurred, c).vectorize(x, lanes).parallel(y, 32)
    rows.compute_at(blurred, task).reorder_storage(y, x, c).tile(y, x, yi, xi, lanes, lanes).vectorize(yi).unroll(xi)
    for index in (0, 1):
        scan = columns.update(index).split(x, task, x, 480, GUARD).reorder(x, *columns.rvars(index), task)
        scan.vectorize(x, lanes, GUARD).parallel(task)
        rows.update(index).reorder(y, *rows.rvars(index)).vectorize(y)
    columns.in_(rows).compute_at(rows, y).reorder_storage(y, x, c).vectorize(x).unroll(y)
    rows.in_(blurred).compute_at(blurred, y).reorder(y, x).vectorize(y).unroll(x)


EXAMPLE = Example("recursive_blur", "A wide blur from four scans", build, photo_input, expert_schedule=expert_schedule)
