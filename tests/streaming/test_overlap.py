"""An output that is also an input is refused, however the two are reached."""

import mmap
import os

import dask
import dask.array
import h5py
import numpy as np
import pytest
import tifffile
import xarray
import zarr
from support.far_reaching import func, image, pixels, x, y

import schedopt

VALUES = pixels((12, 16))
COPY = func("out", (x, y), image()[x, y])


class Wrapper:
    def __init__(self, array):
        self.inner, self.shape, self.dtype = {"array": array}, array.shape, array.dtype

    def __getitem__(self, index):
        return self.inner["array"][index]

    def __setitem__(self, index, values):
        self.inner["array"][index] = values


def lazily(function, *arguments):
    return dask.array.from_delayed(dask.delayed(function)(*arguments), VALUES.shape, VALUES.dtype)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Every kind of file has a `raw` and a `result`."""
    monkeypatch.chdir(tmp_path)
    group, file = zarr.create_group("group.zarr"), h5py.File("file.h5", "w")
    for name in ("raw", "result"):
        group.create_array(name, data=VALUES, dimension_names=("y", "x"))
        file.create_dataset(name, data=VALUES)
        np.save(name, VALUES)
    os.link("raw.npy", "hard.npy")
    (tmp_path / "link").symlink_to("group.zarr/raw")
    file["soft"] = h5py.SoftLink("/raw")
    layout = h5py.VirtualLayout(VALUES.shape, VALUES.dtype)
    layout[:] = h5py.VirtualSource(file["raw"])
    file.create_virtual_dataset("virtual", layout)
    file.flush()
    with file:
        yield tmp_path, file


def anonymous_mapping(path):
    with open(path, "r+b") as file:  # noqa: PTH123
        return np.frombuffer(mmap.mmap(file.fileno(), 0), np.uint8)[-VALUES.size :].reshape(VALUES.shape)


WAYS_TO_RAW = {
    "zarr by another name": lambda *_: zarr.open_array("link"),
    "zarr by a URL": lambda path, _: zarr.open_array(f"{path.as_uri()}/group.zarr/raw"),
    "zarr through Dask": lambda *_: dask.array.from_zarr("group.zarr", "raw")[::-1] + 1,
    "zarr through xarray": lambda *_: xarray.open_zarr("group.zarr", chunks=None, consolidated=False)["raw"],
    "zarr through xarray and Dask": lambda *_: xarray.open_zarr("group.zarr", consolidated=False)["raw"],
    "zarr in a class": lambda *_: Wrapper(zarr.open_array("group.zarr/raw")),
    "zarr in a lambda": lambda *_: lazily(lambda: zarr.open_array("group.zarr/raw")[:]),
    "npy by a hard link": lambda *_: np.load("hard.npy", "r"),
    "npy by mmap": lambda *_: anonymous_mapping("raw.npy"),
    "npy by its name in a graph": lambda *_: lazily(np.load, "raw.npy"),
    "hdf5 by a link": lambda _, file: file["soft"],
    "hdf5 as a virtual dataset": lambda _, file: file["virtual"],
    "hdf5 through Dask": lambda _, file: dask.array.from_array(file["raw"]),
    "hdf5 as a memmap": lambda _, file: np.memmap("file.h5", np.uint8, "r", file["raw"].id.get_offset(), VALUES.shape),
}


@pytest.mark.parametrize("way", WAYS_TO_RAW)
def test_only_the_input_itself_is_refused_as_the_output(folder, way):
    def output(name):
        if way.startswith("hdf5"):
            return folder[1][name]
        return zarr.open_array(f"group.zarr/{name}") if way.startswith("zarr") else np.load(f"{name}.npy", "r+")

    source = WAYS_TO_RAW[way](*folder)
    for wrap in (lambda array: array, Wrapper):
        with pytest.raises(schedopt.UsageError, match="same place"):
            schedopt.stream(COPY, source, wrap(output("raw")))
    output("result")[:] = 0
    schedopt.stream(COPY, source, output("result"))
    assert np.array_equal(output("result")[:], np.asarray(source[:, :]))


def test_a_tiff_is_found_under_a_zarr_store(tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", VALUES)
    with pytest.raises(schedopt.UsageError, match="same place"):
        schedopt.stream(COPY, zarr.open(tifffile.imread(path, aszarr=True), mode="r"), tifffile.memmap(path))


def test_memory_is_compared_element_by_element():
    both, store = np.zeros((12, 16, 2), np.uint8), {}
    zarr.create_array(store, data=VALUES)
    pairs = [
        (both[..., 0], both[::-1, :, 0]),
        (xarray.DataArray(both[..., 0]), Wrapper(both[..., 0])),
        (zarr.open_array(store), zarr.open_array(store)),
    ]
    for pair in pairs:
        with pytest.raises(schedopt.UsageError, match="same place"):
            schedopt.stream(COPY, *pair)
    both[..., 0] = VALUES
    schedopt.stream(COPY, both[..., 0], both[..., 1])
    assert np.array_equal(both[..., 1], VALUES)
