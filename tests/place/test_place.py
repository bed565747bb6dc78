from unittest import mock

import halide as hl
import numpy as np
import pytest
from support import zoo
from support.halide_runs import AVX2, assert_identical, image, noise, profiled, realize, x, y
from support.random_pipelines import stencils
from support.references import SHALLOW, assert_close, reference

import schedopt
from schedopt.analysis.bodies import Bodies
from schedopt.analysis.regions import Regions
from schedopt.bridge.serialized.snapshot import Snapshot
from schedopt.images import read_image, resized
from schedopt.problem.problem import Problem
from schedopt_pipelines import EXAMPLES, PHOTO

STRICT = "host-strict_float"


def at_root(outputs):
    return Problem(outputs, (64, 48), None, None, None).reference.snapshot.pipeline()


def moved_nothing(plan):
    return any("no Func was moved" in note for note in plan.notes)


@pytest.mark.parametrize("seed", range(6))
def test_random_pipelines_give_the_same_bits_at_every_size(seed):
    outputs, _ = stencils(seed, dtype=[hl.Float(32), hl.Int(32), hl.UInt(16)][seed % 3])
    plan = schedopt.optimize_schedule(outputs, sizes=(1200, 900), threads=4)
    expected = at_root(outputs)
    assert not moved_nothing(plan)
    for size in [(1, 1), (37, 5), (2, 301), (1501, 67)]:
        assert_identical(realize(expected, size, STRICT), realize(plan.pipeline, size, STRICT))


@pytest.mark.parametrize("seed", range(8, 12))
def test_no_larger_input_is_needed_than_the_algorithm_reads(seed):
    outputs, param = stencils(seed, count=6, bounded=False)
    plan = schedopt.optimize_schedule(outputs, sizes=(1200, 900), threads=4)
    expected = at_root(outputs)
    assert not moved_nothing(plan)
    for size in [(1, 1), (131, 77)]:
        param.reset()
        expected.infer_input_bounds([hl.Buffer(output.type(), list(size)) for output in outputs], hl.Target(STRICT))
        exact = np.asarray(param.get())
        exact[...] = noise(*exact.shape[::-1])
        assert_identical(realize(expected, size, STRICT), realize(plan.pipeline, size, STRICT))


# Only the schedule at root is compared, and lowering the pipeline all inlined as well can take many seconds.
@mock.patch("schedopt.problem.problem._QUICKLY_LOWERED", 0)
def assert_regions_match_halides(pipeline, sizes):
    problem = Problem(pipeline, sizes, None, None, None)
    regions = Regions(Bodies(problem.graph), problem.cases[0])
    lowered = {}
    for allocation in problem.reference.traces[0].allocations().values():
        lowered[allocation.func] = lowered.get(allocation.func, 0) + allocation.bytes
    assert lowered
    # Halide pads a buffer by three elements when it is read at a stride.
    assert lowered == {name: pytest.approx(regions.stored_bytes(name), abs=24) for name in lowered}


@pytest.mark.parametrize("name", sorted(set(EXAMPLES) - {"matmul"}))  # It has no intermediate buffer.
def test_our_regions_are_halides_on_every_built_in(name):
    assert_regions_match_halides(EXAMPLES[name].build((333, 211), scheduled=False).pipeline, None)


@pytest.mark.parametrize("seed", range(20))
def test_our_regions_are_halides_on_random_pipelines(seed):
    assert_regions_match_halides(stencils(seed, count=10)[0], (101, 77))


@pytest.mark.parametrize("name", [name for name in EXAMPLES if name != "exposure_fusion"])
def test_every_built_in_matches_its_reference_far_from_the_estimate(name):
    example, options = EXAMPLES[name], SHALLOW.get(name, {})
    built = example.build(scheduled=False, **options)
    plan = schedopt.optimize_schedule(built.pipeline, threads=4)
    assert not moved_nothing(plan)
    for size in [(1, 1), (67, 41)]:
        inputs = example.make_inputs(resized(read_image(PHOTO).pixels, size))
        buffers = built.input_buffers(inputs)
        for key, buffer in buffers.items():
            built.inputs[key].set(buffer)
        outputs = example.build(size, scheduled=False, **options).output_buffers()
        plan.pipeline.realize(outputs)
        assert_close(name, [np.array(output) for output in outputs], reference(name, inputs, **options))


@pytest.mark.parametrize("name", ["blur", "unsharp", "harris", "stencil_chain"])
def test_stencils_take_a_tenth_of_the_memory_of_root(name):
    plan = schedopt.optimize_schedule(EXAMPLES[name].build(scheduled=False).pipeline, threads=2, target=AVX2)
    assert plan.after.peak_bytes * 10 < plan.before.peak_bytes
    assert all(item.reason for item in (*plan.stored, *plan.inlined))


@pytest.mark.parametrize("feature", sorted(set(zoo.FEATURES) - {"rfactor", "adjoints"}))
def test_each_feature_is_placed_with_no_schedule_and_under_a_limit(feature):
    original = zoo.build(feature)
    expected = realize(original, zoo.SIZE, STRICT)
    whole = schedopt.optimize_schedule(Snapshot.of(original).unscheduled().pipeline(), sizes=(2000, 1600))
    assert not moved_nothing(whole)
    assert_identical(expected, realize(whole.pipeline, zoo.SIZE, STRICT))
    if feature == "extern":  # An extern stage takes its whole input and writes its whole output.
        with pytest.raises(schedopt.MemoryLimitError) as refusal:
            schedopt.optimize_schedule(original, sizes=zoo.SIZE, memory_limit="40%")
        limited = refusal.value.plan
    else:
        limited = schedopt.optimize_schedule(original, sizes=zoo.SIZE, memory_limit="40%")
        assert limited.after.peak_bytes <= 0.4 * limited.before.peak_bytes
    outputs, peak = profiled(limited.pipeline, zoo.SIZE, STRICT)
    assert_identical(expected, outputs)
    assert peak <= limited.after.heap_bytes


def test_an_author_keeps_their_loops_and_gains_strips():
    built = EXAMPLES["harris"].build()
    plan = schedopt.optimize_schedule(built.pipeline, memory_limit="2MiB", threads=2)
    assert plan.after.peak_bytes <= 2 << 20
    assert {item.name for item in plan.schedule.directives} <= {
        "split",
        "serial",
        "reorder",
        "never_partition",
        "compute_at",
        "compute_inline",
        "order",
        "after",
    }
    assert plan.stored and all(item.level == "response.strip" for item in plan.stored)


def test_a_lookup_that_nothing_bounds_stays_inline():
    source = image(noise(64, 48))
    curve, out = hl.Func("curve"), hl.Func("out")
    curve[x] = hl.sin(hl.f32(x))
    out[x, y] = curve[hl.i32(source[x, y])]
    plan = schedopt.optimize_schedule(out)
    assert "nothing bounds" in next(item.reason for item in plan.inlined if item.name == "curve")
    assert_identical(realize(out, (64, 48), STRICT), realize(plan.pipeline, (64, 48), STRICT))


def test_a_stored_copy_is_removed_but_one_in_another_layout_stays():
    def plan_with(layout):
        padded = hl.BoundaryConditions.repeat_edge(image(noise(640, 480)))
        copy, out = hl.Func("copy"), hl.Func("out")
        copy[x, y] = padded[x, y]
        out[x, y] = copy[x - 1, y] + copy[x, y + 1]
        copy.compute_root().reorder_storage(*layout).parallel(y)
        return schedopt.optimize_schedule(out, moves={"place"})

    assert "only a copy" in next(item.reason for item in plan_with((x, y)).inlined if item.name == "copy")
    assert [item.name for item in plan_with((y, x)).stored] == ["copy"]


def test_a_partial_schedule_is_kept_and_the_rest_is_searched():
    built = EXAMPLES["harris"].build(scheduled=False)
    plan = schedopt.optimize_schedule(built.pipeline, schedule="grey.compute_root()\nslope_x.compute_inline()")
    levels = {item.name: item.level for item in (*plan.stored, *plan.inlined)}
    assert (levels["grey"], levels["slope_x"]) == ("root", "inline")
    assert plan.after.peak_bytes < 1.2 * next(item.bytes for item in plan.stored if item.name == "grey")


def test_a_deep_pipeline_with_no_schedule_is_refused_by_analyze_before_halide_stalls():
    with pytest.raises(schedopt.PipelineError, match="would stall Halide"):
        schedopt.analyze(EXAMPLES["stencil_chain"].build(scheduled=False, stages=40).pipeline)


@pytest.mark.parametrize(("kind", "folds"), [(hl.Int(32), True), (hl.Float(32), False)])
@pytest.mark.parametrize("length", [16, 261])
def test_only_integer_reductions_are_vectorized_along_their_rvar(kind, folds, length):
    source, block, sums = image(noise(64 * length, 50 * 4, np.uint8)), hl.RDom([(0, length), (0, 4)]), hl.Func("sums")
    sums[x, y] = hl.cast(kind, 7)
    sums[x, y] += hl.cast(kind, source[x * length + block.x, y * 4 + block.y]) / 3
    plan = schedopt.optimize_schedule(sums, sizes=(64, 50), threads=2, target=AVX2)
    assert any(directive.name == "atomic" for directive in plan.schedule.directives) == folds
    for size in [(64, 50), (1, 1), (7, 3)]:
        assert_identical(realize(sums, size, STRICT), realize(plan.pipeline, size, STRICT))


@pytest.mark.parametrize("kind", [hl.UInt(16), hl.Int(32)])
@pytest.mark.parametrize("length", [8, 12, 16])
def test_a_sum_of_absolute_differences_keeps_its_running_total(kind, length):
    pixels = np.random.default_rng(0).integers(0, 256, (2, 6 * length, 40 * length), dtype=np.uint8)
    frames, block = hl.Buffer(pixels), hl.RDom([(0, length)] * 2)
    column, row = x * length + block.x, y * length + block.y
    sums = hl.Func("sums")
    sums[x, y] = hl.cast(kind, 0)
    sums[x, y] += hl.cast(kind, hl.absd(frames[column, row, 0], frames[column, row, 1]))
    plan = schedopt.optimize_schedule(sums, sizes=(40, 6))
    expected = np.abs(pixels[0].astype(int) - pixels[1]).reshape(6, length, 40, length).sum(axis=(1, 3))
    np.testing.assert_array_equal(plan.pipeline.realize([40, 6]), expected)


def test_rounding_a_loop_up_does_not_inflate_the_buffer_that_it_reads():
    pipeline = EXAMPLES["recursive_blur"].build((1920, 1080), scheduled=False).pipeline
    plan = schedopt.optimize_schedule(pipeline, target="x86-64-linux-sse41-avx-avx2", threads=2)
    assert max(item.bytes for item in plan.stored) < 1.1 * (1920 * 1080 * 3 * 4)


@pytest.mark.parametrize("side", [777, 1024])
def test_a_register_tile_reads_its_packed_operand_without_a_mask(side, tmp_path):
    target = "x86-64-linux-sse41-avx-avx2-fma"
    pipeline = EXAMPLES["matmul"].build((side, side), scheduled=False).pipeline
    planned = schedopt.optimize_schedule(pipeline, target=target, threads=2).pipeline
    path = tmp_path / "matmul.stmt"
    planned.compile_to_lowered_stmt(str(path), planned.infer_arguments(), hl.StmtOutputFormat.Text, hl.Target(target))
    sums = [line for line in path.read_text().splitlines() if "left[" in line and "_wrapper" in line]
    assert sums
    assert not any("predicate" in line or " if " in line for line in sums)


def test_a_pyramid_on_a_large_photograph_is_fused_with_no_limit_set():
    pipeline = EXAMPLES["local_laplacian"].build((8660, 5774), scheduled=False, levels=4).pipeline
    plan = schedopt.optimize_schedule(pipeline, target="x86-64-linux-sse41-avx-avx2", threads=2)
    assert plan.after.peak_bytes < 8660 * 5774


def test_a_costly_index_is_looked_up_and_not_worked_out_for_each_pixel():
    source = hl.BoundaryConditions.repeat_edge(image(noise(64, 48)))
    across, down, height, out = hl.RDom([(-20, 41)]), hl.RDom([(0, 21)]), hl.Func("height"), hl.Func("out")
    height[x] = hl.sum(hl.select(x * x + down.x * down.x < 400, 1, 0))
    out[x, y] = hl.maximum(source[x + across.x, y + hl.clamp(height[across.x], 0, 21)])
    plan = schedopt.optimize_schedule(out, sizes=(1200, 900))
    assert {"height", "sum"} & {item.name.removesuffix("_in") for item in plan.stored}


def test_a_reduction_behind_a_boundary_condition_is_not_inlined():
    source, taps, sums = image(noise(64, 48)), hl.RDom([(0, 3)]), hl.Func("sums")
    sums[x, y] = 0.0
    sums[x, y] += source[x + taps.x, y]
    out = hl.Func("out")
    out[x, y] = hl.BoundaryConditions.repeat_edge(sums, [(0, source.width() - 2), (0, source.height())])[x, y] * 2
    plan = schedopt.optimize_schedule(out, sizes={source: (1200, 900)})
    assert "sums" in {item.name.removesuffix("_in") for item in plan.stored}
