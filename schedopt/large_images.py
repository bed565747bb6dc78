"""Reads and writes images of any size in little memory, as arrays that `stream` can use.

libvips decodes a file strip by strip into a mapped temporary file, and encodes a result from one. Tiles can then be
taken in any order, and in several passes, whatever the format.
"""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from schedopt import images
from schedopt.errors import UsageError
from schedopt.files import user_path
from schedopt.images import FilePath, Image
from schedopt.streaming.boxes import with_dim
from schedopt.streaming.storage import blocks_of, read_box, temporary_array, whole

__all__ = ["ImageFile", "check_planes", "map_blocks", "temporary_array", "write_planes"]

Convert = Callable[[np.ndarray], np.ndarray]  # from H x W x C samples to C x H x W planes, pixel by pixel

_STRIP_BYTES = 1 << 20
_TILED_PIXELS = 4096**2  # a larger TIFF is written in tiles
_JPEG_MOST = 65_500
_STREAMED = (b"\xff\xd8", b"\x89PNG", b"II*", b"MM\0*", b"II+", b"MM\0+")  # JPEG, PNG, TIFF and BigTIFF
_FORMATS = {
    "uint8": "uchar", "int8": "char", "uint16": "ushort", "int16": "short", "uint32": "uint", "int32": "int",
    "float32": "float", "float64": "double",
}  # fmt: skip


class ImageFile:
    """An image whose header has been read. Ask for its `planes`, plan the work, and then `decode` it.

    JPEG, PNG and TIFF files of any size stream. Other formats, and CMYK or Lab colour, are decoded in memory.
    """

    def __init__(self, path: FilePath) -> None:
        self.path = path
        self._fills: list[tuple[np.ndarray, Convert]] = []
        self._samples: np.ndarray | None = None
        self._picture: Any = None
        place = user_path(path)
        with images.reading(path), place.open("rb") as file:
            header = file.read(4)
            if header.startswith(_STREAMED):
                self._picture = images.open_with_libvips(place)
        self.is_big_tiff = header.startswith(_STREAMED[-2:])
        self.is_tiled = bool(self._field("tile-width"))
        if self._picture is not None and self._picture.interpretation not in ("cmyk", "lab", "labq", "labs", "xyz"):
            self._shape = (self._picture.height, self._picture.width, self._picture.bands)
            dtypes = {theirs: ours for ours, theirs in _FORMATS.items()}
            self.dtype = np.dtype(dtypes.get(self._picture.format, "complex64"))
            self.profile: bytes | None = self._field("icc-profile-data")
            self._turn = images.UPRIGHT.get(self._field("orientation"), np.asarray)
        else:
            image = images.read_image(path)
            self._samples = image.pixels if image.alpha is None else np.dstack([image.pixels, image.alpha])
            self._shape, self.dtype, self.profile = self._samples.shape, self._samples.dtype, image.profile
            self._turn = np.asarray

    @property
    def size(self) -> tuple[int, int]:
        """The width and the height, once the picture is upright."""
        height, width = self._turn(np.broadcast_to(0, self._shape)).shape[:2]
        return width, height

    @property
    def bands(self) -> int:
        """The number of channels, alpha included."""
        return int(self._shape[2])

    def planes(self, convert: Convert = lambda samples: samples.transpose(2, 0, 1)) -> np.ndarray:
        """Returns an upright C x H x W array in a temporary file, which `decode` fills with the converted samples."""
        like = convert(np.zeros((1, 1, self.bands), self.dtype))
        stored = temporary_array((len(like), *self._shape[:2]), like.dtype)
        self._fills.append((stored, convert))
        return self._turn(stored.transpose(1, 2, 0)).transpose(2, 0, 1)

    def alpha(self) -> np.ndarray | None:
        """Returns the alpha channel as `planes` does, if there is one."""
        return self.planes(lambda samples: samples[None, :, :, -1]) if self.bands in (2, 4) else None

    def decode(self) -> None:
        for top, samples in self._strips():
            for stored, convert in self._fills:
                target = whole(stored)
                target.write(convert(samples), with_dim(target.box, 1, top, len(samples)))
        self._picture = self._samples = None

    def _strips(self) -> Iterator[tuple[int, np.ndarray]]:
        height, width, bands = self._shape
        step = max(1, _STRIP_BYTES // (width * bands * self.dtype.itemsize))
        if self._samples is not None:
            yield from ((top, self._samples[top : top + step]) for top in range(0, height, step))
            return
        with images.reading(self.path):
            region = images.libvips().Region.new(self._picture)
            for top in range(0, height, step):
                data = region.fetch(0, top, width, min(step, height - top))
                yield top, np.frombuffer(data, self.dtype).reshape(-1, width, bands)

    def _field(self, name: str) -> Any:
        return self._picture.get(name) if self._picture is not None and self._picture.get_typeof(name) else None


def map_blocks(function: Callable[..., np.ndarray], target: np.ndarray, *sources: np.ndarray) -> np.ndarray:
    """Sets `target` to an elementwise function of arrays of its shape, a block at a time, and returns it."""
    storage = whole(target)
    for box in blocks_of(storage.box, target.itemsize):
        storage.write(function(*(read_box(whole(source), box) for source in sources)), box)
    return target


def check_planes(path: FilePath, shape: tuple[int, ...], dtype: np.dtype) -> None:
    """Refuses planes that `write_planes` could not write to this path. Call it before long work."""
    images.check_image_destination(path)
    suffix = Path(path).suffix.lower()
    is_photo = shape[0] <= 4 and (dtype in (np.uint8, np.uint16) or dtype.kind in "fb")
    if not is_photo and (suffix not in (".tif", ".tiff") or dtype.name not in _FORMATS):
        other = "TIFF, .npy or .zarr" if dtype.name in _FORMATS else ".npy or .zarr"
        raise UsageError(f"Cannot write {path}: it cannot hold {shape[0]} channels of {dtype}. Use {other}.")
    most = {".jpg": _JPEG_MOST, ".jpeg": _JPEG_MOST, ".webp": 16_383}.get(suffix)
    if most and max(shape[1:]) > most:
        raise UsageError(f"Cannot write {path}: the format allows {most:,} pixels a side. Use PNG or TIFF.")


def write_planes(
    path: FilePath, planes: np.ndarray, alpha: np.ndarray | None = None, like: ImageFile | None = None
) -> None:
    """Writes C x H x W planes as an image, whole or not at all, with the colour profile and kind of TIFF of `like`.

    A TIFF keeps the planes' type. Other formats take floats to run from 0 to 1, and only PNG keeps 16 bits.
    """
    check_planes(path, planes.shape, planes.dtype)
    suffix, (_, height, width) = Path(path).suffix.lower(), planes.shape
    if suffix in (".tif", ".tiff") and planes.dtype.name in _FORMATS:
        dtype = planes.dtype
    else:
        dtype = np.dtype(np.uint16 if suffix in images.DEEP_SUFFIXES and planes.itemsize > 1 else np.uint8)
    if len(planes) in (2, 4):
        planes, alpha = planes[:-1], planes[-1:]
    if alpha is not None and suffix not in images.ALPHA_SUFFIXES:
        opaque = _scaled(np.ones(1), alpha.dtype)
        if any((read_box(whole(alpha), box) < opaque).any() for box in blocks_of(whole(alpha).box, alpha.itemsize)):
            images.warn_of_lost_alpha(path)
        alpha = None
    layers = [whole(layer) for layer in (planes, alpha) if layer is not None]
    bands = sum(len(layer.array) for layer in layers)
    profile = like.profile if like and (like.bands > 2) == (bands > 2) else None
    samples = whole(temporary_array((height, width, bands), dtype))
    step = max(1, _STRIP_BYTES // (width * bands * dtype.itemsize))
    for top in range(0, height, step):
        rows = min(step, height - top)
        parts = [_scaled(read_box(layer, with_dim(layer.box, 1, top, rows)), dtype) for layer in layers]
        samples.write(np.concatenate(parts).transpose(1, 2, 0), with_dim(samples.box, 2, top, rows))
    if suffix == ".bmp":  # libvips cannot write it
        images.write_image(path, Image(samples.array))
        return
    picture = images.libvips().Image.new_from_memory(samples.array.data, width, height, bands, _FORMATS[dtype.name])
    picture.set_progress(True)
    picture.signal_connect("eval", lambda *_: samples.release(samples.array))
    options = {}
    if suffix in (".tif", ".tiff"):
        options["tile"] = width * height > _TILED_PIXELS or bool(like and like.is_tiled)
        options["bigtiff"] = bool(like and like.is_big_tiff)
    images.save_with_libvips(path, picture, profile, **options)
    picture.invalidate()  # libvips would keep the temporary file in its cache


def _scaled(samples: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Converts samples so that white stays white. For floats and booleans, white is 1."""
    if samples.dtype == dtype or samples.dtype.kind == dtype.kind == "u":
        return images.to_depth(samples, dtype)
    white = np.iinfo(samples.dtype).max if samples.dtype.kind in "iu" else 1
    unit = np.clip(np.nan_to_num(samples.astype(np.float64) / white), 0, 1)
    return (unit if dtype.kind == "f" else np.rint(unit * np.iinfo(dtype).max)).astype(dtype)
