"""Ordinary Halide pipelines, one a file, each with a plain stage-per-pass schedule."""

from pathlib import Path

from . import exposure_fusion, features, three_outputs
from .example import DEFAULT_SIZE, Built, Example

PHOTO = Path(__file__).parent / "data" / "astronaut.png"

EXAMPLES: dict[str, Example] = {
    module.EXAMPLE.name: module.EXAMPLE for module in (three_outputs, exposure_fusion, features)
}

__all__ = ["DEFAULT_SIZE", "EXAMPLES", "PHOTO", "Built", "Example"]
