"""Deblurs a photograph by gradient descent, with the gradient from Halide's automatic differentiation."""

import numpy as np
from photo_app import App, Job

import schedopt
from schedopt_pipelines import deconvolution


def deblur(job: Job) -> tuple[np.ndarray, schedopt.Plan]:
    built = deconvolution.build(steps=job.flags.blur, **job.options)
    plan = schedopt.optimize_schedule(built.pipeline, sizes=job.extents, **job.search)

    observed = job.frames[0]
    white = np.iinfo(observed.dtype).max
    estimate = observed / np.float32(white)
    gradient = np.empty_like(estimate)
    for _ in range(job.flags.iterations):
        estimate -= job.realize(plan, built, {"observed": observed, "estimate": estimate}, gradient)
        np.clip(estimate, 0, 1, out=estimate)
    del gradient
    estimate *= white
    return np.rint(estimate, out=estimate).astype(observed.dtype), plan


if __name__ == "__main__":
    app = App(__doc__)
    app.number("--blur", 8, 1, 32, "the steps of diffusion to undo; N are like a Gaussian of sigma 0.6 sqrt(N)")
    app.number("--iterations", 30, 1, 1000, "more give a sharper and noisier result")
    app.run(deblur)
