"""What NumPy and Python really hold stays within the limit, and a long axis runs or is refused."""

import tracemalloc

import halide as hl
import numpy as np
import pytest
import zarr
from support.far_reaching import func, image, x, y

import schedopt


class Ones:
    def __init__(self, shape, dtype):
        self.shape, self.dtype, self.written = shape, np.dtype(dtype), 0

    def __getitem__(self, index):
        return np.ones(np.broadcast_to(self.dtype.type(0), self.shape)[index].shape, self.dtype)

    def __setitem__(self, index, values):
        self.written += values.size


def traced_peak(*arguments, **options):
    schedopt.stream(*arguments, **options)  # plans and compiles
    tracemalloc.start()
    try:
        return schedopt.stream(*arguments, **options), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_the_largest_tile_may_be_anywhere():
    """Only a few tiles in the middle read much."""
    source = image(1, kind=hl.Float(32))
    zoomed = hl.clamp(x - 700_000, 0, 20_000) * 40 + x
    out = func("out", x, source[zoomed])
    done, peak = traced_peak(out, Ones((3_000_000,), np.float32), Ones((2_000_000,), np.float32), "1MiB")
    assert done.peak_bytes / 2 < peak <= 1 << 20


@pytest.mark.parametrize(
    "made",
    [
        {"chunks": (500, 500)},
        {"chunks": (400, 400), "compressors": zarr.codecs.GzipCodec(level=1)},
        {"chunks": (100, 100), "shards": (400, 400)},
    ],
    ids=["zstd", "gzip", "shards"],
)
def test_the_copies_that_codecs_hold_are_counted(made):
    values = np.random.default_rng(0).integers(0, 1 << 16, (1100, 1100), np.uint16)
    source, result = (zarr.create_array(zarr.storage.LocalStore(name), data=values, **made) for name in ("in", "out"))
    edged = hl.BoundaryConditions.repeat_edge(image(kind=hl.UInt(16)))
    done, peak = traced_peak(func("out", (x, y), edged[x + 1, y]), source, result, "4MiB")
    assert done.peak_bytes / 2 < peak <= 4 << 20


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(("boundary", "length"), [("repeat_edge", 2**31 - 1), ("mirror_image", 2**30 + 9)])
def test_an_axis_on_which_an_index_overflows_is_refused(boundary, length):
    edged = getattr(hl.BoundaryConditions, boundary)(image(1))
    with pytest.raises(schedopt.UsageError, match="32-bit coordinates"):
        schedopt.stream(func("out", x, edged[x - 1] + edged[x + 1]), *(Ones((length,), np.uint8) for _ in range(2)))


def test_the_end_of_the_longest_axis_is_right():
    length, end = 2**31 - 2**20, hl.Buffer(hl.UInt(8), [3000])
    end.set_min([length - 3000])
    edged = hl.BoundaryConditions.constant_exterior(image(1), 5)
    schedopt.stream(func("out", x, edged[x - 1] + edged[x + 1]), Ones((length,), np.uint8), end, "2KiB")
    assert np.asarray(end).tolist() == [2] * 2999 + [6]
