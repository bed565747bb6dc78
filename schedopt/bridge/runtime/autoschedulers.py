"""Runs Halide's own autoschedulers, each in a child process, since they may abort or take minutes."""

from pathlib import Path

import halide as hl

from schedopt.bridge.environment import is_gpu
from schedopt.bridge.runtime.child import Child
from schedopt.bridge.serialized.parameters import Settings
from schedopt.bridge.serialized.snapshot import Snapshot
from schedopt.errors import ScheduleError
from schedopt.ir.case import Case

AUTOSCHEDULERS = ("adams2019", "mullapudi2016", "li2018", "anderson2021")
_GPU_PARALLELISM = 80  # streaming multiprocessors, as Anderson2021 assumes by default


def autoscheduled(snapshot: Snapshot, name: str, case: Case, target: str, timeout: float) -> Snapshot:
    """Returns `snapshot`, which must have no schedule, as the autoscheduler `name` schedules it for `case`."""
    if name == "anderson2021" and not is_gpu(target):
        raise ScheduleError("anderson2021 schedules only for a GPU; give a target such as host-opencl or host-cuda")
    if name == "adams2019" and is_gpu(target):
        raise ScheduleError("adams2019 schedules only for a CPU; on a GPU target, anderson2021 takes its place")
    with Child(name, timeout) as child:
        data = child.call(_schedule, snapshot.data, Settings.of(snapshot.parameters), name, case, target)
    return Snapshot(data, snapshot.parameters)


def _schedule(data: bytes, settings: Settings, name: str, case: Case, target: str) -> bytes:
    snapshot = Snapshot.load(data, settings)
    pipeline = snapshot.pipeline()
    for output in pipeline.outputs():
        output.set_estimates(list(case.outputs[output.name()]))
    for buffer, box in case.inputs.items():
        for dim, (low, extent) in enumerate(box):
            snapshot.parameters[buffer].set_min_constraint_estimate(dim, low)
            snapshot.parameters[buffer].set_extent_constraint_estimate(dim, extent)
    for param, value in case.params.items():
        parameter = snapshot.parameters[param]
        parameter.set_estimate(hl.cast(parameter.type(), hl.f64(value) if isinstance(value, float) else value))
    on_gpu = is_gpu(target)
    options = {"parallelism": str(_GPU_PARALLELISM if on_gpu else case.threads)}
    if on_gpu and name == "mullapudi2016":
        options["experimental_gpu_schedule"] = "1"
    hl.load_plugin(str(next(Path(hl.install_dir()).glob(f"lib*/*autoschedule_{name}.*"))))
    pipeline.apply_autoscheduler(hl.Target(target), hl.AutoschedulerParams(name.capitalize(), options))
    return bytes(hl.serialize_pipeline(pipeline))
