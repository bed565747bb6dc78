"""The prediction against what halide_malloc and the stack really hold."""

import halide as hl
import numpy as np
import pytest
from support.halide_runs import c, image, x, y
from support.real_memory import STACK_NOISE, real_heap, real_stack

import schedopt
from schedopt.bridge.runtime.allocator import counting_heap

F32, I32, U8 = hl.Float(32), hl.Int(32), hl.UInt(8)
STACK = hl.MemoryType.Stack
yo, yi = hl.Var("yo"), hl.Var("yi")


def chain(*types):
    """Each Func reads the one before at two places, so that none can be dropped. The last is the output."""
    funcs = [hl.Func() for _ in types]
    funcs[0][x, y] = hl.cast(types[0], x * y)
    for before, func, kind in zip(funcs, funcs[1:], types[1:], strict=False):
        func[x, y] = hl.cast(kind, before[x, y] + before[x + 1, y])
    return funcs


def heaps(out, size, **options):
    return schedopt.analyze(out, sizes=size, **options).heap_bytes, real_heap(out, size)[1]


def test_large_stack_buffers_are_held_until_the_pipeline_returns():
    *steps, out = chain(F32, I32, F32, F32, F32, F32)
    for step in steps:
        step.compute_root()
    for step in steps[:3]:  # the third takes over the slot of the first
        step.store_in(STACK)
    predicted, real = heaps(out, (200, 100))
    assert predicted == real == (205 + 204 + 202 + 201) * 100 * 4
    footprint = schedopt.analyze(out, sizes=(200, 100))
    assert footprint.lifetimes[1].end == len(footprint.steps) - 1
    assert schedopt.measure(out, sizes=(200, 100), runs=1).heap_bytes == real


def test_a_stack_buffer_from_one_iteration_is_still_held_in_the_next():
    first, second, third, last, out = chain(hl.Float(64), hl.Float(64), U8, F32, F32)
    for func in (first, second, third, last):
        func.compute_at(out, y)
    last.store_in(STACK)
    predicted, real = heaps(out, (5000, 3))
    assert predicted == real == (5004 + 5003) * 8 + 5001 * 4


def test_a_small_stack_buffer_of_run_time_size_takes_eight_times_its_bytes():
    row, out = chain(I32, I32)
    row.compute_at(out, y).store_in(STACK)
    predicted, real = schedopt.analyze(out, sizes=(2000, 2)).stack_bytes, real_stack(hl.Pipeline(out), (2000, 2))
    assert predicted == 2001 * 4 * 8
    assert abs(real - predicted) < STACK_NOISE


def test_a_frame_holds_buffers_that_are_never_live_together():
    *steps, out = chain(I32, F32, hl.UInt(32), hl.Int(16), I32)
    for step in steps:
        step.compute_at(out, y)
    out.bound(x, 0, 4000)
    footprint = schedopt.analyze(out, sizes=(4000, 2))
    assert footprint.stack_bytes == (4004 + 4003 + 4002) * 4 + 4001 * 2
    assert footprint.stack_bytes == sum(held.bytes for held in footprint.live_at_peak)
    assert abs(real_stack(hl.Pipeline(out), (4000, 2)) - footprint.stack_bytes) < STACK_NOISE


def in_tall_strips_if(condition, source):
    staged, out = hl.Func("staged"), hl.Func("out")
    staged[x, y, c] = source[x, y, c] * 2
    out[x, y, c] = staged[x, y, c] + staged[x, y + 1, c]
    out.specialize(condition).split(y, yo, yi, 32)
    staged.compute_at(out.split(y, yo, yi, 4), yo)
    return out


def test_a_branch_on_a_free_stride_is_taken_at_its_worst_until_a_buffer_is_bound():
    source = hl.ImageParam(F32, 3, "source")
    source.dim(0).set_stride(hl.Expr())
    out, size = in_tall_strips_if(source.dim(0).stride() == 3, source), (50, 64, 3)
    unbound = schedopt.analyze(out, sizes=size).heap_bytes
    source.set(interleaved := hl.Buffer.make_interleaved(F32, 50, 65, 3))
    assert heaps(out, size) == (unbound, unbound) == (interleaved.width() * 33 * 4,) * 2
    source.set(hl.Buffer(F32, [50, 65, 3]))
    assert heaps(out, size) == (50 * 5 * 4,) * 2


@pytest.mark.parametrize("kind", [hl.Bool(), I32])
def test_a_branch_on_a_param_is_taken_at_its_worst_until_the_param_has_a_value(kind):
    mode = hl.Param(kind, "mode")
    mode.set_estimate(0)
    out = in_tall_strips_if(mode if kind == hl.Bool() else mode == 1, hl.ImageParam(F32, 3, "source"))
    peaks = [schedopt.analyze(out, (50, 64, 3), params).heap_bytes for params in (None, {"mode": 1}, {"mode": 0})]
    assert peaks == [50 * 33 * 4, 50 * 33 * 4, 50 * 5 * 4]


def test_async_producers_add_threads_to_a_later_parallel_loop():
    p, q, table, strip, out = hl.funcs("p q table strip out")
    p[x, y] = x + y
    q[x, y] = p[x, y] + p[x, y + 1]
    table[x, y] = q[x, y] + q[x, y + 1]
    strip[x, y] = hl.sin(hl.cos(hl.f32(table[x % 8, y % 8] + x * y)))
    out[x, y] = strip[x, y] + strip[x, y + 1]
    table.compute_root()
    q.store_root().compute_at(table, y).fold_storage(y, 4).async_()
    p.store_at(q, hl.Var.outermost()).compute_at(q, y).fold_storage(y, 4).async_()
    strip.compute_at(out.split(y, yo, yi, 128).parallel(yo), yo)
    case = {"sizes": (500, 2048), "threads": 1}
    real = schedopt.measure(out, runs=1, **case).heap_bytes
    assert 2 * 500 * 129 * 4 <= real <= schedopt.analyze(out, **case).heap_bytes <= 8 * 500 * 129 * 4


def test_a_memoized_buffer_stays_in_the_cache():
    table, first, second, third, out = chain(I32, I32, I32, I32, I32)
    for func in (table.memoize(), first, second, third):
        func.compute_root()
    predicted, real = heaps(out, (100, 50))
    assert 3 * 100 * 50 * 4 < real <= predicted < real + 1024


def test_the_locks_of_an_atomic_update_are_counted():
    r, pair, out = hl.RDom([(0, 64)]), hl.Func("pair"), hl.Func("out")
    pair[x] = (0, 1)
    at = (r.x * 7) % 1000
    pair[at] = (pair[at][0] + pair[at][1], pair[at][1] + pair[at][0])
    out[x] = pair[x][0] + pair[x][1]
    pair.compute_root().update(0).atomic(True).parallel(r.x)
    predicted, real = heaps(out, (1000,))
    assert predicted == real == 1000 * (4 + 4 + 8) + 8


def test_a_scan_under_a_vector_is_sized_by_its_lanes():
    r, scan, out = hl.RDom([(1, 5)]), hl.Func("scan"), hl.Func("out")
    scan[x] = image(np.ones(202, np.int32))[x]
    scan[r.x] += scan[r.x - 1]
    out[x] = scan[x]
    predicted, real = heaps(out.vectorize(x, 4), (200,))
    assert predicted == real > 0


def test_a_size_that_peaks_in_one_row_of_many_is_found():
    row, out = hl.Func("row"), hl.Func("out")
    row[x, y] = x + y
    out[x, y] = row[x, y] + row[x + hl.max(0, 5 - hl.i32(hl.abs(y - 701))) * 100, y]
    row.compute_at(out, y)
    assert heaps(out, (4, 3000)) == (504 * 4,) * 2


def test_a_size_may_follow_a_pixel_of_a_bound_input():
    shifts = image((np.arange(12, dtype=np.int32).reshape(3, 4) * 7).T[::-1], "shifts")
    shifts.dim(0).set_stride(hl.Expr())
    table, out = hl.Func("table"), hl.Func("out")
    table[x] = x
    out[x] = table.compute_root()[x] + table[x + shifts[2, 1]]
    assert heaps(out, (10,)) == ((10 + 70) * 4,) * 2


def reaches():
    """Exprs of Params, which Halide cannot fold. Each decides how far a buffer reaches."""
    f, n, byte = hl.Param(F32, "f", 40.3), hl.Param(I32, "n", 1921), hl.Param(U8, "byte", 200)
    word, signed, one = hl.Param(hl.UInt(32), "word", 4_000_000_000), hl.Param(hl.Int(8), "signed", -100), hl.u8(1)
    exact = {
        "a third": hl.f32(n - 1) * hl.f32(1 / 3),
        "a division": hl.f32(n + 4) / 7.0,
        "a small constant": hl.f32(n) * hl.f32(n) * hl.f32(n) * hl.f32(1.3e-6),
        "uint8 wraps": byte * byte + byte,
        "uint8 wraps below zero": (one - byte) / 3,
        "int8 wraps": signed + signed,
        "uint32 wraps": (word + word) % 1000,
        "a narrowing cast": hl.u8(n),
        "saturating_cast": hl.saturating_cast(U8, f * 30) + hl.saturating_cast(I32, f * 3),
        "not": ~byte,
        "and, or, xor": (n & 255) | (n ^ 1900),
        "shifts": (byte << 1) + (n >> 3),
        "clz": hl.count_leading_zeros(n) + hl.count_leading_zeros(byte >> 3),
        "ctz": hl.count_trailing_zeros(byte),
        "popcount": hl.popcount(signed),
        "mux": hl.mux(n % 3, [5, 50, 500]),
        "integer lerp": hl.lerp(one, byte, byte),
        "abs": hl.abs(signed) + hl.absd(one, byte),
        "euclidean": (-n) / (n - 1928) + (-n) % (n - 1928),
        "to zero": hl.div_round_to_zero(-n, n - 1928) - hl.mod_round_to_zero(-n, n - 1928),
        "rounding": hl.round(f) + hl.ceil(f) + hl.floor(f) + hl.trunc(hl.sqrt(f)),
        "reinterpret": hl.reinterpret(I32, f) >> 22,
        "fast_log": hl.fast_log(f) * 100,
        "strict": hl.strict_float(f * 3 + 1),
    }
    bounded = {
        "a folded constant": (hl.f32(n) + 2.0) * hl.f32(1 / 3) * 5.0,
        "float lerp": hl.lerp(f, f * 9, f / 100),
        "lerp by a float": hl.lerp(one, byte, f / 100),
        "fast_inverse": hl.fast_inverse(f) * 10_000,
        "fast_inverse_sqrt": hl.fast_inverse_sqrt(f) * 1000,
        "pow": hl.pow(hl.f32(n - 1919), hl.f32(n - 1913)),
        "exp and log": hl.exp(hl.log(hl.f32(n))),
        "trigonometry": hl.atan2(f, 3.0) * 100 + hl.sin(f) * 10,
    }
    return exact, bounded


def test_sizes_through_floats_wrapping_and_intrinsics():
    """One pipeline holds all the buffers. Each has 10,000 bytes more than the last, to tell it among the requests."""
    exact, bounded = reaches()
    names, out, sums = [*exact, *bounded], hl.Func("out"), []
    for index, reach in enumerate({**exact, **bounded}.values()):
        table = hl.Func(f"table{index}")
        table[x] = hl.u8(x)
        sums.append(hl.sum(table.compute_root()[hl.RDom([(0, hl.i32(reach) + 10_000 * (index + 2))]).x]))
    out[()] = sum(sums[1:], sums[0])
    sizes = sorted(life.bytes for life in schedopt.analyze(out).lifetimes if life.memory == "heap")
    with counting_heap() as count:
        out.realize()
    excess = {name: size - real for name, size, real in zip(names, sizes, sorted(count.sizes), strict=True)}
    assert {name: extra for name, extra in excess.items() if not 0 <= extra <= (name in bounded)} == {}


def test_a_place_in_the_frame_is_held_from_its_first_use():
    early, large, late, out = hl.funcs("early large late out")
    early[x] = x
    large[x] = hl.f32(early[x % 100])
    late[x] = hl.u32(large[x] + large[x + 99_800])
    out[x] = late[x % 200]
    for func in (early, large, late):
        func.compute_root()
    squeezed, last = hl.funcs("squeezed last")
    squeezed[x] = hl.i16(out[x])
    last[x] = squeezed.compute_root()[x % 300]
    footprint = schedopt.analyze(last, sizes=(8,))
    assert (footprint.peak_bytes, footprint.stack_bytes) == (400_000 + 400 + 800, 400 + 800 + 600)
