"""A compiled function gives NumPy's result on any view, and names the argument that is misused."""

import inspect
import pickle
from concurrent.futures import ThreadPoolExecutor

import dask.array
import halide as hl
import numpy as np
import pytest
import xarray
from numpy.testing import assert_array_equal
from support.compiled import PHOTO, c, sharpened, sharpening
from support.far_reaching import func, image, pixels, x, y
from support.gpu import OPENCL, require

import schedopt
from schedopt.bridge.runtime.allocator import counting_heap


@pytest.fixture(scope="module")
def sharpen():
    return schedopt.compile(sharpening(), axes="yxc", threads=2)


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def unaligned(array):
    moved = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    moved[...] = array
    return moved


VIEWS = {
    "interleaved": lambda a: a,
    "planar": lambda a: np.moveaxis(np.moveaxis(a, 2, 0).copy(), 0, 2),
    "cropped": lambda a: a[3:-4, 5:-6],
    "upside down": lambda a: a[::-1],
    "mirrored": lambda a: a[:, ::-1],
    "channels reversed": lambda a: a[..., ::-1],
    "every other": lambda a: a[::2, ::3],
    "by columns": np.asfortranarray,
    "read-only": read_only,
    "unaligned": unaligned,
    "big-endian": lambda a: a.astype(">u2"),
    "of a narrower type": lambda a: a.astype(np.uint8),
    "broadcast": lambda a: np.broadcast_to(a[:1], a.shape),
    "one pixel wide": lambda a: a[:, 4:5],
    "one pixel": lambda a: a[:1, :1],
    "one channel": lambda a: a[..., :1],
    "a stack": lambda a: np.stack([a, a[::-1]])[None],
    "empty": lambda a: a[:0],
}


@pytest.mark.parametrize("view", VIEWS)
def test_any_view_is_read_and_filled(sharpen, view):
    photo = VIEWS[view](PHOTO)
    expected = sharpened(photo, 3)
    assert_array_equal(found := sharpen(photo, gain=3), expected, strict=True)
    assert found.flags.c_contiguous
    out = VIEWS[view](np.zeros_like(PHOTO))
    if out.flags.writeable and out.dtype == np.uint16:
        assert sharpen(photo, 3, out=out) is out
        assert_array_equal(out, expected)


def test_usual_layouts_are_not_copied_and_sizes_share_a_plan(sharpen, monkeypatch):
    sharpen(PHOTO)
    monkeypatch.setattr("schedopt.calling.jobs.copy_pixels", None)
    monkeypatch.setattr("schedopt.compiling.planning.plan_for", None)
    for photo in (PHOTO[2:, 3:], PHOTO[::-1], read_only(PHOTO), pixels((99, 301, 3), np.uint16)):
        assert_array_equal(sharpen(photo), sharpened(photo, 2))


def test_an_output_may_be_its_input(sharpen):
    sharpen(photo := PHOTO.copy(), out=photo)
    assert_array_equal(photo, sharpened(PHOTO, 2))


def test_it_looks_like_a_function(sharpen):
    assert str(inspect.signature(sharpen)) == "(photo: numpy.ndarray, gain: int = 2, *, out=None, shape=None)"
    assert "photo: 3-D array of uint16" in sharpen.__doc__
    assert sharpen.__name__ == "sharp"


def test_it_serves_threads_dask_xarray_and_tensors(sharpen):
    class Tensor:
        __dlpack__, __dlpack_device__ = PHOTO.__dlpack__, PHOTO.__dlpack_device__

    stack = np.stack([PHOTO + shift for shift in range(6)])
    expected = sharpened(stack, 2)
    with ThreadPoolExecutor(3) as pool:
        assert_array_equal(list(pool.map(pickle.loads(pickle.dumps(sharpen)), stack)), expected)
    assert_array_equal(dask.array.from_array(stack, (2, -1, -1, -1)).map_blocks(sharpen).compute(), expected)
    dims = [["y", "x", "c"]]
    labelled = xarray.apply_ufunc(
        sharpen, xarray.DataArray(stack, dims=["t", *dims[0]]), input_core_dims=dims, output_core_dims=dims
    )
    assert_array_equal(labelled, expected)
    assert_array_equal(sharpen(Tensor()), expected[0])


@pytest.mark.parametrize(
    ("arguments", "named", "message"),
    [
        ((), {}, "needs a value for photo"),
        ((PHOTO, 1, PHOTO), {}, "got 3 arguments, but takes photo, gain"),
        ((PHOTO,), {"photo": PHOTO}, "photo was given twice"),
        ((PHOTO,), {"amount": 1}, "amount is no argument"),
        ((PHOTO, 1.5), {}, "gain is a uint16, which cannot hold 1.5"),
        ((PHOTO, -1), {}, "gain is a uint16, which cannot hold -1"),
        ((PHOTO, "2"), {}, "gain is a uint16"),
        ((PHOTO, 101), {}, "gain is 101 but must be at most 100"),
        ((PHOTO[0],), {}, "photo has 3 dimensions"),
        ((PHOTO + 0.5,), {}, "input photo holds uint16, but its array holds float64"),
        (("photo.png",), {}, "photo should be an array of numbers"),
        (([[1], [1, 2]],), {}, "photo cannot be read as an array"),
        ((np.ma.masked_equal(PHOTO, 3),), {}, "photo has a mask"),
        ((PHOTO,), {"out": PHOTO.astype(float)}, "out should hold uint16"),
        ((PHOTO,), {"out": read_only(PHOTO)}, "out should be an array that can be written"),
        ((PHOTO,), {"out": 3}, "out should be an array that can be written"),
        ((PHOTO,), {"out": [PHOTO.copy()] * 2}, "out should have an array for each of sharp"),
        ((PHOTO,), {"shape": "large"}, "shape should be whole numbers"),
        ((PHOTO,), {"shape": (4, -4, 3)}, "sharp was given the shape"),
        ((PHOTO,), {"shape": (4, 4, 3), "out": PHOTO.copy()}, "pass only one"),
    ],
)
def test_each_misuse_names_its_argument(sharpen, arguments, named, message):
    with pytest.raises(schedopt.SchedoptError, match=message):
        sharpen(*arguments, **named)


def test_a_photograph_without_axes_is_refused():
    with pytest.raises(schedopt.UsageError, match="axes='yxc'"):
        schedopt.compile(sharpening())(PHOTO)
    with pytest.raises(schedopt.UsageError, match="Vars, which are x, y, c"):
        schedopt.compile(sharpening(), axes="hwc")


def test_outputs_take_their_shapes_from_the_image_and_not_from_a_kernel():
    source, weights, radius = image(), image(name="weights"), hl.Param(hl.Int(32), "radius")
    r = hl.RDom([(0, 2), (0, 2)])
    inner = func("inner", (x, y), hl.sum(source[x - radius + r.x, y + r.y] * weights[r.x, r.y]))
    half = func("half", (x, y), (source[2 * x, 2 * y], source[2 * x + 1, 2 * y] > 99))
    values, kernel = pixels((9, 12)), np.zeros((30, 30), np.uint8)
    kernel[1, 1] = 1
    function = schedopt.compile(inner, threads=1)
    assert_array_equal(function(values, kernel, radius=0), values[1:, 1:])
    assert_array_equal(function(values, kernel, radius=3), values[1:, 1:])
    assert_array_equal(function(values, kernel, 0, shape=(2, 3)), values[1:3, 1:4])
    with pytest.raises(schedopt.UsageError, match=r"reads image at \[0:13, 0:10\].*boundary condition"):
        function(values, kernel, 0, shape=values.shape)
    first, second = schedopt.compile(half, threads=1)(values)
    assert_array_equal(first, values[::2, ::2])
    assert_array_equal(second, values[::2, 1::2] > 99, strict=True)


def test_a_scalar_result_a_read_index_and_exact_params():
    source, start, origin = image(1), hl.Param(hl.Float(64), "start"), image(1, "origin", hl.Int(32))
    total = func("total", (), hl.sum(hl.f64(source[hl.RDom([(0, 3)]).x + origin[0]])) - start)
    found = schedopt.compile(total, threads=1)(np.arange(9), [4], 1700000001.5)
    assert (found.shape, found) == ((), 15 - 1700000001.5)


def test_an_authors_vectors_serve_any_width(tmp_path):
    edged = hl.BoundaryConditions.repeat_edge(image())
    out = func("out", (x, y), edged[x + 1, y]).vectorize(x, 16)
    assert_array_equal(schedopt.compile(out, threads=1)(pixels((5, 3))), pixels((5, 3))[:, [1, 2, 2]])
    twice = func("twice", (x, y), hl.u8(0))
    twice[x, y] += image()[x, y] * 2
    twice.update().vectorize(x, 8)
    function = schedopt.compile(twice, threads=1)
    for width in (16, 21, 1):
        assert_array_equal(function(pixels((3, width))), pixels((3, width)) * 2)
        assert function.variant.is_bare == (width != 16)
    function.save(tmp_path / "f.so")
    assert_array_equal(schedopt.load(tmp_path / "f.so")(pixels((3, 29))), pixels((3, 29)) * 2)


def test_two_maps_of_one_file_count_as_an_overlap(tmp_path):
    source, path = image(), tmp_path / "a.npy"
    np.save(path, values := pixels((9, 70)))
    flip = schedopt.compile(func("flip", (x, y), source[x, source.height() - 1 - y]), threads=1)
    flip(np.load(path, "r"), out=np.load(path, "r+"))
    assert_array_equal(np.load(path), values[::-1])


def test_an_output_may_be_a_stencil_of_another():
    half = func("half", (x, y), hl.BoundaryConditions.repeat_edge(image())[x, y] / 2)
    found = schedopt.compile([half, func("edge", (x, y), half[x + 1, y] - half[x, y])], threads=1)(
        values := pixels((5, 9))
    )
    assert_array_equal(found, [values // 2, np.diff(values // 2, append=values[:, -1:] // 2)])


def test_sums_of_channels_take_the_axes_from_their_reads():
    source = image(3)
    r = hl.RDom([(0, source.width()), (0, source.height())])
    totals, photo = func("totals", c, hl.sum(hl.i32(source[r.x, r.y, c]))), pixels((5, 6, 3))
    assert_array_equal(schedopt.compile(totals, "yxc", threads=1)(photo), photo.sum((0, 1)))


def test_a_plan_keeps_its_schedule_and_a_bound_input_is_a_default():
    source, table = image(), image(1, "table")
    table.set(held := hl.Buffer(values := pixels(256, seed=3)))
    looked_up = func("looked_up", (x, y), table[hl.i32(source[x, y])])
    out = func("out", (x, y), looked_up[x, y] ^ looked_up[x + 1, y])
    plan = schedopt.optimize_schedule(out, (99, 99), threads=1, schedule="looked_up.compute_root()")
    function = schedopt.compile(plan)
    assert_array_equal(
        function(pixels((99, 100))), values[pixels((99, 100))][:, 1:] ^ values[pixels((99, 100))][:, :-1]
    )
    assert function.variant.peak_bytes == plan.after.peak_bytes >= 99 * 100
    assert held.defined()


def test_a_tuple_may_be_interleaved():
    source = image(3)
    both = schedopt.compile(func("both", (x, y, c), (source[x, y, c] / 2, hl.f32(source[x, y, c]))), "yxc", threads=1)
    assert_array_equal(both(pixels((5, 6, 3))), [pixels((5, 6, 3)) // 2, pixels((5, 6, 3))])


def test_a_bound_input_keeps_its_mins():
    weights = image(1, "weights")
    (held := hl.Buffer(values := np.array([1, 2, 3], np.uint8))).set_min([-1])
    weights.set(held)
    function = schedopt.compile(func("out", x, image(1)[x] * weights[-1] + weights[1]), threads=1)
    assert_array_equal(function([5, 6]), [8, 9])
    assert_array_equal(function([5, 6], values[::-1]), [16, 19])


def test_the_limit_holds_at_every_size_without_a_linker(monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")  # The JIT's allocations can be counted.
    source = image(kind=hl.Int(32))
    sums = func("sums", (x, y), source[x, y])
    step = hl.RDom([(1, source.height() - 1)]).x
    sums[x, step] += sums[x, step - 1]
    across = func("across", (x, y), sums[x, y] + sums[source.width() - 1 - x, y])  # No strip can do with less.
    step = hl.RDom([(1, source.width() - 1)]).x
    across[step, y] += across[step - 1, y]
    function = schedopt.compile(func("out", (x, y), across[x, y] + 1), memory_limit="64KiB", threads=1, cache=False)
    streamed = []
    for shape in [(40, 50), (9, 3), (80, 70), (400, 300)]:
        down = pixels(shape, int).cumsum(0)
        with counting_heap() as heap:
            assert_array_equal(function(pixels(shape, np.int32)), (down + down[:, ::-1]).cumsum(1) + 1)
        assert heap.peak_bytes <= 64 << 10
        streamed.append(function.variant is None)
    assert streamed == [False, False, False, True]
    monkeypatch.setattr("schedopt.compiling.planning.plan_for", None)  # A larger call would not fit either.
    assert function(pixels((401, 300), np.int32)).shape == (401, 300)


def test_a_grey_filter_is_mapped_over_channels():
    function = schedopt.compile(func("out", (x, y), image()[x, y] / 2), axes="yxc", threads=1)
    assert_array_equal(function(pixels((7, 9, 3))), pixels((7, 9, 3)) // 2)
    assert_array_equal(function(pixels((7, 9))), pixels((7, 9)) // 2)


def test_an_authors_layout_is_kept():
    source = image(3)
    source.dim(0).set_stride(4).dim(2).set_stride(1).set_bounds(0, 3)
    source.set_host_alignment(64)
    function = schedopt.compile(func("out", (x, y, c), source[x, y, 2 - c]).bound(c, 0, 3), axes="yxc", threads=1)
    assert_array_equal(function(pixels((7, 9, 3))), pixels((7, 9, 3))[..., ::-1])
    with pytest.raises(schedopt.UsageError, match="extent of dimension 2 of image at 3"):
        function(pixels((7, 9, 2)))


@pytest.mark.parametrize("linker", ["cc", "no-such-compiler"])
def test_results_come_back_from_a_gpu(monkeypatch, linker):
    require(OPENCL)
    monkeypatch.setenv("CC", linker)
    function = schedopt.compile(func("out", (x, y), image()[x, y] / 2), target=OPENCL, cache=False)
    for seed in range(2):
        assert_array_equal(function(pixels((40, 50), seed=seed)[3:]), pixels((40, 50), seed=seed)[3:] // 2)
