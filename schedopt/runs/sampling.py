"""Finds where the points of an output lie in an input, so that a smaller or larger result keeps its scale and place.

The sizes alone cannot tell a crop from a reduction. So this asks which part of the input two of the points read.
"""

import math
from dataclasses import replace
from fractions import Fraction

from schedopt.analysis.bodies import Bodies
from schedopt.analysis.regions import Needs, Regions
from schedopt.arrays.carrying import Sampling
from schedopt.ir.case import Case
from schedopt.ir.graph import Graph

_SIMPLE = 16  # the largest denominator of a ratio that is taken to be exact


def sampling_of(graph: Graph, case: Case, output: str, image: str, dim: int, image_dim: int) -> Sampling | None:
    """Returns None unless the region that is read moves along with the point, as it does in a crop or a resampling."""
    low, extent = case.outputs[output][dim]
    funcs = {**graph.funcs, output: replace(graph.funcs[output], bounds=())}
    bodies = Bodies(replace(graph, funcs=funcs, outputs=(output,)))
    points = [low + extent // 4, low + extent * 3 // 4]
    spans = [_span_read(bodies, case, output, dim, point, image, image_dim) for point in points]
    if spans[0] is None or spans[1] is None or points[0] == points[1]:
        return None
    (first_low, first_high), (second_low, second_high) = spans[0], spans[1]
    distance = points[1] - points[0]
    step = (second_low + second_high - first_low - first_high) / 2 / distance
    if step <= 0 or abs(second_high - second_low - (first_high - first_low)) > 1:
        return None
    # Whole pixels are read, so the step is known only to within one of them over the distance.
    simple = [float(Fraction(step).limit_denominator(most)) for most in range(1, _SIMPLE + 1)]
    guesses = [*simple, case.inputs[image][image_dim][1] / extent]
    step = next((guess for guess in guesses if guess and abs(guess - step) * distance < 1), step)
    start = (first_low + first_high + 1) / 2 - step * (points[0] - low + 0.5)
    grain = max(step, 1)  # A point is taken to cover the whole cell that it samples.
    return Sampling(math.trunc(start / grain) * grain, step)


def _span_read(
    bodies: Bodies, case: Case, output: str, dim: int, point: int, image: str, image_dim: int
) -> tuple[float, float] | None:
    box = tuple((point if at == dim else low + extent // 2, 1) for at, (low, extent) in enumerate(case.outputs[output]))
    region = region_read(bodies, replace(case, outputs={output: box}), image)
    return region[image_dim] if region and math.isfinite(region[image_dim][1] - region[image_dim][0]) else None


def region_read(bodies: Bodies, case: Case, image: str) -> list[tuple[float, float]]:
    """Returns the first and last index that is read along each dimension of an input, or nothing if it is unused."""
    regions = Regions(bodies, case)
    needs: Needs = {}
    for name, computed in regions.whole.items():
        for number, ranges in enumerate(computed.loops):
            regions.read(bodies.of(name, number), ranges, needs)
    return [(float(low), float(high)) for low, high in needs.get(image, ())]
