"""Sharpens an 8-bit RGB image and deepens its colours, in integers.

The image is indexed (x, y, c), and its strides declare that it is interleaved, as a decoder delivers it.
"""

from dataclasses import replace

import halide as hl
import numpy as np

from .example import DEFAULT_SIZE, Arrays, Built, Draft, Example, Size
from .handles import Handles
from .idioms import compute_at, in_strips, slide, xi, yi
from .pixels import RGB8, c, repeat_edges, x, y


def build(size: Size = DEFAULT_SIZE, scheduled: bool = True) -> Built:
    draft = Draft()
    source = RGB8.input(draft, "input", size)
    image, wide = repeat_edges(source), hl.Func("wide")
    wide[x, y, c] = hl.i16(image[x, y, c])

    columns, sharp = draft.stage("blurred_columns"), draft.stage("sharp")
    columns[x, y, c] = wide[x, y - 1, c] + 2 * wide[x, y, c] + wide[x, y + 1, c]
    sharp[x, y, c] = 2 * wide[x, y, c] - (columns[x - 1, y, c] + 2 * columns[x, y, c] + columns[x + 1, y, c] + 8) / 16

    grey, vivid = draft.stage("grey"), draft.stage("vivid")
    grey[x, y] = (sharp[x, y, 0] + 2 * sharp[x, y, 1] + sharp[x, y, 2]) / 4
    vivid[x, y, c] = hl.u8_sat(sharp[x, y, c] + (sharp[x, y, c] - grey[x, y]) / 4)

    for buffer in (source, vivid.output_buffer()):
        buffer.dim(0).set_stride(3).dim(2).set_stride(1).set_bounds(0, 3)
    return replace(draft.finish({vivid.bound(c, 0, 3): RGB8.extents(size)}, scheduled), interleaved=True)


def make_inputs(photo: np.ndarray) -> Arrays:
    """Returns a (c, y, x) view of interleaved pixels."""
    return {"input": photo.copy().transpose(2, 0, 1)}


def expert_schedule(funcs: Handles) -> None:
    """Rows are split into planes once as they are read, and interleaved once as they are written."""
    vivid, planes, lanes = funcs["vivid"], funcs["input_clamped"], funcs.lanes(16)
    in_strips(vivid, 64, lanes).reorder(xi, c, x, yi).unroll(c)
    slide([planes], vivid, lanes)
    planes.reorder(xi, c, x, y).unroll(c)
    compute_at([funcs["blurred_columns"]], vivid, yi, lanes)
    compute_at([funcs["sharp"].unroll(c)], vivid, x, lanes)


EXAMPLE = Example(
    "interleaved_sharpen",
    "Sharpens 8-bit RGB whose strides declare it interleaved",
    build,
    make_inputs,
    expert_schedule=expert_schedule,
)
