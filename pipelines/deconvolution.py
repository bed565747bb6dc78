"""The gradient for deblurring: how to change an estimate so that blurring it comes closer to the observed photograph.

The blur is nonlinear diffusion, in which bright parts spread faster than dark ones. The loss is half the summed squared
difference, on a scale of 0 to 1. To deblur, start from the photograph and subtract the gradient, again and again.
"""

import halide as hl
import numpy as np
from numpy.typing import DTypeLike

from .example import DEFAULT_SIZE, Arrays, Built, Draft, Example, Size, require_at_least
from .handles import Handles
from .idioms import GUARD, compute_at, task, xo
from .pixels import PixelFormat, c, repeat_edges, x, y
from .samples import planar


def build(
    size: Size = DEFAULT_SIZE,
    scheduled: bool = True,
    *,
    steps: int = 8,
    dtype: DTypeLike = np.uint8,
    channels: int = 3,
) -> Built:
    require_at_least(1, steps=steps)
    draft, pixels = Draft(), PixelFormat(dtype, channels)
    photograph = pixels.input(draft, "observed", size)
    estimate = draft.input("estimate", hl.Float(32), pixels.extents(size))
    rate = draft.param("rate", 0.125)  # The most at which diffusion is stable.
    observed = pixels.to_float(photograph)

    # Outside the frame the scene is the photograph's edge, which no estimate changes. So the gradient of the scene is
    # that of the estimate, and the boundary condition needs no adjoint, which would be a serial scatter.
    in_frame = (x >= 0) & (x < photograph.width()) & (y >= 0) & (y < photograph.height())
    scenes = [draft.stage("scene_0")]
    scenes[0][x, y, c] = hl.select(in_frame, repeat_edges(estimate)[x, y, c], observed[x, y, c])
    for step in range(1, steps + 1):
        scenes.append(_diffuse(draft, step, scenes[-1], rate))

    pixel = hl.RDom([(0, photograph.width()), (0, photograph.height()), (0, channels)], "pixel")
    error = scenes[-1][pixel.x, pixel.y, pixel.z] - observed[pixel.x, pixel.y, pixel.z]
    loss = hl.Func("loss")
    loss[()] = 0.0
    loss[()] += 0.5 * error * error

    adjoints = hl.propagate_adjoints(loss)
    for scene in scenes[1:]:
        draft.keep(adjoints[scene])
    gradient = draft.stage("gradient")
    gradient[x, y, c] = adjoints[scenes[0]][x, y, c]
    return draft.finish({gradient.bound(c, 0, channels): pixels.extents(size)}, scheduled)


def _diffuse(draft: Draft, step: int, scene: hl.Func, rate: hl.Param) -> hl.Func:
    # The slope of the glow stays between 0 and 2 however far an estimate strays.
    glow, diffused = hl.Func(f"glow_{step}"), draft.stage(f"scene_{step}")
    glow[x, y, c] = scene[x, y, c] + hl.sqrt(1 + scene[x, y, c] * scene[x, y, c])
    around = glow[x - 1, y, c] + glow[x + 1, y, c] + glow[x, y - 1, c] + glow[x, y + 1, c]
    diffused[x, y, c] = scene[x, y, c] + rate * (around - 4 * glow[x, y, c])
    return diffused


def make_inputs(photo: np.ndarray) -> Arrays:
    """Returns the inputs of a descent's first step, in which the estimate is the photograph itself."""
    return {"observed": planar(photo), "estimate": planar(photo) / np.float32(255)}


def expert_schedule(funcs: Handles) -> None:
    """The steps forward and back are computed for one tile of one channel at a time, in buffers that a task reuses."""
    lanes = funcs.lanes()
    gradient = funcs["gradient"].tile(x, y, xo, task, x, y, 160, 90, GUARD).reorder(x, y, c, xo, task)
    gradient.vectorize(x, lanes, GUARD).parallel(task).never_partition([xo, task])
    stages = [*funcs.matching(r"(scene|glow)_\d+"), *funcs.matching("scene_.*_d_def__")[:-1]]
    compute_at(stages, gradient, c, lanes)
    for stage in stages:
        stage.hoist_storage(gradient, task).never_partition([y, c])


EXAMPLE = Example(
    "deconvolution",
    "The gradient of a deblurring loss through eight nonlinear steps",
    build,
    make_inputs,
    expert_schedule=expert_schedule,
)
