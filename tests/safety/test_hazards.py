"""Each rule names the right Funcs, and plans that follow the rules give NumPy's values."""

import halide as hl
import numpy as np
import pytest
from support.halide_runs import AVX2, image, noise, realize, x, y

import schedopt
from schedopt.analysis.hazards import hazards
from schedopt.bridge.serialized.snapshot import Snapshot

PIXELS = noise(70, 20, np.uint8)
LEVELS = (PIXELS * 4.5).astype(np.int64)


def rules(output):
    found = vars(hazards(Snapshot.of(output).graph)).items()
    return {rule: {name.partition("$")[0] for name in names} for rule, names in found if names}


def narrowed(narrow, wide=hl.i32, *, is_stored):
    level, out = hl.funcs("level out")
    level[x, y] = wide(hl.f32(image(PIXELS)[x, y]) * 4.5)
    out[x, y] = narrow(level[x, y])
    if is_stored:
        level.compute_root()
    return out


def unrollable():
    r, out = hl.RDom([(0, 2)]), hl.Func("out")
    out[x, y] = hl.u8(0)
    out[x, y] += hl.u8(hl.i32(hl.f32(image(PIXELS)[x, y]) * 4.5) + r.x)
    return out


def with_an_unread_sum():
    r, (roots, total, pair, out) = hl.RDom([(0, 9)]), hl.funcs("roots total pair out")
    roots[x, y] = hl.i32(hl.sqrt(hl.f32(hl.i32(image(PIXELS)[x, y]) ** 2) + 0.5))
    total[x, y] = 0
    total[x, y] += roots[x + r.x, y]
    pair[x, y] = (total[x, y], roots[x, y] + roots[x + 1, y])
    out[x, y] = pair[x, y][1]
    return out


def scaled(scale, dtype=np.uint16):
    wide, out = hl.funcs("wide out")
    wide[x, y] = hl.f64(image(PIXELS.astype(dtype))[x, y])
    out[x, y] = scale(wide[x, y])
    return out


@pytest.mark.parametrize(
    ("scale", "dtype"),
    [
        (lambda value: value * 3, np.uint16),
        (lambda value: (value + 1) / 4, np.uint8),
        (lambda value: value + value, np.uint16),
        (lambda value: value / 255, np.uint16),
        (lambda value: value * 3, np.int16),
    ],
)
def test_a_scaled_double_is_kept_scalar_just_where_halide_cannot_compile_it(scale, dtype):
    out = scaled(scale, dtype)
    found = rules(out).get("not_vectorized")
    try:
        out.vectorize(x, 4).compile_jit()
    except hl.HalideError:
        assert found == {"out"}
    else:
        assert not found


def test_a_sum_whose_terms_cancel_counts_as_one_scaled_double():
    source, out = image(PIXELS.astype(np.uint8)), hl.Func("out")
    out[x, y] = (hl.f64(source[x, y + 0]) + hl.f64(source[x + 2, y]) - hl.f64(source[x, y])) / 4
    assert rules(out)["not_vectorized"] == {"out"}
    with pytest.raises(hl.HalideError):
        out.vectorize(x, 8).compile_jit()


def test_a_func_between_an_input_and_an_authors_shifted_tail_is_not_inlined():
    source, (copy, shifted, out) = hl.ImageParam(hl.Int(32), 1, "source"), hl.funcs("copy shifted out")
    copy[x] = source[x] + 1
    shifted[x] = copy[x] * 2
    out[x] = shifted[x] + shifted[x + 1]
    copy.compute_root()
    shifted.compute_root().vectorize(x, 4, hl.TailStrategy.ShiftInwards)
    assert rules(out)["stays_stored"] == {"copy"}
    plan = schedopt.optimize_schedule(out, sizes=(4096,), threads=1, moves={"place", "order"})
    result = np.zeros(1, np.int32)
    plan.pipeline.compile_to_callable([source])(np.arange(2, dtype=np.int32), result)
    assert result.tolist() == [6]


def test_a_signed_integer_that_is_never_negative_counts_as_unsigned():
    out = hl.Func("out")
    out[x, y] = hl.f64(image(PIXELS.astype(np.int16))[x, y] & 127) * -2
    assert rules(out)["not_vectorized"] == {"out"}
    with pytest.raises(hl.HalideError):
        out.vectorize(x, 8).compile_jit()


def test_halide_still_merges_the_casts():
    """When this fails, the installed Halide has the fix and the rule can go."""
    for is_stored in (True, False):  # The merged cast happens to wrap under AVX-512, so the target is fixed.
        (result,) = realize(narrowed(hl.u8, is_stored=is_stored).vectorize(x, 16), (64, 20), AVX2)
        assert np.array_equal(result, LEVELS[:, :64] % 256) == is_stored


@pytest.mark.parametrize(
    ("narrow", "wide"),
    [
        (hl.u8, hl.i32),
        (hl.i8, hl.u16),
        (lambda value: hl.u8(hl.i64(value) * 1), hl.i32),
        (lambda value: hl.u8(hl.select(x < 0, 0, value)), hl.i32),
        (hl.u32, lambda value: hl.i32(value - 9)),
    ],
)
def test_casts_stay_apart_or_together(narrow, wide):
    assert rules(narrowed(narrow, wide, is_stored=True)) == {"stays_stored": {"level"}}
    together = rules(narrowed(narrow, wide, is_stored=False))
    assert (together["stays_inline"], together["not_vectorized"]) == ({"level"}, {"out"})


@pytest.mark.parametrize(
    ("narrow", "wide"),
    [
        (hl.u16, hl.i32),
        (hl.i64, hl.i32),
        (lambda value: hl.u8(hl.clamp(value, 0, 255)), hl.i32),
        (hl.u8, lambda value: hl.i32(hl.min(value, 255))),
        (lambda value: hl.u8(value + image(PIXELS, "other")[x, y]), hl.i32),
    ],
)
def test_a_cast_that_cannot_change_is_left_free(narrow, wide):
    assert rules(narrowed(narrow, wide, is_stored=False)) == {}


def test_arithmetic_that_unrolling_would_remove_forbids_it():
    assert rules(unrollable()) == {"not_unrolled": {"out"}}
    assert rules(narrowed(lambda value: hl.u8(value + y), is_stored=False))["not_unrolled"] == {"out"}


def test_what_only_an_unread_element_needs_stays_inline():
    assert rules(with_an_unread_sum())["stays_inline"] >= {"pair", "total", "roots"}


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: narrowed(hl.u8, is_stored=True).vectorize(x, 16), LEVELS % 256),
        (lambda: narrowed(hl.u8, is_stored=False), LEVELS % 256),
        (unrollable, (2 * LEVELS + 1) % 256),
        (with_an_unread_sum, PIXELS[:, :-1].astype(int) + PIXELS[:, 1:]),
        (lambda: scaled(lambda value: value / 4), PIXELS / 4),
    ],
    ids=["apart", "together", "unrolled", "unread", "scaled"],
)
def test_plans_give_the_true_values(make, expected):
    size = expected.shape[::-1]
    plan = schedopt.optimize_schedule(make(), sizes=size, threads=1, moves={"place", "order"})
    np.testing.assert_array_equal(realize(plan.pipeline, size)[0], expected)


@pytest.mark.parametrize("partial", [None, "rows.compute_root()"])
def test_a_stored_stencil_over_a_constant_exterior_is_right_in_every_part_of_its_loops(partial):
    source, rows, out = hl.ImageParam(hl.UInt(8), 2, "source"), hl.Func("rows"), hl.Func("out")
    padded = hl.BoundaryConditions.constant_exterior(source, 7)
    rows[x, y] = padded[x - 2, y] + padded[x, y - 1] * 3 + padded[x + 3, y + 1] * 5
    out[x, y] = rows[x, y - 1] + rows[x + 1, y] + rows[x, y + 2]
    plan = schedopt.optimize_schedule(out, sizes=(700, 300), threads=2, schedule=partial)
    assert plan.stored
    run = plan.pipeline.compile_to_callable([source])
    for width, height in [(1, 1), (3, 2), (70, 20)]:
        pixels = np.ascontiguousarray(PIXELS[:height, :width])
        wide = np.pad(pixels, 120, constant_values=7)
        sums = np.roll(wide, 2, 1) + np.roll(wide, 1, 0) * 3 + np.roll(wide, (-1, -3), (0, 1)) * 5
        expected = np.roll(sums, 1, 0) + np.roll(sums, -1, 1) + np.roll(sums, -2, 0)
        for low, extent in [(-50, 150), (0, 1), (-40, 35), (2, 33), (72, 40)]:
            buffer = hl.Buffer(found := np.zeros((extent, extent), np.uint8))
            buffer.set_min([low, low])
            run(pixels, buffer)
            assert (found == expected[120 + low :, 120 + low :][:extent, :extent]).all()


def test_casts_that_have_met_still_wrap_on_the_constant_of_an_exterior():
    source, (level, out) = hl.ImageParam(hl.UInt(8), 2, "source"), hl.funcs("level out")
    level[x, y] = hl.u16(hl.i32(hl.f32(hl.BoundaryConditions.constant_exterior(source, 7)[x, y]) * 2 - 300))
    out[x, y] = level[x, y] + level[x, y + 1]
    plan = schedopt.optimize_schedule(out, sizes=(700, 300), threads=2)
    pixels, found = np.ascontiguousarray(PIXELS[:9, :20]), np.zeros((8, 30), np.uint16)
    plan.pipeline.compile_to_callable([source])(pixels, found)
    expected = np.pad(pixels, ((0, 0), (0, 10)), constant_values=7).astype(int) * 2 - 300
    np.testing.assert_array_equal(found, (expected[:-1] + expected[1:]).astype(np.uint16))


@pytest.mark.parametrize("names", ["x s", "s y", "loop_min base"])
def test_a_var_may_have_a_name_that_halide_gives_to_values_of_its_own(names):
    (across, down), r = hl.vars(names), hl.RDom([(0, 64)])
    rooted, total, out = hl.funcs("rooted total out")
    rooted[across, down] = hl.i32(hl.sqrt(hl.f32(across + 3 * down)) + 0.001)
    total[across, down] = 0
    total[across, down] += rooted[r.x, down] * (across + r.x)
    out[across, down] = total[across, down] + 1
    plan = schedopt.optimize_schedule(out, sizes=(2000, 2000))
    steps = np.arange(64)
    expected = np.sqrt(steps + 3 * np.arange(555)[:, None]).astype(int) @ (steps[:, None] + np.arange(333)) + 1
    np.testing.assert_array_equal(plan.pipeline.realize([333, 555]), expected)
    assert not plan.notes
