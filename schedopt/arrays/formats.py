"""Chooses the format of a path, and opens or creates the array there.

A format's library is imported only when it is used, since each one adds to the time to start and to what is resident.
"""

import copy
import operator
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from schedopt.arrays.carrying import carried
from schedopt.arrays.failures import reading
from schedopt.arrays.file_array import FileArray
from schedopt.arrays.hdf5 import create_hdf5, open_hdf5
from schedopt.arrays.metadata import USUAL_NAMES, ArrayHeader, Metadata
from schedopt.arrays.npy import create_npy, open_npy
from schedopt.errors import SchedoptWarning, UsageError
from schedopt.files import check_destination, user_path

FilePath = str | os.PathLike[str]
Format = Literal["picture", "tiff", "npy", "zarr", "hdf5"]

WRITTEN: dict[str, Format] = {
    **dict.fromkeys([".png", ".jpg", ".jpeg", ".webp", ".bmp"], "picture"),
    **dict.fromkeys([".tif", ".tiff"], "tiff"),
    ".npy": "npy",
    ".zarr": "zarr",
    **dict.fromkeys([".h5", ".hdf5", ".hdf", ".nxs"], "hdf5"),
}
_ALSO_HDF5 = (".he5", ".nc", ".nc4")
# The endings by which the files in a folder are picked. A picture that is named by itself may have any.
READ = (
    *WRITTEN, *_ALSO_HDF5, ".gif", ".apng", ".avif", ".heic", ".jfif", ".jp2", ".j2k", ".jxl", ".pbm", ".pgm", ".ppm",
    ".pnm", ".tga", ".sgi", ".btf", ".tf8", ".svs", ".ndpi", ".scn", ".qptiff", ".lsm", ".stk",
)  # fmt: skip
_ZARR_DOCUMENTS = ("zarr.json", ".zarray", ".zgroup")
_HOLDERS = {"geo": ("map position", {"tiff"}), "spacing": ("spacing", {"tiff", "ome-zarr"}),
            "attributes": ("attributes", {"tiff", "zarr", "ome-zarr", "hdf5"})}  # fmt: skip


class Location(NamedTuple):
    """A file or folder, and the name of an array inside that file, as in scan.h5/entry/raw."""

    place: Path
    inner: str
    format: Format | None  # as far as the name tells


def locate(path: FilePath) -> Location:
    whole = user_path(path)
    for place in reversed([whole, *whole.parents]):
        is_hdf5 = WRITTEN.get(place.suffix.lower()) == "hdf5" or (place.suffix.lower() in _ALSO_HDF5 and place.exists())
        if place.is_file() or (is_hdf5 and not place.is_dir()):
            inner = "/".join(whole.relative_to(place).parts)
            return Location(place, inner, "hdf5" if is_hdf5 else WRITTEN.get(place.suffix.lower()))
    nearest = next((folder for folder in (whole, *whole.parents) if folder.exists()), whole)
    is_zarr = is_zarr_folder(nearest) or any(part.lower().endswith(".zarr") for part in whole.parts)
    return Location(whole, "", WRITTEN.get(whole.suffix.lower(), "zarr" if is_zarr else None))


def is_zarr_folder(place: Path) -> bool:
    return any((place / name).is_file() for name in _ZARR_DOCUMENTS)


def open_array(path: FilePath) -> FileArray:
    """Opens an image, a TIFF stack, a .npy file, a Zarr array, an OME-Zarr image or an HDF5 dataset, for reading.

    Only the regions that are asked for are held in memory. Raises UsageError if the file is damaged or not read.
    """
    location, path = locate(path), Path(path)
    with reading(path):
        array = _opened(path, location._replace(place=location.place.absolute()))
    if array.dtype.kind not in "biufc" or 0 in array.shape:
        array.close()
        raise UsageError(f"Cannot read {path}: it holds no numbers, but {array.dtype} of the shape {array.shape}.")
    array.reopen = partial(open_array, user_path(path).absolute())
    return array


@contextmanager
def create_array(
    path: FilePath,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    *,
    like: FileArray | None = None,
    axes: Sequence[str] | None = None,
    metadata: Metadata | None = None,
) -> Iterator[FileArray]:
    """Yields a new array, in the format that the name asks for. It appears when the block ends, unless that fails.

    What is left out is taken from `like`, an opened array, whose metadata is kept where it still holds.
    """
    if like is not None and not isinstance(like, FileArray):
        like = FileArray(Path(), like, ("",) * len(like.shape), Metadata())
    if like is None and (shape is None or dtype is None):
        raise UsageError("create_array needs a shape and a dtype, or an array to be like")
    try:
        shape = tuple(map(operator.index, like.shape if like is not None and shape is None else shape))  # type: ignore[arg-type]
        dtype = np.dtype(like.dtype if like is not None and dtype is None else dtype).newbyteorder("=")
    except TypeError as error:
        raise UsageError(f"create_array needs a shape of whole numbers and a NumPy dtype: {error}") from None
    if min(shape, default=1) < 1 or dtype.kind not in "biufc":
        raise UsageError(f"Cannot write {path}: an array holds at least one number, not {dtype} of shape {shape}.")
    if axes is None:
        axes = like.axes if like is not None and like.ndim == len(shape) else [""] * len(shape)
    named = [name for name in axes if name]
    if len(axes) != len(shape) or len(set(named)) < len(named):
        raise UsageError(f"the shape {shape} needs {len(shape)} different names for its axes, not {axes!r}")
    header = ArrayHeader(shape, dtype, tuple(axes), metadata or Metadata())
    if like is not None and metadata is None:
        header = header._replace(metadata=carried(like.header, header, Path(path), {}))
    with created(Path(path), header) as array:
        yield array


def check_array_destination(path: FilePath) -> Location:
    """Refuses a name that gives no format, or that cannot become a file. Call it before long work."""
    location = locate(path)
    if location.inner and location.format != "hdf5":
        raise UsageError(f"Cannot write {path}: {location.place} is a file, and not a folder or an HDF5 file.")
    if location.format != "zarr":
        check_destination(location.place)
    if location.format is None:
        endings = ", ".join(ending for ending, kind in WRITTEN.items() if kind != "hdf5")
        raise UsageError(f"Cannot write {path}: end its name with one of {endings}, or name a dataset as FILE.h5/NAME.")
    return location


def needs_named_axes(path: FilePath) -> bool:
    """Returns whether the format must know which axes are the rows and the columns."""
    return locate(path).format in ("picture", "tiff") or str(path).lower().endswith(".ome.zarr")


def created(path: Path, header: ArrayHeader, limit: int | None = None) -> AbstractContextManager[FileArray]:
    """Does the work of `create_array`. New chunks are made small beside `limit`."""
    place, inner, kind = check_array_destination(path)
    header = copy.deepcopy(header)  # `stream` would take a shared palette for shared storage.
    if needs_named_axes(path):
        header = with_picture_axes(path, header)
    holder = "ome-zarr" if kind == "zarr" and needs_named_axes(path) else kind
    if lost := [
        text for name, (text, kinds) in _HOLDERS.items() if getattr(header.metadata, name) and holder not in kinds
    ]:
        warnings.warn(f"{path} cannot hold the input's {' and '.join(lost)}. A TIFF can.", SchedoptWarning, 3)
    if kind == "npy":
        return create_npy(path, header)
    if kind == "hdf5":
        return create_hdf5(path, place, inner, header)
    if kind == "zarr":
        from schedopt.arrays.zarr.writer import create_zarr

        return create_zarr(path, place, header, limit)
    if kind == "tiff":
        from schedopt.arrays.tiff.writer import create_tiff

        return create_tiff(path, header)
    from schedopt.arrays.new_pictures import create_picture

    return create_picture(path, header)


def with_picture_axes(path: Path, header: ArrayHeader) -> ArrayHeader:
    """Where the rows and columns are not named, they are the last two axes, or lie before a last one of a few bands."""
    shape, axes = header.shape, list(header.axes)
    if "ome_zarr" not in header.metadata.storage or path.suffix.lower() != ".zarr":
        for at, name in enumerate(axes):
            axes[at] = name if (usual := USUAL_NAMES.get(name.lower(), name)) in axes else usual
    if "x" in axes and "y" in axes:
        return header.renamed(axes)
    if len(axes) > 2 and not axes[-1] and "s" not in axes and shape[-1] <= 4 < min(shape[-3:-1]):
        axes[-1] = "s"
    free = [at for at, name in enumerate(axes) if name != "s"]
    if len(free) < 2:
        raise UsageError(f"Cannot write {path}: an image cannot have the shape {shape}. Use .npy or .zarr.")
    axes = ["" if name in ("x", "y") else name for name in axes]
    axes[free[-2]], axes[free[-1]] = "y", "x"
    return header.renamed(axes)


def _opened(path: Path, location: Location) -> FileArray:
    """A picture's format is decided by its content, since names are often wrong."""
    place, inner, kind = location
    size = place.stat().st_size
    if place.is_dir():
        from schedopt.arrays.zarr.reader import open_zarr

        return open_zarr(path, place)
    if not size:
        raise EOFError("it is empty")
    if kind == "npy" and not inner:
        return open_npy(path, place)
    if kind == "hdf5":
        return open_hdf5(path, place, inner)
    from schedopt.arrays.tiff.reader import open_tiff

    if (array := open_tiff(path, place, inner)) is not None:
        return array
    if inner:
        return open_hdf5(path, place, inner)
    from schedopt.arrays.large_pictures import open_large_picture
    from schedopt.arrays.small_pictures import open_small_picture

    if (array := open_large_picture(path, place) or open_small_picture(path, place)) is not None:
        return array
    if kind:
        raise ValueError(f"it does not begin as a {place.suffix} file does, nor as any other picture")
    raise UsageError(
        f"Cannot read {path}: schedopt does not know its format. Save it as TIFF, PNG, .npy, Zarr or HDF5."
    )
