"""Lifts shadows and tames highlights, and keeps the detail in both, by local Laplacian filtering."""

import numpy as np
from photo_app import App, Job

from schedopt_pipelines import local_laplacian


def tone_map(job: Job) -> np.ndarray:
    built = job.build(local_laplacian.build, relit=True)
    built.params["shadows"].set(job.flags.shadows)
    built.params["detail"].set(job.flags.detail)
    built.params["contrast"].set(job.flags.contrast)
    return job.apply(built, {"input": job.frames[0]})


if __name__ == "__main__":
    app = App(__doc__)
    app.number("--shadows", 0.5, 0, 1, "how far to lift dark areas, and to lower bright ones")
    app.number("--detail", 1.5, 0, 10, "scales small differences in brightness")
    app.number("--contrast", 0.75, 0, 10, "scales large ones")
    app.run(tone_map)
