"""Machine code is kept in the cache and in saved libraries, and neither is ever trusted when it is damaged."""

import json
import multiprocessing
import os
import platform
import subprocess
import sys

import halide as hl
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.commands import command
from support.compiled import PHOTO, sharpened, sharpening
from support.far_reaching import func, image, pixels, x, y

import schedopt
from schedopt.cache import store
from schedopt.calling.library import packed, unpacked

pytestmark = pytest.mark.needs("cc")
EXPECTED = sharpened(PHOTO, 2)


def forbid_compiling(monkeypatch):
    monkeypatch.setattr("schedopt.compiling.planning.plan_for", None)
    monkeypatch.setattr("schedopt.cache.code._compiled", None)


def test_the_same_pipeline_built_again_is_a_hit_and_another_is_not(monkeypatch):
    tables = [np.array([value], np.uint16) for value in (5, 6)]
    for table in tables:
        assert_array_equal(schedopt.compile(sharpening(table), "yxc")(PHOTO), EXPECTED + table)
    forbid_compiling(monkeypatch)
    assert_array_equal(schedopt.compile(sharpening(tables[0]), "yxc")(PHOTO[1:], 7), sharpened(PHOTO[1:], 7) + 5)
    with pytest.raises(TypeError, match="not callable"):
        schedopt.compile(sharpening(tables[0]), "yxc", target="host-strict_float")(PHOTO)


def test_a_stream_finds_its_plan_and_code_in_the_cache(monkeypatch):
    gain = hl.Param(hl.Float(32), "gain")
    out, found = func("out", (x, y), image()[x, y] * gain), np.zeros((9, 9), np.float32)
    schedopt.stream(out, pixels((9, 9)), found, params={"gain": 2})
    schedopt.streaming.kept_plans._kept.cache_clear()
    schedopt.streaming.tile_code.compiled.cache_clear()
    forbid_compiling(monkeypatch)
    monkeypatch.setattr("schedopt.streaming.planner.plan_stream", None)
    schedopt.stream(out, pixels((9, 9)), found, params={"gain": 0.5})
    assert_array_equal(found, pixels((9, 9)) / 2)


def test_the_store_is_private_bounded_and_forgiving(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "MOST_BYTES", 1000)
    kept, folder = store.Store(tmp_path), tmp_path / "code"
    for age, key in enumerate("abc"):
        kept.write(key, key.encode() * 300)
        os.utime(folder / f"{key}.code", (age, age))
    assert kept.read("a") == b"a" * 300
    kept.write("d", b"d" * 300)
    assert [key for key in "abcd" if kept.read(key)] == ["a", "c", "d"]
    assert folder.stat().st_mode & 0o777 == 0o700
    (folder / "c.code").write_bytes((folder / "c.code").read_bytes()[:-1])
    (folder / "e.code").write_bytes((folder / "a.code").read_bytes())
    assert kept.read("c") is kept.read("e") is None
    folder.chmod(0o777)
    assert kept.read("a") is None


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "sharpen.so"
    function = schedopt.compile(sharpening(), "yxc", threads=2)
    function(PHOTO)
    function.save(path, target=f"host,{'-'.join(str(hl.get_host_target()).split('-')[:3])}")
    return path


def test_a_saved_library_runs_with_numpy_alone(saved):
    script = (
        "import sys, json, numpy as np, schedopt\n"
        "function, photo = schedopt.load(sys.argv[1]), np.array(json.load(sys.stdin), np.uint16)\n"
        "print(function(photo).tolist())\n"
        "print(sorted({name.partition('.')[0] for name in sys.modules} - sys.stdlib_module_names))"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, saved], input=json.dumps(PHOTO.tolist()), capture_output=True, text=True
    )
    values, modules = done.stdout.splitlines()
    assert_array_equal(json.loads(values), EXPECTED)
    assert [name for name in eval(modules) if not name.startswith("_")] == ["numpy", "schedopt"]


def test_a_loaded_function_takes_other_layouts_and_crosses_to_other_processes(saved):
    function, four = schedopt.load(saved), pixels((8, 9, 4), np.uint16)
    assert_array_equal(function(four, gain=5), sharpened(four, 5))
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(pool.apply(function, [PHOTO]), EXPECTED)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: data[:-99], "cut short"),
        (lambda _: b"", "not a library that schedopt saved"),
        (lambda data: data[:999] + bytes([data[999] ^ 1]) + data[1000:], "damaged"),
    ],
)
def test_a_damaged_library_is_refused(saved, tmp_path, spoil, message):
    (tmp_path / "f.so").write_bytes(spoil(saved.read_bytes()))
    with pytest.raises(schedopt.UsageError, match=message):
        schedopt.load(tmp_path / "f.so")


def test_a_library_for_another_kind_of_machine_or_a_later_version_is_refused(saved, tmp_path):
    code, manifest = unpacked(saved.read_bytes(), "")
    for change, message in [({"targets": ["powerpc-64-linux"]}, "is for powerpc"), ({"format": 2}, "upgrade")]:
        (tmp_path / "f.so").write_bytes(packed(code, manifest | change))
        with pytest.raises(schedopt.SchedoptError, match=message):
            schedopt.load(tmp_path / "f.so")


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the features are x86's")
def test_a_library_that_this_processor_cannot_run_is_refused(tmp_path):
    """No processor has both of these."""
    target = "x86-64-linux-avx512_knl-avx512_sapphirerapids"
    schedopt.compile(func("out", x, x), sizes=(9,), threads=1).save(tmp_path / "f.so", target)
    with pytest.raises(schedopt.RunError, match="this processor lacks"):
        schedopt.load(tmp_path / "f.so")


def test_a_saved_limit_covers_the_sizes_up_to_those_planned(tmp_path):
    edged = hl.BoundaryConditions.repeat_edge(image())
    rows = func("rows", (x, y), edged[x, y] + edged[x + 1, y]).compute_root()
    out = func("out", (x, y), rows[x, y] - rows[x, y + 1])
    function = schedopt.compile(out, memory_limit="40KiB", threads=1)
    expected = function(pixels((150, 200)))
    function.save(tmp_path / "f.so")
    loaded = schedopt.load(tmp_path / "f.so")
    assert_array_equal(loaded(pixels((150, 200))[:99])[:-1], expected[:98])
    with pytest.raises(schedopt.MemoryLimitError, match="before you save it"):
        loaded(pixels((300, 200)))


def test_emit_writes_a_library_for_load(tmp_path):
    done = command(
        "emit",
        "support.compiled:sharpening",
        "--size",
        "64x48x3",
        "--axes",
        "yxc",
        "--no-verify",
        "-o",
        tmp_path / "f.so",
    )
    assert done.status == 0, done.err
    assert_array_equal(schedopt.load(tmp_path / "f.so")(PHOTO), EXPECTED)
