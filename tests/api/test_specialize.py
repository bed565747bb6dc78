"""Specializations, and split factors that depend on a buffer."""

import halide as hl
import numpy as np
import pytest
from support.halide_runs import c, x, y
from support.written import branches, funcs, specialized

from schedopt import Schedule, ScheduleError
from schedopt.bridge.scheduling.apply import scheduled
from schedopt.bridge.serialized.snapshot import Snapshot
from schedopt.ir.graph import Level
from schedopt.replay.placement_rules import legal_levels


def copy_under(pipeline, text):
    return scheduled(Snapshot.of(pipeline), Schedule.parse(text).directives)[0]


def kinds(stage):
    return {loop.kind for loop in stage.loops} - {"serial"}


@pytest.mark.parametrize("size", [(1, 1), (15, 33), (16, 31), (37, 70)])
def test_shifted_tails_under_a_condition_are_right_at_every_size(size):
    (out,) = funcs("out")
    out[x, y] = x + 100 * y
    text = """
        out.split(y, yo, yi, min(32, out.extent(1)), ShiftInwards)
        out.specialize(out.extent(0) >= 16).vectorize(x, 16, ShiftInwards)
    """
    result = copy_under(out, text).pipeline().realize(size)
    np.testing.assert_array_equal(result, np.arange(size[0]) + 100 * np.arange(size[1])[:, None])


@pytest.mark.parametrize(("low", "needed"), [(0, (0, 8)), (3, (3, 4))])
def test_a_modulus_may_depend_on_where_an_input_starts(low, needed):
    pixels, (copy, out) = hl.ImageParam(hl.UInt(8), 1, "pixels"), funcs("copy out")
    copy[x] = pixels[x]
    out[x] = copy[x + 3]
    text = "copy.compute_root().align_bounds(x, hl.select(pixels.dim(0).min() == 0, 8, 1))"
    assert "select(pixels.min(0) == 0, 8, 1)" in str(Schedule.parse(text))
    pipeline = copy_under(out, text).pipeline()
    for extent in (needed[1], needed[1] - 1):
        pixels.set(source := hl.Buffer(np.arange(extent, dtype=np.uint8)))
        source.set_min([low])
        if extent == needed[1]:
            np.testing.assert_array_equal(pipeline.realize([4]), np.arange(3, 7) - low)
        else:
            with pytest.raises(hl.HalideError, match="accessed at"):
                pipeline.realize([4])


def test_each_directive_reaches_only_its_own_branch():
    text = """
        total.update(0).specialization(1).unroll(r.x)
        total.update(0).specialize(input.min(1) == 0).parallel(y)
        total.update(0).vectorize(x, 4)
    """
    graph = copy_under(specialized(), text).graph
    update = next(func for name, func in graph.funcs.items() if name.startswith("total")).stages[1]
    assert [kinds(branch) for branch in update.specializations] == [set(), {"unrolled"}, {"parallel"}]
    assert kinds(update) == {"vectorized"}


def test_a_condition_on_an_output_keeps_its_constraints_and_the_callers_input():
    pixels, (out,) = hl.ImageParam(hl.UInt(8), 3, "pixels"), funcs("out")
    out[x, y, c] = pixels[x, y, c] + 1
    out.output_buffer().dim(0).set_stride(3).set_extent(pixels.dim(0).extent()).dim(2).set_stride(1)
    once = copy_under(out, "out.specialize(out.extent(0) >= 4 && pixels.min(0) == 0).unroll(x, 2)")
    pipeline = scheduled(once, Schedule.parse("out.parallel(y)").directives)[0].pipeline()
    pixels.set(source := hl.Buffer(hl.UInt(8), [6, 2, 3]))
    source.fill(7)
    pipeline.realize(result := hl.Buffer.make_interleaved(hl.UInt(8), 6, 2, 3))
    assert result.all_equal(8)
    with pytest.raises(hl.HalideError, match="accessed at 5"):  # the constraint makes it as wide as the input
        pipeline.realize(hl.Buffer.make_interleaved(hl.UInt(8), 5, 2, 3))


def test_the_builder_takes_conditions_as_text():
    s = Schedule.builder()
    s["out"].specialize("out.extent(0) >= 8", "p == 1").split("y", "yo", "yi", "min(out.extent(1), 4)")
    s["total"].update().specialization(0).parallel("y")
    assert str(s).splitlines()[1:] == [
        "out.specialize(out.extent(0) >= 8, p == 1)",
        "out.specialize(out.extent(0) >= 8, p == 1).split(y, yo, yi, min(4, out.extent(1)))",
        "total.update(0).specialization(0).parallel(y)",
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("out.specialize(total.extent(0) >= 8)", "no output, input or Param total; the pipeline has input, out, p"),
        ("out.specialize(out.extent(2) >= 8).parallel(y)", "out has 2 dimensions"),
        ("out.specialize(p.extent(0) >= 8)", "p is a Param"),
        ("out.split(y, yo, yi, min(8, input))", "input is a buffer"),
        ("out.align_bounds(x, select(p > 0, 8, 1))", "a select must compare with 0 and end with 1"),
        ("total.specialization(1).parallel(y)", r"no specialization\(1\)"),
        ("out.specialize(p > 1).split(y, yo, yi, 4)\nout.parallel(yo)", "line 2: .*no loop yo"),
        ("out.specialize(p > 1).compute_root()", "cannot apply to one specialization"),
        ("out.specialize(p)", r"write specialize\(out.extent\(0\) >= 16"),
        ("out.specialize(out.extent(0))", "expected a comparison"),
    ],
)
def test_a_condition_that_does_not_fit_is_explained(text, message):
    with pytest.raises(ScheduleError, match=message):
        Schedule.parse(text).apply(specialized())


def test_legal_levels_are_the_loops_around_every_read():
    graph = copy_under(branches(), "out.split(y, yo, yi, 4)").graph
    (out,), name = graph.outputs, graph.funcs[graph.outputs[0]].reads[0]
    assert legal_levels(graph, name) == [Level(out, var, 0) for var in ("__outermost", "yo", "yi", "x")]
