"""A varied few of the built-ins. benchmarks/gpu_targets.py makes these checks on all of them, for every target."""

import pytest
from support.gpu import require
from support.references import assert_close, reference

import schedopt
from benchmarks.gpu_memory import STENCILS, full_size_buffers
from benchmarks.gpu_targets import TARGETS, faults, inputs_at, run_at
from schedopt.bridge.runtime.aot import compile_library
from schedopt_pipelines import EXAMPLES

RUN = [
    ("bilateral_grid", "opencl"),  # a scatter and a gather
    ("histogram_equalize", "opencl"),  # an atomic reduction and a scan
    ("interleaved_sharpen", "opencl"),  # declared strides
    ("blur", "vulkan"),  # 16-bit shared memory
]
COMPILED = [
    ("three_outputs", "cuda"),
    ("matmul", "cuda"),
    ("harris", "metal"),
    ("heat_volume", "metal"),
    ("features", "vulkan"),
    ("recursive_blur", "vulkan"),
]


def sound_plan(name, api):
    built = EXAMPLES[name].build(scheduled=False)
    plan = schedopt.optimize_schedule(built.pipeline, target=TARGETS[api])
    assert not list(faults(plan))
    return built, plan


@pytest.mark.parametrize(("name", "api"), RUN)
def test_results_match_numpy_at_odd_and_tiny_sizes(name, api):
    require(TARGETS[api])
    built, plan = sound_plan(name, api)
    for size in [(1, 1), (2, 5), (131, 77)]:
        outputs = run_at(name, built, plan.pipeline, size, TARGETS[api])[0]
        assert_close(name, outputs, reference(name, inputs_at(name, size)))


@pytest.mark.parametrize(("name", "api"), COMPILED)
def test_it_compiles_within_the_limits_and_as_the_analysis_says(name, api):
    plan = sound_plan(name, api)[1]
    assert name not in STENCILS or full_size_buffers(plan.after) <= 2
    library, header = compile_library(plan.candidate.snapshot, name, f"{TARGETS[api]}-no_runtime", [])
    assert f"halide_{api}_run".encode() in library
    assert name.encode() in header
