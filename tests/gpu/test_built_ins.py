"""The built-ins that are quick to schedule and compile. benchmarks/gpu_targets.py takes all of them on every target."""

import pytest
from support.gpu import require
from support.references import assert_close, reference

import schedopt
from benchmarks.gpu_memory import STENCILS, full_size_buffers
from benchmarks.gpu_targets import TARGETS, faults, inputs_at, run_at
from schedopt.bridge.runtime.aot import compile_library
from schedopt_pipelines import EXAMPLES

SLOW = ("exposure_fusion", "local_laplacian", "interpolate", "deconvolution")
RUN = {"opencl": ["harris", "bilateral_grid", "histogram_equalize", "camera_pipe"], "vulkan": ["blur", "burst_merge"]}
COMPILED = ("cuda", "metal", "vulkan")


def sound_plan(name, api):
    built = EXAMPLES[name].build(scheduled=False)
    plan = schedopt.optimize_schedule(built.pipeline, target=TARGETS[api])
    assert not list(faults(plan))
    return built, plan


@pytest.mark.parametrize(("name", "api"), [(name, api) for api, names in RUN.items() for name in names])
def test_results_match_numpy_at_odd_and_tiny_sizes(name, api):
    require(TARGETS[api])
    built, plan = sound_plan(name, api)
    for size in [(1, 1), (2, 5), (131, 77)]:
        outputs = run_at(name, built, plan.pipeline, size, TARGETS[api])[0]
        assert_close(name, outputs, reference(name, inputs_at(name, size)))


@pytest.mark.parametrize(
    ("name", "api"), [(name, COMPILED[index % 3]) for index, name in enumerate(EXAMPLES) if name not in SLOW]
)
def test_it_compiles_within_the_limits_and_as_the_analysis_says(name, api):
    plan = sound_plan(name, api)[1]
    assert name not in STENCILS or full_size_buffers(plan.after) <= 2
    library, header = compile_library(plan.candidate.snapshot, name, f"{TARGETS[api]}-no_runtime", [])
    assert f"halide_{api}_run".encode() in library
    assert name.encode() in header
