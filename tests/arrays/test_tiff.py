import itertools
import pickle
import struct
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import pyvips
import tifffile
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from support.arrays import copy, noise

from schedopt import SchedoptWarning, UsageError, create_array, open_array
from schedopt.images import read_image

pytestmark = [pytest.mark.usefixtures("folder"), pytest.mark.filterwarnings("error::schedopt.SchedoptWarning")]
GREY, RGB = {"photometric": "minisblack"}, {"photometric": "rgb"}
KINDS = {
    "pages": ((5, 40, 50), "u2", GREY),
    "one row a strip": ((3, 2, 40, 50), "i2", {**GREY, "compression": "lzw", "predictor": True, "rowsperstrip": 1}),
    "big-endian tiles": ((40, 50, 3), "u2", {**RGB, "tile": (16, 32), "compression": "zlib", "byteorder": ">"}),
    "big-endian, mapped": ((40, 50), "f8", {"byteorder": ">"}),
    "planar pages": ((2, 3, 40, 50), "u1", {**RGB, "planarconfig": "separate", "compression": "packbits"}),
    "seven bands": ((40, 50, 7), "f4", {**GREY, "planarconfig": "contig", "compression": "zstd", "predictor": True}),
    "tiles in depth": ((20, 40, 50), "u1", {**GREY, "volumetric": True, "tile": (16, 16, 16)}),
    "bits": ((3, 40, 51), "?", {"compression": "lzma", "rowsperstrip": 7}),
    "BigTIFF": ((40, 50), "i8", {"bigtiff": True, "compression": "zlib"}),
    "halves": ((40, 50, 3), "f2", RGB),
    "complex": ((40, 50), "c8", {}),
    "axes of length 1": ((1, 4, 1, 40, 50), "u1", {**GREY, "compression": "zlib"}),
    "one column": ((5, 7, 1), "u1", {**GREY, "metadata": None, "compression": "zlib"}),
    "YCbCr in JPEG": ((40, 50, 3), "u1", {**RGB, "compression": "jpeg", "tile": (16, 16)}),
    "JPEG 2000": ((40, 50), "u2", {"compression": "jpeg2000"}),
    "LERC": ((40, 50), "f4", {"compression": "lerc"}),
    "ImageJ with one directory": ((6, 40, 50), "u2", {"imagej": True, "truncate": True}),
    "OME": ((2, 3, 40, 50), "u2", {**GREY, "ome": True, "metadata": {"axes": "CZYX"}, "compression": "zlib"}),
    "ink": ((40, 50, 4), "u1", {"photometric": "separated"}),
    "white is zero": ((40, 50), "u2", {"photometric": "miniswhite"}),
    "palette": ((40, 50), "u1", {"colormap": noise((3, 256), "u2")}),
}


@pytest.mark.parametrize("kind", KINDS)
def test_regions_and_copies_are_what_tifffile_reads(kind):
    shape, dtype, options = KINDS[kind]
    tifffile.imwrite("an é.TIF", noise(shape, dtype), **options)
    expected, rng = tifffile.imread("an é.TIF"), np.random.default_rng(0)
    with open_array("an é.TIF") as array:
        for _ in range(10):
            key = tuple(slice(*sorted(rng.choice(extent + 1, 2, replace=False))) for extent in expected.shape)
            assert_array_equal(array[key], expected[key], strict=True)
        assert_array_equal(pickle.loads(pickle.dumps(array))[-1, ..., ::-2], expected[-1, ..., ::-2])
    copy("an é.TIF", "copy.tiff")
    with tifffile.TiffFile("an é.TIF") as before, tifffile.TiffFile("copy.tiff") as after:
        assert_array_equal(after.asarray(), expected, strict=True)
        old, new = before.pages.first, after.pages.first
        is_kept = old.compression.name in ("LZW", "PACKBITS", "ZSTD", "LZMA") or before.is_imagej
        assert new.compression == (old.compression if is_kept else tifffile.COMPRESSION.ADOBE_DEFLATE)
        assert new.photometric == (old.photometric if "YCbCr" not in kind else tifffile.PHOTOMETRIC.RGB)
        assert (new.planarconfig, new.is_tiled, after.is_bigtiff) == (old.planarconfig, old.is_tiled, before.is_bigtiff)
        assert_array_equal(new.colormap, old.colormap)
        assert (new.resolution, new.resolutionunit) == ((1, 1), tifffile.RESUNIT.NONE)


@pytest.mark.parametrize("kind", ["one row a strip", "big-endian tiles", "planar pages", "seven bands"])
def test_libtiff_reads_what_is_written(kind):
    shape, dtype, options = KINDS[kind]
    tifffile.imwrite("in.tif", noise(shape, dtype), **options | {"compression": "lzw"})
    copy("in.tif", f"{kind}.tif")
    first = tifffile.imread("in.tif", key=0)
    found = pyvips.Image.new_from_file(f"{kind}.tif").numpy()
    assert_array_equal(found, np.moveaxis(first, 0, 2) if "planar" in kind else first)


def test_a_large_strip_that_is_not_compressed_is_read_in_parts():
    with tifffile.TiffWriter("in.tif") as writer:
        for page in (pages := noise((2, 300, 400), "u2")):
            writer.write(page, metadata=None)
    with open_array("in.tif") as array:
        assert array.working_bytes < pages[0].nbytes / 3
        assert_array_equal(array[:, 70:250, 5:9], pages[:, 70:250, 5:9])


def test_tiles_that_a_sparse_file_leaves_out_hold_no_data():
    tiles = iter([np.ones((16, 16), "i2"), None])
    tifffile.imwrite("in.tif", tiles, shape=(16, 32), dtype="i2", tile=(16, 16), extratags=[(42113, "s", 0, "-9999")])
    copy("in.tif", "out.tif")
    with tifffile.TiffFile("out.tif") as file:
        assert (file.pages.first.nodata, file.asarray()[0, 15:17].tolist()) == (-9999, [1, -9999])


@pytest.mark.parametrize("orientation", range(2, 9))
def test_a_turned_tiff_is_read_upright_and_written_as_it_was(orientation):
    stored = noise((20, 30, 3), "u1")
    tifffile.imwrite("in.tif", stored, compression="zlib", resolution=(10, 20), extratags=[(274, "H", 1, orientation)])
    copy("in.tif", "out.tif")
    assert_array_equal(open_array("in.tif"), PIL.Image.open("in.tif"))
    assert_array_equal(PIL.Image.open("out.tif"), PIL.Image.open("in.tif"))
    assert_array_equal(tifffile.imread("out.tif"), stored)
    assert tifffile.TiffFile("out.tif").pages.first.resolution == (10, 20)


@pytest.mark.parametrize("mode", ["YCbCr", "LAB", "CMYK", "1"])
def test_a_picture_shows_the_colours_that_pillow_gives_it(mode):
    picture = PIL.Image.fromarray(noise((9, 11, 3), "u1")).convert(mode)
    picture.save("in.tif", compression="group4" if mode == "1" else None)
    copy("in.tif", "out.png")
    for found in (read_image("in.tif").with_channels(3).pixels, PIL.Image.open("out.png").convert("RGB")):
        assert_allclose(found, picture.convert("RGB"), atol=1)


def test_premultiplied_colours_are_divided_by_their_alpha():
    tifffile.imwrite("in.tif", np.array([[[50, 0, 102, 102]]], "u1"), photometric="rgb", extrasamples=["assocalpha"])
    copy("in.tif", "out.png")
    assert np.asarray(PIL.Image.open("out.png")).tolist() == [[[125, 0, 255, 102]]]


def test_a_pyramid_is_read_at_full_size_and_other_images_are_named():
    with tifffile.TiffWriter("slide.tif") as writer:
        writer.write(full := noise((64, 64), "u1"), subifds=1, metadata=None)
        writer.write(full[::2, ::2], subfiletype=1, metadata=None)
        writer.write(full[:5, :9], subfiletype=1, metadata=None)
    assert_array_equal(open_array("slide.tif"), full)
    tifffile.imwrite("two.tif", full)
    tifffile.imwrite("two.tif", full[:9], append=True)
    with pytest.warns(SchedoptWarning, match=r"2 images.*two.tif.1"):
        assert_array_equal(open_array("two.tif"), full)
    assert_array_equal(open_array("two.tif/1"), full[:9])
    with pytest.raises(UsageError, match="numbered 0 to 1"):
        open_array("two.tif/2")


def test_a_stack_that_was_saved_frame_by_frame_keeps_every_frame():
    for frame in (stack := noise((5, 8, 9), "u2")):
        tifffile.imwrite("in.tif", frame, append=True)
    copy("in.tif", "out.tif")
    assert_array_equal(tifffile.imread("out.tif"), stack, strict=True)


def test_a_mask_is_not_dropped_in_silence():
    with tifffile.TiffWriter("in.tif") as writer:
        writer.write(noise((16, 16), "u1"), metadata=None)
        writer.write(noise((16, 16), "?"), subfiletype=4, metadata=None)
    with pytest.warns(SchedoptWarning, match="has a mask"):
        assert open_array("in.tif").dtype == np.uint8


def test_a_labelled_array_becomes_an_ome_tiff_with_its_axes_and_attributes():
    names, notes = ("Time", "band", "lat", "lon"), {"unit": "<K>", "range": [1, 2]}
    zarr.create_array("in.zarr", data=noise((2, 3, 8, 9), "f4"), dimension_names=names, attributes=notes)
    copy("in.zarr", "out.ome.tif")
    file = tifffile.TiffFile("out.ome.tif")
    assert (file.series[0].axes, "&lt;K&gt;" in file.ome_metadata, "[1, 2]" in file.ome_metadata) == (
        "TCYX",
        True,
        True,
    )


@pytest.mark.parametrize("kind", ["pages", "one row a strip", "big-endian tiles", "ImageJ with one directory", "OME"])
@pytest.mark.parametrize("share", [0.001, 0.3, 0.7])
def test_a_file_cut_short_never_gives_fewer_pages(kind, share):
    shape, dtype, options = KINDS[kind]
    tifffile.imwrite("in.tif", noise(shape, dtype), **options)
    data = Path("in.tif").read_bytes()
    Path("in.tif").write_bytes(data[: int(share * len(data))])
    with pytest.raises(UsageError, match=r"in.tif: it is damaged or cut short \(.+\)"):
        open_array("in.tif")[...]


def test_a_sound_file_that_is_not_read_is_not_called_damaged():
    tifffile.imwrite("in.tif", noise((4, 4), "u1"))
    plain, thunderscan = (struct.pack("<HHIH", 259, 3, 1, code) for code in (1, 32809))
    Path("in.tif").write_bytes(Path("in.tif").read_bytes().replace(plain, thunderscan))
    with pytest.raises(UsageError, match=r"does not read \(.*THUNDERSCAN"):
        open_array("in.tif")


def test_imagej_keeps_its_axes_spacing_and_notes():
    about = {
        "axes": "TZCYX",
        "spacing": 2.5,
        "unit": "\\u00B5m",
        "finterval": 0.5,
        "Info": "für",
        "min": 3.0,
        "max": 9.0,
    }
    tifffile.imwrite("in.tif", noise((2, 3, 2, 8, 9), "u2"), imagej=True, resolution=(4, 4), metadata=about)
    copy("in.tif", "out.tif")
    before, after = tifffile.TiffFile("in.tif"), tifffile.TiffFile("out.tif")
    assert (after.imagej_metadata, after.pages.first.resolution) == (before.imagej_metadata, (4, 4))
    with create_array("doubles.tif", dtype="f8", like=open_array("in.tif")):  # ImageJ has no such type.
        pass
    pixels = tifffile.xml2dict(tifffile.TiffFile("doubles.tif").ome_metadata)["OME"]["Image"]["Pixels"]
    names = ("PhysicalSizeX", "PhysicalSizeZ", "PhysicalSizeZUnit", "TimeIncrement", "SizeT", "SizeZ", "SizeC")
    assert [pixels[name] for name in names] == [0.25, 2.5, "µm", 0.5, 2, 3, 2]


@pytest.mark.parametrize(
    ("dtype", "middle"), list(itertools.product(["u2", "f4"], ["a.ome.tif", "a.tif", "a.ome.zarr"]))
)
def test_ome_keeps_its_axes_spacing_and_channels(dtype, middle):
    about = {"axes": "ZCYX", "PhysicalSizeX": 0.2, "PhysicalSizeZ": 3, "PhysicalSizeZUnit": "nm"}
    about |= {"Channel": {"Name": ["DAPI", "<488>"]}}
    tifffile.imwrite("in.ome.tif", stack := noise((3, 2, 8, 9), "u2"), photometric="minisblack", metadata=about)
    copy("in.ome.tif", middle, dtype=dtype)
    copy(middle, "out.ome.tif")
    file = tifffile.TiffFile("out.ome.tif")
    pixels = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]["Pixels"]
    assert (pixels["PhysicalSizeX"], pixels["PhysicalSizeZ"], pixels["PhysicalSizeZUnit"]) == (0.2, 3, "nm")
    assert ([channel["Name"] for channel in pixels["Channel"]], "PhysicalSizeY" in pixels) == (["DAPI", "<488>"], False)
    assert_array_equal(file.asarray().transpose([file.series[0].axes.index(axis) for axis in "ZCYX"]), stack)
