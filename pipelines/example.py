"""The interface of a built-in pipeline, and the Draft that collects its parts while it is written."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import halide as hl
import numpy as np

from .handles import Handles
from .stage_per_pass import schedule_pass

Size = tuple[int, int]
Arrays = dict[str, np.ndarray]

DEFAULT_SIZE: Size = (1920, 1080)


@dataclass(frozen=True)
class Built:
    """A pipeline with its inputs and Params. Sizes are in Halide's order, such as (x, y, c)."""

    pipeline: hl.Pipeline
    inputs: dict[str, hl.ImageParam]
    params: dict[str, hl.Param]
    output_sizes: list[tuple[int, ...]]
    interleaved: bool = False  # whether the strides of its (x, y, c) inputs and outputs put channels innermost

    def input_buffers(self, arrays: Arrays) -> dict[str, hl.Buffer]:
        """Copies arrays into buffers that have the layout that the inputs declare."""
        buffers = {name: self._allocate(self.inputs[name].type(), array.shape[::-1]) for name, array in arrays.items()}
        for name, buffer in buffers.items():
            np.copyto(np.asarray(buffer), arrays[name], casting="no")
        return buffers

    def output_buffers(self) -> list[hl.Buffer]:
        """Allocates a buffer for each output, of the size and in the layout that the pipeline was built for."""
        outputs = zip(self.pipeline.outputs(), self.output_sizes, strict=True)
        return [self._allocate(func.type(), size) for func, size in outputs]

    def _allocate(self, element: hl.Type, size: Sequence[int]) -> hl.Buffer:
        return hl.Buffer.make_interleaved(element, *size) if self.interleaved else hl.Buffer(element, size)


@dataclass(frozen=True)
class Example:
    """A built-in pipeline.

    `build(size, scheduled, **options)` uses `size` for estimates only, so the result runs at any size.
    `make_inputs(photo)` turns an H x W x 3 uint8 photograph into inputs of size (W, H) for the default options.
    `variants` builds the same algorithm under schedules that show a point, such as the cost of a bad order.
    `expert_schedule` applies the fastest schedule that we could write by hand.
    `default_size` is the size that `build` takes when it is given none.
    """

    name: str
    summary: str
    build: Callable[..., Built]
    make_inputs: Callable[[np.ndarray], Arrays]
    variants: dict[str, Callable[[Size], Built]] = field(default_factory=dict)
    expert_schedule: Callable[[Handles], None] | None = None
    default_size: Size = DEFAULT_SIZE

    def expert(self, size: Size | None = None, target: hl.Target | str = "host") -> Built:
        """Builds the pipeline with its default options, under its hand schedule for the CPU of `target`."""
        if self.expert_schedule is None:
            raise ValueError(f"{self.name} has no expert schedule")
        built = self.build(size or self.default_size, scheduled=False)
        self.expert_schedule(Handles(built.pipeline, built.inputs, hl.Target(str(target))))
        return built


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
        """Returns a new Func that the plain schedule stores. It is `level` halvings below full size.

        Helpers that stay inline are made with hl.Func instead.
        """
        return self.keep(hl.Func(name), level)

    def keep(self, func: hl.Func, level: int = 0) -> hl.Func:
        """Counts a Func that was made elsewhere as a stage."""
        self._stages[func] = level
        return func

    def finish(self, outputs: Mapping[hl.Func, Sequence[int]], scheduled: bool, vectorized: str = "x") -> Built:
        """Makes the pipeline. `outputs` maps each output to its expected extents.

        If `scheduled`, each stage gets the plain schedule, with vectors along the Var named `vectorized`.
        """
        for output, extents in outputs.items():
            output.set_estimates([(0, extent) for extent in extents])
        if scheduled:
            for stage, level in self._stages.items():
                schedule_pass(stage, level, vectorized)
        sizes = [tuple(extents) for extents in outputs.values()]
        return Built(hl.Pipeline(list(outputs)), self._inputs, self._params, sizes)


def require_at_least(minimum: int, **options: int) -> None:
    for name, value in options.items():
        if value < minimum:
            raise ValueError(f"{name} must be at least {minimum}, not {value}")
