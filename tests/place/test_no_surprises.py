"""What users take for granted of any search."""

import halide as hl
import numpy as np
import pytest
from support.halide_runs import AVX2, image, noise, realize, x, y

import schedopt
from schedopt.analysis.inlined_size import oversized
from schedopt.bridge.serialized.snapshot import Snapshot
from schedopt_pipelines import EXAMPLES

EVERY_MOVE = "order,recompute,place"
SIZE = (600, 400)


def test_a_limit_that_the_pipeline_as_written_meets_is_not_refused():
    source, (total, out), r = hl.ImageParam(hl.Float(32), 2, "source"), hl.funcs("total out"), hl.RDom([(0, 5)])
    total[x, y] = hl.sum(source[x + r.x, y])
    out[x, y] = total[x, y] + total[y, x]
    written = schedopt.analyze(out, sizes=SIZE).peak_bytes
    assert schedopt.optimize_schedule(out, sizes=SIZE, memory_limit=max(1, written)).after.peak_bytes <= max(1, written)


@pytest.mark.parametrize("leftover", ["bound", "compute_at"])
def test_a_level_that_repeats_a_whole_image_for_each_row_is_repaired(leftover):
    source, (heavy, out) = image(noise(*SIZE)), hl.funcs("heavy out")
    heavy[x, y] = hl.sqrt(hl.BoundaryConditions.repeat_edge(source)[x, y])
    if leftover == "bound":
        heavy.bound(y, 0, SIZE[1] + 1)
    else:
        r = hl.RDom([(1, SIZE[1])])
        heavy[x, r.x] = hl.max(heavy[x, r.x], heavy[x, r.x - 1])
    out[x, y] = hl.max(heavy[x, y], heavy[x, y + 1])
    out.vectorize(x, 8)
    heavy.compute_at(out, y)
    plan = schedopt.optimize_schedule(out, sizes=SIZE, moves=EVERY_MOVE)
    assert plan.candidate.traces[0].points.get(heavy.name(), 0) < 10 * SIZE[0] * SIZE[1]
    assert any("compute level of heavy" in note for note in plan.notes)
    np.testing.assert_array_equal(realize(plan.pipeline, (40, 30)), realize(out, (40, 30)))
    assert schedopt.optimize_schedule(out, sizes=SIZE).candidate.graph.compute_level(heavy.name()).func == out.name()


def test_a_schedule_in_place_of_an_authors_keeps_the_cases_that_they_specialized_for():
    source, (curve, out) = image(noise(*SIZE)), hl.funcs("curve out")
    is_linear, mode = hl.Param(hl.Bool(), "is_linear", False), hl.Param(hl.Int(32), "mode", 1)
    curve[x, y] = hl.select(is_linear, source[x, y], mode == 2, hl.sqrt(source[x, y]), hl.floor(source[x, y]))
    out[x, y] = curve[x, y] * 2
    curve.compute_root().specialize(is_linear)
    curve.specialize(mode == 2)
    out.split(y, hl.Var("rows"), y, hl.Expr(1) + mode)  # No strips can be put around this loop.
    curve.store_in(hl.MemoryType.Stack)
    plan = schedopt.optimize_schedule(out, sizes=SIZE, memory_limit=4096, replace_schedule="if faster")
    assert plan.replaces_schedule
    assert "is_linear == 1" in str(plan.schedule) and "mode == 2" in str(plan.schedule)
    for values in ((True, 1), (False, 2), (False, 1)):
        is_linear.set(values[0])
        mode.set(values[1])
        np.testing.assert_array_equal(realize(plan.pipeline, (43, 12)), realize(out, (43, 12)))


def test_inlined_updates_count_once_for_each_stage_that_calls_them():
    """Halide would take minutes to lower this as written, so a search must not wait for that."""
    last = hl.ImageParam(hl.Float(32), 2, "source")
    for step in hl.funcs("a b c d"):
        step[x, y] = 0.0
        for row in range(16):
            step[x, row] = last[x, row] + last[x, 15 - row]
        last = step
    assert oversized(Snapshot.of(last).graph, 12_000) == last.name()


def test_scans_in_two_directions_run_a_channel_at_a_time_although_the_channels_are_bounded():
    pipeline = EXAMPLES["recursive_blur"].build(scheduled=False).pipeline
    plan = schedopt.optimize_schedule(pipeline, threads=2, target=AVX2, memory_limit="10MiB")
    assert "scanned_columns.compute_at(blurred, c)" in str(plan.schedule)


@pytest.mark.parametrize("name", ["attention", "summed_area", "nl_means"])
def test_no_limit_finds_a_clearly_faster_plan_than_having_none(name):
    pipeline = EXAMPLES[name].build(scheduled=False).pipeline
    free = schedopt.optimize_schedule(pipeline, threads=2, target=AVX2)
    fitted = schedopt.optimize_schedule(pipeline, threads=2, target=AVX2, memory_limit=free.after.peak_bytes * 2 // 3)
    assert fitted.time_ratio > 0.95 * free.time_ratio


def test_a_reduction_that_is_inlined_at_places_far_apart_is_stored():
    """For each pixel, Halide would compute the sums of the whole box that holds both places."""
    source, (total, out), r = hl.ImageParam(hl.Float(32), 2, "source"), hl.funcs("total out"), hl.RDom([(0, 5)])
    total[x, y] = 0.0
    total[x, y] += source[x + r.x, y]
    out[x, y] = total[x, y] + total[x + 100, y + 100]
    plan = schedopt.optimize_schedule(out.parallel(y), sizes=(500, 500), threads=2, moves=EVERY_MOVE)
    assert plan.candidate.traces[0].points[total.name()] < 20 * 500 * 500
    assert plan.time_ratio < 0.01
