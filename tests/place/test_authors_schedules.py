"""What happens to a schedule that its author wrote, wholly or in part."""

import halide as hl
import numpy as np
import pytest
from support.halide_runs import assert_identical, image, noise, profiled, realize, x, y

import schedopt

STRICT = "host-strict_float"
xo, yo, xi, yi = hl.vars("xo yo xi yi")
SIZE = (640, 480)


def two_steps():
    source, (rows, out) = hl.BoundaryConditions.repeat_edge(image(noise(*SIZE))), hl.funcs("rows out")
    rows[x, y] = hl.sqrt(source[x - 1, y] + source[x + 1, y])
    out[x, y] = rows[x, y - 1] + rows[x, y] + rows[x, y + 1]
    return out, rows


def verbs(plan):
    return {item.name for item in plan.schedule.directives}


def test_funcs_move_further_into_their_authors_loops_to_meet_a_limit():
    out, rows = two_steps()
    out.tile(x, y, xo, yo, xi, yi, 320, 240, hl.TailStrategy.GuardWithIf).vectorize(xi, 8)
    rows.compute_at(out, xo).vectorize(x, 8, hl.TailStrategy.RoundUp)
    plan = schedopt.optimize_schedule(out, sizes=SIZE, memory_limit="32KiB")
    assert verbs(plan) <= {"compute_at", "store_at"}
    assert "moved from out.xo to out.yi" in plan.stored[0].reason
    assert any("compute level of rows" in note for note in plan.notes)
    outputs, heap = profiled(plan.pipeline, SIZE, STRICT)
    assert_identical(realize(out, SIZE, STRICT), outputs)
    assert heap <= 32 << 10


def test_a_table_that_every_thread_holds_moves_out():
    source, (table, out) = image(noise(*SIZE, np.uint16)), hl.funcs("table out")
    table[x] = hl.f32(x)
    table[hl.RDom([(1, 9)]).x] += 1.0
    out[x, y] = table[source[x, y]]
    table.compute_at(out.parallel(y, 60), y)
    plan = schedopt.optimize_schedule(out, sizes=SIZE, threads=8, memory_limit="300KiB")
    assert [item.level for item in plan.stored] == ["root"]
    assert_identical(realize(out, SIZE), realize(plan.pipeline, SIZE))


def test_a_whole_schedule_replaces_the_authors_only_as_a_last_resort():
    out, rows = two_steps()
    out.fuse(x, y, xo).split(xo, xo, xi, SIZE[0] * SIZE[1], hl.TailStrategy.GuardWithIf)
    rows.compute_root().store_in(hl.MemoryType.Heap).async_()
    plan = schedopt.optimize_schedule(out, sizes=SIZE, memory_limit="10%")
    assert any("takes the place of the pipeline's own" in note for note in plan.notes)
    assert_identical(realize(out, SIZE, STRICT), realize(plan.pipeline, SIZE, STRICT))
    with pytest.raises(schedopt.MemoryLimitError):
        schedopt.optimize_in_place(out, sizes=SIZE, memory_limit="10%")


def test_a_leftover_bound_is_named():
    source, (sums, out) = image(noise(*SIZE)), hl.funcs("sums out")
    sums[x, y] = source[x, y]
    sums[x, y] += 1.0
    out[x, y] = sums[x, y] * 2
    sums.compute_root().bound(x, 0, SIZE[0]).bound(y, 0, SIZE[1])
    with pytest.raises(schedopt.MemoryLimitError) as missed:
        schedopt.optimize_schedule(out, sizes=SIZE, memory_limit="10%")
    assert any("bound() on sums" in note for note in missed.value.plan.notes)


def test_scalar_work_is_pointed_out_and_scheduled_on_request():
    out, rows = two_steps()
    rows.compute_root()
    assert any("moves=" in note and "rows" in note for note in schedopt.optimize_schedule(out, sizes=SIZE).notes)
    plan = schedopt.optimize_schedule(out, sizes=SIZE, moves="order,place")
    assert "vectorize" in verbs(plan)
    assert not any("moves=" in note for note in plan.notes)
    assert_identical(realize(out, (37, 5), STRICT), realize(plan.pipeline, (37, 5), STRICT))


def test_both_branches_of_a_lone_specialize_are_scheduled():
    (out, _), fast = two_steps(), hl.Param(hl.Bool(), "fast", True)
    out.specialize(fast)
    plan = schedopt.optimize_schedule(out, sizes=SIZE)
    vectorized = [item for item in plan.schedule.directives if (item.func, item.name) == ("out", "vectorize")]
    assert {item.specialization for item in vectorized} == {None, 0}
    for value in (True, False):
        fast.set(value)
        assert_identical(realize(out, (131, 70), STRICT), realize(plan.pipeline, (131, 70), STRICT))


def test_a_func_whose_box_needs_more_input_than_its_points_stays_inline():
    pixels, (sheared, out) = noise(102, 50), hl.funcs("sheared out")
    sheared[x, y] = hl.sin(hl.cos(image(pixels)[x + y, y]))
    out[x, y] = sheared[x - y, y] + sheared[x - y + 1, y] + sheared[x - y + 2, y]
    plan = schedopt.optimize_schedule(out, sizes=(100, 50))
    assert "larger input" in next(item.reason for item in plan.inlined if item.name == "sheared")
    assert_identical(realize(out, (100, 50), STRICT), realize(plan.pipeline, (100, 50), STRICT))


def test_a_buffer_past_2_gib_is_tiled_away_or_refused():
    image, (wide, out) = hl.ImageParam(hl.UInt(8), 2, "image"), hl.funcs("wide out")
    wide[x, y] = hl.sqrt(hl.f32(image[x, y]))
    out[x, y] = hl.u8(wide[x, y] + wide[x, y + 1])
    wide.compute_root()
    with pytest.raises(schedopt.PipelineError, match="large_buffers"):
        schedopt.optimize_schedule(out, sizes=(30_000, 30_000))
    assert schedopt.optimize_schedule(out, sizes=(30_000, 30_000), moves="place").after.peak_bytes < 1 << 30


def test_hvx_beside_an_arm_host_says_that_nothing_is_offloaded():
    plan = schedopt.optimize_schedule(two_steps()[0], sizes=SIZE, target="arm-64-android-hvx", threads=4)
    assert any("nothing is offloaded" in note for note in plan.notes)
