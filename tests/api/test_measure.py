import halide as hl
import numpy as np
import pytest
from support import zoo
from support.halide_runs import c, profiled, x, y

import schedopt
from schedopt.driver.comparison import compare, match
from schedopt.problem.problem import Problem


def test_it_reports_the_profilers_peak_and_a_time():
    plan = schedopt.optimize_schedule(zoo.build("tuples"))
    measured = schedopt.measure(plan, runs=3)
    assert measured.peak_bytes == profiled(plan.pipeline, zoo.SIZE)[1]
    assert len(measured.times) == 3
    assert measured.seconds > 0


def test_constraints_and_exact_params_reach_the_child():
    source = hl.ImageParam(hl.UInt(8), 3, "source")
    source.dim(0).set_stride(3)
    source.dim(2).set_stride(1).set_bounds(0, 3)
    tiny = hl.Param(hl.Float(32), "tiny", 1e-9)
    staged, out = hl.Func("staged"), hl.Func("out")
    staged[x, y, c] = source[x, y, c]
    out[x, y] = hl.require(tiny > 0, staged[x, y, 0] + staged[x, y, 2])
    staged.compute_root()
    assert schedopt.measure(out, sizes=(30, 20), runs=1).heap_bytes == 30 * 20 * 3


@pytest.mark.filterwarnings("ignore::schedopt.SchedoptWarning")
@pytest.mark.parametrize(("symbol", "message"), [("abort", "killed by SIGABRT"), ("pause", "timed out after 3 s")])
def test_an_abort_or_a_hang_is_an_error_of_ours(symbol, message):
    out = hl.Func("out")
    out.define_extern(symbol, [], hl.Float(32), 2)
    with pytest.raises(schedopt.RunError, match=message):
        schedopt.measure(out, sizes=(8, 8), timeout=3 if symbol == "pause" else 60)


def test_a_failed_run_names_halides_reason():
    out = hl.Func("out")
    out[x] = hl.require(x < 3, x, 12345)
    with pytest.raises(schedopt.RunError, match=r"Requirement Failed.*12345"):
        schedopt.measure(out, sizes=(8,))


@pytest.mark.parametrize(
    ("first", "second", "verdict"),
    [
        ([1.0, np.nan], [1.0, np.nan], "identical"),
        ([1.0, 100.0], [1.00001, 100.0], "close"),
        ([1.0, 100.0], [2.0, 100.0], "different"),
        ([1.0, 100.0], [np.nan, 100.0], "different"),
        ([7, 200], [8, 200], "close"),
        ([7, 200], [9, 200], "different"),
    ],
)
def test_outputs_match(first, second, verdict):
    assert match([np.array(first)], [np.array(second)]).verdict == verdict


@pytest.mark.parametrize(("offset", "verdict"), [(0, "close"), (5, "different")])
def test_a_difference_counts_as_rounding_only_if_strict_float_removes_it(offset, verdict):
    def problem(stored, offset):
        large, out = hl.Func("large"), hl.Func("out")
        large[x] = hl.f32(x) + 1e9
        out[x] = hl.i32(large[x] - 1e9) + offset
        if stored:
            large.compute_root()
        return lambda: Problem(out, (100,), None, None, 1).given

    found = compare({"stored": problem(True, 0), "inlined": problem(False, offset)}, 60, 1)[1].match
    assert found.verdict == verdict
    assert found.largest_difference > 1


def test_a_difference_is_given_relative_to_the_values():
    large = np.array([4e6, -8e6], np.float32)
    assert str(match([large], [large + 2])) == "within 2.5e-05% of the largest value"
    assert str(match([large / 1e12], [large / 4e12])) == "DIFFER by 75% of the largest value"
    assert str(match([large * 0], [large * 0 + 1])) == "DIFFER by 1"
