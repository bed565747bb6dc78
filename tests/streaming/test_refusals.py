"""What cannot be streamed is refused before anything is written, with its cause."""

import re

import halide as hl
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.far_reaching import HEIGHT, WIDTH, func, image, pixels, x, y

import schedopt
from schedopt import MemoryLimitError, PipelineError, RunError, UsageError


def test_a_gather_from_anywhere_is_refused_with_a_limit_that_does():
    source, rows = image(), image(name="rows", kind=hl.Int(32))
    picked = func("picked", (x, y), hl.BoundaryConditions.repeat_edge(source)[rows[x, y] + y, rows[x, y]])
    out = func("out", (x, y), picked[x, y] + 1)
    values, places = pixels(), pixels(dtype=np.int32) % HEIGHT
    inputs, found = {"image": values, "rows": places}, np.zeros_like(values)
    with pytest.raises(MemoryLimitError, match="out may read 210x150 of image through picked") as refusal:
        schedopt.stream(out, inputs, found, "8KiB")
    assert not found.any()
    least = re.search(r"least memory that would do is (.*)", str(refusal.value))[1]
    done = schedopt.stream(out, inputs, found, least)
    assert done.peak_bytes <= done.memory_limit < 1.15 * values.nbytes
    assert_array_equal(found, values[places, np.minimum(places + np.arange(HEIGHT)[:, None], WIDTH - 1)] + 1)


def plain():
    source = image()
    return func("out", (x, y), source[x, y]), source


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"inputs": {}}, "no array was given for the input image"),
        ({"inputs": {"photo": pixels()}}, "no input 'photo'; it has image"),
        ({"inputs": pixels(dtype=np.complex64)}, "holds uint8, but its array holds complex64"),
        ({"outputs": pixels(dtype=np.int16)}, "holds uint8, but its array holds int16"),
        ({"inputs": pixels(9)}, "has 2 dimensions"),
        ({"inputs": [[1]]}, "not a list"),
        (
            {"inputs": pixels((HEIGHT - 1, WIDTH))},
            r"reads \[0:150, 0:210\] of image, whose array holds \[0:149, 0:210\]",
        ),
        ({"outputs": np.broadcast_to(np.uint8(0), (4, 4))}, "read-only"),
        ({"outputs": np.empty((0, 4), np.uint8)}, "only 1 to 2,147,483,647"),
        ({"outputs": [pixels(), pixels()]}, "expected 1 output arrays"),
        ({"memory_limit": "plenty"}, "'plenty'"),
        ({"threads": 0}, "threads"),
        ({"executor": 4}, "Dask Client"),
        ({"progress": "no"}, "progress"),
    ],
)
def test_wrong_arguments_are_named(arguments, message):
    output = np.zeros((HEIGHT, WIDTH), np.uint8)
    with pytest.raises(UsageError, match=message):
        schedopt.stream(plain()[0], **{"inputs": pixels(), "outputs": output, **arguments})
    assert not output.any()


def test_what_a_whole_run_would_refuse_is_refused():
    values, output = pixels(), np.empty((HEIGHT, WIDTH), np.uint8)
    with pytest.raises(UsageError, match="extent of dimension 1 of out at 64"):
        schedopt.stream(plain()[0].bound(y, 0, 64), values, output)
    out, source = plain()
    (pipeline := hl.Pipeline(out)).add_requirement(source.width() % 4 == 0)
    with pytest.raises(UsageError, match="add_requirement"):
        schedopt.stream(pipeline, values, output)
    offset = hl.Param(hl.UInt(8), "offset")
    offset.set_range(hl.u8(0), hl.u8(9))
    out = func("out", (x, y), hl.require(offset != 3, source[x, y] + offset))
    for params, error, message in [
        ({}, UsageError, "no value"),
        ({"offset": 10}, UsageError, "0 to 9"),
        ({"offset": 3}, RunError, "Requirement"),
    ]:
        with pytest.raises(error, match=message):
            schedopt.stream(out, values, output, params=params)


def test_an_extern_stage_is_refused():
    staged = hl.Func("staged")
    staged.define_extern("elsewhere", [plain()[0].compute_root()], hl.UInt(8), 2)
    with pytest.raises(PipelineError, match="staged is an extern stage"):
        schedopt.stream(func("last", (x, y), staged[x, y]), pixels(), pixels())
