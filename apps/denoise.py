"""Removes noise from a photograph by non-local means."""

import numpy as np
from photo_app import App, Job

from schedopt_pipelines import nl_means


def denoise(job: Job) -> np.ndarray:
    built = job.build(nl_means.build, search_radius=job.flags.radius)
    built.params["strength"].set(job.flags.strength)
    return job.apply(built, {"input": job.frames[0]})


if __name__ == "__main__":
    app = App(__doc__)
    app.number("--strength", 0.08, 0.001, 1, "differences below about this share of white count as noise")
    app.number("--radius", 2, 1, 10, "how far to look for similar patches, in pixels")
    app.run(denoise)
