import halide as hl
import numpy as np
import pytest
from support.halide_runs import c, image, x, y

from schedopt.problem.problem import Problem


def doubled(source=None):
    source = source or hl.ImageParam(hl.UInt(8), 3, "source")
    out = hl.Func("out")
    out[x, y, c] = source[x, y, c] * 2
    return source, out


def case_of(out, sizes=(10, 7, 3)):
    return Problem(out, sizes, None, "host", 1).cases[0]


def interleaved(buffer):
    buffer.dim(0).set_stride(3).dim(2).set_stride(1).set_bounds(0, 3)


def rgb_in_rgba(buffer):
    buffer.dim(0).set_stride(4).dim(2).set_stride(1)


def any_channels(buffer):
    buffer.dim(0).set_stride(hl.Expr()).dim(2).set_stride(1)


def only_the_pixel_stride(buffer):
    buffer.dim(0).set_stride(3)


def aligned_rows(buffer):
    buffer.dim(1).set_stride(buffer.dim(1).stride() / 16 * 16)


def padded_by_an_expression(buffer):
    buffer.dim(0).set_stride(buffer.dim(2).extent()).dim(2).set_stride(1)
    buffer.dim(1).set_stride(buffer.dim(0).stride() * buffer.dim(0).extent() + 5)


LAYOUTS = {
    interleaved: (3, 30, 1),
    rgb_in_rgba: (4, 40, 1),
    any_channels: (3, 30, 1),
    only_the_pixel_stride: (3, 30, 1),
    aligned_rows: (1, 16, 112),
    padded_by_an_expression: (3, 35, 1),
}


@pytest.mark.parametrize("declare", LAYOUTS)
def test_declared_strides_of_inputs_and_outputs_reach_the_case(declare):
    source, out = doubled()
    declare(source)
    declare(out.output_buffer())
    case = case_of(out)
    assert case.strides_of("source") == case.strides_of(out.name()) == LAYOUTS[declare]


def test_strides_are_the_bound_buffers_or_else_dense():
    source, out = doubled(image(np.zeros((7, 10, 4), np.uint8).transpose(2, 0, 1)[:3], "source"))
    source.dim(0).set_stride(hl.Expr())
    case = case_of(out)
    assert case.strides == {"source": (4, 40, 1)}
    assert case.strides_of(out.name()) == (1, 10, 70)


def test_what_is_fixed_is_told_from_what_happens_to_be():
    source, out = doubled()
    interleaved(out.output_buffer())
    source.dim(0).set_stride(hl.Expr())
    gain, scaled = hl.Param(hl.Int(32), "gain"), hl.Func("scaled")
    gain.set_range(2, 9)
    scaled[x] = gain
    constraints = Problem([out, scaled], None, None, "host", 1).snapshot.hints().constraints
    assert [constraints.fixed(out.name(), dim) for dim in range(3)] == [(None, None, 3), (None,) * 3, (0, 3, 1)]
    assert constraints.fixed("source", 0) == (None,) * 3
    assert constraints.range_of("gain") == (2, 9)


def test_an_outputs_constraints_decide_its_size():
    _, out = doubled()
    buffer = out.output_buffer()
    buffer.dim(0).set_extent(buffer.dim(0).extent() / 16 * 16).dim(1).set_min(5).dim(2).set_bounds(0, 4)
    assert case_of(out, (20, 7, 3)).outputs[out.name()] == ((0, 32), (5, 7), (0, 4))


def test_an_input_is_sized_so_that_an_output_tied_to_it_has_the_size_asked_for():
    source, out = hl.ImageParam(hl.UInt(8), 1, "source"), hl.Func("out")
    out[x] = source[2 * x]
    out.output_buffer().dim(0).set_bounds(0, source.width() / 2)
    case = case_of(out, (50,))
    assert (case.outputs[out.name()], case.inputs["source"]) == (((0, 50),), ((0, 100),))
