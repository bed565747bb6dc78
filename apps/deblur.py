"""Deblurs a photograph by gradient descent, with the gradient from Halide's automatic differentiation."""

import numpy as np
from photo_app import App, Job

from schedopt.large_images import map_blocks
from schedopt_pipelines import deconvolution


def deblur(job: Job) -> np.ndarray:
    built = job.build(deconvolution.build, steps=job.flags.blur)
    observed, estimate, gradient = job.frames[0], job.blank(np.float32), job.blank(np.float32)
    inputs, white = {"observed": observed, "estimate": estimate}, np.iinfo(observed.dtype).max
    job.prepare(built, inputs, gradient)
    map_blocks(lambda pixels: pixels / np.float32(white), estimate, observed)
    for _ in range(job.flags.iterations):
        job.apply(built, inputs, gradient)
        map_blocks(lambda old, slope: np.clip(old - slope, 0, 1), estimate, estimate, gradient)
    return map_blocks(lambda unit: np.rint(unit * white).astype(observed.dtype), job.blank(), estimate)


if __name__ == "__main__":
    app = App(__doc__, iterates=True)
    app.number("--blur", 8, 1, 32, "the steps of diffusion to undo; N are like a Gaussian of sigma 0.6 sqrt(N)")
    app.number("--iterations", 30, 1, 1000, "more give a sharper and noisier result")
    app.run(deblur)
