"""Whole GPU schedules: what they fuse and spread over threads, their limits, and their results."""

import halide as hl
import numpy as np
import pytest
from support.gpu import OPENCL, VULKAN, debug_run, func, intermediate_peak, kernel, require
from support.halide_runs import assert_identical, image, noise, realize, x, y
from support.random_pipelines import stencils

import schedopt
from schedopt.ir.gpu import limits_of
from schedopt.problem.problem import Problem

LARGE = (1920, 1080)
SIZES = [(1, 1), (131, 77), (2, 301)]


def placed(pipeline, target=OPENCL, sizes=LARGE, **options):
    plan = schedopt.optimize_schedule(pipeline, sizes=sizes, target=target, **options)
    assert not any("no Func was moved" in note for note in plan.notes)
    return plan


def verbs(plan):
    return {directive.name for directive in plan.schedule.directives}


def assert_kernels_fit(footprint, target):
    assert footprint.gpu.kernels
    assert all(each.fits(limits_of(target)) for each in footprint.gpu.kernels)


def on_the_cpu(outputs, size):
    return realize(Problem(outputs, (64, 48), None, None, None).reference.snapshot.pipeline(), size)


def padded():
    return hl.BoundaryConditions.repeat_edge(image(noise(64, 48)))


@pytest.mark.parametrize("seed", range(2))
def test_random_pipelines_give_the_bits_of_the_cpu(seed):
    require(OPENCL)
    outputs, _ = stencils(seed, count=6, dtype=[hl.Int(32), hl.UInt(16)][seed % 2])
    plan = placed(outputs)
    for size in SIZES:
        assert_identical(on_the_cpu(outputs, size), realize(plan.pipeline, size, OPENCL))


def reductions():
    """The input, and three outputs with too few points to keep a device busy."""
    source = hl.ImageParam(hl.UInt(8), 2, "input")
    pixel = hl.RDom([(0, source.width()), (0, source.height())])
    value, k, j = hl.i32(source[pixel.x, pixel.y]), hl.Var("k"), hl.Var("j")
    counts, largest, moments = hl.Func("counts"), hl.Func("largest"), hl.Func("moments")
    counts[x] = 0
    counts[value] += 1
    largest[()] = 0
    largest[()] = hl.max(largest[()], value + pixel.x)
    moments[x, k, j] = 0
    moments[x, k, j] += value * (x + 1) + k - j
    return source, [counts, largest, moments]


@pytest.mark.parametrize("target", [OPENCL, VULKAN])
def test_reductions_are_spread_over_threads(target):
    source, outputs = reductions()
    shapes = {"counts": (256,), "largest": (), "moments": (3, 2, 2)}
    plan = placed(outputs, target, sizes={**shapes, "input": LARGE})
    assert "rfactor" in verbs(plan)
    assert ("atomic" in verbs(plan)) == (target == OPENCL)
    for name in shapes:
        assert max(k.blocks * k.threads for k in plan.after.gpu.kernels if k.func.startswith(name)) >= 256
    require(target)
    for size in [(1, 1), (1100, 7)]:
        pixels = noise(*size, np.uint8)
        source.set(held := hl.Buffer(pixels))
        held.set_host_dirty()
        results = [hl.Buffer(hl.Int(32), list(n)) if n else hl.Buffer.make_scalar(hl.Int(32)) for n in shapes.values()]
        plan.pipeline.realize(results, hl.Target(target))
        for result in results:
            result.copy_to_host()
        j, k, times = np.ogrid[:2, :2, 1:4]
        moments = int(pixels.sum()) * times + (k - j) * pixels.size
        expected = [np.bincount(pixels.ravel(), minlength=256), (pixels + np.arange(size[0])).max(), moments]
        assert_identical(expected, [np.array(result) for result in results])


@pytest.mark.parametrize(
    ("update", "features", "is_spread"),
    [
        (lambda total, value: total + value, "", True),
        (lambda total, value: total + value, "-strict_float", False),
        (lambda total, value: total / 2 + value, "", False),
    ],
)
def test_a_reduction_whose_order_matters_stays_serial(update, features, is_spread):
    pixel, total = hl.RDom([(0, 1920), (0, 1080)]), hl.Func("total")
    total[x] = 0.0
    total[x] = update(total[x], padded()[pixel.x + x, pixel.y])
    assert (
        bool(verbs(placed(total, "host-cuda" + features, sizes=(2,), reassociate=True)) & {"atomic", "rfactor"})
        == is_spread
    )


@pytest.mark.parametrize(("extent", "sums", "is_noted"), [(1000, 2, True), (8, 2_000_000, False)])
def test_a_float_sum_keeps_its_order_unless_it_may_be_reassociated(extent, sums, is_noted):
    pixel, total = hl.RDom([(0, extent), (0, extent)]), hl.Func("total")
    total[x] = 0.0
    total[x] += padded()[pixel.x + x, pixel.y]
    plan = placed(total, "host-cuda", sizes=(sums,))
    assert not verbs(plan) & {"atomic", "rfactor"}
    assert any("reassociate=True" in note for note in plan.notes) == is_noted


def wide_stencil(reach, taps=3):
    costly = func("costly", hl.exp(hl.sin(padded()[x, y] / 100)))
    offsets = np.linspace(-reach, reach, taps, dtype=int).tolist()
    return func("out", sum(costly[x + dx, y + dy] for dx in offsets for dy in offsets))


def test_what_is_fused_depends_on_the_shared_memory_of_the_target():
    roomy, tight = (placed(wide_stencil(16), target).after for target in ("host-cuda", "host-metal"))
    assert limits_of("host-metal").shared_bytes < roomy.gpu.shared_bytes <= limits_of("host-cuda").shared_bytes
    assert_kernels_fit(tight, "host-metal")


def test_a_plan_for_a_small_image_keeps_within_the_limits_on_a_large_one():
    costly = func("costly", hl.exp(hl.sin(padded()[x, y] / 100)))
    plan = placed(func("out", costly[x, y] + costly[x + 1, y] + costly[x, 0] + costly[0, y]), sizes=(24, 24))
    assert_kernels_fit(plan.footprint_at((8000, 6000)), OPENCL)


def test_a_grid_too_deep_for_y_or_z_is_flattened_into_x():
    """With a block for each row or each slice, these sizes would pass the 65,535 blocks that CUDA allows there."""
    z, volume = hl.Var("z"), hl.Func("volume")
    volume[x, y, z] = x + 10 * y + 1000 * z
    tall = func("tall", x + 10 * y)
    for out, size in ((volume, (9, 9, 70_000)), (tall, (9, 600_000))):
        plan = placed(out, "host-cuda", sizes=size)
        assert_kernels_fit(plan.after, "host-cuda")
        ((blocks, *others),) = [each.grid for each in plan.after.gpu.kernels]
        assert blocks > 65_535 and others == [1, 1]
    require(OPENCL)
    plan = placed(volume, sizes=(9, 9, 70_000))
    assert plan.after.gpu.kernels[0].grid[1:] == (1, 1)
    for size in [(1, 1, 1), (37, 19, 5)]:
        slices, rows, columns = np.indices(size[::-1])
        assert_identical([columns + 10 * rows + 1000 * slices], realize(plan.pipeline, size, OPENCL))


def test_a_flattened_grid_keeps_its_shared_members():
    require(OPENCL)
    source = hl.i32(padded()[x, y])
    costly = func("costly", source * source / (source % 7 + 1) / (source % 5 + 1))
    out = func("out", sum(costly[x + dx, y + dy] for dx in range(3) for dy in range(3)))
    plan = placed(out, sizes=(64, 600_000))
    ((grid, shared),) = [(each.grid, set(each.shared)) for each in plan.after.gpu.kernels]
    assert grid[1:] == (1, 1) and "costly" in shared
    assert_identical(on_the_cpu(out, (131, 77)), realize(plan.pipeline, (131, 77), OPENCL))


@pytest.mark.parametrize("index", [lambda p: x * p, lambda p: x * 64 / p])
def test_no_value_of_a_param_overflows_shared_memory(index):
    step = hl.Param(hl.Int(32), "step", 2)
    costly = func("costly", hl.exp(hl.sin(padded()[x, y] / 100)))
    plan = placed(func("out", sum(costly[index(step), y + dy] for dy in range(9))), sizes=(200, 1080))
    for value in (1, 500):
        assert_kernels_fit(plan.footprint_at((200, 1080), {"step": value}), OPENCL)


def test_a_type_that_kernels_lack_stays_on_the_host_and_the_plan_names_the_feature():
    precise = func("precise", hl.f32(hl.sqrt(hl.f64(padded()[x, y]))))
    out = func("out", sum(precise[x + dx, y + dy] for dx in range(3) for dy in range(3)))
    assert placed(out, OPENCL).after.heap_bytes == 0
    plan = placed(out, "host-opencl")
    assert "cl_doubles" in str(plan)
    assert "precise" not in {name for each in plan.after.gpu.kernels for name in (each.func, *each.shared)}


def skips(kernel=kernel):
    """A kernel for each Func. Each skip is read on the way in and on the way out, so no order frees it."""
    source = chain = padded()
    kept = [kernel(func(f"skip_{index}", source[x, y] * (index + 2))) for index in range(4)]
    for index, skip in enumerate([*kept, *reversed(kept)]):
        chain = kernel(func(f"chain_{index}", hl.max(chain[x, y], chain[x, y + 1]) - skip[x, y]))
    return chain


@pytest.mark.parametrize("move", ["recompute", "place"])
def test_a_memory_limit_is_met_on_the_device(move):
    size, out = (200, 120), skips()
    ordered = schedopt.optimize_schedule(out, sizes=size, target=OPENCL).after.device_bytes
    limit = ordered * 6 // 10
    plan = placed(out, sizes=size, memory_limit=limit, moves={"order", move})
    assert plan.after.device_bytes <= limit
    assert plan.after.heap_bytes == 0
    assert_kernels_fit(plan.after, OPENCL)
    require(OPENCL)
    outputs, log = debug_run(plan.pipeline, size)
    assert intermediate_peak(log) == plan.after.device_bytes
    assert_identical(on_the_cpu(skips(kernel=hl.Func.compute_root), size), outputs)


def test_a_limit_makes_a_whole_schedule_fuse_more():
    free = placed(wide_stencil(60, taps=7))
    assert free.after.device_bytes > 1 << 20
    assert placed(wide_stencil(60, taps=7), memory_limit="1MiB").after.device_bytes <= 1 << 20


def test_a_limit_that_cannot_be_met_is_reported_in_device_bytes():
    with pytest.raises(schedopt.MemoryLimitError, match="smallest takes a predicted") as raised:
        schedopt.optimize_schedule(skips(), sizes=LARGE, target=OPENCL, memory_limit="1MiB", moves={"recompute"})
    assert raised.value.plan.after.peak_bytes == raised.value.plan.after.device_bytes > 1 << 20


def test_a_saved_schedule_applies_though_metal_lacks_its_types():
    def build():
        return func("out", hl.i64(padded()[x, y]) << 40)

    out = build()
    schedopt.Schedule.parse(str(placed(build(), "host-cuda").schedule)).apply(out)
    assert schedopt.analyze(out, sizes=LARGE, target="host-cuda").gpu.kernels
