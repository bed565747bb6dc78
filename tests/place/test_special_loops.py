"""Loops that suit only some stages: each is chosen where it belongs, and gives NumPy's values at awkward sizes."""

import halide as hl
import numpy as np
import pytest
from support.halide_runs import AVX2, c, x, y
from support.random_kernels import planned_text

import schedopt

F32, I32, U8 = hl.Float(32), hl.Int(32), hl.UInt(8)
RANDOM = np.random.default_rng(0)


def planned(out, sizes, **options):
    plan = schedopt.optimize_schedule(out, sizes=sizes, threads=2, target=AVX2, **options)
    assert not any("no Func was moved" in note for note in plan.notes)
    return plan, str(plan.schedule)


def assert_gives(plan, inputs, expected):
    """The inputs are exactly as large as the algorithm needs, so a plan that reads more fails."""
    buffers, result = {param: hl.Buffer(array) for param, array in inputs.items()}, np.empty_like(expected, order="C")
    for param, buffer in buffers.items():
        param.set(buffer)
    plan.pipeline.realize(hl.Buffer(result))
    np.testing.assert_array_equal(result, expected)


def numbers(dtype, *shape):
    return RANDOM.integers(0, 100, shape).astype(dtype)


@pytest.mark.parametrize("seed", range(8))
def test_drawn_pipelines_of_these_kinds_give_the_values_of_all_at_root(seed):
    assert "vectorize" in planned_text(seed, AVX2)


@pytest.mark.parametrize(
    ("left", "up", "shared"), [(1, 1, ["vectorize"]), (1, 0, ["parallel"]), (0, 0, ["vectorize", "parallel"])]
)
def test_only_the_independent_rvars_of_an_update_go_to_vectors_and_threads(left, up, shared):
    image, out = hl.ImageParam(I32, 2, "image"), hl.Func("out")
    r = hl.RDom([(1, image.width() - 1), (1, image.height() - 1)])
    out[x, y] = image[x, y]
    out[r.x, r.y] = (out[r.x - left, r.y - up] * 3 + image[r.x, r.y]) % 251
    plan, _ = planned(out, {"out": (1920, 1080), "image": (1920, 1080)})
    used = {item.name for item in plan.schedule.directives if item.stage == 1}
    assert used & {"vectorize", "parallel"} == set(shared)
    for height, width in [(2, 2), (270, 77)]:
        expected = (pixels := numbers("i4", height, width)).copy()
        for row, column in np.ndindex(height - 1, width - 1):
            expected[row + 1, column + 1] = (
                expected[row + 1 - up, column + 1 - left] * 3 + pixels[row + 1, column + 1]
            ) % 251
        assert_gives(plan, {image: pixels}, expected)


def test_a_transpose_turns_squares_in_registers():
    image, out = hl.ImageParam(F32, 2, "image"), hl.Func("out")
    out[x, y] = image[y, x] * 2
    plan, _ = planned(out, (1200, 1200))
    assert sum("turned in registers" in item.reason for item in plan.stored) == 2
    for shape in [(1, 1), (7, 30), (45, 67)]:
        assert_gives(plan, {image: (pixels := numbers("f", *shape))}, 2 * pixels.T)


def test_each_lane_takes_a_whole_period_of_a_packed_format():
    image, out = hl.ImageParam(U8, 2, "image"), hl.Func("out")
    out[x, y] = hl.u16(image[x / 4 * 5 + x % 4, y]) * 4 + image[x / 4 * 5 + 4, y]
    plan, text = planned(out, (4000, 3000))
    assert "out.extent(0) % 4 == 0" in text
    for width in (3, 300, 301):
        pixels, at = numbers("u1", 3, -(-width // 4) * 5), np.arange(width)
        assert_gives(
            plan, {image: pixels}, pixels[:, at // 4 * 5 + at % 4].astype("u2") * 4 + pixels[:, at // 4 * 5 + 4]
        )


def test_joined_channels_need_no_gather():
    first, second, out = hl.ImageParam(F32, 3, "first"), hl.ImageParam(F32, 3, "second"), hl.Func("out")
    out[c, x, y] = hl.select(c < 48, first[hl.min(c, 47), x, y], second[hl.max(c, 48) - 48, x, y]) + 1
    plan, text = planned(out, (64, 128, 128))
    assert "unroll(c_in)" in text and "out.extent(0) == 64" in text
    for channels in (16, 5):
        parts = numbers("f", 3, 9, 48), numbers("f", 3, 9, channels)
        assert_gives(plan, dict(zip((first, second), parts, strict=True)), np.concatenate(parts, 2) + 1)


def test_a_register_tile_under_a_triangular_mask_has_room_for_its_region():
    """Halide starts the region of the sums at the diagonal, and rounding it up reaches into the next block."""
    left, right, (total, out) = hl.ImageParam(F32, 2, "left"), hl.ImageParam(F32, 2, "right"), hl.funcs("total out")
    k = hl.RDom([(0, 64)]).x
    total[x, y] = 0.0
    total[x, y] += left[k, y] * right[x, k]
    out[x, y] = hl.select(x <= y, total[x, y], 0)
    plan, text = planned(out, (128, 4096))
    assert "split(y, y, y_in, 6, RoundUp)" in text  # The diagonal enters a block of 16 columns within its 6 rows.
    for side in (1, 100):
        a, b = numbers("f", side, 64), numbers("f", 64, side)
        assert_gives(plan, {left: a, right: b}, np.tril(a @ b))


def test_a_sum_that_another_reads_at_every_step_is_not_taken_again_for_each():
    frames, r, (mean, out) = hl.ImageParam(I32, 3, "frames"), hl.RDom([(0, 16)]).x, hl.funcs("mean out")
    mean[x, y] = hl.sum(frames[x, y, r], "total") / 16
    out[x, y] = hl.sum(hl.abs(frames[x, y, r] - mean[x, y]), "spread")
    plan, _ = planned(out, (1920, 1080))
    points = plan.candidate.traces[0].points
    assert sum(count for name, count in points.items() if name.startswith("total")) < 20 * 1920 * 1080
    pixels = numbers("i4", 16, 5, 70)
    assert_gives(plan, {frames: pixels}, np.abs(pixels - pixels.sum(0) // 16).sum(0).astype("u4"))


def test_the_elements_of_a_tuple_are_summed_in_strips_unless_one_reads_another():
    def plan_for(second):
        image, (sums, out) = hl.ImageParam(I32, 2, "image"), hl.funcs("sums out")
        r = hl.RDom([(0, image.width()), (0, image.height())])
        sums[()] = (1, 0)
        sums[()] = (sums[()][0] + image[r.x, r.y], hl.max(sums[()][1], second(sums[()][0], image[r.x, r.y])))
        out[x] = hl.mux(x, [sums[()][0], sums[()][1]])
        return image, *planned(out, {"out": (2,), "image": (2000, 2000)})

    pixels = numbers("i4", 301, 77)
    image, plan, text = plan_for(lambda total, value: value)
    assert "rfactor" in text
    assert_gives(plan, {image: pixels}, np.int32([1 + pixels.sum(), pixels.max()]))
    assert "rfactor" not in plan_for(lambda total, value: total)[2]


def test_a_sum_behind_a_lookup_is_planned_although_its_size_as_written_depends_on_pixels():
    rows, places, (smooth, out) = hl.ImageParam(I32, 1, "rows"), hl.ImageParam(F32, 2, "places"), hl.funcs("smooth out")
    smooth[x] = hl.sum(rows[x + hl.RDom([(0, 5)]).x])
    cell = hl.i32(hl.clamp(places[x, y], 0.0, 99.0))
    out[x, y] = smooth[cell] + smooth[cell + 1]
    plan, _ = planned(out, (512, 512))
    assert 0 < plan.time_ratio < 1
    values, at = numbers("i4", 105), numbers("i4", 4, 37)
    sums = np.convolve(values, np.ones(5, "i4"), "valid")
    assert_gives(plan, {rows: values, places: at.astype("f")}, sums[at] + sums[at + 1])


def test_a_table_that_every_tile_looks_up_does_not_keep_threads_from_the_rows():
    table, words, out = hl.ImageParam(F32, 2, "table"), hl.ImageParam(I32, 2, "words"), hl.Func("out")
    out[x, y] = hl.sum(table[x, words[hl.RDom([(0, 20)]).x, y] & 4095])
    _, text = planned(out, (64, 16384))
    assert "split(y, tile" in text and "parallel(tile)" in text
