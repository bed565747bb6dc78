"""Targets that run with no GPU, and the truth that OpenCL's debug log gives."""

import contextlib
import io
import re

import halide as hl
from support.halide_runs import realize, x, y
from support.needs import skip_without

from schedopt.bridge.device import has_device, prepare_to_run

OPENCL = "host-opencl-cl_doubles"
VULKAN = "host-vulkan-vk_int8-vk_int16-vk_int64-vk_float64-vk_v13"
_PACKAGES = {OPENCL: "pocl-opencl-icd ocl-icd-opencl-dev", VULKAN: "mesa-vulkan-drivers"}
block, thread = (hl.Var("xo"), hl.Var("yo")), (hl.Var("xi"), hl.Var("yi"))


def require(target):
    if not has_device(target):
        skip_without(_PACKAGES[target])
    prepare_to_run(target)


def func(name, value):
    made = hl.Func(name)
    made[x, y] = value
    return made


def kernel(made):
    return made.compute_root().gpu_tile(x, y, *block, *thread, 8, 8, hl.TailStrategy.GuardWithIf)


def debug_run(pipeline, size):
    """The outputs, and the log."""
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        outputs = realize(pipeline, size, f"{OPENCL}-debug")
    return outputs, printed.getvalue()


def intermediate_peak(log):
    """Of the device buffers that the pipeline both makes and releases."""
    log = log[: log.rindex("Exiting Pipeline")]
    made, spans = {}, []
    for found in re.finditer(r"clCreateBuffer -> (\d+) (\w+)|clReleaseMemObject (\w+)", log):
        if found[2]:
            made[found[2]] = (found.start(), int(found[1]))
        elif found[3] in made:
            spans.append((*made.pop(found[3]), found.start()))
    return max((sum(size for start, size, end in spans if start <= at < end) for at, _, _ in spans), default=0)
