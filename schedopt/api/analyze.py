"""Predicts the memory of a schedule as it stands."""

from typing import Any

from schedopt.api.arguments import problem_of
from schedopt.driver.measuring import largest_footprint
from schedopt.recursion import deep
from schedopt.results.footprint import Footprint


@deep
def analyze(
    pipeline: object, sizes: Any = None, params: Any = None, target: object = None, threads: int | None = None
) -> Footprint:
    """Predicts the pipeline's memory from Halide's lowered code, and runs nothing.

    Given several size cases, it describes the one with the highest peak.
    """
    return largest_footprint(problem_of(pipeline, sizes, params, target, threads).given)
