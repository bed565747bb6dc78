"""Coordinates, pixel formats and edges, shared by the algorithms."""

from dataclasses import dataclass

import halide as hl
import numpy as np
from numpy.typing import DTypeLike

from .example import Draft, Size

x, y, c = hl.Var("x"), hl.Var("y"), hl.Var("c")

LUMA_WEIGHTS = (0.299, 0.587, 0.114)


@dataclass(frozen=True)
class PixelFormat:
    """An image format: grey or RGB, of 8 or 16 bits. Grey images keep a channel dimension, with an extent of 1."""

    dtype: DTypeLike = np.uint8
    channels: int = 3

    def __post_init__(self) -> None:
        if np.dtype(self.dtype) not in (np.uint8, np.uint16):
            raise ValueError(f"dtype must be uint8 or uint16, not {np.dtype(self.dtype)}")
        if self.channels not in (1, 3):
            raise ValueError(f"channels must be 1 (grey) or 3 (RGB), not {self.channels}")

    @property
    def element(self) -> hl.Type:
        return hl.UInt(8 * np.dtype(self.dtype).itemsize)

    @property
    def white(self) -> int:
        return 2 ** self.element.bits() - 1

    def extents(self, size: Size) -> tuple[int, int, int]:
        return (*size, self.channels)

    def input(self, draft: Draft, name: str, size: Size) -> hl.ImageParam:
        return draft.input(name, self.element, self.extents(size))

    def to_float(self, image: hl.ImageParam) -> hl.Func:
        """Returns the image scaled to run from 0 to 1, with its edges repeated without end."""
        unit = hl.Func(f"{image.name()}_float")
        unit[x, y, c] = hl.f32(repeat_edges(image)[x, y, c]) / self.white
        return unit

    def output(self, draft: Draft, name: str, value: hl.Expr) -> hl.Func:
        """Returns a stage that rounds `value`, an expression of x, y and c from 0 to 1, to this format."""
        output = draft.stage(name)
        output[x, y, c] = hl.cast(self.element, hl.clamp(value, 0.0, 1.0) * self.white + 0.5)
        return output.bound(c, 0, self.channels)

    def luma(self, image: hl.Func) -> hl.Expr:
        """Returns the brightness of a float image at (x, y)."""
        weights = LUMA_WEIGHTS if self.channels == 3 else (1.0,)
        return total([hl.f32(weight) * image[x, y, channel] for channel, weight in enumerate(weights)])


RGB8 = PixelFormat()


def total(terms: list[hl.Expr]) -> hl.Expr:
    return sum(terms[1:], terms[0])


def repeat_edges(image: hl.ImageParam) -> hl.Func:
    rest = [c][: image.dimensions() - 2]
    clamped = hl.Func(f"{image.name()}_clamped")
    # `likely` lets Halide load whole vectors away from the sides.
    column, row = hl.clamp(hl.likely(x), 0, image.width() - 1), hl.clamp(y, 0, image.height() - 1)
    clamped[x, y, *rest] = image[column, row, *rest]
    return clamped
