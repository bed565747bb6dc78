"""Creates a PNG, JPEG, WebP or BMP from an array of any type that can be shown as a picture."""

import warnings
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path

import numpy as np

from schedopt.arrays import views
from schedopt.arrays.colours import as_seen, is_plain, metadata_as_seen, to_depth
from schedopt.arrays.file_array import FileArray
from schedopt.arrays.large_pictures import save_large_picture
from schedopt.arrays.metadata import COLOUR_BANDS, ArrayHeader, Metadata
from schedopt.arrays.small_pictures import save_small_picture
from schedopt.arrays.staging import scratch, staged
from schedopt.errors import SchedoptWarning, UsageError

_LONGEST_SIDE = {".jpg": 65_500, ".jpeg": 65_500, ".webp": 16_383}
_SMALL_BYTES = 4 << 20


def create_picture(path: Path, header: ArrayHeader) -> AbstractContextManager[FileArray]:
    """Floats run from 0 to 1, and only PNG keeps 16 bits. Of two or four bands, the last is alpha."""
    return staged(path, header, picture_order(path, header), partial(_encode, path, header.metadata))


def picture_order(path: Path, header: ArrayHeader) -> list[int | None]:
    """Returns the axes of the rows, the columns and the bands. Refuses an array that the format cannot hold."""
    shape, dtype, axes, metadata = header
    y, x = axes.index("y"), axes.index("x")
    others = [axis for axis, extent in enumerate(shape) if axis not in (y, x) and extent > 1]
    bands = shape[others[0]] if others else 1
    if len(others) > 1 or bands > 4 + (metadata.colours == "cmyk") or any(axes[axis] in ("z", "t") for axis in others):
        raise UsageError(f"Cannot write {path}: it holds one picture, and not the shape {shape}. Use TIFF or Zarr.")
    if dtype not in (np.uint8, np.uint16) and dtype.kind not in "fb":
        raise UsageError(f"Cannot write {path}: it cannot hold {dtype}. Use TIFF, .npy or .zarr.")
    if bands in (2, 4) and metadata.alpha is None and bands > COLOUR_BANDS.get(metadata.colours, bands):
        raise UsageError(f"Cannot write {path}: it would take the last of {bands} bands for alpha. Use TIFF.")
    if max(shape[y], shape[x]) > (most := _LONGEST_SIDE.get(path.suffix.lower(), 2**31)):
        raise UsageError(f"Cannot write {path}: the format allows {most:,} pixels a side. Use PNG or TIFF.")
    return [y, x, others[0] if others else None]


def _encode(path: Path, metadata: Metadata, hidden: Path, stored: np.ndarray) -> None:
    suffix = path.suffix.lower()
    is_small = stored.nbytes <= _SMALL_BYTES or suffix in (".webp", ".bmp")
    if is_small and suffix == ".png" and stored.dtype == bool and stored.shape[2] == 1 and is_plain(metadata):
        samples = stored
    else:
        samples = _shown(path, metadata, hidden, stored)
    if is_small and (samples.itemsize == 1 or samples.shape[2] == 1):
        save_small_picture(hidden, suffix, samples, metadata_as_seen(metadata))
    else:
        save_large_picture(path, hidden, suffix, samples, metadata_as_seen(metadata))


def _shown(path: Path, metadata: Metadata, hidden: Path, stored: np.ndarray) -> np.ndarray:
    """Returns grey or RGB at a depth that the format holds, with alpha if it holds that."""
    suffix, first = path.suffix.lower(), as_seen(np.zeros((1, 1, stored.shape[2]), stored.dtype), metadata)
    dtype = np.dtype(np.uint16 if suffix == ".png" and first.itemsize > 1 else np.uint8)
    bands = first.shape[2] - (first.shape[2] in (2, 4) and suffix not in (".png", ".webp"))
    if is_plain(metadata) and (dtype, bands) == (stored.dtype, stored.shape[2]):
        return stored
    samples, is_opaque = scratch(hidden, (*stored.shape[:2], bands), dtype), True
    for key in views.blocks(stored, uncut=[2]):
        block = to_depth(as_seen(views.read_block(stored, key), metadata), dtype)
        is_opaque = is_opaque and bool(np.all(block[..., bands:] == 256**dtype.itemsize - 1))
        views.write_block(samples, (*key[:2], slice(0, bands)), block[..., :bands])
    if not is_opaque:
        warnings.warn(f"{path} cannot hold transparency. Use PNG or TIFF to keep it.", SchedoptWarning, 2)
    return samples
