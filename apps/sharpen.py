"""Sharpens a photograph with an unsharp mask."""

import numpy as np
from photo_app import App, Job

from schedopt_pipelines import unsharp


def sharpen(job: Job) -> np.ndarray:
    built = job.build(unsharp.build, sigma=job.flags.sigma)
    built.params["amount"].set(job.flags.amount)
    return job.apply(built, {"input": job.frames[0]})


if __name__ == "__main__":
    app = App(__doc__)
    app.number("--amount", 1.0, 0, 20, "how much detail to add")
    app.number("--sigma", 1.5, 0.1, 10, "the scale of that detail, in pixels")
    app.run(sharpen)
