"""Every built-in on four GPU targets. Exits with 1 if a check fails.

python -m benchmarks.gpu_targets [NAME ...] [--api API]

Each schedule is made for 1920x1080. It must keep within the target's limits, agree with the thread analysis, and
compile. On OpenCL and Vulkan it must give the pixels of the plain CPU schedule at odd and tiny sizes, and on OpenCL
allocate what was predicted.
"""

import argparse
import contextlib
import io
import os
from collections.abc import Iterator
from concurrent.futures.process import BrokenProcessPool

import halide as hl
import numpy as np

from benchmarks.gpu_rivals import add_names, apart
from benchmarks.tables import finish, print_table, progress
from schedopt import Plan, optimize_schedule
from schedopt.bridge.device import has_device, logged_peak, prepare_to_run
from schedopt.bridge.runtime.aot import compile_library
from schedopt.driver.comparison import match
from schedopt.images import read_image, resized
from schedopt.ir.gpu import limits_of
from schedopt.moves.place.gpu.writer import KEPT, SHARED
from schedopt_pipelines import EXAMPLES, PHOTO, Built

TARGETS = {
    "opencl": "host-opencl",
    "vulkan": "host-vulkan-vk_int8-vk_int16-vk_int64-vk_float64-vk_v13",
    "cuda": "host-cuda",
    "metal": "host-metal",
}
RUN_ON = ("opencl", "vulkan")
SIZES = [(1, 1), (2, 5), (331, 173)]
ROUNDING = 1e-6  # at 1x1 a gradient is zero, so no share of the largest value can serve
# Mirroring one pixel takes a remainder by zero, which Halide 21 gets wrong on Vulkan under any schedule.
SKIPPED = {("camera_pipe", "vulkan", (1, 1))}
Size = tuple[int, int]


def faults(plan: Plan) -> Iterator[str]:
    """Yields each way in which the lowered code breaks a limit, or differs from the thread analysis."""
    gpu, target = plan.after.gpu, plan.candidate.problem.target
    assert gpu
    yield from (note for note in plan.notes if "no Func was moved" in note)
    yield from ["there is no kernel"] * (not gpu.kernels)
    yield from (f"{kernel.func} is over a limit" for kernel in gpu.kernels if not kernel.fits(limits_of(target)))
    graph, labels = plan.candidate.graph, plan.candidate.labels.of
    stages = {labels[name]: len(graph.funcs[name].stages) for name in graph.order}
    reasons = {item.name: item.reason for item in (*plan.stored, *plan.recomputed)}
    in_memory = {life.name.partition(".")[0] for life in plan.after.lifetimes}
    found = {
        KEPT: {name for kernel in gpu.kernels for name in kernel.private if name in reasons} - in_memory,
        SHARED: {name for kernel in gpu.kernels for name in kernel.shared},
    }
    for verdict, names in found.items():
        if others := names ^ {name for name, reason in reasons.items() if reason.endswith(verdict)}:
            yield f"the analysis and the allocations differ on {', '.join(sorted(others))}"
    for kernel in gpu.kernels:
        if kernel.barriers != (expected := sum(stages[name] for name in kernel.shared)):
            yield f"{kernel.func} has {kernel.barriers} barriers for {expected} shared stages"


def inputs_at(name: str, size: Size) -> dict[str, np.ndarray]:
    return EXAMPLES[name].make_inputs(resized(read_image(PHOTO).pixels, size))


def run_at(name: str, built: Built, pipeline: hl.Pipeline, size: Size, target: str) -> tuple[list[np.ndarray], str]:
    """Returns the outputs, and what a second run prints. That run finds its buffers on the device already."""
    inputs = inputs_at(name, size)
    buffers = built.input_buffers(inputs)
    for key, buffer in buffers.items():
        buffer.set_host_dirty()
        built.inputs[key].set(buffer)
    outputs = EXAMPLES[name].build(size, scheduled=False).output_buffers()
    for _ in range(2):
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            pipeline.realize(outputs, hl.Target(target))
    for output in outputs:
        output.copy_to_host()
    for key in buffers:
        built.inputs[key].reset()
    return [np.array(output) for output in outputs], printed.getvalue()


def predicted_at(name: str, plan: Plan, size: Size) -> int:
    shapes = EXAMPLES[name].build(size, scheduled=False).output_sizes
    labels, outputs = plan.candidate.labels.of, plan.candidate.graph.outputs
    sizes = {labels[output]: shape for output, shape in zip(outputs, shapes, strict=True)}
    return plan.footprint_at(sizes | {key: a.shape[::-1] for key, a in inputs_at(name, size).items()}).device_bytes


def wrong_runs(name: str, built: Built, plan: Plan, api: str) -> Iterator[str]:
    prepare_to_run(TARGETS[api])
    plain = EXAMPLES[name].build()
    for size in (size for size in SIZES if (name, api, size) not in SKIPPED):
        outputs, log = run_at(name, built, plan.pipeline, size, TARGETS[api] + "-debug" * (api == "opencl"))
        found = match(run_at(name, plain, plain.pipeline, size, "host")[0], outputs)
        is_noise = size == (1, 1) and found.largest_difference <= ROUNDING
        if found.verdict == "different" and not is_noise:
            yield f"wrong pixels at {size}: {found}"
        if api == "opencl" and logged_peak(log) != (predicted := predicted_at(name, plan, size)):
            yield f"at {size} OpenCL allocated {logged_peak(log):,} B, not the {predicted:,} predicted"


def check(name: str, api: str) -> tuple[str, list[str]]:
    """Returns the largest shared-memory block, and a description of each fault."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # the runtime logs its copies and frees past Python's stdout
    built = EXAMPLES[name].build(scheduled=False)
    plan = optimize_schedule(built.pipeline, target=TARGETS[api])
    found, gpu = list(faults(plan)), plan.after.gpu
    assert gpu
    if api in RUN_ON:
        with contextlib.redirect_stdout(io.StringIO()):
            found += wrong_runs(name, built, plan, api)
    else:
        compile_library(plan.candidate.snapshot, name, f"{TARGETS[api]}-no_runtime", [])
    threads = max((kernel.threads for kernel in gpu.kernels), default=0)
    return f"{threads} threads, {gpu.shared_bytes / 1024:.1f} KiB", found


def checked(name: str, api: str) -> tuple[str, list[str]]:
    progress(f"{name}: {api}")
    try:
        return apart(check, name, api)
    except (BrokenProcessPool, RuntimeError) as error:
        return "", [str(error)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add_names(parser)
    parser.add_argument("--api", action="append", choices=list(TARGETS), help="repeat for several; default: all")
    arguments = parser.parse_args()
    apis = arguments.api or list(TARGETS)
    if absent := [api for api in apis if api in RUN_ON and not has_device(TARGETS[api])]:
        parser.error(f"no device for {' or '.join(absent)}; docs/gpu.md says what to install, or choose with --api")
    rows, missed = [], []
    for name in arguments.names or EXAMPLES:
        results = {api: checked(name, api) for api in apis}
        rows.append([name, *("FAILED" if found else block for block, found in results.values())])
        for api, (_, found) in results.items():
            missed += [f"{name} on {api}: {fault}" for fault in found]
            progress(f"{name} on {api}: {'; '.join(found) or 'right'}")
    print_table(["largest block", *apis], rows)
    finish(missed)


if __name__ == "__main__":
    main()
