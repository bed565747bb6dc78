"""Blocks that are aligned, share their loads or hold whole pixels. Each plan is run at other sizes than its own."""

import halide as hl
import numpy as np
import pytest
from support.halide_runs import AVX2, c, x, y

import schedopt

U8, F32 = hl.UInt(8), hl.Float(32)
SIZE = (1920, 1080)
BOXES = [((0, 131), (0, 37)), ((3, 70), (1, 18)), ((0, 1), (0, 1)), ((-5, 9), (-3, 4))]


def source(name, element, *extents):
    found = hl.ImageParam(element, len(extents), name)
    found.set_estimates([(0, extent) for extent in extents])
    return found


def planned(out, size, **options):
    return schedopt.optimize_schedule(out, sizes=size, threads=2, target=AVX2, **options)


def made(plan, name):
    return [item for item in plan.schedule.directives if item.name == name]


def buffer_for(element, box, is_packed):
    extents = [extent for _, extent in box]
    buffer = (
        hl.Buffer.make_interleaved(element, *extents) if is_packed and len(box) == 3 else hl.Buffer(element, extents)
    )
    buffer.set_min([low for low, _ in box])
    return buffer


def assert_same(plan, out, inputs, boxes=BOXES, rest=(), is_packed=False):
    """`inputs` gives each a box. Its values are small whole numbers, so that no order of a sum rounds."""
    held = [buffer_for(image.type(), box, is_packed) for image, box in inputs]
    for (image, _), buffer in zip(inputs, held, strict=True):
        pixels = np.asarray(buffer)
        pixels[...] = np.random.default_rng(0).integers(0, 16 if image.type().is_float() else 256, pixels.shape)
        image.set(buffer)
    for box in boxes:
        results = [buffer_for(out.type(), (*box, *rest), is_packed) for _ in range(2)]
        plan.pipeline.realize(results[0])
        hl.Pipeline(out).realize(results[1])
        np.testing.assert_array_equal(*results)


WIDE = ((-20, 200), (-20, 80))


def test_a_shift_for_each_cell_is_one_dense_load_in_a_block_that_is_aligned_to_the_cells():
    image, shifts = source("image", U8, *SIZE), source("shifts", U8, 120, 68)
    (moved, out), edged = hl.funcs("moved out"), hl.BoundaryConditions.repeat_edge
    moved[x, y] = edged(image)[x + hl.i32(edged(shifts)[x / 16, y / 16]) % 4, y]
    out[x, y] = sum(hl.u16(moved[x + dx, y + dy]) for dx in (-1, 0, 1) for dy in (-1, 0, 1))
    plan = planned(out, SIZE)
    assert [item.func for item in made(plan, "align_bounds")] == ["moved"]
    assert_same(plan, out, [(image, ((0, 100), (0, 30))), (shifts, ((0, 5), (0, 2)))])


def test_a_func_that_would_read_more_of_its_input_is_not_aligned():
    image, shifts, (moved, out) = source("image", U8, 1926, 1082), source("shifts", U8, 121, 68), hl.funcs("moved out")
    moved[x, y] = image[x + hl.i32(shifts[x / 16, y / 16]) % 4, y]
    out[x, y] = sum(hl.u16(moved[x + dx, y + dy]) for dx in (0, 1, 2) for dy in (0, 1, 2))
    plan = planned(out, SIZE)
    assert not made(plan, "align_bounds")
    assert plan.after.peak_bytes > 0  # It was not refused, and then left as it is.


@pytest.mark.parametrize("is_output", [True, False])
def test_each_phase_of_a_mosaic_computes_only_its_own_formula(is_output):
    image, (mosaic, out) = source("image", F32, 970, 550), hl.funcs("mosaic out")
    phases = [hl.sqrt(image[x / 2, y / 2] + n) / (image[x / 2 + 1, y / 2 + n % 2] + 1 + n) for n in range(4)]
    mosaic[x, y] = hl.i32(
        64 * hl.select(y % 2 == 0, *(hl.select(x % 2 == 0, *row) for row in (phases[:2], phases[2:])))
    )
    out[x, y] = mosaic[x, y] + (0 if is_output else sum(mosaic[x + d, y + 1] + mosaic[x + 1, y + d] for d in (0, 2)))
    plan = planned(out, SIZE, schedule=None if is_output else "mosaic.compute_root()")
    conditions = {
        formula.dim for item in plan.schedule.directives for formula in item.formulas() if formula.field == "min"
    }
    assert conditions == {0, 1} if is_output else len(made(plan, "align_bounds")) == 2
    assert_same(plan, out, [(image, WIDE)])


def test_half_size_planes_are_not_gathered_beneath_packed_stores():
    luma, chroma, out = source("luma", U8, *SIZE), source("chroma", U8, 960, 540), hl.Func("out")
    out[x, y, c] = hl.u8_sat(hl.i16(luma[x, y]) + hl.mux(c, [n * hl.i16(chroma[x / 2, y / 2]) / 8 for n in (3, -1, 5)]))
    out.output_buffer().dim(0).set_stride(3).dim(2).set_stride(1).set_bounds(0, 3)
    plan = planned(out, (*SIZE, 3))
    assert "out.min(0) == 0" in str(plan.schedule)
    assert_same(plan, out, [(luma, WIDE), (chroma, WIDE)], rest=[(0, 3)], is_packed=True)


@pytest.mark.parametrize("is_packed", [True, False])
def test_free_strides_get_a_path_for_each_layout_and_packed_pixels_fill_whole_vectors(is_packed):
    image, out = source("image", U8, 1922, 1082, 3), hl.Func("out")
    out[x, y, c] = hl.u8((hl.u16(image[x, y, c]) + image[x + 1, y + 2, c] + image[x + 2, y + 1, c]) / 3)
    for buffer in (image, out.output_buffer()):
        buffer.dim(0).set_stride(hl.Expr())
    plan = planned(out, (*SIZE, 3))
    paths = {}
    for item in made(plan, "vectorize"):
        strides = {formula.number for formula in item.formulas() if formula[1:3] == ("stride", 0)}
        paths[frozenset(strides)] = paths.get(frozenset(strides), 0) + 1
    assert (paths[frozenset([1])], paths[frozenset([3])]) == (1, 2)
    assert_same(plan, out, [(image, (*WIDE, (0, 3)))], rest=[(0, 3)], is_packed=is_packed)


def test_a_table_of_colours_is_read_a_whole_colour_at_a_time():
    image, table, (colour, out) = source("image", U8, *SIZE), source("table", F32, 4, 33), hl.funcs("colour out")
    level = hl.i32(image[x, y])
    colour[x, y, c] = sum(table[c, (level + 8 * n) % 256 / 8] * (level % 8 + n) for n in range(6))
    out[x, y, c] = colour[x, y, c]
    plan = planned(out.bound(c, 0, 4), (*SIZE, 4))
    assert any(item.args[:2] == ("c", 4) for item in made(plan, "vectorize"))
    assert_same(plan, out, [(image, WIDE), (table, ((0, 4), (0, 33)))], rest=[(0, 4)])


@pytest.mark.parametrize("reassociate", [True, False])
def test_the_rows_of_a_convolution_share_their_loads_only_if_its_sum_may_be_reordered(reassociate):
    image, kernel, r = source("image", F32, 1928, 1088), source("kernel", F32, 9, 9), hl.RDom([(0, 9), (0, 9)])
    out = hl.Func("out")
    out[x, y] = hl.sum(kernel[r.x, r.y] * image[x + r.x, y + r.y], "window")
    plan = planned(out, SIZE, reassociate=reassociate, verify=True)
    assert any(func.stages[-1].reorders_steps for func in plan.candidate.graph.funcs.values()) == reassociate
    orders = [[loop for loop in item.args if loop.startswith("r[")] for item in made(plan, "reorder") if item.stage]
    assert (["r[1]", "r[0]"] in orders) == reassociate
    assert_same(plan, out, [(image, WIDE), (kernel, ((0, 9), (0, 9)))])


def test_the_taps_of_a_long_filter_are_taken_a_vector_apart():
    signal, taps, out = source("signal", F32, 200_300), source("taps", F32, 300), hl.Func("out")
    r = hl.RDom([(0, taps.width())])
    out[x] = hl.sum(taps[r.x] * signal[x + r.x])
    plan = planned(out, (200_000,), reassociate=True, verify=True)
    assert any(func.stages[-1].reorders_steps for func in plan.candidate.graph.funcs.values())
    assert any(item.args[2] == "r.offset" for item in made(plan, "split"))
    for count in (1, 37):
        assert_same(plan, out, [(signal, ((-9, 400),)), (taps, ((0, count),))], [box[:1] for box in BOXES])


def test_the_sums_of_rows_keep_a_partial_sum_for_each_lane():
    matrix, (total, out) = source("matrix", F32, 1500, 1000), hl.funcs("total out")
    r = hl.RDom([(0, matrix.width())])
    total[y] = 3.0
    total[y] += matrix[r.x, y] * matrix[r.x, y]
    out[y] = total[y] * 2
    assert not made(planned(out, (1000,)), "rfactor")
    plan = planned(out, (1000,), reassociate=True)
    assert made(plan, "rfactor")
    for width in (3, 77):
        assert_same(plan, out, [(matrix, ((0, width), (-9, 200)))], [box[:1] for box in BOXES])


def test_no_guard_is_left_in_the_steady_state_of_a_register_tile(tmp_path):
    left, right, out = source("left", F32, 500, 1000), source("right", F32, 1000, 500), hl.Func("out")
    k = hl.RDom([(0, left.width())]).x
    out[x, y] = 0.0
    out[x, y] += left[k, y] * right[x, k]
    plan = planned(out, (1000, 1000))
    plan.pipeline.compile_to_conceptual_stmt(
        str(path := tmp_path / "out.stmt"), [left, right], hl.StmtOutputFormat.Text, hl.Target(AVX2)
    )
    lines = [line.strip() for line in path.read_text().splitlines()]
    runs = "".join("s" if "left[" in line and " = " in line else "{" if line.endswith("{") else "" for line in lines)
    rows = min(item.args[1] for item in made(plan, "bound_storage"))
    assert rows > 1 and "s" * rows in runs
    assert_same(plan, out, [(left, ((0, 21), WIDE[1])), (right, (WIDE[0], (0, 21)))])
