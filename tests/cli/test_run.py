import json
import os
import signal
from pathlib import Path

import numpy as np
import pytest
import pyvips
import zarr
from numpy.testing import assert_array_equal
from support.commands import command
from support.far_reaching import pixels

from schedopt.images import Image, read_image, write_image
from schedopt.streaming.storage import ArrayAccess

PIPELINES = """
import halide as hl
x, y, c = hl.Var("x"), hl.Var("y"), hl.Var("c")
grey, colour = hl.ImageParam(hl.UInt(8), 2, "grey"), hl.ImageParam(hl.UInt(16), 3, "colour")
step = hl.Param(hl.UInt(8), "step", 1)
edges, inner, half, flipped = map(hl.Func, ["edges", "inner", "half", "flipped"])
edges[x, y] = hl.BoundaryConditions.repeat_edge(grey)[x + 1, y] - grey[x, y] + step
inner[x, y] = grey[x - 1, y] - grey[x + 1, y + 2]
half[x, y] = grey[2 * x, 2 * y]
half.set_estimates([(0, 500), (0, 500)])
grey.set_estimates([(0, 1000), (0, 1000)])
flipped[x, y, c] = colour[x, colour.height() - 1 - y, c]
both = [edges, half]
"""
VALUES = pixels((90, 130))
EDGES = np.pad(VALUES, ((0, 0), (0, 1)), "edge")[:, 1:] - VALUES + 1


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(PIPELINES)
    np.save("in.npy", VALUES)


def load(name):
    if name.endswith((".npy", ".zarr")):
        return np.load(name) if name.endswith(".npy") else zarr.open_array(name)[:]
    return read_image(name).pixels[..., 0]


@pytest.mark.parametrize(
    ("source", "output"), [("in.npy", "out.zarr"), ("in.zarr", "a [1].png"), ("in.tif", "out.npy")]
)
def test_each_format_streams(source, output):
    zarr.create_array("in.zarr", data=VALUES, chunks=(32, 32))
    write_image("in.tif", Image(VALUES[..., None]))
    status, out, _ = command(
        "run", "mine.py:edges", "--input", source, "-o", output, "--memory-limit", "16KiB", "--json"
    )
    assert status == 0
    assert_array_equal(load(output), EDGES, strict=True)
    assert json.loads(out)["tiles"] > 1


def test_a_tiled_big_tiff_stays_one_and_keeps_its_depth_and_alpha():
    samples = pixels((70, 300, 4), np.uint16) * 251
    picture = pyvips.Image.new_from_array(samples, interpretation="rgb16")
    picture.tiffsave("in.tif", tile=True, bigtiff=True, compression="deflate")
    status, out, _ = command("run", "mine.py:flipped", "--input", "in.tif", "-o", "out.tif", "--memory-limit", "64KiB")
    assert (status, "resident" in out) == (0, True)
    found = pyvips.Image.new_from_file("out.tif", revalidate=True)
    assert_array_equal(found.numpy(), np.dstack([samples[::-1, :, :3], samples[..., 3]]), strict=True)
    assert (Path("out.tif").read_bytes()[:3], found.get("tile-width")) == (b"II+", 128)


def test_outputs_are_sized_by_estimates_or_by_what_can_be_read():
    assert (
        command(
            "run", "mine.py:both", "--input", "grey=in.npy", "-o", "half=a.npy", "-o", "b.npy", "--param", "step=3"
        ).status
        == 0
    )
    assert_array_equal(np.load("a.npy"), VALUES[::2, ::2])
    assert_array_equal(np.load("b.npy"), EDGES + 2)
    assert command("run", "mine.py:inner", "--input", "in.npy", "-o", "in.npy").status == 0
    assert_array_equal(np.load("in.npy"), VALUES[:-2, :-2] - VALUES[2:, 2:])


def test_sixteen_bits_are_not_cut_in_silence():
    write_image("deep.png", Image(VALUES[..., None] * np.uint16(257)))
    assert "16 bits" in command("run", "mine.py:edges", "--input", "deep.png", "-o", "out.npy", "--size", "40x30").err
    assert_array_equal(np.load("out.npy"), EDGES[:30, :40])


@pytest.mark.parametrize("output", ["out.npy", "out.zarr", "out.png"])
def test_an_interrupted_run_leaves_the_old_output_and_nothing_else(output, monkeypatch):
    arguments = ["run", "mine.py:edges", "--input", "in.npy", "-o", output, "--memory-limit", "16KiB"]
    assert command(*arguments).status == 0
    before, write = sorted(Path().iterdir()), ArrayAccess.write

    def write_then_stop(*args):
        write(*args)
        os.kill(os.getpid(), signal.SIGTERM)

    with monkeypatch.context() as patch:
        patch.setattr(ArrayAccess, "write", write_then_stop)
        assert command(*arguments, "--param", "step=9").status == 128 + signal.SIGTERM
    assert command(*arguments, "--param", "step=9", "--dry-run").status == 0
    assert sorted(Path().iterdir()) == before
    assert_array_equal(load(output), EDGES)
    assert command(*arguments, "--param", "step=9").status == 0
    assert_array_equal(load(output), EDGES + 8)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("mine.py:edges --input gone.npy -o out.npy", 2, "gone.npy"),
        ("mine.py:edges --input cut.npy -o out.npy", 2, "whole .npy"),
        ("mine.py:edges --input cut.png -o out.npy", 2, "cut.png: it is damaged"),
        ("mine.py:edges --input group.zarr -o out.npy", 2, "group.zarr/level"),
        ("mine.py:edges --input in.npy -o group.zarr", 2, "not a Zarr array"),
        ("mine.py:edges --input in.npy -o out.txt", 2, ".zarr"),
        ("mine.py:edges --input gray=in.npy -o out.npy", 2, "it has grey"),
        ("mine.py:edges -o out.npy", 2, "--input grey=FILE"),
        ("mine.py:both --input in.npy -o out.npy", 2, "-o half=FILE"),
        ("blur --input interleaved.npy -o out.npy", 2, "--axes yxc"),
        ("mine.py:edges --input in.npy -o out.zarr --memory-limit 100", 3, "least memory"),
    ],
)
def test_bad_input_gets_a_message_and_leaves_no_output(arguments, status, message):
    write_image("cut.png", Image(VALUES[..., None]))
    Path("cut.png").write_bytes(Path("cut.png").read_bytes()[:5000])
    Path("cut.npy").write_bytes(Path("in.npy").read_bytes()[:5000])
    np.save("interleaved.npy", pixels((9, 9, 3)))
    zarr.create_group("group.zarr").create_array("level", data=VALUES)
    before = sorted(Path().iterdir())
    outcome = command("run", *arguments.split())
    assert (outcome.status, sorted(Path().iterdir())) == (status, before)
    assert message in outcome.err
