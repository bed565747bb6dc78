"""Streaming over each kind of array, and what it does to memory and files."""

import mmap
import os
import re
import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal
from support.far_reaching import CASES, HEIGHT, WIDTH, func, image, pixels, x, y

import schedopt

MIRRORED = CASES["mirror_image"]()
(VALUES,), (EXPECTED,) = MIRRORED.inputs.values(), MIRRORED.whole_run()


def mapped(path, values):
    np.save(path.with_suffix(".npy"), values)
    return np.load(path.with_suffix(".npy"), mmap_mode="r+")


KINDS = {
    "memmap": mapped,
    "transposed memmap": lambda path, values: mapped(path, values.T[::-1].copy())[::-1].T,
    "big-endian": lambda _, values: values.astype(values.dtype.newbyteorder(">")),
    "zarr": lambda path, values: zarr.create_array(path, data=values, chunks=(32, 48)),
    "sharded zarr": lambda path, values: zarr.create_array(path, data=values, chunks=(16, 32), shards=(32, 64)),
    "hdf5": lambda path, values: h5py.File(path, "w").create_dataset("values", data=values, chunks=(20, 50)),
}


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_array_is_read_and_written(tmp_path, kind):
    source, output = KINDS[kind](tmp_path / "in", VALUES), KINDS[kind](tmp_path / "out", np.zeros_like(EXPECTED))
    seen = []
    done = schedopt.stream(MIRRORED.funcs, source, output, "96KiB", progress=lambda *counts: seen.append(counts))
    assert_array_equal(output[:], EXPECTED)
    assert seen == [(count + 1, done.tiles) for count in range(done.tiles)]
    assert done.bytes_written == EXPECTED.nbytes
    assert done.bytes_read > VALUES.nbytes


class Chunked:
    """Counts how often each of its chunks is touched."""

    def __init__(self, values, chunks):
        self.values, self.shape, self.dtype, self.chunks = values, values.shape, values.dtype, chunks
        self.touched = np.zeros(-(-np.array(self.shape) // chunks), int)

    def _touch(self, index):
        self.touched[
            tuple(slice(at.start // n, -(-at.stop // n)) for at, n in zip(index, self.chunks, strict=True))
        ] += 1

    def __getitem__(self, index):
        self._touch(index)
        return self.values[index].copy()

    def __setitem__(self, index, values):
        self._touch(index)
        self.values[index] = values


def test_tiles_follow_the_chunks_and_stay_within_the_limit():
    values, limit = pixels((1000, 2000)), 1 << 20
    expected = MIRRORED._replace(inputs=dict.fromkeys(MIRRORED.inputs, values), shapes=[values.shape]).whole_run()[0]
    source, output = Chunked(values, (50, 50)), Chunked(np.zeros_like(expected), (50, 50))
    schedopt.stream(MIRRORED.funcs, source, output, limit, dry_run=True)
    assert not (source.touched + output.touched).any()
    tracemalloc.start()
    done = schedopt.stream(MIRRORED.funcs, source, output, limit)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_array_equal(output.values, expected)
    assert (output.touched == 1).all()
    assert source.touched.mean() < 1.7  # a halo read afresh for each tile would make it over 2
    assert limit / 4 < peak < min(limit, 1.1 * done.peak_bytes)  # the trace counts Python's own objects too


def resident_bytes_of(path):
    mappings = re.findall(rf"{re.escape(str(path))}\n.*?Rss: *(\d+)", Path("/proc/self/smaps").read_text(), re.DOTALL)
    assert mappings
    return sum(map(int, mappings)) << 10


@pytest.mark.skipif(not Path("/proc/self/smaps").exists(), reason="needs Linux's account of mapped pages")
def test_mapped_pages_are_given_back_unless_they_hold_private_changes(tmp_path):
    source = image()
    out, values = func("out", (x, y), source[x, y] + 1), pixels((3000, 4000))
    opened, output = mapped(tmp_path / "in", values), mapped(tmp_path / "out", values)
    schedopt.stream(out, opened, output, "1MiB")
    assert resident_bytes_of(tmp_path / "in.npy") + resident_bytes_of(tmp_path / "out.npy") <= 4 * mmap.PAGESIZE
    assert_array_equal(np.load(tmp_path / "out.npy"), values + 1)
    private = np.load(tmp_path / "in.npy", mmap_mode="c")
    private[::2] = values[::2] = 9
    schedopt.stream(out, private, output, "1MiB")
    assert_array_equal(output, values + 1)


@pytest.mark.skipif(not Path("/proc/self/fd").exists(), reason="needs Linux's list of open files")
def test_a_spill_is_gone_after_a_failure(tmp_path, monkeypatch):
    class Full(Chunked):
        def __setitem__(self, index, values):
            during.extend(temporary_files())
            raise OSError("the disk is full")

    def temporary_files():
        return [link for link in map(os.path.realpath, Path("/proc/self/fd").iterdir()) if str(tmp_path) in link]

    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    sample, during = CASES["mirrored_intermediate"](), []
    with pytest.raises(OSError, match="disk is full") as caught:
        schedopt.stream(sample.funcs, sample.inputs, Full(np.zeros((HEIGHT, WIDTH), np.int32), (8, 8)), "24KiB")
    assert caught.traceback
    assert during
    assert temporary_files() == list(tmp_path.iterdir()) == []
