"""Photographs of any size, as planes in mapped temporary files that `stream` can take in any order."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from schedopt import images
from schedopt.arrays import views
from schedopt.arrays.carrying import carried
from schedopt.arrays.colours import as_seen, metadata_as_seen, to_depth
from schedopt.arrays.file_array import FileArray
from schedopt.arrays.formats import FilePath, create_array, locate, open_array
from schedopt.arrays.metadata import ArrayHeader, Metadata
from schedopt.arrays.new_pictures import picture_order
from schedopt.errors import UsageError
from schedopt.streaming.storage import temporary_array

__all__ = ["ImageFile", "check_planes", "map_blocks", "temporary_array", "write_planes"]

Convert = Callable[[np.ndarray], np.ndarray]  # from H x W x C samples to C x H x W planes, pixel by pixel


class ImageFile:
    """An image whose header has been read. Ask for its `planes`, plan the work, and then `decode` it.

    Its samples are those that it shows, so a palette or ink has become RGB. `array` has them as they are stored.
    """

    def __init__(self, path: FilePath | FileArray) -> None:
        self._is_own = not isinstance(path, FileArray)
        opened = path if isinstance(path, FileArray) else open_array(path)
        self.path, self.array = opened.path, images.first_picture(opened)
        if images.pictures_in(opened) > 1:
            opened.close()
            raise UsageError(
                f"Cannot read {self.path} as a photograph: it holds {images.pictures_in(opened):,} pictures. "
                "`schedopt run` takes them all."
            )
        height, width, bands = self.array.shape
        self._pixel = as_seen(np.zeros((1, 1, bands), opened.dtype), opened.metadata)
        self.size, self.bands, self.dtype = (width, height), self._pixel.shape[2], self._pixel.dtype
        self.metadata = metadata_as_seen(opened.metadata)
        self.profile = self.metadata.profile
        self._fills: list[tuple[np.ndarray, Convert]] = []

    @property
    def header(self) -> ArrayHeader:
        return ArrayHeader((*self.size[::-1], self.bands), self.dtype, self.array.axes, self.metadata)

    def planes(self, convert: Convert = lambda samples: samples.transpose(2, 0, 1)) -> np.ndarray:
        """Returns an upright C x H x W array in a temporary file, which `decode` fills with the converted samples."""
        like, (width, height) = convert(self._pixel), self.size
        order = views.storage_order(self.array.data)
        if order.index(1) < order.index(0):  # It was saved on its side, and is quicker to copy that way.
            planes = temporary_array((len(like), width, height), like.dtype).swapaxes(1, 2)
        else:
            planes = temporary_array((len(like), height, width), like.dtype)
        self._fills.append((planes, convert))
        return planes

    def alpha(self) -> np.ndarray | None:
        """Returns the alpha channel as `planes` does, if there is one."""
        band = self.metadata.alpha
        return None if band is None else self.planes(lambda samples: samples[None, :, :, band])

    def decode(self) -> None:
        for key in views.blocks(self.array.data, uncut=[2]):
            samples = as_seen(self.array[key], self.array.metadata)
            for planes, convert in self._fills:
                views.write_block(planes, (slice(0, len(planes)), *key[:2]), convert(samples))
        self._fills.clear()
        if self._is_own:
            self.array.close()


def map_blocks(function: Callable[..., np.ndarray], target: np.ndarray, *sources: np.ndarray) -> np.ndarray:
    """Sets `target` to an elementwise function of arrays of its shape, a block at a time, and returns it."""
    for key in views.blocks(target):
        views.write_block(target, key, function(*(views.read_block(source, key) for source in sources)))
    return target


def check_planes(path: FilePath, shape: tuple[int, ...], dtype: np.dtype) -> None:
    """Refuses planes that `write_planes` could not write to this path. Call it before long work."""
    images.check_image_destination(path)
    if locate(path).format == "picture":
        picture_order(Path(path), ArrayHeader(shape, np.dtype(dtype), ("s", "y", "x"), Metadata()))


def write_planes(
    path: FilePath, planes: np.ndarray, alpha: np.ndarray | None = None, like: ImageFile | None = None
) -> None:
    """Writes C x H x W planes as an image, whole or not at all, with the metadata of `like`.

    A TIFF keeps the planes' type. Other formats take floats to run from 0 to 1, and only PNG keeps 16 bits.
    """
    check_planes(path, planes.shape, planes.dtype)
    layers = [planes] if alpha is None or len(planes) in (2, 4) else [planes, alpha]
    bands = sum(map(len, layers))
    header = ArrayHeader((*planes.shape[1:], bands), planes.dtype, ("y", "x", "s"), Metadata())
    metadata = images.for_bands(carried(like.header, header, Path(path), {}) if like else Metadata(), bands)
    with create_array(path, header.shape, header.dtype, axes=header.axes, metadata=metadata) as array:
        for rows, columns, _ in views.blocks(array.data, uncut=[2]):
            parts = [views.read_block(layer, (slice(0, len(layer)), rows, columns)) for layer in layers]
            array[rows, columns] = np.concatenate([to_depth(part, planes.dtype) for part in parts]).transpose(1, 2, 0)
