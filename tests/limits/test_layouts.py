"""Runs get buffers that satisfy what the pipeline declares. Halide's own checks fail a run that does not."""

import halide as hl
import numpy as np
import pytest
from support.halide_runs import c, x, y

import schedopt
from schedopt.bridge.runtime.binding import bind
from schedopt.bridge.runtime.job import Job, Run
from schedopt.bridge.serialized.snapshot import Snapshot
from schedopt.problem.problem import Problem


def copy_of_rgba():
    source, out = hl.ImageParam(hl.UInt(8), 3, "source"), hl.Func("out")
    out[x, y, c] = source[x + 2, y, c]
    source.dim(0).set_stride(4).set_min(2).dim(2).set_stride(1).set_bounds(0, 4)
    source.dim(1).set_stride(source.dim(1).stride() / 64 * 64)
    source.set_host_alignment(4096)
    out.output_buffer().dim(0).set_stride(5).dim(2).set_stride(1).set_bounds(0, 4)
    out.output_buffer().set_host_alignment(1024)
    return Snapshot.of(out)


@pytest.mark.parametrize("size", [(7, 5), (1, 1)])
def test_an_rgb_array_is_bound_and_run_in_the_declared_layout(size):
    snapshot = copy_of_rgba()
    rgb = np.random.default_rng(0).integers(0, 255, (3, *size[::-1]), np.uint8)
    bind(snapshot, {"source": rgb})
    problem = Problem(snapshot, (*size, 4), None, "host", 1)
    run = Run(Job.of(problem.given.lowered, "host", problem.cases[0]))
    run.once()
    np.testing.assert_array_equal(run.outputs()[0], np.concatenate([rgb, np.full_like(rgb[:1], 255)]))


@pytest.mark.parametrize(
    ("array", "message"),
    [(np.zeros((2, 5, 7), np.uint8), "nearest size that they allow is 7x5x4"), (np.zeros((4, 5, 7)), "of float64")],
)
def test_an_array_that_the_input_cannot_take_is_refused(array, message):
    with pytest.raises(schedopt.UsageError, match=message):
        bind(copy_of_rgba(), {"source": array})


def test_a_flipped_input_keeps_its_negative_stride():
    source, out = hl.ImageParam(hl.Int(32), 1, "source"), hl.Func("out")
    source.dim(0).set_stride(hl.Expr())
    out[x] = source[x] * source.dim(0).stride()
    pixels = np.arange(9, dtype=np.int32)[::-2]
    source.set(buffer := hl.Buffer(pixels))
    problem = Problem(out, (buffer.width(),), None, "host", 1)
    run = Run(Job.of(problem.given.lowered, "host", problem.cases[0]))
    run.once()
    np.testing.assert_array_equal(run.outputs()[0], pixels * -2)
