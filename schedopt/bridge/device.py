"""Whether this machine can run a target, and the device memory that a run reports."""

import os
import re
from functools import cache

import halide as hl

from schedopt.bridge.environment import is_cross
from schedopt.bridge.runtime.child import Child
from schedopt.errors import RunError
from schedopt.ir.gpu import VULKAN_SETTING, gpu_api

_PROBE_SECONDS = 120
_OPENCL_MEMORY = re.compile(r"clCreateBuffer -> (\d+) (0x\w+)|clReleaseMemObject (0x\w+)")


def prepare_to_run(target: str) -> None:
    """Raises RunError if this machine cannot run the target."""
    if gpu_api(target) == "vulkan":
        os.environ.setdefault(*VULKAN_SETTING)
    if is_cross(target):
        reason = "is for another kind of machine"
    elif gpu_api(target) and not has_device(target):
        reason = f"needs a device and driver for {gpu_api(target)}, and none was found"
    else:
        return
    raise RunError(
        f"the target {target} {reason}, so nothing can be run here; `schedopt emit` writes the schedule "
        "for the machine that has one, and `schedopt show` predicts its memory without running"
    )


@cache
def has_device(target: str) -> bool:
    """Whether the target's GPU is present. A child process asks, since a runtime that finds no driver may abort."""
    with Child("the search for a device", _PROBE_SECONDS) as child:
        try:
            child.call(_touch_device, target)
        except RunError:
            return False
    return True


def _touch_device(target: str) -> None:
    buffer = hl.Buffer(hl.UInt(8), [4])
    if buffer.device_malloc(hl.Target(target)) or not buffer.has_device_allocation():
        raise RunError("no device")


def logs_device_memory(target: str) -> bool:
    return gpu_api(target) == "opencl"


def logged_peak(log: str) -> int:
    """The most bytes live at once among the buffers that an OpenCL debug log shows being made."""
    live: dict[str, int] = {}
    peak = 0
    for size, made, released in _OPENCL_MEMORY.findall(log):
        if made:
            live[made] = int(size)
            peak = max(peak, sum(live.values()))
        else:
            live.pop(released, None)
    return peak
