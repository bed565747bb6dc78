"""What every built-in pipeline offers, and the draft that each is written into."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import halide as hl
import numpy as np

from .stage_per_pass import schedule_pass

Size = tuple[int, int]
Arrays = dict[str, np.ndarray]

DEFAULT_SIZE: Size = (1920, 1080)


@dataclass(frozen=True)
class Built:
    """A pipeline with its handles. Sizes are in Halide's order: (x, y, c)."""

    pipeline: hl.Pipeline
    inputs: dict[str, hl.ImageParam]
    params: dict[str, hl.Param]
    output_sizes: list[tuple[int, ...]]


@dataclass(frozen=True)
class Example:
    """A built-in pipeline.

    `build(size, scheduled, **options)` uses `size` for estimates only: the result runs at any size.
    `make_inputs(photo)` turns an H x W x 3 uint8 photograph into inputs that suit the default options.
    `variants` builds the same algorithm under further named schedules.
    """

    name: str
    summary: str
    build: Callable[..., Built]
    make_inputs: Callable[[np.ndarray], Arrays]
    variants: dict[str, Callable[[Size], Built]] = field(default_factory=dict)


class Draft:
    """Collects the inputs, Params and stages of a pipeline while its algorithm is written."""

    def __init__(self) -> None:
        self._inputs: dict[str, hl.ImageParam] = {}
        self._params: dict[str, hl.Param] = {}
        self._stages: dict[hl.Func, int] = {}

    def input(self, name: str, element: hl.Type, extents: Sequence[int]) -> hl.ImageParam:
        image = self._inputs[name] = hl.ImageParam(element, len(extents), name)
        image.set_estimates([(0, extent) for extent in extents])
        return image

    def param(self, name: str, value: float) -> hl.Param:
        param = self._params[name] = hl.Param(hl.Float(32), name, value)
        param.set_estimate(value)
        return param

    def stage(self, name: str, level: int = 0) -> hl.Func:
        """A new Func that the plain schedule stores, `level` halvings below full size.

        Helpers that stay inline are made with hl.Func.
        """
        return self.keep(hl.Func(name), level)

    def keep(self, func: hl.Func, level: int = 0) -> hl.Func:
        """Counts a Func made elsewhere as a stage."""
        self._stages[func] = level
        return func

    def finish(self, outputs: Mapping[hl.Func, Sequence[int]], scheduled: bool) -> Built:
        """`outputs` maps each output stage to its expected extents."""
        for output, extents in outputs.items():
            output.set_estimates([(0, extent) for extent in extents])
        if scheduled:
            for stage, level in self._stages.items():
                schedule_pass(stage, level)
        sizes = [tuple(extents) for extents in outputs.values()]
        return Built(hl.Pipeline(list(outputs)), self._inputs, self._params, sizes)


def require_at_least(minimum: int, **options: int) -> None:
    for name, value in options.items():
        if value < minimum:
            raise ValueError(f"{name} must be at least {minimum}, not {value}")
