"""One training step of a small denoising network: the gradient of its mean squared error for every weight.

Each layer is a 3x3 convolution without bias. Between layers, v becomes v / sqrt(1 + v^2).
"""

from itertools import pairwise

import halide as hl
import numpy as np

from .example import DEFAULT_SIZE, Arrays, Built, Draft, Example, Size
from .handles import Handles
from .idioms import GUARD, ROUND_UP, compute_at, slide, stored_in_strips, task, xi, yi
from .pixels import RGB8, c, x, y
from .samples import planar, with_noise

WIDTHS = (3, 4, 4, 3)
TAP = (hl.Var("tap_x"), hl.Var("tap_y"), hl.Var("source"), c)


def build(size: Size = DEFAULT_SIZE, scheduled: bool = True) -> Built:
    draft = Draft()
    noisy = RGB8.input(draft, "noisy", size)
    features = draft.keep(RGB8.to_float(noisy))
    shapes = [(3, 3, sources, results) for sources, results in pairwise(WIDTHS)]
    kernels, sums, activations = [], [], []
    for layer, shape in enumerate(shapes):
        kernels.append(hl.Func(f"kernel_{layer}"))
        kernels[-1][TAP] = draft.input(f"weights{layer}", hl.Float(32), shape)[TAP]
        sums.append(_convolve(draft.stage(f"convolved_{layer}"), features, kernels[-1], shape[2]))
        if layer < len(shapes) - 1:
            features, value = draft.stage(f"activated_{layer}"), sums[-1][x, y, c]
            features[x, y, c] = value / hl.sqrt(1 + value * value)
            activations.append(features)

    adjoints = hl.propagate_adjoints(_loss(sums[-1], RGB8.input(draft, "clean", size)))
    for adjoint in [adjoints[func] for func in kernels + activations] + [adjoints[func, 0] for func in sums]:
        draft.keep(adjoint)
    gradients = {}
    for layer, (kernel, shape) in enumerate(zip(kernels, shapes, strict=True)):
        gradient = draft.stage(f"gradient_{layer}")
        gradient[TAP] = adjoints[kernel][TAP]
        gradients[gradient] = shape
    return draft.finish(gradients, scheduled)


def _convolve(result: hl.Func, features: hl.Func, kernel: hl.Func, sources: int) -> hl.Func:
    tap = hl.RDom([(0, 3), (0, 3), (0, sources)], "tap")
    result[x, y, c] = 0.0
    result[x, y, c] += kernel[tap.x, tap.y, tap.z, c] * features[x + tap.x - 1, y + tap.y - 1, tap.z]
    return result


def _loss(prediction: hl.Func, clean: hl.ImageParam) -> hl.Func:
    pixel = hl.RDom([(0, clean.width()), (0, clean.height()), (0, WIDTHS[-1])], "pixel")
    error = prediction[pixel.x, pixel.y, pixel.z] - RGB8.to_float(clean)[pixel.x, pixel.y, pixel.z]
    loss = hl.Func("loss")
    loss[()] = 0.0
    loss[()] += error * error / (hl.f32(clean.width()) * clean.height() * WIDTHS[-1])
    return loss


def make_inputs(photo: np.ndarray) -> Arrays:
    """Returns a noisy and a clean copy of the photograph, and the weights of an untrained network."""
    random = np.random.default_rng(0)
    weights = {
        f"weights{layer}": random.normal(0, (9 * sources) ** -0.5, (results, sources, 3, 3)).astype(np.float32)
        for layer, (sources, results) in enumerate(pairwise(WIDTHS))
    }
    return {"noisy": with_noise(planar(photo), deviation=12, seed=1), "clean": planar(photo), **weights}


def expert_schedule(funcs: Handles) -> None:
    """Each layer keeps all its channels in registers. Each weight's gradient is summed by rows and vector lanes."""
    lanes = funcs.lanes()
    sums, sources = funcs.matching(r"convolved_\d"), [funcs["noisy_float"], *funcs.matching(r"activated_\d")]
    errors, backward = (funcs.matching(f"{name}_.*_d_def__")[::-1] for name in ("convolved", "activated"))
    funcs.matching("loss.*_d_def__")[0].compute_root()

    results = [each.in_() for each in sums]
    for result, summed, channels in zip(
        [*results, *errors[:2]], sums + backward, WIDTHS[1:] + WIDTHS[1:3], strict=True
    ):
        result.bound(c, 0, channels).split(x, x, xi, 2 * lanes, ROUND_UP).vectorize(xi).reorder(xi, c, x, y).unroll(c)
        summed.compute_at(result, x).vectorize(x).unroll(c)
        summed.update().reorder(x, c, *summed.rvars()).vectorize(x).unroll(c).unroll(summed.rvars()[0])
    passes = [*results[:2], errors[2]]
    for stored in (*results[:2], errors[1]):
        stored.compute_root().split(y, task, yi, 32).parallel(task)
    stored_in_strips(errors[2], 32, lanes).reorder(xi, x, c, yi)
    results[2].compute_at(errors[2], yi)
    for source, summed, consumer in zip(sources, sums, passes, strict=True):
        slide([source.in_(summed)], consumer, lanes)

    lane, vector, within = hl.Var("lane"), hl.RVar("vector"), hl.RVar("within")
    for layer, (source, gradient) in enumerate(zip(sources, funcs.matching("kernel_.*_d_def__"), strict=True)):
        for var, extent in zip(TAP, (3, 3, *WIDTHS[layer : layer + 2]), strict=True):
            funcs[f"gradient_{layer}"].bound(var, 0, extent)
        across, down, *channel = gradient.compute_root().rvars()
        by_row = gradient.update().split(across, vector, within, lanes).rfactor(down, y).compute_root()
        by_lane = by_row.update().rfactor(within, lane)
        by_row.update().split(y, task, yi, 32, GUARD).reorder(within, *TAP, yi, task).parallel(task)
        by_lane.compute_at(by_row, c).reorder_storage(lane, *TAP, y).vectorize(lane)
        update = by_lane.update().reorder(lane, *TAP[:2], vector, *(channel or [TAP[2]]))
        update.vectorize(lane).unroll(TAP[0]).unroll(TAP[1])
        compute_at([source.in_(by_lane)], by_row, task, lanes)
        if layer == 0:
            errors[0].compute_at(by_row, yi)


EXAMPLE = Example(
    "convnet",
    "The gradients of a three-layer convolutional network's weights",
    build,
    make_inputs,
    expert_schedule=expert_schedule,
)
