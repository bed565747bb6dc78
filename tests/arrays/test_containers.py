import json
import pickle
import sys
from pathlib import Path

import cloudpickle
import h5py
import halide as hl
import numpy as np
import pytest
import xarray
import zarr
from numpy.testing import assert_array_equal
from support.arrays import copy, everything_in, noise, ome_zarr

from schedopt import SchedoptError, SchedoptWarning, UsageError, create_array, open_array, to_dask

pytestmark = pytest.mark.usefixtures("folder")
VALUES = noise((20, 30), "u2")


@pytest.mark.parametrize("order", "CF")
def test_npy_in_either_order_and_byte_order(order):
    np.save("in.npy", VALUES.astype(">u2", order))
    copy("in.npy", "out.NPY")
    assert_array_equal(np.load("out.NPY"), VALUES, strict=True)


def test_a_zarr_array_keeps_its_layout_and_meaning_through_hdf5():
    made = {"dimension_names": ("lat", "lon"), "fill_value": 7, "attributes": {"unit": "K", "range": [1, 2]}}
    codec = zarr.codecs.BloscCodec(cname="lz4")
    before = zarr.create_array("in.zarr", data=VALUES, chunks=(5, 5), shards=(10, 10), compressors=codec, **made)
    copy("in.zarr", "out.zarr")
    assert zarr.open_array("out.zarr").metadata == before.metadata
    copy("in.zarr", "a.h5/deep/data")
    with h5py.File("a.h5") as file:
        found = file["deep/data"]
        assert ([dim.label for dim in found.dims], found.fillvalue, found.chunks) == (["lat", "lon"], 7, (5, 5))
    copy("a.h5", "back.zarr")
    after = zarr.open_array("back.zarr")
    assert (after.metadata.dimension_names, after.fill_value, after.attrs.asdict()) == tuple(made.values())
    assert_array_equal(after[:], VALUES)


@pytest.mark.filterwarnings("ignore:Consolidated")
@pytest.mark.parametrize("version", [2, 3])
def test_xarray_sees_a_new_array_in_its_consolidated_group(version):
    values = VALUES % 3
    xarray.Dataset({"raw": (("y", "x"), values, {"unit": "K"})}).to_zarr(
        "a.zarr", zarr_format=version, consolidated=True
    )
    for _ in range(2):
        copy("a.zarr/raw", "a.zarr/copy")
    copy("a.zarr/raw", "a.zarr/more/copy")
    found = xarray.open_zarr("a.zarr", consolidated=True)
    assert (sorted(found), found["copy"].identical(found["raw"].rename("copy"))) == (["copy", "raw"], True)
    assert_array_equal(zarr.open_consolidated("a.zarr")["more/copy"][:], values, strict=True)
    assert not list(Path("a.zarr").glob(".*.*"))


@pytest.mark.parametrize("version", [2, 3])
def test_an_ome_zarr_image_keeps_its_axes_and_scales(version):
    volume, about = ome_zarr("in.ome.zarr", version)
    copy("in.ome.zarr", "out.ome.zarr")
    group = zarr.open_group("out.ome.zarr")
    found = group.attrs["ome"] if version == 3 else group.attrs.asdict()
    assert (found["multiscales"][0]["axes"], found["omero"]) == (about["multiscales"][0]["axes"], about["omero"])
    assert found["multiscales"][0]["datasets"] == about["multiscales"][0]["datasets"][:1]
    assert (found if version == 3 else found["multiscales"][0])["version"] == {2: "0.4", 3: "0.5"}[version]
    assert_array_equal(group["0"][:], volume)
    assert open_array("in.ome.zarr/1").metadata.spacing["x"] == (1, "micrometer", 0)


@pytest.mark.parametrize(
    "name", ["a.npy", "a.tif", "a.png", "a.zarr", "a.ome.zarr", "g.zarr/a", "g.zarr/b/c", "a.h5/a"]
)
@pytest.mark.parametrize("exists", [False, True])
def test_a_failure_changes_nothing(name, exists):
    zarr.create_group("g.zarr", zarr_format=2).create_array("other", data=VALUES)
    zarr.consolidate_metadata("g.zarr")
    with h5py.File("a.h5", "w") as file:
        file["other"] = VALUES
    np.save("in.npy", VALUES)
    if exists:
        copy("in.npy", name)
    before = everything_in(Path())
    with pytest.raises(KeyboardInterrupt), create_array(name, VALUES.shape, "u2") as array:
        array[:5] = 1
        raise KeyboardInterrupt
    assert everything_in(Path()) == before


def test_a_group_is_as_it_was_if_its_metadata_cannot_be_written(monkeypatch):
    zarr.create_group("g.zarr", zarr_format=2).create_array("a", data=VALUES)
    zarr.consolidate_metadata("g.zarr")
    before = everything_in(Path())

    def fill_the_disk(folder):
        (folder / ".zmetadata").write_text("{")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(zarr, "consolidate_metadata", fill_the_disk)
    with pytest.raises(SchedoptError, match="No space"), create_array("g.zarr/a", (2, 2), "u1"):
        pass
    assert everything_in(Path()) == before


def test_datasets_that_are_written_at_once_all_reach_their_file():
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("raw", data=VALUES, compression="lzf").attrs.update(unit="K", scale=np.arange(3.0))
    with create_array("a.h5/b", like=(raw := open_array("a.h5/raw"))) as b, create_array("a.h5/raw", like=raw) as c:
        b[...], c[...] = raw[...], raw[...] + 1
        raw.close()
    with h5py.File("a.h5") as file:
        assert_array_equal([file["b"], file["raw"]], [VALUES, VALUES + 1])
        assert (file["b"].compression, file["b"].attrs["unit"], file["b"].attrs["scale"][2]) == ("lzf", "K", 2)


def test_an_opened_array_serves_dask():
    ome_zarr("in.ome.zarr", 3)
    copy("in.ome.zarr", "in.tif")
    x, y, image, out = hl.Var("x"), hl.Var("y"), hl.ImageParam(hl.UInt(16), 2, "image"), hl.Func("out")
    out[x, y] = image[x, y] / 2
    lazy = pickle.loads(cloudpickle.dumps(to_dask(out, open_array("in.tif"))))
    assert_array_equal(lazy.compute(), zarr.open_array("in.ome.zarr/0")[:] // 2)


def test_what_a_format_cannot_hold_is_named():
    ome_zarr("in.ome.zarr", 3)
    with pytest.warns(SchedoptWarning, match="cannot hold the input's spacing"):
        copy("in.ome.zarr", "out.npy")


@pytest.mark.parametrize(
    ("source", "result", "message"),
    [
        ("a.h5", "out.npy", "group. Name one of its datasets: .*a.h5/g/one, .*a.h5/text"),
        ("a.h5/gone", "out.npy", "no such dataset"),
        ("a.h5/text", "out.npy", "no numbers"),
        ("a.h5/g/one", "a.h5/g", "it is a group"),
        ("a.h5/g/one", "a.h5/g/one/more", "is a dataset"),
        ("a.h5/g/one", "b.h5", "name a dataset"),
        ("a.h5/g/one", "in.zarr/inside", "inside the array"),
        ("a.h5/g/one", "gone/out.zarr", "no folder"),
        ("a.h5/g/one", "cells.ome.zarr/0", "one level"),
        ("in.zarr", "out.npy", r"in.zarr: it is damaged"),
        ("odd.zarr", "out.npy", r"does not read .*novel"),
    ],
)
def test_bad_paths_are_explained(source, result, message):
    with h5py.File("a.h5", "w") as file:
        file["g/one"], file["text"] = VALUES, "words"
    ome_zarr("cells.ome.zarr", 2)
    for name in ("in.zarr", "odd.zarr"):
        zarr.create_array(name, data=VALUES)
    Path("in.zarr/c/0/0").write_bytes(b"rubbish")
    about = json.loads(Path("odd.zarr/zarr.json").read_text())
    Path("odd.zarr/zarr.json").write_text(json.dumps(about | {"codecs": [{"name": "novel"}]}))
    before = everything_in(Path())
    with pytest.raises(UsageError, match=message):
        copy(source, result)
    assert everything_in(Path()) == before


def test_hdf5_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(SchedoptError, match=r"schedopt\[hdf5\]"), create_array("a.h5/b", (1,), "u1"):
        pass
