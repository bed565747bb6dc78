"""Blends aligned exposures of one scene into one well-exposed photograph."""

import numpy as np
from photo_app import App, Job

from schedopt_pipelines import exposure_fusion


def fuse_exposures(job: Job) -> np.ndarray:
    # Too few levels leave halos, so the coarsest is about 8 pixels high, as far as 8 levels reach.
    levels = job.flags.levels or int(np.clip(min(job.extents[:2]).bit_length() - 3, 1, 8))
    built = job.build(exposure_fusion.build, frames=len(job.frames), levels=levels)
    return job.apply(built, dict(zip(built.inputs, job.frames, strict=True)))


if __name__ == "__main__":
    app = App(__doc__, takes_frames=True)
    app.number("--levels", 0, 0, 10, "pyramid levels; 0 chooses by size")
    app.run(fuse_exposures)
