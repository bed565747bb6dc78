"""Image pyramids. Each function works on x and y, and passes further dimensions through.

A coarse pixel is centred on the 2x2 fine pixels below it. The levels have no edges: only the input needs a boundary
condition, and Halide computes as much of each level as the output depends on.
"""

import halide as hl

from .example import Draft
from .pixels import total, x, y

HALVING_TAPS = {-1: 1 / 8, 0: 3 / 8, 1: 3 / 8, 2: 1 / 8}


def gaussian_pyramid(draft: Draft, name: str, image: hl.Func, levels: int) -> list[hl.Func]:
    """Returns `image`, followed by each halving of it."""
    pyramid, rest = [image], image.args()[2:]
    for level in range(1, levels):
        short, halved = draft.stage(f"{name}_{level}_short", level), draft.stage(f"{name}_{level}", level)
        short[x, y, *rest] = total([tap * pyramid[-1][x, 2 * y + at, *rest] for at, tap in HALVING_TAPS.items()])
        halved[x, y, *rest] = total([tap * short[2 * x + at, y, *rest] for at, tap in HALVING_TAPS.items()])
        pyramid.append(halved)
    return pyramid


def laplacian_pyramid(draft: Draft, name: str, image: hl.Func, levels: int) -> list[hl.Func]:
    """Returns the detail that each Gaussian level adds to the next, as inline Funcs, and then the coarsest level."""
    gaussian, place = gaussian_pyramid(draft, f"{name}_gaussian", image, levels), image.args()
    bands = [hl.Func(f"{name}_laplacian_{level}") for level in range(levels - 1)]
    for level, band in enumerate(bands):
        coarse = doubled(f"{name}_gaussian_{level + 1}_doubled", gaussian[level + 1])
        band[place] = gaussian[level][place] - coarse[place]
    return [*bands, gaussian[-1]]


def doubled(name: str, coarse: hl.Func) -> hl.Func:
    """Doubles an image's width and height by bilinear interpolation."""
    rest = coarse.args()[2:]
    tall, large = hl.Func(f"{name}_tall"), hl.Func(name)
    above, left = (y - 1) / 2, (x - 1) / 2
    tall[x, y, *rest] = hl.lerp(coarse[x, above, *rest], coarse[x, above + 1, *rest], _second_share(y))
    large[x, y, *rest] = hl.lerp(tall[left, y, *rest], tall[left + 1, y, *rest], _second_share(x))
    return large


def collapse(draft: Draft, name: str, bands: list[hl.Func]) -> hl.Func:
    """Returns the image whose Laplacian pyramid is `bands`. Its finest level is left for the output to compute."""
    image, place = bands[-1], bands[-1].args()
    for level in reversed(range(len(bands) - 1)):
        coarse = doubled(f"{name}_{level + 1}_doubled", image)
        image = draft.stage(f"{name}_{level}", level) if level else hl.Func(f"{name}_0")
        image[place] = coarse[place] + bands[level][place]
    return image


def _second_share(fine: hl.Var) -> hl.Expr:
    return 0.75 - 0.5 * hl.f32(fine % 2)
