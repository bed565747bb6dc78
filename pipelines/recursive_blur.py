"""An exponential blur of any width at a fixed cost: a running average down, up, right and left."""

import halide as hl

from .example import DEFAULT_SIZE, Built, Draft, Example, Size
from .handles import Handles
from .idioms import task, xi, yi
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
    """One channel is scanned at a time, by strips. Rows are stored transposed, so that their scans use vectors too."""
    blurred, columns, rows, lanes = funcs["blurred"], funcs["scanned_columns"], funcs["scanned_rows"], funcs.lanes()
    blurred.split(y, task, y, 4 * lanes).tile(x, y, xi, yi, 4 * lanes, lanes).reorder(xi, yi, y, x, task)
    blurred.vectorize(xi).parallel(task)
    rows.compute_at(blurred, task).reorder_storage(y, x, c).tile(y, x, yi, xi, lanes, lanes).vectorize(yi).unroll(xi)
    whole = columns.in_().compute_at(blurred, c).split(x, task, x, 128).reorder(x, y, task).parallel(task)
    columns.compute_at(whole.vectorize(x, lanes), task).vectorize(x, lanes)
    for index in (0, 1):
        columns.update(index).reorder(x, *columns.rvars(index)).vectorize(x, lanes)
        rows.update(index).reorder(y, *rows.rvars(index)).vectorize(y)


EXAMPLE = Example("recursive_blur", "A wide blur from four scans", build, photo_input, expert_schedule=expert_schedule)
