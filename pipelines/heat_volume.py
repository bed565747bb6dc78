"""Lets heat spread through a float32 volume for a few time steps of a seven-point stencil.

The size is that of one slice, and z counts the slices.
"""

import halide as hl
import numpy as np

from .example import Arrays, Built, Draft, Example, Size, require_at_least
from .handles import Handles
from .idioms import task, vectorized
from .pixels import total, x, y
from .samples import grey

SIZE = (256, 256)
SLICES = 96
z = hl.Var("z")


def build(size: Size = SIZE, scheduled: bool = True, *, steps: int = 4) -> Built:
    require_at_least(1, steps=steps)
    draft = Draft()
    heat = hl.BoundaryConditions.repeat_edge(draft.input("input", hl.Float(32), (*size, SLICES)))
    rate = draft.param("rate", 0.125)
    for step in range(1, steps + 1):
        before, heat = heat, draft.stage(f"heat_{step}")
        around = [before[x + at, y, z] + before[x, y + at, z] + before[x, y, z + at] for at in (-1, 1)]
        heat[x, y, z] = before[x, y, z] + rate * (total(around) - 6 * before[x, y, z])
    return draft.finish({heat: (*size, SLICES)}, scheduled)


def make_inputs(photo: np.ndarray) -> Arrays:
    """Stacks copies of the photograph, each of a random brightness."""
    return {"input": np.random.default_rng(0).random((SLICES, 1, 1), np.float32) * grey(photo)}


def expert_schedule(funcs: Handles) -> None:
    """Each task takes a band of rows, and all the time steps slide through its slices together."""
    *earlier, last = funcs.matching(r"heat_\d+")
    lanes = funcs.lanes()
    last.split(y, task, y, 32).reorder(x, y, z, task).parallel(task).vectorize(x, 2 * lanes)
    for step in (funcs["repeat_edge"], *earlier):
        vectorized(step.store_at(last, task).compute_at(last, z).fold_storage(step.args()[2], 4), lanes)


EXAMPLE = Example(
    "heat_volume",
    "Four steps of a 3-D stencil on a volume of 96 slices",
    build,
    make_inputs,
    default_size=SIZE,
    expert_schedule=expert_schedule,
)
