"""Blends aligned exposures of one scene into one well-exposed photograph."""

import numpy as np
from photo_app import App, Job
from schedopt_pipelines import exposure_fusion

import schedopt


def fuse_exposures(job: Job) -> tuple[np.ndarray, schedopt.Plan]:
    built = exposure_fusion.build(frames=len(job.frames), levels=job.flags.levels, **job.options)
    plan = schedopt.optimize_schedule(built.pipeline, sizes=job.extents, **job.search)
    return job.realize(plan, built, dict(zip(built.inputs, job.frames, strict=True))), plan


if __name__ == "__main__":
    app = App(__doc__, takes_frames=True)
    app.number("--levels", 5, 1, 10, "pyramid levels; more give smoother blends of large photographs")
    app.run(fuse_exposures)
