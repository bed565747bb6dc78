"""analyze: the memory of a schedule as it stands."""

from typing import Any

from schedopt.problem.problem import Problem
from schedopt.recursion import deep
from schedopt.results.footprint import Footprint


@deep
def analyze(
    pipeline: object, sizes: Any = None, params: Any = None, target: object = None, threads: int | None = None
) -> Footprint:
    """Predicts the pipeline's memory from Halide's lowered code, and runs nothing.

    Given several size cases, it describes the one with the highest peak.
    """
    return max(
        footprints(Problem(pipeline, sizes, params, target, threads)), key=lambda footprint: footprint.peak_bytes
    )


@deep
def footprints(problem: Problem) -> list[Footprint]:
    return problem.given.footprints
