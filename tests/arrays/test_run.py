"""`schedopt run` on stacks, rasters and volumes."""

import json
import subprocess
import sys
from pathlib import Path
from unittest import mock

import h5py
import numpy as np
import PIL.Image
import pytest
import tifffile
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from support.arrays import everything_in, noise, ome_zarr
from support.commands import command
from support.needs import needs

from schedopt.cli.source import Source
from schedopt.streaming import planner

PIPELINES = """
import halide as hl
x, y, z, c = hl.vars("x y z c")
flat, dark = hl.ImageParam(hl.UInt(16), 2, "flat"), hl.ImageParam(hl.UInt(16), 2, "dark")
small, real = hl.ImageParam(hl.UInt(8), 2, "small"), hl.ImageParam(hl.Float(32), 2, "real")
deep, edge = hl.ImageParam(hl.UInt(16), 3, "deep"), hl.BoundaryConditions.repeat_edge
left, above, halved, inner, quarter, twice = hl.funcs("left above halved inner quarter twice")
top, same, moved, brighter, less, lean = hl.funcs("top same moved brighter less lean")
left[x, y] = edge(flat)[x + 1, y]
above[x, y, z] = edge(deep)[x, y, z + 1]
halved[x, y, c] = deep[x, y, c] / 2
lean[c, x, y] = edge(deep)[c, x + 1, y]
inner[x, y] = hl.max(flat[x - 3, y - 1], flat[x + 3, y + 1])
quarter[x, y] = hl.max(flat[2 * x, 2 * y], flat[2 * x + 1, 2 * y + 1])
twice[x, y] = flat[x / 2, y / 2]
top[x, y] = hl.maximum(deep[x, y, hl.RDom([(0, deep.dim(2).extent())]).x])
same[x, y] = real[x, y] + 0.0
moved[x, y] = small[x, y]
brighter[x, y] = small[x, y] + 1
woven, planar, red = hl.funcs("woven planar red")
woven[c, x, y] = edge(deep)[x + 1, y, c]
planar[x, y, c] = edge(deep)[c, x + 1, y]
red[x, y] = edge(deep)[0, x + 1, y]
less[x, y] = flat[x, y] - dark[x, y]
"""
STACK = noise((2, 5, 3, 20, 24), "u2")
MAP = [(33550, "d", 3, (10, 20, 0)), (33922, "d", 6, (0, 0, 0, 5000, 9000, 0)), (42113, "s", 0, "7")]
MAP += [(34735, "H", 8, (1, 1, 0, 1, 3072, 0, 1, 32633))]


@pytest.fixture(autouse=True)
def pipelines(folder):
    Path("mine.py").write_text(PIPELINES)


def run(line, status=0):
    outcome = command("run", *f"mine.py:{line}".split())
    assert outcome.status == status, outcome.err
    return outcome


def shifted(array, axis):
    return array.take(np.minimum(np.arange(array.shape[axis]) + 1, array.shape[axis] - 1), axis)


@pytest.mark.parametrize(("name", "axis"), [("left", 4), ("above", 1)])
def test_a_pipeline_finds_its_axes_in_a_hyperstack_and_is_mapped_over_the_rest(name, axis):
    tifffile.imwrite("in.tif", STACK, imagej=True, metadata={"axes": "TZCYX", "spacing": 2.0})
    assert run(f"{name} --input in.tif -o out.tif --memory-limit 16KiB").err == ""
    with tifffile.TiffFile("out.tif") as file:
        assert (file.series[0].axes, file.imagej_metadata["spacing"]) == ("TZCYX", 2)
        assert_array_equal(file.asarray(), shifted(STACK, axis))


def test_named_axes_and_stated_ones_are_followed():
    photo = noise((20, 24, 3), "u2")
    np.save("in.npy", photo)
    zarr.create_array("in.zarr", data=photo.swapaxes(0, 1), dimension_names=("x", "y", "band"))
    for name in ("left", "lean"):
        run(f"{name} --input in.npy --axes yxc -o out.tif")
        assert_array_equal(tifffile.imread("out.tif"), shifted(photo, 1))
        assert tifffile.TiffFile("out.tif").series[0].axes == "YXS"
        run(f"{name} --input in.zarr -o out.zarr")
        assert_array_equal(zarr.open_array("out.zarr")[:].swapaxes(0, 1), shifted(photo, 1))
    assert "--axes yxc" in run("left --input in.npy -o out.npy", 2).err
    assert "no x" in run("left --input in.npy --axes yzc -o out.npy", 2).err


@pytest.mark.parametrize(
    ("line", "bands"), [("woven --size 3x24x20", ...), ("planar --size 24x20x3", ...), ("red --size 24x20", 0)]
)
def test_an_input_is_laid_out_as_it_is_read_and_not_as_the_output_is(line, bands):
    tifffile.imwrite("in.tif", photo := noise((20, 24, 3), "u2"), photometric="rgb")
    run(f"{line} --input in.tif -o out.tif")
    assert_array_equal(tifffile.imread("out.tif"), shifted(photo, 1)[:, :, bands])


def test_a_projection_drops_its_axis_and_keeps_the_others():
    volume, about = ome_zarr("in.ome.zarr", 2)
    assert run("top --input in.ome.zarr -o out.ome.zarr").err == ""
    group = zarr.open_group("out.ome.zarr")
    assert_array_equal(group["0"][:], volume.max(1))
    assert group.attrs["multiscales"][0]["axes"] == [about["multiscales"][0]["axes"][at] for at in (0, 2, 3)]


@pytest.mark.parametrize(
    ("line", "shape", "scale", "corner"),
    [
        ("left", (40, 48), (10, 20), (5000, 9000)),
        ("inner", (38, 42), (10, 20), (5030, 8980)),
        ("quarter --size 24x20", (20, 24), (20, 40), (5000, 9000)),
        ("twice --size 96x80", (80, 96), (5, 10), (5000, 9000)),
        ("left --size 24x20", (20, 24), (10, 20), (5010, 9000)),
    ],
)
def test_a_map_keeps_its_place_when_it_is_cropped_or_scaled(line, shape, scale, corner):
    tifffile.imwrite("in.tif", noise((40, 48), "u2"), tile=(16, 16), resolution=(600, 600), extratags=MAP)
    assert run(f"{line} --input in.tif -o out.tif").err == ""
    page = tifffile.TiffFile("out.tif").pages.first
    assert (page.shape, page.nodata, page.geotiff_tags["ProjectedCSTypeGeoKey"]) == (shape, 7, 32633)
    assert_allclose(page.geotiff_tags["ModelPixelScale"][:2], scale)
    assert_allclose(page.geotiff_tags["ModelTiepoint"], (0, 0, 0, *corner, 0))
    assert_allclose(page.resolution, 6000 / scale[0])


def test_a_place_that_cannot_be_followed_is_dropped_with_a_warning():
    Path("mine.py").write_text(PIPELINES + "turned = hl.Func('turned')\nturned[x, y] = flat[y, x]")
    tifffile.imwrite("in.tif", noise((40, 48), "u2"), extratags=MAP)
    assert "loses the input's map position" in run("turned --input in.tif -o out.tif --size 40x48").err
    assert not tifffile.TiffFile("out.tif").is_geotiff


@pytest.mark.parametrize(("kind", "pages"), [("unassalpha", ()), ("unassalpha", (2,)), ("unspecified", (2,))])
def test_only_a_band_that_is_marked_is_alpha(kind, pages):
    bands = noise((*pages, 20, 24, 4), "u2")
    tifffile.imwrite("in.tif", bands, photometric="rgb", extrasamples=[kind])
    run("halved --input in.tif -o out.tif")
    assert_array_equal(tifffile.imread("out.tif"), bands // [2, 2, 2, 2 if kind == "unspecified" else 1])
    assert tifffile.TiffFile("out.tif").pages.first.extrasamples == (tifffile.EXTRASAMPLE[kind.upper()],)


def test_measurements_keep_their_numbers_and_a_photograph_is_scaled():
    tifffile.imwrite("stack.tif", STACK[0, :, 0], photometric="minisblack")
    tifffile.imwrite("photo.tif", STACK[0, 0, 0])
    for line, expected in {
        "stack.tif": STACK[0, :, 0],
        "photo.tif": STACK[0, 0, 0] / 65535,
        "photo.tif --as-stored": STACK[0, 0, 0],
    }.items():
        run(f"same --input {line} -o out.npy")
        assert_allclose(np.load("out.npy"), expected, atol=1e-6)
    assert "uint8 does not have" in run("moved --input stack.tif -o small.npy", 2).err


def test_a_palette_is_kept_only_while_the_numbers_are_still_indices():
    picture = PIL.Image.fromarray(noise((20, 24, 3), "u1") // 2).quantize(200)
    picture.save("in.tif")
    run("moved --input in.tif -o out.tif")
    assert_array_equal(tifffile.imread("out.tif"), picture)
    assert_array_equal(PIL.Image.open("out.tif").convert("RGB"), picture.convert("RGB"))
    run("brighter --input in.tif -o out.tif")
    assert_allclose(PIL.Image.open("out.tif").convert("L"), np.asarray(picture.convert("L")) + 1, atol=1)


def test_a_built_in_takes_each_slice_of_a_grey_stack():
    tifffile.imwrite(
        "in.tif",
        stack := np.full((3, 20, 24), [[[1000]], [[9]], [[40000]]], "u2"),
        imagej=True,
        metadata={"axes": "ZYX"},
    )
    assert command("run", "unsharp", "--input", "in.tif", "-o", "out.tif").status == 0
    assert_array_equal(tifffile.imread("out.tif"), stack, strict=True)


def test_other_commands_take_their_size_and_values_from_an_array():
    tifffile.imwrite("in.tif", STACK, imagej=True, metadata={"axes": "TZCYX"})
    (bound,) = Source("mine.py:above", images=[Path("in.tif")]).snapshot.bound_arrays().values()
    assert_array_equal(bound, STACK[0, :, 0], strict=True)
    assert "24x20x5" in command("show", "mine.py:above", "--input", "in.tif").out


@needs("prlimit")
def test_a_disk_that_fills_while_a_dataset_is_added_loses_nothing():
    with h5py.File("scan.h5", "w") as file:
        file["raw"] = noise((300, 300), "u2")
    before = Path("scan.h5").read_bytes()
    script = "from schedopt import create_array, open_array\n"
    script += "with create_array('scan.h5/b', like=(a := open_array('scan.h5'))) as b: b[:] = a"
    done = subprocess.run(["prlimit", "--fsize=250000", sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, "Cannot write scan.h5/b: File too large" in done.stderr) == (1, True)
    assert (Path("scan.h5").read_bytes(), list(Path().glob(".*"))) == (before, [])
    subprocess.run([sys.executable, "-c", script], check=True)
    assert Path("scan.h5").stat().st_size < 2.2 * len(before)


def test_a_dataset_is_written_beside_its_input_or_over_it():
    with h5py.File("scan.h5", "w") as file:
        file["entry/raw"], file["dark"] = STACK[0], STACK[1, 0, 0]
    run("less --input flat=scan.h5/entry/raw --input dark=scan.h5/dark -o scan.h5/entry/less")
    Path("link.h5").symlink_to("scan.h5")
    run("left --input scan.h5/entry/raw -o link.h5/entry/raw --memory-limit 16KiB")
    with h5py.File("scan.h5") as file:
        assert_array_equal([file["entry/less"], file["entry/raw"]], [STACK[0] - file["dark"], shifted(STACK[0], 3)])


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("left --input two.tif -o two.tif", 2, "the rest would be lost"),
        ("left --input two.tif/1 -o two.tif", 2, "the rest would be lost"),
        ("left --input in.ome.zarr -o in.ome.zarr", 2, "the rest would be lost"),
        ("left --input in.ome.zarr/1 -o in.ome.zarr", 2, "the rest would be lost"),
        ("left --input in.ome.zarr -o out.png", 2, "holds one picture"),
        ("left --input strip.tif -o out.npy --memory-limit 256KiB", 3, "compressed strip or tile of 312.5 KiB"),
        ("left --input strip.tif two.tif -o out.tif", 2, "Name a folder"),
        ("left --input strip.tif two.tif -o .", 2, "is an input"),
    ],
)
def test_what_is_refused_changes_nothing(line, status, message):
    ome_zarr("in.ome.zarr", 3)
    tifffile.imwrite("two.tif", STACK[0, 0, 0])
    tifffile.imwrite("two.tif", STACK[0, 0, 0, :9], append=True)
    tifffile.imwrite("strip.tif", np.zeros((400, 400), "u2"), compression="zlib", rowsperstrip=400)
    before = everything_in(Path())
    assert message in run(line, status).err
    assert {path: data for path, data in everything_in(Path()).items() if "__pycache__" not in path.parts} == before


def test_a_folder_is_planned_once_and_a_bad_file_does_not_stop_it(monkeypatch):
    Path("all").mkdir()
    for name, page in zip(["a.TIF", "b.tif", "c d.ome.tif"], STACK[0, 0, :, :17], strict=True):
        tifffile.imwrite(f"all/{name}", page)
    Path("all/b.tif").write_bytes(Path("all/b.tif").read_bytes()[:500])
    Path("all/notes.txt").write_text("not an image")
    monkeypatch.setattr(planner, "Estimator", estimator := mock.Mock(wraps=planner.Estimator))
    outcome = run("left --input all -o done --json", 1)
    assert ["error" in item for item in json.loads(outcome.out)["files"]] == [False, True, False]
    assert (estimator.call_count, "[3/3]" in outcome.err, "1 of the 3 files failed" in outcome.err) == (1, True, True)
    assert sorted(path.name for path in Path("done").iterdir()) == ["a.TIF", "c d.ome.tif"]
    run("less --input flat=done --input dark=all/a.TIF -o new/{name}.npy")
    assert_array_equal(np.load("new/c d.npy"), shifted(STACK[0, 0, 2, :17], 1) - STACK[0, 0, 0, :17])
