import pytest
from support.gpu import OPENCL

from schedopt.bridge.runtime.autoschedulers import autoscheduled
from schedopt.errors import ScheduleError
from schedopt.problem.problem import Problem
from schedopt_pipelines import EXAMPLES


def run(name, target):
    problem = Problem(EXAMPLES["blur"].build((256, 128), scheduled=False).pipeline, None, None, target, None)
    snapshot = autoscheduled(problem.snapshot, name, problem.cases[0], problem.target, 120)
    return Problem(snapshot, None, None, target, None).given.footprints[0]


@pytest.mark.parametrize("name", ["anderson2021", "mullapudi2016", "li2018"])
def test_an_autoscheduler_makes_kernels_for_a_gpu_target(name):
    assert run(name, OPENCL).gpu.kernels


@pytest.mark.parametrize(("name", "target", "way_out"), [("anderson2021", "host", "GPU"), ("adams2019", OPENCL, "CPU")])
def test_an_autoscheduler_for_the_other_kind_of_target_says_so(name, target, way_out):
    with pytest.raises(ScheduleError, match=f"only for a {way_out}"):
        run(name, target)
