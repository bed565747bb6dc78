"""Develops a 12-bit RGGB mosaic in integers: hot pixels, white balance, demosaicing, colour matrix and tone curve."""

import halide as hl
import numpy as np

from .example import DEFAULT_SIZE, Arrays, Built, Draft, Example, Size
from .handles import Handles
from .idioms import GUARD, compute_at, in_strips, slide, starting_at_zero, xi, yi
from .pixels import RGB8, c, total, x, y

WHITE, BLACK = 4095, 64
# Gains and the matrix are in 256ths.
GAINS = (480, 260, 400)
MATRIX = ((320, -48, -16), (-32, 320, -32), (-8, -56, 320))
# The tone curve is v / (v + KNEE), scaled to keep white.
KNEE = 900


def build(size: Size = DEFAULT_SIZE, scheduled: bool = True) -> Built:
    draft = Draft()
    raw = draft.input("raw", hl.UInt(16), size)
    mosaic = _balance(draft, _despeckle(draft, raw))
    colour = _demosaic(draft, mosaic, _green(draft, mosaic))

    corrected = draft.stage("corrected")
    rows = [total([gain * hl.i32(colour[x, y, at]) for at, gain in enumerate(row)]) for row in MATRIX]
    corrected[x, y, c] = hl.i16(hl.mux(c, rows) / 256)

    value, curve, developed = hl.Var("value"), draft.stage("tone_curve"), draft.stage("developed")
    curve[value] = hl.u8(value * (WHITE + KNEE) / (value + KNEE) * 255 / WHITE)
    developed[x, y, c] = curve[hl.clamp(hl.i32(corrected[x, y, c]), 0, WHITE)]
    return draft.finish({developed.bound(c, 0, 3): RGB8.extents(size)}, scheduled)


def _despeckle(draft: Draft, raw: hl.ImageParam) -> hl.Func:
    """Removes hot pixels, by capping each sample at the brightest of the four nearest of its own colour."""
    sensor, despeckled = hl.Func("sensor"), draft.stage("despeckled")
    sensor[x, y] = raw[x, y]
    # Mirroring about the outermost sample keeps the colour pattern.
    wide = hl.BoundaryConditions.mirror_interior(sensor, [(0, raw.width()), (0, raw.height())])
    despeckled[x, y] = hl.min(wide[x, y], hl.max(wide[x - 2, y], wide[x + 2, y], wide[x, y - 2], wide[x, y + 2]))
    return despeckled


def _filter_colour() -> hl.Expr:
    """Returns the channel that the sensor sees at (x, y)."""
    return x % 2 + y % 2


def _balance(draft: Draft, mosaic: hl.Func) -> hl.Func:
    balanced = draft.stage("balanced")
    gain = hl.mux(_filter_colour(), [hl.i32(gain) for gain in GAINS])
    balanced[x, y] = hl.i16(hl.clamp((hl.i32(mosaic[x, y]) - BLACK) * gain / 256, 0, WHITE))
    return balanced


def _green(draft: Draft, mosaic: hl.Func) -> hl.Func:
    """Missing green is taken along the direction in which it changes least."""
    left, right, above, below = mosaic[x - 1, y], mosaic[x + 1, y], mosaic[x, y - 1], mosaic[x, y + 1]
    guess = hl.select(hl.absd(left, right) <= hl.absd(above, below), left + right, above + below) / 2
    green = draft.stage("green")
    green[x, y] = hl.select(_filter_colour() == 1, mosaic[x, y], guess)
    return green


def _demosaic(draft: Draft, mosaic: hl.Func, green: hl.Func) -> hl.Func:
    """Red and blue are interpolated as differences from green, which vary slowly."""
    chroma, columns, colour = draft.stage("chroma"), draft.stage("chroma_columns"), draft.stage("demosaiced")
    chroma[x, y, c] = hl.select(_filter_colour() == c, mosaic[x, y] - green[x, y], 0)
    columns[x, y, c] = chroma[x, y - 1, c] + 2 * chroma[x, y, c] + chroma[x, y + 1, c]
    colour[x, y, c] = green[x, y] + (columns[x - 1, y, c] + 2 * columns[x, y, c] + columns[x + 1, y, c]) / 4
    return colour


def make_inputs(photo: np.ndarray) -> Arrays:
    """Undoes the tone curve and the gains, keeps one colour a pixel, and adds a few hot pixels."""
    rows, columns = np.ogrid[: photo.shape[0], : photo.shape[1]]
    channel = rows % 2 + columns % 2
    toned = photo[rows, columns, channel] * (WHITE / 255)
    raw = BLACK + toned * KNEE / (WHITE + KNEE - toned) * 256 / np.take(GAINS, channel)
    raw[np.random.default_rng(0).random(raw.shape) < 0.001] = WHITE
    return {"raw": np.ascontiguousarray(np.minimum(raw, WHITE), dtype=np.uint16)}


def expert_schedule(funcs: Handles) -> None:
    """Every stage slides down each strip, in vectors that start at even columns so that the colour pattern is known."""
    lanes = 2 * funcs.lanes(16)
    developed = in_strips(starting_at_zero(funcs["developed"]), 128, lanes, GUARD).reorder(xi, x, c, yi)
    funcs["tone_curve"].compute_root()
    slide([funcs["mirror_interior"]], developed, lanes)
    slide([funcs[name].align_bounds(x, 2) for name in ("balanced", "green", "chroma")], developed, lanes)
    compute_at([funcs["chroma_columns"], funcs["corrected"]], developed, yi, lanes)
    for name in ("chroma", "corrected"):
        funcs[name].reorder(xi, c, x, y).unroll(c)


EXAMPLE = Example(
    "camera_pipe",
    "Develops a raw Bayer mosaic: demosaicing, colour and a tone curve",
    build,
    make_inputs,
    expert_schedule=expert_schedule,
)
