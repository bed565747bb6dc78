import ctypes
import importlib.metadata
import os
import subprocess

import halide as hl
import pytest
from support import zoo
from support.halide_runs import image, noise, profiled, x, y
from support.needs import needs

import schedopt
from schedopt.bridge.environment import check_version
from schedopt.bridge.serialized import read
from schedopt.bridge.serialized.parameters import box_of


def blur(source):
    rows, out = hl.Func("rows"), hl.Func("out")
    rows[x, y] = source[x, y] + source[x + 2, y]
    out[x, y] = rows[x, y] + rows[x, y + 2]
    rows.compute_root()
    return rows, out


def unbound():
    return hl.ImageParam(hl.Float(32), 2, "input")


@pytest.mark.parametrize("key", [lambda out: out, lambda out: "out", lambda out: out.name()])
def test_sizes_may_be_a_mapping(key):
    _, out = blur(unbound())
    assert schedopt.analyze(out, sizes={key(out): (10, 20)}).peak_bytes == 10 * 22 * 4


def test_sizes_come_from_the_caller_then_estimates_then_inputs():
    _, out = blur(image(noise(50, 40)))
    assert schedopt.analyze(out).peak_bytes == 48 * 40 * 4  # the largest output that the input allows
    assert schedopt.analyze(out, sizes={"input": (12, 12)}).peak_bytes == 10 * 12 * 4
    out.set_estimates([(0, 30), (0, 20)])
    assert schedopt.analyze(out).peak_bytes == 30 * 22 * 4
    assert schedopt.analyze(out, sizes=(7, 5)).peak_bytes == 7 * 7 * 4


def test_with_no_size_at_all_it_warns_of_the_default():
    with pytest.warns(schedopt.SchedoptWarning, match="out is 1920x1080"):
        assert schedopt.optimize_schedule(blur(unbound())[1]).after.peak_bytes == 1920 * 1082 * 4


def test_a_huge_size_is_analyzed_without_allocating():
    assert schedopt.analyze(blur(unbound())[1], sizes=(300_000, 300_000)).heap_bytes == 300_000 * 300_002 * 4
    with pytest.raises(schedopt.PipelineError, match="more than any machine can address"):
        schedopt.analyze(blur(unbound())[1], sizes=(2_000_000_000, 2_000_000_000))


def test_params_change_sizes():
    out = zoo.build("scalar_param")
    small, large = (schedopt.analyze(out, params={"reach": reach}).peak_bytes for reach in (0, 50))
    assert large - small == 100 * 160 * 4


def test_small_constant_buffers_are_on_the_stack_once_a_thread():
    rows, out = blur(unbound())
    out.tile(x, y, hl.Var("xo"), hl.Var("yo"), x, y, 16, 8).parallel(hl.Var("yo"))
    rows.compute_at(out, hl.Var("xo"))
    footprint = schedopt.analyze(out, sizes=(64, 64), threads=3)
    assert (footprint.heap_bytes, footprint.stack_bytes) == (0, 3 * 16 * 10 * 4)
    assert schedopt.analyze(out, sizes=(64, 16), threads=3).peak_bytes == 2 * 16 * 10 * 4
    assert [(level.name, level.groups) for level in footprint.levels] == [
        ("root", (("out",),)),
        ("out.xo", (("rows",),)),
    ]


def test_an_allocation_that_grows_along_its_loop_is_taken_at_its_largest():
    rows, out = hl.Func("rows"), hl.Func("out")
    rows[x, y] = x + y
    out[x, y] = rows[x, y] + rows[x, 2 * y]
    rows.compute_at(out, y)
    assert schedopt.analyze(out, sizes=(50, 900)).heap_bytes == profiled(out, (50, 900))[1] == 50 * 900 * 4


EXTERNS = """
#include "HalideRuntime.h"
extern "C" int triple_width(halide_buffer_t *in, float gain, halide_buffer_t *out) {
    if (!in->is_bounds_query()) return 0;
    in->dim[0] = {out->dim[0].min, int(out->dim[0].extent * gain), 1};
    in->dim[1] = out->dim[1];
    return 0;
}
"""


@needs("c++")
def test_an_extern_is_asked_what_it_reads(tmp_path):
    library = tmp_path / "externs.so"
    command = ["c++", "-shared", "-fPIC", "-x", "c++", "-", f"-I{hl.install_dir()}/include", "-o", library]
    subprocess.run(command, input=EXTERNS.encode(), check=True)
    ctypes.CDLL(library, os.RTLD_GLOBAL)
    source, out = hl.Func("source"), hl.Func("out")
    source[x, y] = hl.f32(x)
    source.compute_root()
    out.define_extern("triple_width", [source, hl.f32(3)], hl.Float(32), 2)
    assert schedopt.analyze(out, sizes=(100, 50)).heap_bytes == 300 * 50 * 4
    assert schedopt.measure(out, sizes=(100, 50), runs=1).heap_bytes == 300 * 50 * 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sizes": (8, 8, 8)}, "has 3 dimensions, but out has 2"),
        ({"sizes": (8,)}, "has 1 dimensions"),
        ({"sizes": (8, 0)}, "whole extents"),
        ({"sizes": "8x8"}, "whole extents"),
        ({"sizes": {"oot": (8, 8)}}, "no output or input 'oot'; it has out, input"),
        ({"params": {"gain": 1}}, "no scalar Param 'gain'"),
        ({"threads": 0}, "threads should be"),
        ({"target": "nonsense"}, "not a Halide target"),
        ({"moves": {"shuffle"}}, "no move 'shuffle'"),
        ({"locality": -1}, "locality"),
        ({"effort": 0}, "effort"),
        ({"memory_limit": "plenty"}, "cannot read the memory limit"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(schedopt.SchedoptError, match=message):
        schedopt.optimize_schedule(blur(image(noise(9, 9)))[1], **options)


def test_bad_pipelines_are_named():
    with pytest.raises(schedopt.PipelineError, match=r"missing.* is undefined"):
        schedopt.analyze(hl.Func("missing"))
    with pytest.raises(schedopt.UsageError, match="but got int"):
        schedopt.analyze(3)
    rows, out = blur(unbound())
    rows.compute_at(out, hl.Var("nowhere"))
    with pytest.raises(schedopt.PipelineError, match=r"(?s)Halide rejects.*nowhere"):
        schedopt.analyze(out, sizes=(8, 8))


def test_too_many_funcs_are_refused(monkeypatch):
    monkeypatch.setattr(read, "MAX_FUNCS", 2)
    with pytest.raises(schedopt.PipelineError, match="3 Funcs, past the limit of 2"):
        schedopt.analyze(blur(unbound())[1])


def test_another_halide_is_refused(monkeypatch):
    monkeypatch.setattr(importlib.metadata, "version", lambda _: "22.0.0")
    check_version.cache_clear()
    with pytest.raises(schedopt.SchedoptError, match=r"Halide 22\.0\.0 is installed"):
        schedopt.analyze(blur(unbound())[1])


def test_a_pipeline_with_odd_names_takes_the_same_work_when_built_again():
    first, second = (schedopt.analyze(zoo.build("odd_names"), sizes=zoo.SIZE) for _ in range(2))
    assert first.work == second.work


def test_the_region_needed_is_halides_when_its_bounds_query_shares_a_value():
    source, rows, out = hl.ImageParam(hl.Float(32), 2, "source"), hl.Func("rows"), hl.Func("out")
    rows[x, y] = source[x - 1, y] + source[x + 1, y]
    out[x, y] = rows[x, y - 1] + rows[x, y + 1]
    out.vectorize(x, 16).parallel(y, 32)
    case = schedopt.analyze(out, sizes=(100, 80)).case
    out.infer_input_bounds([100, 80])
    assert case.inputs["source"] == box_of(source.get()) == ((-1, 102), (-1, 82))
