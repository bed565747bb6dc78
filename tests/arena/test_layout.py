"""The arena of a plan: its size, the limit on it, what it refuses, and how it is reported."""

import json
import pickle
import re

import halide as hl
import pytest
from support.commands import command
from support.halide_runs import x, y
from support.random_pipelines import branching

import schedopt
from schedopt.bridge.arena.header import inputs_in
from schedopt.cost.machine import Machine
from schedopt.ir.expr import Type
from schedopt.ir.graph import Input
from schedopt.solvers.packing import Packing, lower_bound


def reaching(*, with_range=True):
    image = hl.BoundaryConditions.repeat_edge(hl.ImageParam(hl.Int(32), 2, "image"))
    reach, rows, out = hl.Param(hl.Int(32), "reach", 1), hl.Func("rows"), hl.Func("out")
    if with_range:
        reach.set_range(0, 64)
    rows[x, y] = image[x, y] * image[x + 1, y]
    out[x, y] = rows[x, y] + rows[x, y + reach]
    rows.compute_root()
    return out


@pytest.mark.parametrize("place", ["root", "inner", "fused"])
def test_the_arena_is_close_to_the_heap_peak(place):
    plan = schedopt.optimize_schedule(branching(1, place=place)[0], (640, 480), threads=4)
    assert 0 < plan.after.heap_bytes <= plan.arena_bytes <= 1.05 * plan.after.heap_bytes
    assert pickle.loads(pickle.dumps(plan)).arena == plan.arena


@pytest.mark.parametrize(
    ("target", "alignment"),
    [
        ("x86-64-linux-avx10_1-vector_bits_512", 64),
        ("x86-64-linux-avx10_1-vector_bits_256", 32),
        ("x86-32-linux-avx", 32),
        ("hexagon-32-qurt-hvx", 128),
    ],
)
def test_the_alignment_is_what_the_code_generator_takes_for_granted(target, alignment, tmp_path):
    rows, out = hl.funcs("rows out")
    rows[x] = hl.u8(x)
    out[x] = rows[x] + rows[x + 256]
    rows.compute_root().store_in(hl.MemoryType.Heap).vectorize(x, 256)
    out.vectorize(x, 256).bound(x, 0, 2048)
    out.compile_to_llvm_assembly(str(tmp_path / "out.ll"), [], "out", hl.Target(f"{target}-no_runtime"))
    assumed = re.findall(r"store <\d+ x i\d+> .*, align (\d+)", (tmp_path / "out.ll").read_text())
    assert max(map(int, assumed)) == alignment == Machine.of(target, 1).vector_bytes
    assert schedopt.optimize_schedule(out, target=target, threads=1).arena.alignment == alignment


def test_one_level_of_a_nest_stays_parallel_and_it_is_the_one_that_keeps_the_threads_busy():
    def workers(size):
        out = hl.Func("out")
        out[x, y] = x + y
        out.parallel(x).parallel(y)
        return [(site.kind, site.workers) for site in schedopt.optimize_schedule(out, size, threads=8).arena.sites]

    assert workers((500, 3)) == [("serial", 1), ("keep", 1)]
    assert workers((8, 135)) == [("slabs", 8), ("serial", 1)]


def test_a_call_that_halide_would_refuse_gets_no_room():
    """If the input were shorter than the output, the clamped and the plain read would lie far apart."""
    image, (staged, out) = hl.ImageParam(hl.Int(32), 2, "image"), hl.funcs("staged out")
    staged[x, y] = image[x, y] * 3
    out[x, y] = staged[x, y] + staged[x, hl.clamp(y + 1, 0, image.height() - 1)]
    staged.compute_at(out, y)
    assert schedopt.optimize_schedule(out, {"out": (256, 512), "image": (256, 512)}).arena_bytes == 2 * 256 * 4


def test_the_arena_covers_the_range_of_a_param_or_says_that_there_is_none():
    assert schedopt.optimize_schedule(reaching(), (256, 64)).arena_bytes == 4 * 256 * (64 + 64)
    plan = schedopt.optimize_schedule(reaching(with_range=False), (256, 64), arena=True)
    assert plan.arena_bytes == 4 * 256 * (64 + 1)
    assert "the arena is for the planned value of reach" in str(plan)


def test_the_limit_is_on_the_arena_and_the_stack():
    """The peak of 65 KiB meets the limit as it stands, and the arena of 128 KiB does not."""
    asked = {"sizes": (256, 64), "threads": 1, "memory_limit": "100KiB"}
    assert schedopt.optimize_schedule(reaching(), **asked).arena_bytes == 128 << 10
    plan = schedopt.optimize_schedule(reaching(), **asked, arena=True)
    assert plan.arena_bytes + plan.after.stack_bytes <= plan.memory_limit == 100 << 10
    with pytest.raises(schedopt.MemoryLimitError, match=r"arena and stack take at most 100.0 KiB.*128.0 KiB"):
        schedopt.optimize_schedule(reaching(), **asked, moves=["order"], arena=True)


def test_what_cannot_be_planned_is_refused():
    rows, out = hl.Func("rows"), hl.Func("out")
    rows[x, y] = x * y
    out[x, y] = rows[x, y] + rows[x, y + 1]
    rows.compute_root().memoize()
    assert schedopt.optimize_schedule(out, (64, 64)).arena_bytes is None
    with pytest.raises(schedopt.PipelineError, match="rows is memoized"):
        schedopt.optimize_schedule(out, (64, 64), arena=True)
    with pytest.raises(schedopt.PipelineError, match="device buffers"):
        schedopt.optimize_schedule(reaching(), (64, 64), target="host-cuda", arena=True)


def test_another_order_of_the_same_peak_competes(monkeypatch):
    """The real packer leaves no hole in so small a pipeline, so one that packs in order of time stands in for it."""

    def as_they_come(items):
        offsets = [0] * len(items)
        for index in sorted(range(len(items)), key=lambda index: items[index]):
            item = items[index]
            before = [(offsets[at], other) for at, other in enumerate(items) if (other, at) < (item, index)]
            for low, other in sorted(before):
                if other.end > item.start and low < offsets[index] + item.size:
                    offsets[index] = max(offsets[index], low + other.size)
        size = max((offset + item.size for offset, item in zip(offsets, items, strict=True)), default=0)
        return Packing(tuple(offsets), size, lower_bound(items))

    for module in ("layout", "holes"):
        monkeypatch.setattr(f"schedopt.arena.{module}.pack", as_they_come)
    plain, packed = (
        schedopt.optimize_schedule(branching(1, count=9)[0], (640, 480), arena=each) for each in (False, True)
    )
    assert packed.after.peak_bytes == plain.after.peak_bytes == packed.arena_bytes < plain.arena_bytes
    assert "an order of the same peak packs into" in str(packed)


def test_crops_are_left_out_where_they_cost_much():
    coarse, out, strip = hl.Func("coarse"), hl.Func("out"), hl.Var("strip")
    coarse[x, y] = x + y
    out[x, y] = coarse[x, y / 8]
    out.split(y, strip, y, 8, hl.TailStrategy.GuardWithIf)
    coarse.compute_at(out, strip)
    plan = schedopt.optimize_schedule(out, (8192, 64), arena=True)
    assert plan.arena_bytes == 4 * 8192  # A strip that straddled two rows would need twice as much.
    assert "a crop that needs more gives an error code" in str(plan)


def test_show_and_the_page_list_the_offsets(tmp_path):
    flags = ["show", "harris", "--size", "200x100", "--threads", "2"]
    data = json.loads(command(*flags, "--json").out)
    highest = max(data["arena"]["buffers"], key=lambda buffer: buffer["offset"])
    assert highest["offset"] + highest["bytes"] == data["arena_bytes"] > highest["bytes"]
    printed = command(*flags, "--given-only", "--html", tmp_path / "page.html").out
    for text in (printed, (tmp_path / "page.html").read_text()):
        assert f"{highest['offset']:,}" in text


def test_the_arguments_of_a_generator_are_read_from_its_header():
    image, gain = Input("in.put$1", Type("uint", 8), 2, True), Input("gain", Type("float", 32), 0, False)
    prototype = "void const *__user_context, float _gain, int16_t _idle, struct halide_buffer_t *_in_put__1_buffer, "
    found = inputs_in(prototype + "struct halide_buffer_t *_out_buffer", [image, gain], outputs=1)
    assert found == [gain, Input("unread_idle", Type("int", 16), 0, False), image]
