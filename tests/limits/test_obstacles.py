"""Schedules that cannot run, and limits that hold for only some values of a Param."""

import re

import halide as hl
import pytest
from support.halide_runs import x, y

from schedopt.bridge.stmt import lowered
from schedopt.problem.problem import Problem
from schedopt.sizing.obstacles import obstacles
from schedopt.sizing.param_ranges import ParamRanges


def obstacles_of(out, size, target):
    problem = Problem(out, size, None, target, 1)
    return " ".join(obstacles(problem.graph, problem.cases[0], problem.given.traces[0], problem.target))


def staged(kind):
    whole, out = hl.Func("whole"), hl.Func("out")
    whole[x, y] = hl.cast(kind, x + y)
    out[x, y] = hl.u8(whole.compute_root()[x, y])
    return out


@pytest.mark.parametrize(
    ("kind", "size", "target", "words"),
    [
        (hl.Float(32), (32768, 16383), "x86-64-linux", None),
        (hl.Float(32), (32768, 16384), "x86-64-linux", "whole takes 2"),
        (hl.Float(32), (32768, 16384), "x86-64-linux-large_buffers", None),
        (hl.Float(32), (32768, 16384), "arm-32-linux", "use a 64-bit target with large_buffers"),
        (hl.UInt(8), (65536, 32768), "x86-64-linux", "out, at 65536x32768, spans 2,147,483,648 elements"),
    ],
)
def test_a_buffer_past_2_gib_is_named_with_the_way_out(kind, size, target, words):
    found = obstacles_of(staged(kind), size, target)
    assert words in found if words else not found


def test_halide_refuses_the_same_buffer():
    with pytest.raises(hl.HalideError, match="Total allocation for buffer whole"):
        staged(hl.Float(64)).realize([32768, 8192])
    assert "large_buffers" in obstacles_of(staged(hl.Float(64)), (32768, 8192), "host")


def test_a_32_bit_target_cannot_address_more_than_4_gib():
    out = hl.Func("out")
    out[x, y] = hl.ImageParam(hl.Float(32), 2, "source")[x, y]
    assert "can address 4 GiB" in obstacles_of(out, (32768, 16384), "arm-32-linux")
    assert not obstacles_of(out, (32768, 16384), "arm-64-linux")


@pytest.mark.parametrize(
    ("height", "api", "fits"), [(65535, "cuda", True), (65536, "cuda", False), (65536, "opencl", True)]
)
def test_a_grid_is_checked_along_each_axis(height, api, fits):
    out = hl.Func("out")
    out[x, y] = x + y
    out.gpu_tile(x, y, hl.Var("xi"), hl.Var("yi"), 32, 1)
    found = obstacles_of(out, (64, height), f"host-{api}")
    assert not found if fits else "65,536 blocks along y, and cuda allows 65,535" in found


@pytest.mark.parametrize(("api", "element_bytes"), [("opencl", 1), ("webgpu", 4)])
def test_webgpu_keeps_narrow_shared_elements_in_32_bits(api, element_bytes):
    tile, out = hl.Func("tile"), hl.Func("out")
    tile[x, y] = hl.u8(x * y)
    out[x, y] = hl.i32(tile[x, y]) + tile[x + 4, y]
    out.gpu_tile(x, y, hl.Var("xi"), hl.Var("yi"), 8, 4)
    tile.compute_at(out, x).gpu_threads(x, y)
    (kernel,) = Problem(out, (64, 64), None, f"host-{api}", 1).given.traces[0].gpu.kernels
    assert kernel.shared_bytes == sum(kernel.shared.values()) == 12 * 4 * element_bytes
    assert (kernel.grid, kernel.block) == ((8, 16, 1), (12, 4, 1))


def test_a_gpu_loop_keeps_its_axis_when_halide_numbers_its_name(monkeypatch):
    def numbered(text, names, read=lowered.Statement):
        return read(re.sub(r"((?:block|thread)_id_[xyz])(\$\d+)?", r"\1$7", text), names)

    monkeypatch.setattr(lowered, "Statement", numbered)
    out = hl.Func("out")
    out[x, y] = x + y
    out.gpu_tile(x, y, hl.Var("xi"), hl.Var("yi"), 8, 4)
    (kernel,) = Problem(out, (64, 64), None, "host-cuda", 1).given.traces[0].gpu.kernels
    assert (kernel.grid, kernel.block) == ((8, 16, 1), (8, 4, 1))


def ranges_of(declare):
    """The table takes 4 * (100 + radius) bytes. The gain changes no size."""
    radius, gain = hl.Param(hl.Int(32), "radius", 2), hl.Param(hl.Float(32), "gain", 1.5)
    declare(radius)
    table, out = hl.Func("table"), hl.Func("out")
    table[x] = x * gain
    out[x] = table.compute_root()[x] + table[x + radius]
    problem = Problem(out, (100,), None, "host", 1)
    lowered, constraints = problem.given.lowered, problem.snapshot.hints().constraints
    return ParamRanges(
        problem.graph,
        constraints,
        problem.cases[0],
        lowered.deciding_inputs,
        lambda case: lowered.trace(case).peak_bytes,
    )


def test_a_limit_is_tried_over_the_declared_range():
    ranges = ranges_of(lambda radius: radius.set_range(1, 200))
    worst, peak = ranges.worst()
    assert (ranges.params, worst.params["radius"], peak) == (["radius"], 200, 1200)
    assert ranges.notes(1200) == ["the limit holds at every value tried of radius from 1 to 200"]
    assert "holds at radius = 2 and as far as 37, but not for radius from 1 to 200" in ranges.notes(4 * 137)[0]


def test_with_no_range_the_value_is_named():
    (note,) = ranges_of(lambda _: None).notes(1200)
    assert note.startswith("the limit holds at radius = 2, and other values may need more")
