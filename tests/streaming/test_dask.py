"""Lazy arrays, and tiles on the workers of a real cluster of local processes."""

import os
import shutil
import signal
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask
import dask.array
import numpy as np
import pytest
import zarr
from distributed import Client
from numpy.testing import assert_array_equal
from support.far_reaching import CASES, HEIGHT, WIDTH, pixels

import schedopt


@pytest.mark.parametrize("name", ["repeat_image", "unlike_sizes", "statistics", "scanned_every_way"])
def test_lazy_arrays_equal_the_whole_run(name):
    sample = CASES[name]()
    inputs = {image: dask.array.from_array(values, 47) for image, values in sample.inputs.items()}
    lazy = schedopt.to_dask(sample.funcs, inputs, sample.shapes, memory_limit="48KiB")
    for found, expected in zip(
        dask.compute(*(lazy if isinstance(lazy, tuple) else [lazy])), sample.whole_run(), strict=True
    ):
        assert_array_equal(found, expected)


def test_a_chunk_reads_just_its_halo_and_only_when_it_is_computed():
    class Watched:
        shape, dtype = (HEIGHT, WIDTH), np.dtype(np.uint8)

        def __getitem__(self, index):
            reads.append(index)
            return pixels()[index]

    sample, reads = CASES["repeat_edge"](), []
    lazy = schedopt.to_dask(sample.funcs, Watched(), (HEIGHT, WIDTH), chunks=(50, 60))
    assert (lazy.chunks, lazy.dtype, reads) == (((50, 50, 50), (60, 60, 60, 30)), np.int32, [])
    assert_array_equal(lazy.blocks[1, 2].compute(), sample.whole_run()[0][50:100, 120:180])
    assert reads == [(slice(48, 104), slice(117, 182))]


def test_arrays_in_memory_travel_with_the_tasks():
    sample = CASES["equalized"]()
    output = zarr.create_array({}, shape=(HEIGHT, WIDTH), dtype=np.uint8, chunks=(32, 32))
    with ThreadPoolExecutor(2) as executor:
        schedopt.stream(sample.funcs, sample.inputs, output, "16KiB", executor=executor)
    assert_array_equal(output[:], sample.whole_run()[0])


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    cluster = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with Client(**cluster, local_directory=tmp_path_factory.mktemp("workers"), set_as_default=False) as client:
        yield client


def test_workers_share_the_chunks_and_survive_a_death(tmp_path, client):
    class Logged:
        """Notes each write in a file. The third kills the worker that makes it."""

        def __init__(self, array):
            self.array, self.shape, self.dtype, self.chunks = array, array.shape, array.dtype, array.chunks

        def __getitem__(self, index):
            return self.array[index]

        def __setitem__(self, index, values):
            self.array[index] = values
            with log.open("a") as file:
                print(os.getpid(), *(end for at in index for end in (at.start, at.stop)), file=file)
            if deadly.exists() and len(log.read_text().splitlines()) >= 3 and os.getpid() != driver:
                deadly.unlink()
                os.kill(os.getpid(), signal.SIGKILL)

    def writes():
        lines = [list(map(int, line.split())) for line in log.read_text().splitlines()]
        log.unlink()
        return {pid for pid, *_ in lines}, Counter(tuple(ends) for _, *ends in lines)

    log, deadly, driver, sample = tmp_path / "log", tmp_path / "deadly", os.getpid(), CASES["mirror_image"]()
    (expected,) = sample.whole_run()
    source = zarr.create_array(tmp_path / "in", data=pixels(), chunks=(40, 40))
    output = zarr.create_array(tmp_path / "out", shape=expected.shape, dtype=np.int32, chunks=(32, 48))
    mapped = np.lib.format.open_memmap(tmp_path / "out.npy", "w+", np.int32, expected.shape)
    with client.as_current():
        schedopt.stream(sample.funcs, source, Logged(output), "96KiB", executor=client)
        writers, boxes = writes()
        assert_array_equal(output[:], expected)
        assert driver not in writers
        assert sum((bottom - top) * (right - left) for top, bottom, left, right in boxes.elements()) == expected.size
        assert all(top % 32 == left % 48 == 0 for top, _, left, _ in boxes)
        compilations = client.run(lambda: schedopt.streaming.tile_code.compiled.cache_info().misses)
        assert set(compilations.values()) == {1}

        schedopt.stream(sample.funcs, pixels(), mapped, "96KiB", executor=client)
        assert_array_equal(mapped, expected)
        assert_array_equal(schedopt.to_dask(sample.funcs, source, expected.shape, chunks=80).compute(), expected)

        output[:] = 0
        deadly.touch()
        schedopt.stream(sample.funcs, source, Logged(output), "96KiB", executor=client)
        assert not deadly.exists()
        assert max(writes()[1].values()) > 1
        assert_array_equal(output[:], expected)


def test_workers_see_what_the_caller_sees_or_refuse(tmp_path, monkeypatch, client):
    monkeypatch.chdir(tmp_path)  # The workers are somewhere else.
    sample = CASES["repeat_edge"]()
    (expected,) = sample.whole_run()
    source = zarr.create_array("in", data=pixels(), chunks=(80, 80))
    for name, values in [("replaced.npy", pixels()), ("new.npy", pixels(seed=1)), ("out.npy", expected)]:
        np.save(name, values)
    replaced, unlinked = np.load("replaced.npy", "r"), np.load("out.npy", "r+")
    shutil.copy("out.npy", "other.npy")
    Path("new.npy").replace("replaced.npy")
    Path("other.npy").replace("out.npy")
    lazy, result = dask.array.from_zarr(source), zarr.create_array("out", data=expected, chunks=(80, 80))
    with client.as_current():
        for given, output in [
            (source, result),
            (lazy, result),
            (replaced, unlinked),
            (client.persist(lazy * 0 + pixels()), result),
        ]:
            output[:] = 0
            schedopt.stream(sample.funcs, given, output, "1MiB", executor=client)
            assert_array_equal(output[:], expected)
    for given in (source, replaced):
        assert_array_equal(client.compute(schedopt.to_dask(sample.funcs, given)).result(), expected)
    with pytest.raises(schedopt.UsageError, match="does not find the in that the caller opened"):
        client.compute(schedopt.to_dask(sample.funcs, lazy)).result()
