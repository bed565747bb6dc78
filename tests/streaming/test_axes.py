"""Named axes, leading axes that are mapped over, other types of number, and xarray's labels."""

import dask.array
import halide as hl
import numpy as np
import pytest
import xarray
import zarr
from numpy.testing import assert_array_equal
from support.far_reaching import CASES, HEIGHT, WIDTH, func, image, pixels, x, y

import schedopt

c = hl.Var("c")


def slope(rank=2, kind=None):
    place = (x, y, c)[:rank]
    edged = hl.BoundaryConditions.repeat_edge(image(rank, kind=kind))
    return func("slope", place, edged[(x + 1, *place[1:])] - edged[(x, y - 1, *place[2:])])


def slope_of(values, along_x, along_y):
    def moved(axis, step):
        return values.take(np.arange(values.shape[axis]) + step, axis, mode="clip")

    return moved(along_x, 1) - moved(along_y, -1)


FLAT, COLOUR = slope(), slope(3)


@pytest.mark.parametrize(
    ("out", "shape", "axes", "along"),
    [
        (COLOUR, (30, 40, 3), "yxc", (1, 0)),
        (COLOUR, (30, 40, 3), [y, x, c], (1, 0)),
        (COLOUR, (2, 40, 3, 30), "x c y", (1, 3)),
        (FLAT, (30, 40, 3), "yxc", (1, 0)),
        (FLAT, (30, 40, 3), (1, 0, None), (1, 0)),
        (FLAT, (5, 2, 30, 40), None, (3, 2)),
        (FLAT, (40, 30), "xy", (0, 1)),
    ],
)
def test_each_order_of_axes_gives_numpys_result(out, shape, axes, along):
    values = pixels(shape)
    chunks = tuple(min(7, extent) for extent in shape[::-1])[::-1]
    source, result = (zarr.create_array({}, data=data, chunks=chunks) for data in (values, values * 0))
    schedopt.stream(out, source, result, "32KiB", axes=axes)
    assert_array_equal(result[:], slope_of(values, *along))
    schedopt.stream(out, values, found := values * 0, axes=axes)
    assert_array_equal(found, result[:])
    lazy = schedopt.to_dask(out, dask.array.from_array(values, 17), shape, chunks=(*shape[:-1], 2), axes=axes)
    assert lazy.chunksize == (*shape[:-1], 2)
    assert_array_equal(lazy.compute(), found)


def test_an_input_may_have_more_or_fewer_dimensions_than_the_output():
    photo, mask = image(3, "photo"), image(2, "mask")
    grey = func("grey", (x, y), (photo[x, y, 0] ^ photo[x, y, 2]) & mask[x, y])
    photos, masks, found = pixels((5, 30, 40, 3)), pixels((30, 40)), np.zeros((5, 30, 40), np.uint8)
    schedopt.stream(grey, {"photo": photos, "mask": masks}, found, axes="yxc")
    assert_array_equal(found, (photos[..., 0] ^ photos[..., 2]) & masks)
    schedopt.stream(grey, {"photo": photos, "mask": ~masks.T}, found, axes={"photo": "yxc", "mask": "xy"})
    assert_array_equal(found, (photos[..., 0] ^ photos[..., 2]) & ~masks)


@pytest.mark.parametrize("name", ["equalized", "scanned_every_way", "mirror_image", "warped"])
def test_each_frame_is_a_whole_run_of_its_own(name):
    sample = CASES[name]()
    first, *_ = sample.inputs
    frames = np.stack([np.roll(sample.inputs[first], shift) // (1 + shift) for shift in range(3)])
    outputs = [np.stack([blank] * 3) for blank in sample.blanks()]
    done = schedopt.stream(sample.funcs, {**sample.inputs, first: frames}, outputs, "24KiB")
    assert done.peak_bytes < HEIGHT * WIDTH
    for number, frame in enumerate(frames):
        expected = sample._replace(inputs={**sample.inputs, first: frame}).whole_run()
        for found, wanted in zip(outputs, expected, strict=True):
            assert_array_equal(found[number], wanted)


def test_leading_axes_broadcast():
    source, flat = image(), image(name="flat")
    out, values = func("out", (x, y), source[x, y] - flat[x, y]), pixels((3, 2, 9, 8))
    for shape in [(2, 9, 8), (3, 1, 9, 8)]:
        schedopt.stream(out, {source: values, flat: pixels(shape, seed=1)}, found := values * 0)
        assert_array_equal(found, values - pixels(shape, seed=1))


@pytest.mark.parametrize(
    ("out", "shapes", "axes", "message"),
    [
        (FLAT, [(30, 40, 3)] * 2, None, "looks like channels.*yxc"),
        (COLOUR, [(30, 40, 3)] * 2, "yxz", "Vars, which are x, y, c"),
        (COLOUR, [(30, 40, 3)] * 2, "yxx", "each axis once"),
        (COLOUR, [(30, 40, 3)] * 2, 3, "a string such as"),
        (COLOUR, [(30, 40, 3)] * 2, {"image": "yx"}, "each of the 3 dimensions of image"),
        (COLOUR, [(30, 40, 3)] * 2, {"picture": "yxc"}, "no input or output 'picture'"),
        (FLAT, [(5, 30, 40), (30, 40)], None, "same leading axes"),
        (FLAT, [(5, 30, 40), (6, 30, 40)], None, "same leading axes"),
    ],
)
def test_axes_that_do_not_fit_are_refused(out, shapes, axes, message):
    with pytest.raises(schedopt.UsageError, match=message):
        schedopt.stream(out, *map(pixels, shapes), axes=axes)


@pytest.mark.parametrize(
    ("dtype", "kind", "lost"),
    [
        (np.uint16, hl.Float(32), None),
        (">i8", hl.UInt(8), -1),
        (np.uint64, hl.Int(64), 2**63),
        (np.int64, hl.Float(64), 2**53 + 1),
        (np.float64, hl.Float(32), 0.1),
        (np.float32, hl.Int(32), np.nan),
    ],
    ids=str,
)
def test_numbers_are_converted_unless_one_would_be_lost(dtype, kind, lost):
    out, values = slope(kind=kind), pixels((60, 50), dtype)
    expected = slope_of(values.astype(str(np.asarray(hl.Buffer(kind, [1])).dtype)), 1, 0)
    schedopt.stream(out, values, found := expected * 0, "16KiB")
    assert_array_equal(found, expected)
    if lost is not None:
        values[-1, -1] = lost
        with pytest.raises(schedopt.UsageError, match=f"input image.*with the value {lost}"):
            schedopt.stream(out, values, found := expected * 0, "16KiB")
        assert not found.any()
        with pytest.raises(schedopt.UsageError, match=f"with the value {lost}"):
            schedopt.to_dask(out, dask.array.from_array(values, 40), values.shape).compute()


def labelled():
    coords = {"time": [1, 5], "north": np.arange(30) * 0.5, "east": np.arange(40) * 2.0, "depth": 3}
    return xarray.DataArray(pixels((2, 30, 40)), coords, ("time", "north", "east"), attrs={"units": "K"})


def test_xarray_is_read_and_written(tmp_path):
    source = labelled()
    source.to_dataset(name="heat").to_zarr(tmp_path, consolidated=False)
    in_file = xarray.open_zarr(tmp_path, chunks=None, consolidated=False)["heat"]
    for given in (source, in_file, source.chunk(9)):
        schedopt.stream(FLAT, given, result := xarray.zeros_like(source))
        assert_array_equal(result, slope_of(source.values, 2, 1))
    with pytest.raises(schedopt.UsageError, match="would not reach that file"):
        schedopt.stream(FLAT, source, in_file)


def test_to_dask_keeps_the_labels_that_still_hold():
    source = labelled()
    expected = source.copy(data=slope_of(source.values, 2, 1)).rename("slope")
    assert schedopt.to_dask(FLAT, source.chunk(9), source.shape).compute().identical(expected)
    turned = source.transpose("east", "north", "time")
    assert schedopt.to_dask(FLAT, turned, axes="xyt").compute().identical(expected.transpose(*turned.dims))
    with pytest.warns(schedopt.SchedoptWarning, match="another size along east, so it does not keep east"):
        half = schedopt.to_dask(func("half", (x, y), image()[2 * x, y]), source, (2, 30, 20))
    assert half.compute().identical(source[..., ::2].drop_vars("east").rename("half"))
