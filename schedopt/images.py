"""Reading and writing images.

imageio's Pillow plugin does all it can. It would cut 16-bit colour to 8 bits, so that goes through the OpenCV plugin.
"""

import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import imageio.v3 as iio
import numpy as np
import PIL.Image
import PIL.ImageFile

from schedopt.errors import SchedoptWarning, UsageError
from schedopt.files import check_destination, replacing

FilePath = str | os.PathLike[str]

_DEEP_SUFFIXES = (".png", ".tif", ".tiff")
_ALPHA_SUFFIXES = (*_DEEP_SUFFIXES, ".webp")
_SUFFIXES = (*_ALPHA_SUFFIXES, ".jpg", ".jpeg", ".bmp")
_LOSSY_QUALITY = {".jpg": 95, ".jpeg": 95, ".webp": 95}
_PNG_DEPTH_OFFSET = 24
_OPENCV_UNCHANGED = -1
_TIFF_SEPARATE_PLANES = 2
_TIFF_WHITE_IS_ZERO = 0

# By EXIF orientation; each result is a view.
_UPRIGHT: dict[int, Callable[[np.ndarray], np.ndarray]] = {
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
    """`pixels` is H x W x 1 or H x W x 3, uint8 or uint16; `alpha` is H x W, of the same type.

    Either may be a read-only or strided view. `profile` is the ICC colour profile of the pixels.
    """

    pixels: np.ndarray
    alpha: np.ndarray | None = None
    profile: bytes | None = None

    @property
    def size(self) -> tuple[int, int]:
        """Width and height."""
        return self.pixels.shape[1], self.pixels.shape[0]

    def with_depth(self, dtype: np.dtype) -> "Image":
        alpha = None if self.alpha is None else to_depth(self.alpha, dtype)
        return replace(self, pixels=to_depth(self.pixels, dtype), alpha=alpha)

    def with_channels(self, channels: int) -> "Image":
        """Grey as RGB, without a copy."""
        if channels == self.pixels.shape[2]:
            return self
        return Image(np.broadcast_to(self.pixels, (*self.pixels.shape[:2], channels)), self.alpha)


def to_depth(samples: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Between uint8 and uint16, keeping white white."""
    if samples.dtype == dtype:
        return samples
    if dtype == np.uint16:
        return np.multiply(samples, 257, dtype=np.uint16)
    return np.rint(np.arange(65536) / 257).astype(np.uint8)[samples]


def read_image(path: FilePath) -> Image:
    """The first picture in a file, upright."""
    try:
        samples, profile = _decode(Path(path).expanduser().absolute())
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    except Exception as error:  # Decoders report damage with errors of many types.
        raise UsageError(f"Cannot read {path}: {_explain(error)}") from error
    if samples.dtype.kind != "u" or samples.itemsize > 2:
        raise UsageError(f"Cannot read {path}: its samples are {samples.dtype}. Save it with 8 or 16 bits a channel.")
    samples = np.atleast_3d(samples.astype(samples.dtype.newbyteorder("="), copy=False))
    if samples.shape[2] in (2, 4):
        return Image(samples[..., :-1], samples[..., -1], profile)
    return Image(samples, None, profile)


def read_frames(paths: Sequence[FilePath]) -> list[Image]:
    """Images of one size, all brought to the greatest depth among them, and to RGB if any has colour."""
    if not paths:
        raise UsageError("Name at least one image.")
    frames = [read_image(path) for path in paths]
    sizes = ["{}x{}".format(*frame.size) for frame in frames]
    usual = max(sizes, key=sizes.count)
    for path, size in zip(paths, sizes, strict=True):
        if size != usual:
            other = paths[sizes.index(usual)]
            raise UsageError(f"{path} is {size}, but {other} is {usual}. Crop or resize the frames to one size.")
    dtype = np.result_type(*(frame.pixels for frame in frames))
    channels = max(frame.pixels.shape[2] for frame in frames)
    return [frame.with_depth(dtype).with_channels(channels) for frame in frames]


def check_image_destination(path: FilePath) -> None:
    """Refuses a path that `write_image` would refuse. Call it before long work."""
    check_destination(path)
    if Path(path).suffix.lower() not in _SUFFIXES:
        raise UsageError(f"Cannot write {path}: end its name with one of {', '.join(_SUFFIXES)}.")


def write_image(path: FilePath, image: Image) -> None:
    """Writes the whole file or nothing. PNG and TIFF keep 16 bits; JPEG and BMP cannot keep alpha."""
    check_image_destination(path)
    suffix = Path(path).suffix.lower()
    samples = _samples_for(path, image, suffix)
    with replacing(path) as temporary:
        try:
            if samples.dtype == np.uint16 and samples.ndim == 3:
                iio.imwrite(temporary, samples, plugin="opencv")
                if image.profile:
                    warnings.warn(f"{path} is in 16-bit colour, so it loses its colour profile.", SchedoptWarning, 2)
            else:
                options: dict[str, Any] = {"quality": _LOSSY_QUALITY[suffix]} if suffix in _LOSSY_QUALITY else {}
                options["icc_profile"] = image.profile
                iio.imwrite(temporary, samples, plugin="pillow", extension=suffix, is_batch=False, **options)
        except ValueError as error:
            raise UsageError(f"Cannot write {path}: {error}. Try PNG or TIFF.") from error


def resized(pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """H x W x C pixels stretched to `size`, a width and a height."""
    if min(size) < 1:
        raise UsageError(f"Cannot resize an image to {size[0]}x{size[1]}: both sides must be at least 1.")
    if size == Image(pixels).size:
        return pixels
    result = np.empty((size[1], size[0], pixels.shape[2]), pixels.dtype)
    for channel in range(pixels.shape[2]):
        result[..., channel] = PIL.Image.fromarray(pixels[..., channel]).resize(size, PIL.Image.Resampling.BILINEAR)
    return result


def _decode(path: Path) -> tuple[np.ndarray, bytes | None]:
    """The samples and their colour profile."""
    with path.open("rb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Pillow remarks on odd metadata and on more than 89 megapixels.
        header = file.read(_PNG_DEPTH_OFFSET + 1)
        file.seek(0)
        is_tiff = header.startswith((b"II", b"MM"))
        with iio.imopen(file, "r", plugin="pillow") as reader:
            about = reader.metadata(index=0, exclude_applied=False)
            is_deep_png = header.startswith(b"\x89PNG") and header[_PNG_DEPTH_OFFSET] == 16
            is_deep = is_deep_png or (is_tiff and np.max(about.get("BitsPerSample", 1)) == 16)
            if is_deep and about["mode"] in ("RGB", "RGBA"):
                if is_tiff and about.get("PlanarConfiguration") == _TIFF_SEPARATE_PLANES:  # Both plugins garble it.
                    raise UsageError("its 16-bit channels are stored apart. Save it interleaved, or as PNG.")
                samples = iio.imread(path, plugin="opencv", index=0, flags=_OPENCV_UNCHANGED)
            else:
                options: dict[str, Any] = {"mode": _plain_mode(about), "writeable_output": False}
                with _in_one_block(about["shape"]):
                    samples = reader.read(index=0, **options)
    if is_tiff and is_deep and about.get("PhotometricInterpretation") == _TIFF_WHITE_IS_ZERO:
        samples = np.invert(samples)  # Pillow does this only up to 8 bits.
    # Both plugins have already turned a TIFF upright.
    turn = None if is_tiff else _UPRIGHT.get(about.get("Orientation", 1))
    profile = None if about["mode"] in ("CMYK", "LAB") else about.get("icc_profile")
    return turn(samples) if turn else samples, profile


@contextmanager
def _in_one_block(size: tuple[int, int]) -> Iterator[None]:
    """Pillow hands pixels to NumPy in blocks and then joins them, which costs a copy unless one block holds all."""
    usual, PIL.ImageFile.MAXBLOCK = PIL.ImageFile.MAXBLOCK, max(PIL.ImageFile.MAXBLOCK, 4 * size[0] * size[1])
    try:
        yield
    finally:
        PIL.ImageFile.MAXBLOCK = usual


def _plain_mode(about: dict[str, Any]) -> str | None:
    """The Pillow mode to convert to, or None for an image that is already plain grey or RGB."""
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


def _samples_for(path: FilePath, image: Image, suffix: str) -> np.ndarray:
    """The array to encode, with only what the format can hold."""
    if image.alpha is not None and suffix not in _ALPHA_SUFFIXES:
        if image.alpha.min() < np.iinfo(image.alpha.dtype).max:
            warnings.warn(f"{path} cannot hold transparency. Use PNG or TIFF to keep it.", SchedoptWarning, 3)
        image = replace(image, alpha=None)
    image = image.with_depth(image.pixels.dtype if suffix in _DEEP_SUFFIXES else np.dtype(np.uint8))
    if image.alpha is None:
        return image.pixels[..., 0] if image.pixels.shape[2] == 1 else image.pixels
    # Neither plugin writes 16-bit grey with alpha.
    pixels = image.with_channels(3).pixels if image.pixels.dtype == np.uint16 else image.pixels
    return np.dstack([pixels, image.alpha])
