"""Marks the Harris corners of a photograph with dots."""

import numpy as np
from photo_app import App, Job

from schedopt_pipelines import harris


def corners(job: Job) -> np.ndarray:
    built = job.build(harris.build, marked=True)
    built.params["threshold"].set(job.flags.threshold)
    return job.apply(built, {"input": job.frames[0]})


if __name__ == "__main__":
    app = App(__doc__)
    app.number("--threshold", 1e-5, 0, 1, "the weakest corner response to mark")
    app.run(corners)
