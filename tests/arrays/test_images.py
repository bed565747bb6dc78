import struct
import tracemalloc
import zlib

import imagecodecs
import numpy as np
import PIL.Image
import PIL.ImageCms
import PIL.ImageOps
import pytest
import pyvips
from numpy.testing import assert_allclose, assert_array_equal

from schedopt.errors import SchedoptError, SchedoptWarning
from schedopt.images import Image, read_frames, read_image, resized, to_depth, write_image
from schedopt.large_images import ImageFile, write_planes


def noise(shape, dtype=np.uint8):
    return np.random.default_rng(len(shape)).integers(0, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def exif(orientation):
    tags = PIL.Image.Exif()
    tags[0x0112] = orientation
    return tags


def deep_png(rgb, orientation=1):
    """16-bit RGB, encoded straight from the PNG specification."""
    chunks = {
        b"IHDR": struct.pack(">IIBBBBB", rgb.shape[1], rgb.shape[0], 16, 2, 0, 0, 0),
        b"eXIf": exif(orientation).tobytes().removeprefix(b"Exif\0\0"),
        b"IDAT": zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in rgb)),
        b"IEND": b"",
    }
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        for kind, data in chunks.items()
    )


@pytest.mark.parametrize("name", ["a photo.png", "é.PNG", "photo.TIF", "photo.tiff"])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("has_alpha", [False, True])
def test_lossless_formats_give_back_what_was_written(tmp_path, name, dtype, channels, has_alpha):
    for shape in [(1, 1), (5, 3), (3, 4)]:
        image = Image(noise((*shape, channels), dtype), noise(shape, dtype) if has_alpha else None)
        write_image(tmp_path / name, image)
        found = read_image(tmp_path / name)
        assert_array_equal(found.pixels, image.pixels, strict=True)
        assert_array_equal(found.alpha, image.alpha, strict=True)


@pytest.mark.parametrize(
    ("mode", "name", "plain"),
    [("1", "a.png", "L"), ("1", "a.tif", "L"), ("P", "a.png", "RGB"), ("P", "a.gif", "RGB"), ("CMYK", "a.tif", "RGB")],
)
def test_other_modes_become_grey_or_rgb(tmp_path, mode, name, plain):
    picture = PIL.Image.fromarray(noise((6, 5, 3))).convert(mode)
    picture.save(tmp_path / name)
    assert_array_equal(read_image(tmp_path / name).pixels, np.atleast_3d(picture.convert(plain)), strict=True)


def test_a_cmyk_jpeg_keeps_its_colour(tmp_path):
    PIL.Image.new("RGB", (8, 8), (200, 90, 30)).convert("CMYK").save(tmp_path / "print.JPG")
    assert_allclose(read_image(tmp_path / "print.JPG").pixels[4, 4], (200, 90, 30), atol=3)


def test_a_transparent_palette_entry_becomes_alpha(tmp_path):
    picture = PIL.Image.frombytes("P", (2, 1), bytes([0, 1]))
    picture.putpalette([9, 8, 7, 1, 2, 3])
    picture.save(tmp_path / "a.png", transparency=1)
    found = read_image(tmp_path / "a.png")
    assert (found.pixels.tolist(), found.alpha.tolist()) == ([[[9, 8, 7], [1, 2, 3]]], [[255, 0]])


def test_big_endian_samples_are_made_native(tmp_path):
    grey = noise((3, 4), np.uint16)
    PIL.Image.fromarray(grey.astype(">u2")).save(tmp_path / "a.tif")
    assert_array_equal(read_image(tmp_path / "a.tif").pixels[..., 0], grey, strict=True)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(("mode", "name"), [("RGB", "a.png"), ("P", "a.png"), ("L", "a.tif"), ("RGB", "a.tif")])
def test_pictures_are_turned_upright(tmp_path, orientation, mode, name):
    picture = PIL.Image.fromarray(noise((4, 6, 3))).convert(mode)
    picture.save(tmp_path / name, exif=exif(orientation))
    picture.getexif()[0x0112] = orientation
    upright = PIL.ImageOps.exif_transpose(picture).convert("RGB")
    assert_array_equal(read_image(tmp_path / name).with_channels(3).pixels, upright)


def test_a_jpeg_is_turned_upright(tmp_path):
    picture = PIL.Image.fromarray(noise((8, 16, 3)))
    picture.save(tmp_path / "plain.jpg")
    picture.save(tmp_path / "turned.jpg", exif=exif(6))
    plain, turned = read_image(tmp_path / "plain.jpg"), read_image(tmp_path / "turned.jpg")
    assert_array_equal(turned.pixels, np.rot90(plain.pixels, -1))


def test_deep_colour_keeps_every_bit_and_is_turned_once(tmp_path):
    rgb = noise((4, 6, 3), np.uint16)
    (tmp_path / "a.png").write_bytes(deep_png(rgb, orientation=6))
    assert_array_equal(read_image(tmp_path / "a.png").pixels, np.rot90(rgb, -1), strict=True)


def retag(path, tag, old, new):
    """Changes a 16-bit field of a little-endian TIFF."""
    before, after = (struct.pack("<HHIH", tag, 3, 1, value) for value in (old, new))
    assert path.read_bytes().count(before) == 1
    path.write_bytes(path.read_bytes().replace(before, after))


def test_a_deep_tiff_in_which_zero_is_white_is_inverted(tmp_path):
    grey = noise((3, 4, 1), np.uint16)
    write_image(tmp_path / "scan.tif", Image(grey))
    retag(tmp_path / "scan.tif", 262, 1, 0)
    assert_array_equal(read_image(tmp_path / "scan.tif").pixels, 65535 - grey)


def test_a_deep_tiff_that_lacks_its_separate_planes_is_refused(tmp_path):
    write_image(tmp_path / "planes.tif", Image(noise((3, 4, 3), np.uint16)))
    retag(tmp_path / "planes.tif", 284, 1, 2)
    with pytest.raises(SchedoptError, match=r"planes.tif: it is damaged.*StripByteCounts"):
        read_image(tmp_path / "planes.tif")


def test_the_content_decides_the_format(tmp_path):
    PIL.Image.fromarray(noise((4, 6, 3))).save(tmp_path / "really a png.jpg", format="PNG")
    assert_array_equal(read_image(tmp_path / "really a png.jpg").pixels, noise((4, 6, 3)))


@pytest.mark.parametrize("name", ["cut.png", "cut.jpg", "cut.tif"])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("share", [0, 0.01, 0.6])
def test_a_file_cut_short_is_named(tmp_path, name, dtype, share):
    path = tmp_path / name
    write_image(path, Image(noise((40, 40, 3), dtype)))
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(SchedoptError, match=f"{name}: it is damaged"):
        read_image(path)


def test_other_unreadable_files_are_explained(tmp_path, monkeypatch):
    PIL.Image.new("F", (2, 2)).save(tmp_path / "float.tif")
    PIL.Image.new("L", (20, 20)).save(tmp_path / "huge.bmp")
    monkeypatch.setattr(PIL.Image, "MAX_IMAGE_PIXELS", 100)
    causes = {"gone.png": "No such file", "": "directory", "float.tif": "float32", "huge.bmp": "more than 200 pixels"}
    for name, cause in causes.items():
        with pytest.raises(SchedoptError, match=f"{name}.*: .*{cause}"):
            read_image(tmp_path / name)


def test_jpeg_takes_eight_bits_and_warns_of_lost_alpha(tmp_path):
    image = Image(np.full((8, 8, 3), 100 * 257, np.uint16), np.zeros((8, 8), np.uint16))
    with pytest.warns(SchedoptWarning, match="transparency"):
        write_image(tmp_path / "a.JPEG", image)
    assert_allclose(read_image(tmp_path / "a.JPEG").pixels, 100, atol=1)


@pytest.mark.parametrize(("name", "width"), [("a.xyz", 1), ("a", 1), ("missing/a.png", 1), ("wide.webp", 20000)])
def test_a_refused_write_leaves_nothing(tmp_path, name, width):
    with pytest.raises(SchedoptError, match=f"Cannot write .*{name}"):
        write_image(tmp_path / name, Image(noise((1, width, 3))))
    assert not list(tmp_path.iterdir())


def test_mixed_frames_are_brought_to_one_format(tmp_path):
    grey, colour = noise((3, 4, 1)), noise((3, 4, 3), np.uint16)
    write_image(tmp_path / "grey.png", Image(grey))
    write_image(tmp_path / "colour.png", Image(colour))
    first, second = read_frames([tmp_path / "grey.png", tmp_path / "colour.png"])
    assert_array_equal(first.pixels, grey.astype(np.uint16).repeat(3, axis=2) * 257, strict=True)
    assert_array_equal(second.pixels, colour, strict=True)


def test_the_frame_of_another_size_is_named(tmp_path):
    for name, height in {"odd.png": 2, "b.png": 3, "c.png": 3}.items():
        write_image(tmp_path / name, Image(noise((height, 4, 3))))
    with pytest.raises(SchedoptError, match=r"odd.png is 4x2, but .*b.png is 4x3"):
        read_frames([tmp_path / name for name in ("odd.png", "b.png", "c.png")])


def test_depths_convert_to_the_nearest_value():
    assert to_depth(np.array([0, 128, 129, 65535], np.uint16), np.dtype(np.uint8)).tolist() == [0, 0, 1, 255]


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_resizing_keeps_type_and_averages(dtype):
    pixels = np.array([[[10, 0, 200], [30, 0, 100]]], dtype)
    assert_array_equal(resized(pixels, (1, 1)), np.array([[[20, 0, 150]]], dtype), strict=True)
    assert resized(pixels[..., :1], (7, 5)).shape == (5, 7, 1)


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif", "a.webp"])
def test_the_colour_profile_is_kept(tmp_path, name):
    write_image(tmp_path / name, Image(noise((3, 4, 3), np.uint8), profile=b"wide gamut"))
    assert PIL.Image.open(tmp_path / name).info["icc_profile"] == b"wide gamut"
    assert read_frames([tmp_path / name])[0].profile == b"wide gamut"


def test_a_profile_for_ink_is_not_given_to_rgb(tmp_path):
    PIL.Image.new("CMYK", (2, 2)).save(tmp_path / "print.jpg", icc_profile=b"coated paper")
    assert read_image(tmp_path / "print.jpg").profile is None


def test_deep_colour_warns_when_it_loses_a_profile_that_is_not_valid(tmp_path):
    with pytest.warns(SchedoptWarning, match="colour profile"):
        write_image(tmp_path / "a.png", Image(noise((3, 4, 3), np.uint16), profile=b"wide gamut"))


def test_decoding_makes_one_array(tmp_path):
    PIL.Image.new("RGB", (1500, 1000)).save(tmp_path / "a.jpg")
    read_image(tmp_path / "a.jpg")
    tracemalloc.start()
    pixels = read_image(tmp_path / "a.jpg").pixels
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * pixels.nbytes


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_deep_colour_keeps_its_profile(tmp_path, name):
    profile = PIL.ImageCms.ImageCmsProfile(PIL.ImageCms.createProfile("sRGB")).tobytes()
    write_image(tmp_path / name, Image(noise((3, 4, 3), np.uint16), profile=profile))
    file = ImageFile(tmp_path / name)
    write_planes(tmp_path / f"copy of {name}", file.planes(), like=file)
    assert read_image(tmp_path / name).profile == read_image(tmp_path / f"copy of {name}").profile == profile


@pytest.mark.parametrize(("magic", "channels"), [("P6", 3), ("P5", 1), ("P3", 3)])
@pytest.mark.parametrize("white", [65535, 4369])
def test_deep_netpbm_keeps_every_bit(tmp_path, magic, channels, white):
    samples = noise((3, 4, channels), np.uint16) % white
    body = " ".join(map(str, samples.flat)).encode() if magic == "P3" else samples.astype(">u2").tobytes()
    (tmp_path / "a.ppm").write_bytes(f"{magic}\n# a scan\n4 3\n{white}\n".encode() + body)
    assert_array_equal(read_image(tmp_path / "a.ppm").pixels, samples * (65535 // white), strict=True)


def test_a_deep_avif_keeps_its_depth(tmp_path):
    picture = pyvips.Image.new_from_array(np.full((16, 16, 3), 0x4080, np.uint16), interpretation="rgb16")
    picture.heifsave(tmp_path / "a.avif", bitdepth=12, lossless=True)
    assert_allclose(read_image(tmp_path / "a.avif").pixels, 0x4080, atol=32)


@pytest.mark.parametrize("name", ["a.jp2", "a.j2k"])
def test_deep_colour_in_jpeg_2000_keeps_every_bit(tmp_path, name):
    rgb = noise((8, 8, 3), np.uint16)
    (tmp_path / name).write_bytes(imagecodecs.jpeg2k_encode(rgb, codecformat=name[2:], reversible=True))
    assert_array_equal(read_image(tmp_path / name).pixels, rgb, strict=True)


@pytest.mark.parametrize(
    ("mode", "name", "orientation"),
    [
        *[("RGB", "a.jpg", orientation) for orientation in range(1, 9)],
        *[("RGBA", "a.png", 6), ("LA", "a.png", 1), ("P", "a.png", 1), ("1", "a.png", 1), ("RGB", "a.tif", 7)],
        *[("1", "a.tif", 1), ("P", "a.tif", 1), ("CMYK", "a.jpg", 6), ("RGB", "a.bmp", 1), ("RGBA", "a.webp", 1)],
    ],
)
def test_a_streamed_image_is_the_one_read_in_memory(tmp_path, monkeypatch, mode, name, orientation):
    monkeypatch.setattr("schedopt.arrays.views.BLOCK_BYTES", 100)
    picture = PIL.Image.fromarray(noise((24, 16, 4))).convert("RGB" if mode == "P" else mode).convert(mode)
    picture.save(tmp_path / name, exif=exif(orientation))
    expected, file = read_image(tmp_path / name), ImageFile(tmp_path / name)
    planes, alpha = file.planes(lambda samples: Image.of(samples).pixels.transpose(2, 0, 1)), file.alpha()
    file.decode()
    write_planes(tmp_path / "copy.png", planes, alpha)
    found = read_image(tmp_path / "copy.png")
    assert file.size == expected.size
    assert_allclose(found.pixels, expected.pixels, atol=2 * (name == "a.jpg"))
    assert_array_equal(found.alpha, expected.alpha)
