"""Image pyramids. Each function works on x and y, and passes further dimensions through.

A coarse pixel is centred on the 2x2 fine pixels below it. With a `frame`, each level ends where the image does and
repeats its own edge; without one, the levels have no end, and only the input needs a boundary condition.
"""

import halide as hl

from .example import Draft
from .pixels import inside, total, x, y

Frame = tuple[hl.Expr, hl.Expr] | None

HALVING_TAPS = {-1: 1 / 8, 0: 3 / 8, 1: 3 / 8, 2: 1 / 8}


def level_frame(frame: Frame, level: int) -> Frame:
    if frame is None:
        return None
    width, height = ((extent + 2**level - 1) / 2**level for extent in frame)
    return width, height


def gaussian_pyramid(draft: Draft, name: str, image: hl.Func, levels: int, frame: Frame = None) -> list[hl.Func]:
    """`image`, then a stage for each halving."""
    pyramid, rest = [image], image.args()[2:]
    for level in range(1, levels):
        finer, edges = pyramid[-1], level_frame(frame, level - 1)
        short, halved = hl.Func(f"{name}_{level}_short"), draft.stage(f"{name}_{level}")
        short[x, y, *rest] = total([tap * _read(finer, x, 2 * y + at, edges) for at, tap in HALVING_TAPS.items()])
        halved[x, y, *rest] = total([tap * short[2 * x + at, y, *rest] for at, tap in HALVING_TAPS.items()])
        pyramid.append(halved)
    return pyramid


def doubled(name: str, coarse: hl.Func, frame: Frame = None) -> hl.Func:
    """Bilinear enlargement. `frame` is that of `coarse`."""
    rest = coarse.args()[2:]
    tall, large = hl.Func(f"{name}_tall"), hl.Func(name)
    above, left = (y - 1) / 2, (x - 1) / 2
    tall[x, y, *rest] = hl.lerp(_read(coarse, x, above, frame), _read(coarse, x, above + 1, frame), _second_share(y))
    large[x, y, *rest] = hl.lerp(tall[left, y, *rest], tall[left + 1, y, *rest], _second_share(x))
    return large


def collapse(draft: Draft, name: str, bands: list[hl.Func], frame: Frame = None) -> hl.Func:
    """The image whose Laplacian pyramid is `bands`. Its finest level is left for the output to compute."""
    image = bands[-1]
    for level in reversed(range(len(bands) - 1)):
        coarse = doubled(f"{name}_{level + 1}_doubled", image, level_frame(frame, level + 1))
        image = draft.stage(f"{name}_{level}") if level else hl.Func(f"{name}_0")
        image[coarse.args()] = coarse[coarse.args()] + bands[level][coarse.args()]
    return image


def _second_share(fine: hl.Var) -> hl.Expr:
    return 0.75 - 0.5 * hl.f32(fine % 2)


def _read(image: hl.Func, column: hl.Expr, row: hl.Expr, frame: Frame) -> hl.Expr:
    place = (column, row) if frame is None else inside(column, row, *frame)
    return image[*place, *image.args()[2:]]
