"""analyze: the memory of a schedule as it stands."""

from typing import Any

from schedopt.api.recursion import deep
from schedopt.api.study import Study
from schedopt.model.footprint import Footprint


@deep
def analyze(
    pipeline: object, sizes: Any = None, params: Any = None, target: object = None, threads: int | None = None
) -> Footprint:
    """Predicts the pipeline's memory from Halide's lowered code, and runs nothing.

    Given several size cases, it describes the one with the highest peak.
    """
    return max(footprints(Study(pipeline, sizes, params, target, threads)), key=lambda footprint: footprint.peak_bytes)


@deep
def footprints(study: Study) -> list[Footprint]:
    return study.given.footprints
