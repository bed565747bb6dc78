from pathlib import Path

import numpy as np
import PIL.Image
import PIL.ImageCms
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL.ExifTags import GPS, IFD, Base
from support.arrays import copy, noise

from schedopt import UsageError, create_array, open_array

pytestmark = pytest.mark.usefixtures("folder")
PICTURE = PIL.Image.fromarray(noise((48, 64, 3), "u1"))
PROFILE = PIL.ImageCms.ImageCmsProfile(PIL.ImageCms.createProfile("sRGB")).tobytes()


@pytest.fixture(params=["imageio", "libvips"])
def encoder(request, monkeypatch):
    if request.param == "libvips":
        monkeypatch.setattr("schedopt.arrays.new_pictures._SMALL_BYTES", 0)


@pytest.mark.parametrize("middle", ["a.jpg", "a.png", "a.webp", "a.tif", "big.tif"])
def test_a_photograph_keeps_its_exif_resolution_and_profile(encoder, middle, monkeypatch):
    monkeypatch.setattr("schedopt.arrays.tiff.writer._LARGEST_PLAIN", 0 if middle == "big.tif" else 1 << 30)
    tags = PIL.Image.Exif()
    tags.update({Base.Make: "Acme", Base.ImageDescription: "slide 7", Base.Orientation: 6})
    tags[IFD.Exif] = {Base.ExposureTime: 0.125, Base.DateTimeOriginal: "2020:01:02 03:04:05"}
    tags[IFD.GPSInfo] = {GPS.GPSLatitudeRef: "N", GPS.GPSLatitude: (48.0, 8.0, 30.5)}
    PICTURE.save("in.jpg", exif=tags, dpi=(300, 300), icc_profile=PROFILE, xmp=b'<x a="1" tiff:Orientation="6"/>')
    copy("in.jpg", middle)
    copy(middle, "out.jpg")
    for name in (middle, "out.jpg"):
        found = PIL.Image.open(name)
        own = found.getexif()
        assert (found.size, own.get(Base.Orientation, 1), own[Base.Make]) == ((48, 64), 1, "Acme")
        assert (own.get_ifd(IFD.Exif)[Base.ExposureTime], found.info["icc_profile"]) == (0.125, PROFILE)
        assert own.get_ifd(IFD.GPSInfo)[GPS.GPSLatitude] == (48, 8, 30.5)
        assert (found.info.get("Description") or own[Base.ImageDescription]) == "slide 7"
        assert b'<x a="1" />' in (found.info.get("xmp") or found.info["XML:com.adobe.xmp"].encode())
        assert_allclose(float((found.info.get("dpi") or [own[Base.XResolution]])[0]), 300, rtol=1e-4)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp", "a.bmp"])
def test_nothing_is_made_up(encoder, name):
    PICTURE.save("in.png")
    copy("in.png", name)
    found = PIL.Image.open(name)
    found.load()
    assert (any(found.info.get("dpi", ())), dict(found.getexif())) == (False, {})


def test_a_jpeg_is_refused_only_if_pixels_are_lost():
    PICTURE.save("whole.jpg")
    data = Path("whole.jpg").read_bytes()
    scan = data.index(b"\xff\xda") + 12
    for quirk in (data[:scan] + b"\0" + data[scan + 1 :], data[:20] + b"\0\0" + data[20:], data + b"a video"):
        Path("odd.jpg").write_bytes(quirk)
        assert_array_equal(open_array("odd.jpg"), open_array("whole.jpg"))
        for damaged in (quirk[: len(data) // 2] + data[-2:], quirk[: len(data) // 2]):
            Path("cut.jpg").write_bytes(damaged)
            with pytest.raises(UsageError, match=r"cut.jpg: it is damaged"):
                open_array("cut.jpg")[...]


@pytest.mark.parametrize("name", ["a.png", "a.gif", "a.webp"])
def test_an_animation_keeps_all_its_frames(name):
    frames = np.array([[250, 0, 0], [0, 250, 0], [0, 0, 250]], "u1")[:, None, None].repeat(5, 1).repeat(6, 2)
    first, *rest = map(PIL.Image.fromarray, frames)
    first.save(name, save_all=True, append_images=rest, lossless=True)
    copy(name, "out.tif")
    assert_array_equal(tifffile.imread("out.tif")[..., :3], frames)
    with pytest.raises(UsageError, match="holds one picture"):
        copy(name, "out.png")


def test_a_band_that_is_not_alpha_is_not_saved_as_alpha():
    tifffile.imwrite("in.tif", noise((4, 5, 4), "u1"), photometric="rgb", extrasamples=["unspecified"])
    with pytest.raises(UsageError, match="for alpha"):
        copy("in.tif", "out.png")


def test_a_new_picture_needs_no_names_for_its_axes():
    with create_array("out.png", (48, 64, 3), np.uint8) as array:
        array[:20], array[20:] = np.asarray(PICTURE)[:20], np.asarray(PICTURE)[20:]
    assert_array_equal(PIL.Image.open("out.png"), PICTURE)


def test_an_unknown_format_is_not_called_damaged():
    Path("scan.czi").write_bytes(b"ZISRAWFILE" + bytes(200))
    with pytest.raises(UsageError, match="does not know its format"):
        open_array("scan.czi")
