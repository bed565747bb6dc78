"""Small linear filters. Each works on x and y, and passes further dimensions through."""

import math
from collections.abc import Sequence

import halide as hl

from .example import Draft
from .pixels import total, x, y


def gaussian_taps(sigma: float) -> list[float]:
    if not sigma > 0:
        raise ValueError(f"sigma must be above 0, not {sigma}")
    radius = math.ceil(3 * sigma)
    taps = [math.exp(-0.5 * (offset / sigma) ** 2) for offset in range(-radius, radius + 1)]
    return [tap / sum(taps) for tap in taps]


def box_taps(width: int) -> list[float]:
    return [1 / width] * width


def filter_along(image: hl.Func, axis: int, taps: Sequence[float]) -> hl.Expr:
    """Returns `image` at its own Vars, filtered along one dimension by centred taps."""
    terms = []
    for offset, tap in enumerate(taps, -(len(taps) // 2)):
        place = image.args()
        place[axis] += offset
        terms.append(hl.f32(tap) * image[place])
    return total(terms)


def separable(draft: Draft, name: str, image: hl.Func, taps: Sequence[float]) -> hl.Func:
    """Filters an image in two stages: down the columns, and then along the rows."""
    columns, both = draft.stage(f"{name}_columns"), draft.stage(name)
    columns[image.args()] = filter_along(image, 1, taps)
    both[image.args()] = filter_along(columns, 0, taps)
    return both


def sobel(draft: Draft, grey: hl.Func) -> tuple[hl.Func, hl.Func]:
    """Returns the slope of a two-dimensional image in x and in y, per pixel."""
    slope_x, slope_y = draft.stage("slope_x"), draft.stage("slope_y")
    taps = {-1: 1 / 8, 0: 2 / 8, 1: 1 / 8}
    slope_x[x, y] = total([tap * (grey[x + 1, y + at] - grey[x - 1, y + at]) for at, tap in taps.items()])
    slope_y[x, y] = total([tap * (grey[x + at, y + 1] - grey[x + at, y - 1]) for at, tap in taps.items()])
    return slope_x, slope_y


def structure_tensor(draft: Draft, slope_x: hl.Func, slope_y: hl.Func, taps: Sequence[float]) -> list[hl.Expr]:
    """Returns the local means of the slopes' products xx, xy and yy, at (x, y)."""
    means = []
    for name, first, second in (("xx", slope_x, slope_x), ("xy", slope_x, slope_y), ("yy", slope_y, slope_y)):
        product = hl.Func(f"product_{name}")
        product[x, y] = first[x, y] * second[x, y]
        means.append(separable(draft, f"tensor_{name}", product, taps)[x, y])
    return means
