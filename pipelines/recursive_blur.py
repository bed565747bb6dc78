"""An exponential blur of any width at a fixed cost: a running average down, up, right and left."""

import halide as hl

from .example import DEFAULT_SIZE, Built, Draft, Example, Size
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


EXAMPLE = Example("recursive_blur", "A wide blur from four scans", build, photo_input)
