"""The nearest thing to a scheduled pipeline that this machine can run, for checking its values."""

import re

import halide as hl

from schedopt.bridge.device import has_device, prepare_to_run
from schedopt.bridge.serialized import slots
from schedopt.bridge.serialized.flat import Record
from schedopt.bridge.serialized.snapshot import Snapshot
from schedopt.ir.gpu import gpu_api

_PROCESSOR_FEATURES = re.compile(r"avx|sse|fma|f16c|arm|sve|hvx|rvv|vsx|power|wasm")
_DEVICE_FEATURES = re.compile(r"cuda|opencl|cl_|metal|vulkan|vk_|d3d12|webgpu")
_FIRST_GPU_LOOP_KIND = 5
_PORTABLE_MEMORY_TYPES = 4  # Auto, Heap, Stack and Register


def stand_in_target(target: str, *, on_device: bool = True) -> tuple[str, tuple[str, ...]]:
    """Returns a target that runs here, as much like `target` as can be, and notes on how they differ.

    It checks the pipeline's unsafe promises, since made-up inputs may break them.
    """
    wanted, host = hl.Target(target), hl.get_host_target()
    machine, features = _parts(host)
    asked = _parts(wanted)[1]
    notes = []
    lacking = [name for name in asked if _PROCESSOR_FEATURES.match(name) and name not in features]
    if lacking or _parts(wanted)[0] != machine:
        notes.append(f"the code for {target} was not run; the same directives were run on this machine's processor")
    else:
        features = [name for name in features if name in asked]
    features += ["check_unsafe_promises", *(name for name in asked if name in ("large_buffers", "strict_float"))]
    here = "-".join([*machine, *features])
    if on_device and gpu_api(target):
        with_device = "-".join([here, *filter(_DEVICE_FEATURES.match, asked)])
        if has_device(with_device):
            prepare_to_run(with_device)
            return with_device, tuple(notes)
        notes.append(f"no {gpu_api(target)} device was found, so the kernels were run as plain loops on the CPU")
    return here, tuple(notes)


def without_processor_features(target: str) -> str:
    """Returns the target for the plainest processor of its kind."""
    machine, features = _parts(hl.Target(target))
    tuning = ("tune_", "vector_bits", "large_buffers", "strict_float")
    return "-".join(
        [*machine, *(name for name in features if not _PROCESSOR_FEATURES.match(name) and not name.startswith(tuning))]
    )


def _parts(target: "hl.Target") -> tuple[list[str], list[str]]:
    """Returns the architecture, bits and system, and then the features."""
    parts = target.to_string().split("-")
    return parts[:3], parts[3:]


def stand_in(snapshot: Snapshot, target: str) -> Snapshot:
    """Returns a copy in which nothing is memoized and, unless `target` has a GPU, every loop runs on the CPU.

    A memoized Func would carry its values from one trial's inputs into the next.
    """
    data = bytearray(snapshot.data)

    def clear(record: Record, slot: int) -> None:
        if address := record.address(slot):
            data[address] = 0

    for func in Record.root(snapshot.data).children(slots.FUNCS):
        schedule = func.child(slots.FUNC_SCHEDULE)
        clear(schedule, slots.IS_MEMOIZED)
        if gpu_api(target) or not func.address(slots.PURE_STAGE):
            continue
        if schedule.byte(slots.MEMORY_TYPE) >= _PORTABLE_MEMORY_TYPES:
            clear(schedule, slots.MEMORY_TYPE)
        stages = [func.child(slots.PURE_STAGE), *func.children(slots.UPDATE_STAGES)]
        for stage in stages:
            stages += [branch.child(slots.SPECIALIZATION_STAGE) for branch in stage.children(slots.SPECIALIZATIONS)]
            for loop in stage.child(slots.STAGE_SCHEDULE).children(slots.LOOPS):
                clear(loop, slots.LOOP_DEVICE)
                if loop.byte(slots.LOOP_KIND) >= _FIRST_GPU_LOOP_KIND:
                    clear(loop, slots.LOOP_KIND)
    return Snapshot(bytes(data), snapshot.parameters)
