"""Ordinary Halide pipelines, one a file, each with a plain stage-per-pass schedule."""

from pathlib import Path

from . import (
    bilateral_grid,
    blur,
    burst_merge,
    camera_pipe,
    convnet,
    deconvolution,
    exposure_fusion,
    features,
    harris,
    histogram_equalize,
    interpolate,
    local_laplacian,
    nl_means,
    recursive_blur,
    skip_chain,
    stencil_chain,
    three_outputs,
    unsharp,
)
from .example import DEFAULT_SIZE, Built, Example

PHOTO = Path(__file__).parent / "data" / "astronaut.png"

_MODULES = (
    three_outputs,
    exposure_fusion,
    features,
    blur,
    unsharp,
    harris,
    bilateral_grid,
    local_laplacian,
    interpolate,
    nl_means,
    camera_pipe,
    histogram_equalize,
    recursive_blur,
    stencil_chain,
    burst_merge,
    skip_chain,
    deconvolution,
    convnet,
)
EXAMPLES: dict[str, Example] = {module.EXAMPLE.name: module.EXAMPLE for module in _MODULES}

__all__ = ["DEFAULT_SIZE", "EXAMPLES", "PHOTO", "Built", "Example"]
