"""Where a size comes from when nobody states one, and which arrays plainly do not suit a plan."""

import warnings

import halide as hl
import numpy as np
import pytest
from support.halide_runs import c, x, y

import schedopt
from schedopt.problem.problem import Problem

edge = hl.BoundaryConditions.repeat_edge
r = hl.RDom([(0, 5), (0, 5)])
TABLES = {
    "kernel": ((5, 5), lambda image, table: hl.sum(image[x + r.x, y + r.y] * table[r.x, r.y])),
    "lookup": ((70000,), lambda image, table: table[hl.clamp(hl.i32(image[x, y]), 0, 69999)]),
    "2-D lookup": ((300, 300), lambda image, table: edge(table)[hl.i32(image[x, y]), hl.i32(image[x + 1, y])]),
    "dither": ((128, 128), lambda image, table: image[x, y] + table[x % 128, y & 127]),
    "row gains": ((700,), lambda image, table: image[x, y] * edge(table)[y]),
}


def size_of(out, sizes=None):
    return str(Problem(out, sizes, None, "host", 1).cases[0])


def func(value):
    out = hl.Func("out")
    out[x, y] = value
    return out


@pytest.mark.parametrize("given", ["embedded", "bound", "stated"])
@pytest.mark.parametrize("kind", TABLES)
def test_a_size_is_never_taken_from_a_table(kind, given):
    (shape, read), image = TABLES[kind], hl.ImageParam(hl.Float(32), 2, "image")
    held = hl.Buffer(pixels := np.ones(shape, np.float32))
    table = held if given == "embedded" else hl.ImageParam(hl.Float(32), pixels.ndim, "table")
    if given == "bound":
        table.set(held)
    out, sizes = func(read(image, table)), {table: shape} if given == "stated" else None
    with pytest.warns(schedopt.SchedoptWarning, match="assuming out is 1920x1080"):
        assert size_of(out, sizes) == "1920x1080"
    image.set(small := hl.Buffer(hl.Float(32), [24, 14]))
    assert size_of(out, sizes) in ("24x14", "23x14", "20x10") and small


def test_an_embedded_image_gives_its_size():
    photo, weights = hl.Buffer(hl.Float(32), [40, 30]), hl.Buffer(hl.Float(32), [500, 5])
    assert size_of(func(hl.sum(edge(photo)[x + r.x, y] * weights[r.x, r.y]))) == "40x30"
    scan, every = func(0.0), hl.RDom([(0, 40), (0, 30)])
    scan[every.x, every.y] = photo[every.x, every.y]
    assert size_of(func(scan[x, y])) == "40x30"


def test_a_plan_from_the_cache_warns_of_its_assumed_size_too(tmp_path):
    for _ in range(2):
        with warnings.catch_warnings(record=True, action="always") as caught:
            schedopt.optimize_schedule(func(x + y), threads=1, cache=tmp_path)
        assert ["assuming out is 1920x1080" in str(warning.message) for warning in caught] == [True]


@pytest.mark.parametrize("planned", [(40, 30, 3), (4, 40, 30)])
def test_an_array_with_its_axes_in_another_order_is_refused(planned):
    image, out = hl.ImageParam(hl.UInt(8), 3, "image"), hl.Func("out")
    out[x, y, c] = edge(image)[x + 1, y, c]
    run = schedopt.optimize_schedule(out, sizes=planned, threads=1).dispatcher()
    wrong = np.zeros((30, 40, 3) if planned[2] == 3 else (3, 30, 40), np.uint8)
    source, destination = (2, 0) if planned[2] == 3 else (0, 2)
    with pytest.raises(schedopt.UsageError, match=rf"np\.moveaxis\(array, {source}, {destination}\)"):
        run(wrong, wrong.copy())
    for right in (np.ascontiguousarray(np.moveaxis(wrong, source, destination)), np.zeros((3, 3, 3), np.uint8)):
        run(right, result := right + 1)
        assert not result.any()
