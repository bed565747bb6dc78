"""Ordinary Halide pipelines, one in each file. Each has a plain schedule and a fast one written by hand."""

from pathlib import Path

from . import (
    attention,
    bilateral_grid,
    blur,
    burst_merge,
    camera_pipe,
    conv_layer,
    convnet,
    convolution,
    deconvolution,
    exposure_fusion,
    features,
    fir_filter,
    harris,
    heat_volume,
    histogram_equalize,
    interleaved_glow,
    interleaved_sharpen,
    interpolate,
    local_laplacian,
    matmul,
    mobilenet_block,
    nl_means,
    quantized_dense,
    recursive_blur,
    skip_chain,
    stencil_chain,
    summed_area,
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
    matmul,
    conv_layer,
    mobilenet_block,
    attention,
    quantized_dense,
    interleaved_sharpen,
    interleaved_glow,
    convolution,
    heat_volume,
    fir_filter,
    summed_area,
)
EXAMPLES: dict[str, Example] = {module.EXAMPLE.name: module.EXAMPLE for module in _MODULES}

__all__ = ["DEFAULT_SIZE", "EXAMPLES", "PHOTO", "Built", "Example"]
