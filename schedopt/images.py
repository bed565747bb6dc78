"""Reads and writes images that fit in memory. For larger ones, see schedopt.large_images.

imageio's Pillow plugin does all that it can. It would cut 16-bit colour to 8 bits, so libvips reads and writes that.
"""

import logging
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import imageio.v3 as iio
import numpy as np
import PIL.Image
import PIL.ImageFile

from schedopt.errors import SchedoptWarning, UsageError
from schedopt.files import check_destination, replacing, user_path

FilePath = str | os.PathLike[str]

DEEP_SUFFIXES = (".png", ".tif", ".tiff")
ALPHA_SUFFIXES = (*DEEP_SUFFIXES, ".webp")
_SUFFIXES = (*ALPHA_SUFFIXES, ".jpg", ".jpeg", ".bmp")
LOSSY_QUALITY = {".jpg": 95, ".jpeg": 95, ".webp": 95}
_PNG_DEPTH_OFFSET = 24
_HEADER_BYTES = 1 << 16
_JPEG_2000_SIZE_MARKER, _JPEG_2000_DEPTH_OFFSET = b"\xff\x4f\xff\x51", 42
_SAMPLE_BYTES = {"uchar": 1, "char": 1, "ushort": 2, "short": 2, "double": 8}  # by libvips's names; the rest take 4
_LARGEST_PLAIN_TIFF = 3 << 30
_TIFF_SEPARATE_PLANES = 2
_TIFF_WHITE_IS_ZERO = 0

# What turns a picture upright, by its EXIF orientation. Each result is a view.
UPRIGHT: dict[int, Callable[[np.ndarray], np.ndarray]] = {
    2: np.fliplr,
    3: lambda samples: np.rot90(samples, 2),
    4: np.flipud,
    5: lambda samples: samples.swapaxes(0, 1),
    6: lambda samples: np.rot90(samples, -1),
    7: lambda samples: np.rot90(samples, 2).swapaxes(0, 1),
    8: np.rot90,
}


@dataclass(frozen=True, eq=False)
class Image:
    """A picture. `pixels` is H x W x 1 or H x W x 3, of uint8 or uint16, and `alpha` is H x W, of the same type.

    Either may be a read-only or strided view. `profile` is the ICC colour profile of the pixels.
    """

    pixels: np.ndarray
    alpha: np.ndarray | None = None
    profile: bytes | None = None

    @classmethod
    def of(cls, samples: np.ndarray, profile: bytes | None = None) -> "Image":
        """Returns the image of H x W x C samples, of which the last of two or four is alpha."""
        if samples.shape[2] in (2, 4):
            return cls(samples[..., :-1], samples[..., -1], profile)
        return cls(samples, None, profile)

    @property
    def size(self) -> tuple[int, int]:
        """The width and the height."""
        return self.pixels.shape[1], self.pixels.shape[0]

    def with_depth(self, dtype: np.dtype) -> "Image":
        alpha = None if self.alpha is None else to_depth(self.alpha, dtype)
        return replace(self, pixels=to_depth(self.pixels, dtype), alpha=alpha)

    def with_channels(self, channels: int) -> "Image":
        """Returns a grey image as RGB, without a copy."""
        if channels == self.pixels.shape[2]:
            return self
        return Image(np.broadcast_to(self.pixels, (*self.pixels.shape[:2], channels)), self.alpha)


def to_depth(samples: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Converts between uint8 and uint16, so that white stays white."""
    if samples.dtype == dtype:
        return samples
    if dtype == np.uint16:
        return np.multiply(samples, 257, dtype=np.uint16)
    return np.rint(np.arange(65536) / 257).astype(np.uint8)[samples]


def read_image(path: FilePath) -> Image:
    """Returns the first picture in a file, turned upright."""
    with reading(path):
        samples, profile, is_cut = _decode(user_path(path).absolute())
    check_samples(path, samples.dtype)
    if is_cut:
        message = f"{path} has more than 8 bits a channel, and only 8 can be read. Convert it to PNG or TIFF first."
        warnings.warn(message, SchedoptWarning, 2)
    return Image.of(np.atleast_3d(samples.astype(samples.dtype.newbyteorder("="), copy=False)), profile)


@contextmanager
def reading(path: FilePath) -> Iterator[None]:
    """Turns whatever a decoder raises into a UsageError that names the file."""
    try:
        yield
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    except Exception as error:  # Decoders report damage with errors of many types.
        raise UsageError(f"Cannot read {path}: {_explain(error)}") from error


def check_samples(path: FilePath, dtype: np.dtype) -> None:
    if dtype.kind != "u" or dtype.itemsize > 2:
        raise UsageError(f"Cannot read {path}: its samples are {dtype}. Save it with 8 or 16 bits a channel.")


def check_one_size(paths: Sequence[FilePath], sizes: Sequence[tuple[int, int]]) -> None:
    if not paths:
        raise UsageError("Name at least one image.")
    texts = ["{}x{}".format(*size) for size in sizes]
    usual = max(texts, key=texts.count)
    for path, size in zip(paths, texts, strict=True):
        if size != usual:
            other = paths[texts.index(usual)]
            raise UsageError(f"{path} is {size}, but {other} is {usual}. Crop or resize the frames to one size.")


def read_frames(paths: Sequence[FilePath]) -> list[Image]:
    """Reads images of one size, all brought to the greatest depth among them, and to RGB if any has colour."""
    frames = [read_image(path) for path in paths]
    check_one_size(paths, [frame.size for frame in frames])
    dtype = np.result_type(*(frame.pixels for frame in frames))
    channels = max(frame.pixels.shape[2] for frame in frames)
    return [frame.with_depth(dtype).with_channels(channels) for frame in frames]


def check_image_destination(path: FilePath, *, also: Sequence[str] = ()) -> None:
    """Refuses a path that `write_image` would refuse. Call it before long work.

    `also` are further endings for the message to offer.
    """
    check_destination(path)
    if Path(path).suffix.lower() not in _SUFFIXES:
        raise UsageError(f"Cannot write {path}: end its name with one of {', '.join([*_SUFFIXES, *also])}.")


def write_image(path: FilePath, image: Image) -> None:
    """Writes the whole file or nothing. PNG and TIFF keep 16 bits; JPEG and BMP cannot keep alpha."""
    check_image_destination(path)
    suffix = Path(path).suffix.lower()
    if image.alpha is not None and suffix not in ALPHA_SUFFIXES:
        if image.alpha.min() < np.iinfo(image.alpha.dtype).max:
            warn_of_lost_alpha(path)
        image = replace(image, alpha=None)
    samples = _samples_for(image, suffix)
    if samples.dtype == np.uint16 and samples.ndim == 3:
        save_with_libvips(path, libvips().Image.new_from_array(samples), image.profile)
        return
    options: dict[str, Any] = {"quality": LOSSY_QUALITY[suffix]} if suffix in LOSSY_QUALITY else {}
    with replacing(path) as temporary:
        try:
            options["icc_profile"] = image.profile
            iio.imwrite(temporary, samples, plugin="pillow", extension=suffix, is_batch=False, **options)
        except ValueError as error:
            raise UsageError(f"Cannot write {path}: {error}. Try PNG or TIFF.") from error


def warn_of_lost_alpha(path: FilePath) -> None:
    warnings.warn(f"{path} cannot hold transparency. Use PNG or TIFF to keep it.", SchedoptWarning, 3)


@cache
def libvips() -> Any:
    """Returns pyvips, which is imported only when it is needed."""
    logging.getLogger("pyvips").addHandler(logging.NullHandler())  # its remarks on odd metadata are of no use here
    import pyvips

    return pyvips


def open_with_libvips(path: Path) -> Any:
    """Returns a pyvips.Image that can be read once, from the top down. A damaged file raises, and is not padded."""
    source = libvips().Source.new_from_file(str(path))  # a file name could be taken to end in options
    return libvips().Image.new_from_source(source, "", access="sequential", fail_on="error")


def save_with_libvips(path: FilePath, picture: Any, profile: bytes | None, **options: Any) -> None:
    """Writes a pyvips.Image whole or not at all. A TIFF that could pass 4 GiB is a BigTIFF."""
    suffix, vips = Path(path).suffix.lower(), libvips()
    kinds = {"uchar": ("b-w", "srgb"), "ushort": ("grey16", "rgb16"), "float": ("b-w", "scrgb")}
    is_plain = picture.format in kinds and picture.bands <= 4
    picture = picture.copy(interpretation=kinds[picture.format][picture.bands > 2] if is_plain else "multiband")
    if profile:
        picture.set_type(vips.GValue.blob_type, "icc-profile-data", profile)
    if suffix in (".tif", ".tiff"):
        size = picture.width * picture.height * picture.bands * _SAMPLE_BYTES.get(picture.format, 4)
        options["bigtiff"] = options.get("bigtiff") or size > _LARGEST_PLAIN_TIFF
    elif suffix in LOSSY_QUALITY:
        options |= {"Q": LOSSY_QUALITY[suffix]} | ({} if suffix == ".webp" else {"subsample_mode": "on"})
    with replacing(path) as temporary:
        try:
            _encode(picture, temporary, options)
        except vips.Error as error:
            reason = (error.detail.strip().splitlines() or [error.message])[0].strip()
            raise UsageError(f"Cannot write {path}: {reason}.") from error
        if profile and not open_with_libvips(temporary).get_typeof("icc-profile-data"):
            warnings.warn(f"{path} loses its colour profile, which does not suit its pixels.", SchedoptWarning, 3)


def _encode(picture: Any, path: Path, options: dict[str, Any]) -> None:
    """Encodes on another thread, so that an interrupt is neither put off nor lost in one of libvips's callbacks."""
    with ThreadPoolExecutor(1) as helper:
        try:
            helper.submit(picture.write_to_file, f"{path}[]", keep="icc", **options).result()
        except BaseException:
            picture.set_kill(True)
            raise


def resized(pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Returns H x W x C pixels stretched to `size`, a width and a height."""
    if min(size) < 1:
        raise UsageError(f"Cannot resize an image to {size[0]}x{size[1]}: both sides must be at least 1.")
    if size == Image(pixels).size:
        return pixels
    result = np.empty((size[1], size[0], pixels.shape[2]), pixels.dtype)
    for channel in range(pixels.shape[2]):
        result[..., channel] = PIL.Image.fromarray(pixels[..., channel]).resize(size, PIL.Image.Resampling.BILINEAR)
    return result


def _decode(path: Path) -> tuple[np.ndarray, bytes | None, bool]:
    """Returns the upright samples, their colour profile, and whether they have lost bits."""
    with path.open("rb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Pillow remarks on odd metadata and on more than 89 megapixels.
        header = file.read(_HEADER_BYTES)
        file.seek(0)
        is_tiff = header.startswith((b"II", b"MM"))
        if header[:2] in (b"P2", b"P3", b"P5", b"P6") and (deep := _deep_netpbm(path)) is not None:
            return deep, None, False
        with iio.imopen(file, "r", plugin="pillow") as reader:
            about = reader.metadata(index=0, exclude_applied=False)
            orientation = about.get("Orientation", 1)
            is_deep = _is_deep(path, header, about)
            keeps_depth = is_tiff or header.startswith(b"\x89PNG") or header[4:8] == b"ftyp"
            if is_deep and keeps_depth and about["mode"] in ("RGB", "RGBA"):
                samples, orientation = _deep_colour(path, about, is_tiff)
            else:
                options: dict[str, Any] = {"mode": _plain_mode(about), "writeable_output": False}
                with _in_one_block(about["shape"]):
                    samples = reader.read(index=0, **options)
                orientation = 1 if is_tiff else orientation  # Pillow has already turned a TIFF.
    if is_tiff and is_deep and about.get("PhotometricInterpretation") == _TIFF_WHITE_IS_ZERO:
        samples = np.invert(samples)  # Pillow does this only up to 8 bits.
    profile = None if about["mode"] in ("CMYK", "LAB") else about.get("icc_profile")
    return UPRIGHT.get(orientation, np.asarray)(samples), profile, is_deep and samples.itemsize == 1


def _is_deep(path: Path, header: bytes, about: dict[str, Any]) -> bool:
    """Returns whether the file has more than 8 bits a channel. Pillow does not say."""
    if header.startswith(b"\x89PNG"):
        return header[_PNG_DEPTH_OFFSET] == 16
    if header.startswith(b"\x01\xda"):  # SGI
        return header[3] == 2
    if header[4:8] == b"ftyp":  # AVIF
        return bool(open_with_libvips(path).format == "ushort")
    if header.startswith(_JPEG_2000_SIZE_MARKER) or (header[4:8] == b"jP  " and _JPEG_2000_SIZE_MARKER in header):
        return header[header.index(_JPEG_2000_SIZE_MARKER) + _JPEG_2000_DEPTH_OFFSET] & 0x7F >= 8
    return bool(np.max(about.get("BitsPerSample", 1)) > 8) and header.startswith((b"II", b"MM"))


def _deep_colour(path: Path, about: dict[str, Any], is_tiff: bool) -> tuple[np.ndarray, int]:
    """Returns the samples as they are stored, and their orientation."""
    try:
        picture = open_with_libvips(path)
        samples = picture.numpy().reshape(picture.height, picture.width, picture.bands)[..., :4]
    except libvips().Error:
        if is_tiff and about.get("PlanarConfiguration") == _TIFF_SEPARATE_PLANES:
            raise UsageError("its 16-bit channels are stored apart, and some are missing. Save it again.") from None
        raise
    return samples, picture.get("orientation") if picture.get_typeof("orientation") else 1


def _deep_netpbm(path: Path) -> np.ndarray | None:
    """Returns a PGM or PPM of more than 8 bits, scaled to 16, or else None. The wheel of libvips reads neither."""
    with PIL.Image.open(path) as picture, path.open("rb") as file:
        decoder, _, offset, arguments = picture.tile[0]
        white = 65535 if arguments == "I;16B" else arguments[-1] if isinstance(arguments, tuple) else 255
        if not isinstance(white, int) or white < 256:
            return None
        shape = (picture.height, picture.width, len(picture.getbands()))
        file.seek(offset)
        samples = (
            np.fromfile(file, ">u2", np.prod(shape)) if decoder != "ppm_plain" else np.array(file.read().split(), "u2")
        )
    return np.rint(np.arange(white + 1) * (65535 / white)).astype(np.uint16)[samples.reshape(shape)]


@contextmanager
def _in_one_block(size: tuple[int, int]) -> Iterator[None]:
    """Pillow hands pixels to NumPy in blocks and then joins them, which costs a copy unless one block holds all."""
    usual, PIL.ImageFile.MAXBLOCK = PIL.ImageFile.MAXBLOCK, max(PIL.ImageFile.MAXBLOCK, 4 * size[0] * size[1])
    try:
        yield
    finally:
        PIL.ImageFile.MAXBLOCK = usual


def _plain_mode(about: dict[str, Any]) -> str | None:
    """Returns the Pillow mode to convert to, or None for an image that is already plain grey or RGB."""
    mode = about["mode"]
    if mode.startswith(("I", "F")):
        return None
    plain = "L" if mode in ("1", "L", "LA") else "RGB"
    if mode in ("LA", "PA", "RGBA") or "transparency" in about:
        plain += "A"
    return None if plain == mode else plain


def _explain(error: BaseException) -> str:
    if isinstance(error, UsageError):
        return str(error)
    cause = error.__cause__ or error
    if isinstance(cause, PIL.Image.DecompressionBombError):
        return f"it has more than {2 * (PIL.Image.MAX_IMAGE_PIXELS or 0):,} pixels. Crop it or scale it down."
    return "it is damaged, cut short or of an unknown kind. Save it again as an 8- or 16-bit PNG, JPEG or TIFF."


def _samples_for(image: Image, suffix: str) -> np.ndarray:
    """Returns the array to encode, at a depth that the format can hold."""
    image = image.with_depth(image.pixels.dtype if suffix in DEEP_SUFFIXES else np.dtype(np.uint8))
    if image.alpha is None:
        return image.pixels[..., 0] if image.pixels.shape[2] == 1 else image.pixels
    # Pillow, like many readers, cannot open a TIFF of 16-bit grey with alpha.
    pixels = image.with_channels(3).pixels if image.pixels.dtype == np.uint16 else image.pixels
    return np.dstack([pixels, image.alpha])
