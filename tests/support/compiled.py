"""One small colour filter, and the same in NumPy."""

import halide as hl
import numpy as np

PHOTO = np.random.default_rng(0).integers(0, 256, (30, 40, 3), np.uint16)
x, y, c = hl.vars("x y c")


def sharpening(table=None):
    photo, gain, sharp = hl.ImageParam(hl.UInt(16), 3, "photo"), hl.Param(hl.UInt(16), "gain", 2), hl.Func("sharp")
    gain.set_range(hl.u16(0), hl.u16(100))
    edged = hl.BoundaryConditions.repeat_edge(photo)
    sharp[x, y, c] = edged[x, y, c] * gain - edged[x + 1, y - 1, c] + (0 if table is None else hl.Buffer(table)[0])
    return sharp


def sharpened(photo, gain):
    photo = photo.astype(np.uint16)
    if not photo.size:
        return photo
    rows, columns = (np.arange(photo.shape[axis]) + step for axis, step in ((-3, -1), (-2, 1)))
    return photo * np.uint16(gain) - photo.take(rows, -3, mode="clip").take(columns, -2, mode="clip")
