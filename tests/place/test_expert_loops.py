"""Each kind of loop that experts write is chosen where it belongs, and is right at every size. NumPy is the truth."""

import halide as hl
import numpy as np
import pytest
from scipy import ndimage
from support.halide_runs import AVX2, c, x, y

import schedopt

F32, I32, U8 = hl.Float(32), hl.Int(32), hl.UInt(8)
RANDOM = np.random.default_rng(0)


def planned(pipeline, sizes, **options):
    plan = schedopt.optimize_schedule(pipeline, sizes=sizes, **{"threads": 2, "target": AVX2, **options})
    assert not any("no Func was moved" in note for note in plan.notes)
    return plan


def uses(plan, name):
    return [item for item in plan.schedule.directives if item.name == name]


def run(plan, inputs, like):
    """The inputs are exactly as large as the algorithm needs, so a plan that reads more fails."""
    result = np.lib.stride_tricks.as_strided(np.full(like.size, 77, like.dtype), like.shape, like.strides)
    buffers = {param: hl.Buffer(array) for param, array in inputs.items()}
    for param, buffer in buffers.items():
        param.set(buffer)
    plan.pipeline.realize(hl.Buffer(result))
    return result


def small_numbers(shape, dtype):
    return RANDOM.integers(0 if np.dtype(dtype).kind == "u" else -99, 100, shape).astype(dtype)


@pytest.mark.parametrize("is_output", [False, True])
def test_a_matrix_product_keeps_a_tile_of_sums_in_registers(is_output):
    a, b, (total, out) = hl.ImageParam(F32, 2, "a"), hl.ImageParam(F32, 2, "b"), hl.funcs("total out")
    k = hl.RDom([(0, a.width())])
    total[x, y] = 0.0
    total[x, y] += a[k.x, y] * b[x, k.x]
    out[x, y] = total[x, y]
    plan = planned(total if is_output else out, {"a": (1000, 1000), "b": (1000, 1000)})
    assert any("in registers" in item.reason for item in plan.stored)
    assert uses(plan, "in_")
    for rows, depth, columns in [(1, 1, 1), (5, 3, 70), (67, 40, 7), (53, 19, 101)]:
        left, right = small_numbers((rows, depth), "f"), small_numbers((depth, columns), "f")
        np.testing.assert_array_equal(run(plan, {a: left, b: right}, left @ right), left @ right)


@pytest.mark.parametrize("types", [("uint8", "int8"), ("int16", "int16")])
def test_a_narrow_dot_product_takes_two_products_in_each_lane(types):
    a, b = (hl.ImageParam(hl.Buffer(np.zeros(1, kind)).type(), 2, name) for kind, name in zip(types, "ab", strict=True))
    k, (total, out) = hl.RDom([(0, a.width())]), hl.funcs("total out")
    total[x, y] = x
    total[x, y] += hl.i32(a[k.x, y]) * hl.i32(b[k.x, x])
    out[x, y] = total[x, y] + 1
    plan = planned(out, {"out": (256, 256), "a": (512, 256), "b": (512, 256)})
    assert uses(plan, "rfactor") and len(uses(plan, "atomic")) == 2
    for rows, depth, columns in [(1, 1, 1), (7, 33, 5), (18, 130, 67)]:
        left, right = small_numbers((rows, depth), types[0]), small_numbers((columns, depth), types[1])
        expected = left.astype("i") @ right.astype("i").T + np.arange(columns, dtype="i") + 1
        np.testing.assert_array_equal(run(plan, {a: left, b: right}, expected), expected)


@pytest.mark.parametrize("layout", ["declared", "bound", "indexed"])
def test_an_interleaved_image_has_its_channels_unrolled_innermost(layout):
    image, out = hl.ImageParam(U8, 3, "image"), hl.Func("out")
    at = (lambda x, c: (c, x, y)) if layout == "indexed" else (lambda x, c: (x, y, c))
    grey = sum(hl.u16(image[at(x + 1, channel)]) for channel in range(3)) / 4
    out[at(x, c)] = hl.u8((grey + image[at(x, c)]) / 2)
    axes, sizes = ((0, 1, 2), (3, 1920, 1080)) if layout == "indexed" else ((2, 0, 1), (1920, 1080, 3))
    if layout == "declared":
        for buffer in (image, out.output_buffer()):
            buffer.dim(0).set_stride(3).dim(2).set_stride(1).set_bounds(0, 3)
    if layout == "bound":
        image.dim(0).set_stride(hl.Expr())
        image.set(held := hl.Buffer.make_interleaved(U8, 1921, 1080, 3))
        assert held.dim(0).stride() == 3
    plan = planned(out, sizes)
    assert uses(plan, "unroll") and uses(plan, "vectorize")
    assert layout == "declared" or "stride" in str(plan.schedule)
    for height, width in [(2, 2), (9, 131)]:  # NumPy gives a dimension of one element any stride.
        pixels = small_numbers((height, width + 1, 3), "uint8")
        expected = ((pixels[:, 1:].sum(2, keepdims=True) // 4 + pixels[:, :-1]) // 2).astype("uint8").transpose(axes)
        like = np.empty((height, width, 3), "uint8").transpose(axes)
        like = np.empty(like.shape, "uint8") if layout == "bound" else like
        np.testing.assert_array_equal(run(plan, {image: pixels.transpose(axes)}, like), expected)


def test_a_scan_along_x_is_vectorized_down_the_rows():
    image, (scan, out) = hl.ImageParam(F32, 2, "image"), hl.funcs("scan out")
    r = hl.RDom([(1, image.width() - 1)])
    scan[x, y] = image[x, y]
    scan[r.x, y] = hl.floor(hl.sqrt(hl.abs(scan[r.x - 1, y]))) + scan[r.x, y]
    out[x, y] = scan[x, y]
    plan = planned(out, {"image": (1920, 1080)})
    assert uses(plan, "reorder_storage")[0].args == ("y", "x")
    for shape in [(1, 1), (45, 70)]:
        pixels = small_numbers(shape, "f")
        expected = pixels.copy()
        for column in range(1, shape[1]):
            expected[:, column] += np.floor(np.sqrt(np.abs(expected[:, column - 1])))
        np.testing.assert_array_equal(run(plan, {image: pixels}, expected), expected)


def test_a_window_slides_through_time_and_is_really_folded():
    video, (level, out) = hl.ImageParam(F32, 3, "video"), hl.funcs("level out")
    level[x, y, c] = hl.floor(hl.sqrt(hl.sqrt(hl.abs(video[x, y, c])) + 3))
    out[x, y, c] = sum(level[x, y, c + at] for at in range(7))
    plan = planned(out, (640, 4, 2000), threads=1)
    assert "slides along c" in plan.stored[0].reason
    assert plan.after.peak_bytes <= 8 * 640 * 4 * 4
    for shape in [(7, 1, 1), (300, 3, 21)]:
        frames = small_numbers(shape, "f")
        levels = np.floor(np.sqrt(np.sqrt(np.abs(frames)) + 3))
        expected = sum(levels[at : len(frames) - 6 + at] for at in range(7))
        np.testing.assert_array_equal(run(plan, {video: frames}, expected), expected)


@pytest.mark.parametrize("is_clamped", [True, False])
def test_a_long_chain_with_a_skip_slides_unless_the_warm_up_would_read_outside_the_input(is_clamped):
    image = hl.ImageParam(I32, 2, "image")
    steps = [hl.BoundaryConditions.repeat_edge(image) if is_clamped else image]
    kernel = np.array([[1, 2, 1], [3, 1, 2], [1, 5, 1]])
    for index in range(5):
        step = hl.Func(f"step{index}")
        total = sum(int(tap) * steps[-1][x + i, y + j] for (j, i), tap in np.ndenumerate(kernel))
        step[x, y] = total / 17 + (steps[-2][x, y] if index == 4 else 0)
        steps.append(step)
    plan = planned(steps[-1], (1920, 1080), threads=1, memory_limit="60KiB", moves="place")
    assert (len(uses(plan, "store_at")) >= 4 and bool(uses(plan, "fold_storage"))) == is_clamped
    for height, width in [(1, 1), (3, 40), (700, 19)]:
        results = [small_numbers((height + 10, width + 10), "i")]
        for _ in range(5):
            results.append(ndimage.correlate(results[-1], kernel)[1:-1, 1:-1] // 17)
        expected = results[5] + results[3][:height, :width]
        np.testing.assert_array_equal(run(plan, {image: results[0]}, expected), expected)


def test_a_histogram_is_shared_among_threads():
    image, counts = hl.ImageParam(U8, 2, "image"), hl.Func("counts")
    r = hl.RDom([(0, image.width()), (0, image.height())])
    counts[x] = 0
    counts[image[r.x, r.y]] += 1
    plan = planned(counts, {"counts": (256,), "image": (1920, 1080)})
    assert uses(plan, "rfactor")[0].result in {item.func for item in uses(plan, "parallel")}
    assert plan.after.work < 1.5 * plan.before.work
    for shape in [(1, 1), (1301, 5)]:
        pixels = small_numbers(shape, "uint8")
        expected = np.bincount(pixels.ravel(), minlength=256).astype("i")
        np.testing.assert_array_equal(run(plan, {image: pixels}, expected), expected)


@pytest.mark.parametrize("planned_shape", [(1920, 1080), (1 << 21,)])
def test_a_sum_of_a_whole_buffer_uses_threads_and_vectors(planned_shape):
    image, total = hl.ImageParam(U8, len(planned_shape), "image"), hl.Func("total")
    r = hl.RDom([(0, image.dim(dim).extent()) for dim in range(len(planned_shape))])
    total[x] = 5
    total[x] += hl.i32(image[[r[dim] for dim in range(len(planned_shape))]])
    plan = planned(total, {"total": (1,), "image": planned_shape})
    assert "lane_of_sum" in {item.args[0] for item in uses(plan, "vectorize")} and uses(plan, "parallel")
    for shape in [(1, 1), (3, 17), (700, 999)]:
        pixels = small_numbers(shape, "uint8").reshape(shape if len(planned_shape) == 2 else -1)
        expected = np.array([pixels.sum() + 5], "i")
        np.testing.assert_array_equal(run(plan, {image: pixels}, expected), expected)


@pytest.mark.parametrize("reassociate", [False, True])
def test_a_float_sum_is_reordered_only_on_request(reassociate):
    image, total = hl.ImageParam(F32, 2, "image"), hl.Func("total")
    r = hl.RDom([(0, image.width()), (0, image.height())])
    total[x] = 0.0
    total[x] += image[r.x, r.y]
    plan = planned(
        total, {"total": (1,), "image": (1920, 1080)}, reassociate=reassociate, target=f"{AVX2}-strict_float"
    )
    assert bool(uses(plan, "parallel")) == reassociate
    pixels = RANDOM.random((300, 500), "f")
    in_order = np.cumsum(pixels, dtype="f")[-1:]
    image.set(buffer := hl.Buffer(pixels))
    result = np.asarray(plan.pipeline.realize([1], hl.Target("host-strict_float")))
    assert buffer.defined() and result == pytest.approx(in_order, rel=1e-4 * reassociate, abs=0)


def test_a_narrow_row_ends_in_a_shifted_vector_and_a_tiny_one_still_works():
    image, out = hl.ImageParam(U8, 2, "image"), hl.Func("out")
    out[x, y] = hl.max(image[x, y], image[x + 1, y], image[x, y + 1])
    plan = planned(
        out, (1001, 700), target="host" if "avx512" not in str(hl.get_host_target()) else "x86-64-linux-avx2"
    )
    assert "ShiftInwards" in str(plan.schedule)
    for height, width in [(1, 1), (2, 15), (3, 64), (40, 77)]:
        pixels = small_numbers((height + 1, width + 1), "uint8")
        expected = np.maximum.reduce([pixels[:-1, :-1], pixels[:-1, 1:], pixels[1:, :-1]])
        np.testing.assert_array_equal(run(plan, {image: pixels}, expected), expected)


def test_the_same_pipeline_gets_the_same_plan_and_no_idle_directive():
    def text():
        image, (rows, out) = hl.ImageParam(F32, 2, "image"), hl.funcs("rows out")
        rows[x, y] = image[x, y] + image[x + 1, y]
        out[x, y] = rows[x, y] * 2
        return str(planned(out, (1920, 1080)).schedule)

    assert text() == text()
    assert "vectorize(x, " in text()
    assert not any(word in text() for word in ("compute_inline", "compute_root", "reorder"))


@pytest.mark.parametrize("columns", [4, 1])
def test_a_long_scan_gets_narrower_vectors_to_meet_a_limit(columns):
    image, (total, out) = hl.ImageParam(U8, 2, "image"), hl.funcs("total out")
    r = hl.RDom([(1, image.height() - 1)])
    total[x, y] = hl.i32(image[x, y])
    total[x, r.x] += total[x, r.x - 1]
    out[x, y] = total[x, y] / 3
    limit = int(1.2 * columns * 5000 * 4)
    plan = planned(out, {"out": (640, 5000), "image": (640, 5000)}, threads=1, memory_limit=limit)
    assert plan.after.peak_bytes <= limit
    assert bool(uses(plan, "vectorize")) == (columns > 1)
    pixels = small_numbers((50, 13), "uint8")
    expected = pixels.cumsum(0, dtype="i") // 3
    np.testing.assert_array_equal(run(plan, {image: pixels}, expected), expected)


def test_scans_in_two_directions_hold_one_channel_at_a_time():
    image, (down, across, out) = hl.ImageParam(I32, 3, "image"), hl.funcs("down across out")
    rows, columns = hl.RDom([(1, image.height() - 1)]), hl.RDom([(1, image.width() - 1)])
    down[x, y, c] = image[x, y, c]
    down[x, rows.x, c] += down[x, rows.x - 1, c]
    across[x, y, c] = down[x, y, c]
    across[columns.x, y, c] += across[columns.x - 1, y, c]
    out[x, y, c] = across[x, y, c] + 1
    plan = planned(out, {"out": (1024, 1024, 3), "image": (1024, 1024, 3)}, memory_limit="6MiB")
    assert plan.after.peak_bytes < 1.5 * 1024 * 1024 * 4
    for shape in [(1, 1, 1), (4, 37, 21)]:
        pixels = small_numbers(shape, "i")
        expected = pixels.cumsum(1, dtype="i").cumsum(2, dtype="i") + 1
        np.testing.assert_array_equal(run(plan, {image: pixels}, expected), expected)


def test_a_small_divisor_gets_a_fast_path_and_any_other_still_works():
    image, out, times = hl.ImageParam(I32, 2, "image"), hl.Func("out"), hl.Param(I32, "times", 2)
    times.set_range(1, 8)
    out[x, y] = image[x / times, y] * 3
    plan = planned(out, (1920, 1080))
    assert "specialize(times == 2" in str(plan.schedule) and "specialize(times == 1" in str(plan.schedule)
    for value in (1, 2, 3):
        times.set(value)
        pixels = small_numbers((5, 43), "i")
        expected = pixels.repeat(value, axis=1) * 3
        np.testing.assert_array_equal(run(plan, {image: pixels}, expected), expected)


def test_funcs_that_read_the_same_values_share_their_loops():
    image, (grey, first, second, out) = hl.ImageParam(I32, 2, "image"), hl.funcs("grey first second out")
    grey[x, y] = image[x, y] * image[x, y] / 13
    taps = [grey[x + i, y + j] for j in range(3) for i in range(3)]
    first[x, y], second[x, y] = sum(tap * tap for tap in taps) / 5, sum(tap * tap for tap in taps) / 7
    out[x, y] = sum(first[x + i, y + j] ^ second[x + i, y + j] for j in range(3) for i in range(3))
    plan = planned(out, (1920, 1080))
    assert uses(plan, "compute_with")

    def box(values):
        return ndimage.correlate(values, np.ones((3, 3), "i"))[1:-1, 1:-1].copy()

    for height, width in [(1, 1), (70, 133)]:
        pixels = small_numbers((height + 4, width + 4), "i")
        greys = pixels * pixels // 13
        expected = box(box(greys * greys) // 5 ^ box(greys * greys) // 7)
        np.testing.assert_array_equal(run(plan, {image: pixels}, expected), expected)


def row_histograms():
    image, (rows, bins, out) = hl.ImageParam(U8, 2, "image"), hl.funcs("rows bins out")
    across, down = hl.RDom([(0, image.width())]), hl.RDom([(0, image.height())])
    rows[x, y], bins[x] = 0, 0
    rows[hl.i32(image[across.x, y]), y] += 1
    bins[x] += rows[x, down.x]
    out[x, y] = bins[hl.i32(image[x, y])]
    return image, rows, bins, out


@pytest.mark.parametrize("is_scheduled", [False, True])
def test_a_buffer_that_is_summed_is_computed_a_few_steps_at_a_time_to_meet_a_limit(is_scheduled):
    image, rows, bins, out = row_histograms()
    if is_scheduled:  # Halide refuses a second `unscheduled` on a stage.
        rows.compute_root().update().unscheduled()
        bins.compute_root().update().unscheduled()
    plan = planned(out, {"out": (512, 4096), "image": (512, 4096)}, memory_limit="256KiB")
    assert plan.after.peak_bytes <= 256 << 10
    pixels = small_numbers((37, 21), "uint8")
    expected = np.bincount(pixels.ravel())[pixels].astype("i")
    np.testing.assert_array_equal(run(plan, {image: pixels}, expected), expected)
