"""Kinds of pipeline on which a plausible plan is many times slower or larger than a good one."""

import halide as hl
import numpy as np
import pytest
import scipy.linalg
from support.halide_runs import x, y

import schedopt
from schedopt.moves.place.decisions import Decisions, Restrictions, Setting
from schedopt.moves.place.grouping import Proposal
from schedopt.moves.place.move import PlaceMove
from schedopt.moves.place.pool import best_of
from schedopt.problem.options import Options
from schedopt.problem.problem import Problem

AVX2 = "x86-64-linux-sse41-avx-avx2-fma"
F32, U16 = hl.Float(32), hl.UInt(16)
MIB = 1 << 20


def plan_of(out, sizes, **options):
    return schedopt.optimize_schedule(out, sizes=sizes, **{"threads": 2, "target": AVX2, **options})


def names(plan):
    return [item.name for item in plan.schedule.directives]


def bound(image, array):
    """Returns the buffer, which the caller must keep."""
    image.set(buffer := hl.Buffer(array))
    return buffer


@pytest.mark.parametrize(
    ("figures", "chosen"),
    [
        ([(100, 4 * MIB), (104, 3 * MIB), (109, 2.5 * MIB)], 1),
        ([(100, 4 * MIB), (104, 3.9 * MIB)], 0),
        ([(100, 60_000), (104, 1000)], 0),
        ([(100, 64 * MIB), (112, MIB), (130, 0)], 1),
    ],
)
def test_with_no_limit_time_is_given_up_only_for_memory_that_matters(figures, chosen):
    proposals = [Proposal(Decisions(Setting(), (), ()), *each) for each in figures]
    assert best_of(proposals, None) is proposals[chosen]


def test_no_buffer_is_allocated_for_each_row():
    image, (tall, wide, out) = hl.ImageParam(F32, 2, "image"), hl.funcs("tall wide out")
    tall[x, y] = hl.sqrt(sum(image[x, y + dy] for dy in range(5)))
    wide[x, y] = hl.sqrt(sum(tall[x + dx, y] for dx in range(5)))
    out[x, y] = sum(wide[x + d, y + d] for d in range(5))
    plan = plan_of(out, (1900, 1100), target="host")
    graph = plan.candidate.graph
    members = [name for name in plan.candidate.nest.stored if name not in graph.outputs]
    assert {(graph.compute_level(name).var, graph.storage_level(name).var) for name in members} == {("y", "tile")}
    _held = bound(image, np.random.default_rng(0).random((75, 109), np.float32))
    np.testing.assert_allclose(plan.pipeline.realize([101, 67]), out.realize([101, 67]), rtol=1e-5)


def test_each_tile_frees_no_more_than_glibc_keeps():
    """glibc gives back all but 128 KiB or twice the largest block, and each tile would fault it in again."""
    image, out = hl.ImageParam(F32, 2, "image"), hl.Func("out")
    layers = hl.funcs("a b c d e f g h")
    for at, layer in enumerate(layers):
        layer[x, y] = hl.sqrt(hl.exp(image[x, y] * at) + image[x + 1, y])
    out[x, y] = sum(layer[x, y / 2] + layer[x + 2, y / 2 + 6] + layer[x + 1, y / 2 + 3] for layer in layers)
    trace = plan_of(out, (2400, 1800), memory_limit="4MiB").candidate.traces[0]
    sizes = [each.bytes / each.copies for each in trace.allocations().values()]
    assert 0 < sum(sizes) < 1.5 * max(128 << 10, 2 * max(sizes))


def test_a_long_chain_of_windows_is_folded_along_a_loop_that_is_not_tiled():
    z, volume = hl.Var("z"), hl.ImageParam(F32, 3, "volume")
    last = hl.BoundaryConditions.repeat_edge(volume)
    for step in hl.funcs("a b c d"):
        step[x, y, z] = sum(last[x + d, y, z] + last[x, y + d, z] + last[x, y, z + d] for d in (-1, 1)) / 6
        last = step
    volume.set_estimates([(0, 256), (0, 256), (0, 96)])
    held = plan_of(last, (256, 256, 96)).candidate.traces[0].allocations().values()
    assert max(each.bytes for each in held) < 3 * min(each.bytes for each in held)


def test_a_clamp_that_ignores_the_inputs_min_allows_no_rounding_up():
    image, (costly, out) = hl.ImageParam(F32, 2, "image"), hl.funcs("costly out")
    costly[x, y] = hl.exp(image[hl.clamp(x, 0, image.width() - 1), y])
    out[x, y] = costly[x, y] + costly[x + 1, y + 1] + costly[x, y + 2]
    image.set_estimates([(0, 1000), (0, 802)])
    plan = plan_of(out, (1000, 800), target="host")
    held = hl.Buffer(np.ones((7, 20), np.float32))
    held.set_min([-6, 0])
    image.set(held)
    np.testing.assert_allclose(plan.pipeline.realize([13, 5]), 3 * np.e, rtol=1e-5)


def test_a_fused_loop_that_inflates_its_buffer_is_taken_apart():
    points, axis = hl.ImageParam(F32, 2, "points"), hl.ImageParam(F32, 1, "axis")
    table, out = hl.funcs("table out")
    table[x, y] = hl.exp(hl.sqrt(hl.BoundaryConditions.repeat_edge(points)[x, y]))
    out[x, y] = sum(table[x + axis.width() * y, row] for row in range(3))
    points.set_estimates([(0, 1 << 16), (0, 3)])
    axis.set_estimates([(0, 256)])
    plan = plan_of(out, (256, 256), schedule="table.compute_root()")
    assert plan.after.peak_bytes < 1.1 * 3 * 4 * (1 << 16)
    assert any(item.name == "parallel" and item.func == "table" for item in plan.schedule.directives)


def test_a_sum_inside_a_maximum_gets_a_register_tile():
    queries, keys = hl.ImageParam(F32, 2, "queries"), hl.ImageParam(F32, 2, "keys")
    (dot, out), depth, key = hl.funcs("dot out"), hl.RDom([(0, 40)]), hl.RDom([(0, 96)])
    dot[x, y] = 0.0
    dot[x, y] += queries[depth.x, y] * keys[x, depth.x]
    out[y] = hl.maximum(dot[key.x, y])
    assert "bound_storage" in names(plan_of(out, (20_000,)))


def test_a_radius_that_comes_from_a_param_is_priced_at_its_estimate():
    image, sigma, (down, out) = hl.ImageParam(F32, 2, "image"), hl.Param(F32, "sigma"), hl.funcs("down out")
    radius = hl.i32(hl.ceil(3 * hl.sqrt(sigma * sigma + hl.log(sigma))))
    taps = hl.RDom([(-radius, 2 * radius + 1)])
    down[x, y] = hl.sum(image[x, y + taps.x])
    out[x, y] = hl.sum(down[x + taps.x, y])
    sigma.set_estimate(2.0)
    assert plan_of(out, (1000, 800)).after.peak_bytes > 0  # Otherwise the work goes with the square of the radius.


def test_rvars_that_choose_a_formula_are_unrolled():
    image, codes, (value, out) = hl.ImageParam(U16, 2, "image"), hl.ImageParam(U16, 1, "codes"), hl.funcs("value out")
    r = hl.RDom([(0, 4), (0, 6)])
    r.where(r.x == codes[r.y])
    value[x, y] = image[x, y]
    now = value[x, y]
    value[x, y] = hl.mux(r.x, [now * 3, now / 5, now + image[x, y], now ^ 77])
    out[x, y] = value[x, y]
    plan = plan_of(out, (640, 480), target="host")
    assert sum(item.name == "unroll" and item.stage == 1 for item in plan.schedule.directives) == 2
    pixels, steps = np.arange(37 * 5, dtype=np.uint16).reshape(5, 37), np.array([2, 0, 9, 3, 1, 0], np.uint16)
    _held = bound(image, pixels), bound(codes, steps)
    np.testing.assert_array_equal(plan.pipeline.realize([37, 5]), ((pixels * 6) ^ 77) // 5 * 3)


@pytest.mark.parametrize(("element", "group"), [(np.int16, 2), (np.int8, 4)])
def test_weights_that_are_packed_along_the_sum_are_reduced_across_lanes(element, group):
    kind, depth = hl.Int(8 * np.dtype(element).itemsize), 96
    rows, packed, (total, out) = hl.ImageParam(kind, 2, "rows"), hl.ImageParam(kind, 3, "packed"), hl.funcs("total out")
    packed.dim(0).set_bounds(0, group).dim(1).set_stride(group)
    k = hl.RDom([(0, depth)]).x
    total[x, y] = 0
    total[x, y] += hl.i32(rows[k, y]) * hl.i32(packed[k % group, x, k / group])
    out[x, y] = total[x, y] >> 2
    plan = plan_of(out, (64, 900), target="host")
    assert "atomic" in names(plan)
    rng, most = np.random.default_rng(0), min(np.iinfo(element).max, 3000)
    left, right = (rng.integers(-most - 1, most, shape, element) for shape in ((11, depth), (depth, 45)))
    _held = bound(rows, left), bound(packed, right.reshape(-1, group, 45).transpose(0, 2, 1).copy())
    np.testing.assert_array_equal(plan.pipeline.realize([45, 11]), (left.astype(np.int32) @ right) >> 2)


def butterfly_passes(image, passes):
    """Each pass is a Hadamard transform of four rows at a time, written as eight updates and a scatter."""
    place, group, last = hl.Var("place"), hl.Var("group"), image
    for number in range(passes):
        work, done, r = hl.Func(f"work{number}"), hl.Func(f"done{number}"), hl.RDom([(0, 4), (0, 4)])
        work[x, place, group] = hl.undef(F32)
        for at in range(4):
            work[x, at, group] = last[x, 4 * group + (at & 2)] + (-1) ** at * last[x, 4 * group + (at | 1)]
        for at in range(4):
            work[x, 4 + at, group] = work[x, at & 1, group] + (-1) ** (at // 2) * work[x, at | 2, group]
        done[x, y] = hl.undef(F32)
        done[x, 4 * r.x + r.y] = work[x, 4 + r.x, r.y]
        last = done
    (out := hl.Func("out"))[x, y] = last[x, y]
    return out.bound(y, 0, 16)


def test_many_small_updates_are_computed_where_they_are_used():
    image = hl.ImageParam(F32, 2, "image")
    plan = plan_of(butterfly_passes(image, 2), (4000, 16), target="host")
    graph = plan.candidate.graph
    readers = {name[:5]: graph.compute_level(name).func[:5] for name in graph.order if name.startswith("work")}
    assert readers == {"work0": "done0", "work1": "done1"} and not plan.notes
    for width in (1, 37, 1000):
        pixels = np.random.default_rng(0).integers(0, 99, (16, width)).astype(np.float32)
        _held = bound(image, pixels)
        np.testing.assert_array_equal(plan.pipeline.realize([width, 16]), scipy.linalg.hadamard(16) @ pixels)


def test_tiles_whose_buffers_would_fault_are_allocated_once_for_each_task():
    image, out = hl.ImageParam(F32, 2, "image"), hl.Func("out")
    source, sums = hl.BoundaryConditions.repeat_edge(image), hl.funcs("a b c d")
    for number, each in enumerate(sums):
        each[x, y] = hl.sqrt(source[x + number, y]) + hl.exp(source[x, y + number])
    down, across = (hl.Func(name) for name in ("down", "across"))
    down[x, y] = sum(each[x, y + dy] for each in sums[:2] for dy in (-24, 0, 24))
    across[x, y] = sum(each[x + dx, y + dx] for each in sums[2:] for dx in (-24, 0, 24))
    out[x, y] = sum(down[x + d, y + d] * across[x - d, y + d] for d in (-9, 0, 9))
    move = PlaceMove(Problem(out, (4000, 3000), None, None, 2).given, Options())
    placed = move.balanced((Restrictions(sliding=False),)).result.candidate
    members = [name for name in placed.nest.stored if name not in placed.graph.outputs]
    assert {placed.graph.storage_level(name).var for name in members} == {"task"}
    assert placed.peak < 4 * MIB  # Halide's bound for the hoisted buffers is that of a tile, and not of the image.
    _held = bound(image, np.random.default_rng(0).random((75, 109), np.float32))
    size = [1201, 667]
    np.testing.assert_allclose(placed.snapshot.pipeline().realize(size), out.realize(size), rtol=1e-5)


def test_under_a_limit_a_register_tile_narrows_with_the_panel_that_it_reads():
    """A register tile that is wider than its panel would be all tail, and five times as slow."""
    rows, columns, (total, out) = hl.ImageParam(F32, 2, "rows"), hl.ImageParam(F32, 2, "columns"), hl.funcs("total out")
    k = hl.RDom([(0, 1024)])
    total[x, y] = 0.0
    total[x, y] += rows[k.x, y] * columns[k.x, x]
    out[x, y] = hl.max(total[x, y], 0)
    plan = plan_of(out, (640, 305), memory_limit=70_000)
    block = {item.args[0]: item.args[1] for item in plan.schedule.directives if item.name == "bound_storage"}
    assert block["x"] == 8 and block["y"] > 4
