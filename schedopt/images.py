"""Photographs in memory: grey or RGB, of 8 or 16 bits. For any other array in a file, see schedopt.open_array."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import PIL.Image

from schedopt.arrays.colours import as_seen, metadata_as_seen, to_depth
from schedopt.arrays.file_array import FileArray
from schedopt.arrays.formats import WRITTEN, FilePath, create_array, open_array
from schedopt.arrays.metadata import COLOUR_BANDS, Metadata
from schedopt.errors import SchedoptWarning, UsageError
from schedopt.files import check_destination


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


def read_image(path: FilePath) -> Image:
    """Returns the first picture in a file, turned upright."""
    with open_array(path) as array:
        check_photograph(array)
        if (count := pictures_in(array)) > 1:
            warnings.warn(f"{path} holds {count:,} pictures, and only the first is read.", SchedoptWarning, 2)
        return Image.of(as_seen(first_picture(array)[...], array.metadata), metadata_as_seen(array.metadata).profile)


def read_frames(paths: Sequence[FilePath]) -> list[Image]:
    """Reads images of one size, all brought to the greatest depth among them, and to RGB if any has colour."""
    frames = [read_image(path) for path in paths]
    check_one_size(paths, [frame.size for frame in frames])
    dtype = np.result_type(*(frame.pixels for frame in frames))
    channels = max(frame.pixels.shape[2] for frame in frames)
    return [frame.with_depth(dtype).with_channels(channels) for frame in frames]


def write_image(path: FilePath, image: Image) -> None:
    """Writes the whole file or nothing. PNG and TIFF keep 16 bits; JPEG and BMP cannot keep alpha."""
    check_image_destination(path)
    samples = image.pixels if image.alpha is None else np.dstack([image.pixels, image.alpha])
    metadata = for_bands(Metadata(profile=image.profile), samples.shape[2])
    with create_array(path, samples.shape, samples.dtype, axes="yxs", metadata=metadata) as array:
        array[...] = samples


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


def first_picture(array: FileArray) -> FileArray:
    """Returns a view of the first picture in an array, as H x W x S."""
    if "x" not in array.axes or "y" not in array.axes:
        raise UsageError(f"Cannot read {array.path} as an image: it does not say which axes are its rows and columns.")
    bands = array.axes.index("s") if "s" in array.axes else None
    return replace(array.rearranged([array.axes.index("y"), array.axes.index("x"), bands]), axes=("y", "x", "s"))


def pictures_in(array: FileArray) -> int:
    return int(np.prod(array.shape) // np.prod(first_picture(array).shape))


def for_bands(metadata: Metadata, bands: int) -> Metadata:
    """Returns the metadata of grey or RGB samples, of which the last of two or four is alpha."""
    colours = "" if bands > 4 else "rgb" if bands > 2 else "grey"
    return replace(metadata, colours=colours, alpha=bands - 1 if bands in (2, 4) else None)


def check_photograph(array: FileArray) -> None:
    """Refuses an array that cannot be shown as grey or RGB of 8 or 16 bits without losing a value."""
    metadata, bands = array.metadata, array.header.extent("s")
    way_out = "`schedopt run` takes it as it is."
    if array.dtype.name not in ("bool", "uint8", "uint16"):
        raise UsageError(f"Cannot read {array.path} as a photograph: its samples are {array.dtype}. {way_out}")
    if bands != COLOUR_BANDS.get(metadata.colours, 1) + (metadata.alpha is not None):
        raise UsageError(
            f"Cannot read {array.path} as a photograph: not all of its {bands} bands are colour or alpha. {way_out}"
        )


def check_one_size(paths: Sequence[FilePath], sizes: Sequence[tuple[int, int]]) -> None:
    if not paths:
        raise UsageError("Name at least one image.")
    texts = ["{}x{}".format(*size) for size in sizes]
    usual = max(texts, key=texts.count)
    for path, size in zip(paths, texts, strict=True):
        if size != usual:
            other = paths[texts.index(usual)]
            raise UsageError(f"{path} is {size}, but {other} is {usual}. Crop or resize the frames to one size.")


def check_image_destination(path: FilePath) -> None:
    """Refuses a path that `write_image` would refuse. Call it before long work."""
    check_destination(path)
    endings = [ending for ending, kind in WRITTEN.items() if kind in ("picture", "tiff")]
    if Path(path).suffix.lower() not in endings:
        raise UsageError(f"Cannot write {path}: end its name with one of {', '.join(endings)}.")
