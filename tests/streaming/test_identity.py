"""Things of one name stay apart, and a Param keeps every bit."""

import struct

import halide as hl
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.far_reaching import func, image, pixels, x, y

import schedopt

VALUES = pixels((40, 64), np.int32)


def namesake(kind, name):
    """Returns a Func and something of the same name that it reads, whose values are VALUES."""
    twin = hl.Func(name)  # Halide numbers a name that it has seen, so the other takes whatever this one got.
    if kind == "Param":
        source, param = image(kind=hl.Int(32)), hl.Param(hl.Int(32), twin.name(), 0)
        return twin, source[x, y] + param, {source: VALUES}
    source = hl.Buffer(VALUES, twin.name()) if kind == "Buffer" else image(2, twin.name(), hl.Int(32))
    return twin, source[x, y], {} if kind == "Buffer" else {source: VALUES}


@pytest.mark.parametrize("kind", ["Param", "Buffer", "ImageParam"])
def test_a_func_may_be_named_like_what_it_reads(kind):
    twin, value, inputs = namesake(kind, "twin")
    twin[x, y] = hl.i32(hl.sqrt(value * value * 4.0))
    out, expected = func("out", (x, y), twin[x, y] + twin[x + 1, y + 1]), 2 * (VALUES[:-1, :-1] + VALUES[1:, 1:])
    schedopt.stream(out, inputs, found := np.zeros_like(expected), "4KiB")
    assert_array_equal(found, expected)
    buffer = hl.Buffer(VALUES)
    for source in inputs:
        source.set(buffer)
    assert_array_equal(schedopt.optimize_schedule(out, (63, 39), threads=1).pipeline.realize([63, 39]), expected)


@pytest.mark.parametrize("kind", ["Param", "Buffer", "ImageParam"])
def test_an_output_or_a_stored_func_may_not(kind):
    twin, value, inputs = namesake(kind, "twin")
    twin[x, y] = value
    twin[x, y] += 1
    with pytest.raises(schedopt.PipelineError, match="both named twin"):
        schedopt.stream(twin, inputs, np.zeros_like(VALUES))
    with pytest.raises(schedopt.PipelineError, match="both named twin"):
        schedopt.optimize_schedule(func("out", (x, y), twin[x, y]), (9, 9))


@pytest.mark.parametrize("first", ["Param", "Buffer", "ImageParam"])
@pytest.mark.parametrize("second", ["Param", "Buffer"])
def test_two_inputs_of_one_name_are_refused(first, second):
    makers = {
        "Param": lambda: hl.Param(hl.Int(32), "same", 1),
        "Buffer": lambda: hl.Buffer(VALUES, "same")[x, y],
        "ImageParam": lambda: image(2, "same", hl.Int(32))[x, y],
    }
    out = func("out", (x, y), func("inner", (x, y), makers[first]() * 2)[x, y] + makers[second]())
    with pytest.raises(schedopt.PipelineError, match=r"unique names.*same"):
        schedopt.analyze(out, (9, 9))


PAYLOAD = struct.unpack("<d", struct.pack("<Q", 0xFFF8_0000_0000_0123))[0]


@pytest.mark.parametrize(
    ("kind", "dtype", "values"),
    [
        (hl.Float(64), np.float64, [1700000001.5, 1e300, 5e-324, 0.0, -0.0, float("nan"), PAYLOAD]),
        (hl.Float(32), np.float32, [0.0, -0.0, float("nan")]),
        (hl.Float(16), np.float16, [0.1]),
        (hl.Int(64), np.int64, [2**53 + 1, -(2**63)]),
        (hl.UInt(64), np.uint64, [2**64 - 1]),
    ],
    ids=str,
)
def test_a_param_reaches_the_code_with_its_bits(kind, dtype, values):
    out = func("out", x, hl.Param(kind, "given"))
    for value in values:
        schedopt.stream(out, None, found := np.ones(3, dtype), params={"given": value})
        assert found.tobytes() == np.full(3, value, dtype).tobytes()


def test_an_element_that_moves_an_index_keeps_its_bits():
    source, origin = image(1), image(1, "origin", hl.Float(64))
    out = func("out", x, source[x + hl.i32(origin[0] - hl.f64(2**30))])
    inputs, found = {source: np.arange(99, dtype=np.uint8), origin: np.array([2.0**30 + 7])}, np.zeros(9, np.uint8)
    schedopt.stream(out, inputs, found)
    assert_array_equal(found, np.arange(7, 16))


def test_a_param_that_was_set_keeps_the_sign_of_its_zero():
    given = hl.Param(hl.Float(32), "given")
    out = func("out", x, given)
    for value in (0.0, -0.0, -1e-9):
        given.set(value)
        schedopt.stream(out, None, found := np.ones(3, np.float32))
        assert found.tobytes() == np.full(3, value, np.float32).tobytes()


@pytest.mark.parametrize("value", [float("nan"), float("inf"), -0.0, 1700000001.5])
def test_a_plan_keeps_a_params_value_through_the_cache_and_its_text(tmp_path, value):
    gain, count = hl.Param(hl.Float(64), "gain"), hl.Param(hl.UInt(64), "count")
    out, params = func("out", x, x * gain + count), {"gain": value, "count": 2**64 - 1}
    first, again = (schedopt.optimize_schedule(out, (99,), params, threads=1, cache=tmp_path) for _ in range(2))
    assert str(again.schedule) == str(first.schedule) == str(schedopt.Schedule.parse(str(first.schedule)))
    assert repr(sorted(again.record.cases[0].case.params.items())) == repr(sorted(params.items()))
