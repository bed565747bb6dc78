"""Filters a float32 grey image by an 11x11 kernel that is an input, and so cannot be separated."""

import halide as hl
import numpy as np

from .example import DEFAULT_SIZE, Arrays, Built, Draft, Example, Size, require_at_least
from .handles import Handles
from .idioms import compute_at, in_registers, task, xi, yi
from .pixels import x, y
from .samples import grey

RADIUS = 5


def build(size: Size = DEFAULT_SIZE, scheduled: bool = True, *, radius: int = RADIUS) -> Built:
    require_at_least(0, radius=radius)
    draft, width = Draft(), 2 * radius + 1
    image = hl.BoundaryConditions.repeat_edge(draft.input("input", hl.Float(32), size))
    kernel = draft.input("kernel", hl.Float(32), (width, width))
    tap, filtered = hl.RDom([(0, width)] * 2, "tap"), draft.stage("filtered")
    filtered[x, y] = hl.sum(kernel[tap.x, tap.y] * image[x + tap.x - radius, y + tap.y - radius], "window_sum")
    return draft.finish({filtered: size}, scheduled)


def make_inputs(photo: np.ndarray) -> Arrays:
    kernel = np.random.default_rng(0).random((2 * RADIUS + 1,) * 2, np.float32)
    return {"input": grey(photo), "kernel": kernel / kernel.sum()}


def expert_schedule(funcs: Handles) -> None:
    """A tile of accumulators goes down each column of the kernel, so that its rows share their loads."""
    filtered, window, lanes = funcs["filtered"], funcs["window_sum"], funcs.lanes()
    filtered.split(y, task, y, 32).tile(x, y, xi, yi, lanes, 8).vectorize(xi).unroll(yi).parallel(task)
    across, down = window.rvars()
    in_registers(window.compute_at(filtered, x), x, y, lanes, 1, 8, [down, across]).unroll(down)
    compute_at([funcs["repeat_edge"]], filtered, task, lanes)


EXAMPLE = Example(
    "convolution", "A plain 11x11 convolution in floats", build, make_inputs, expert_schedule=expert_schedule
)
