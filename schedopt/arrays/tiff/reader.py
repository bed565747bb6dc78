"""Opens one image of a TIFF, with all its pages."""

import logging
import math
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from schedopt.arrays import views
from schedopt.arrays.file_array import FileArray
from schedopt.arrays.tiff.pages import TiffPages
from schedopt.arrays.tiff.tags import metadata_of
from schedopt.errors import SchedoptWarning, UsageError

# tifffile only logs these, and goes on with the pages that it has found.
_DAMAGE = re.compile(
    r"invalid (page )?offset|invalid circular|corrupted (tag list of page|file)|missing data|incorrect Strip"
)
_SIDE_PICTURES = ("thumbnail", "label", "macro", "overview", "map")


def open_tiff(path: Path, place: Path, inner: str) -> FileArray | None:
    """Opens the image whose number is `inner`, or else the first, at full resolution. Returns None for no TIFF."""
    with _refusing_damage():
        try:
            file = tifffile.TiffFile(place)
        except tifffile.TiffFileError as error:
            if "not a TIFF" in str(error):
                return None
            raise
    try:
        with _refusing_damage():
            len(file.pages)  # This follows the chain of pages to its end.
            series = _chosen(path, file, inner)
            data, axes = _pixels(path, place, series)
            metadata = metadata_of(place, file, series, dict(zip(axes, data.shape, strict=True)))
        if orientation := metadata.storage["tiff"]["orientation"]:
            data = views.upright(data, orientation, axes.index("y"), axes.index("x"))
        if metadata.resolution and views.is_on_its_side(orientation):
            metadata = replace(metadata, resolution=metadata.resolution.turned())
        is_partial = sum(map(len, file.series)) > len(series) or series.is_pyramidal or series.is_multifile
        return FileArray(path, data, axes, metadata, release=file.close, is_partial=is_partial)
    except BaseException:
        file.close()
        raise


@contextmanager
def _refusing_damage() -> Iterator[None]:
    """Raises what tifffile logs about missing pixels. Its remarks on odd metadata are of no use here."""
    remarks: list[str] = []

    def keep(record: logging.LogRecord) -> bool:
        remarks.append(re.sub(r"^<.*?> ", "", record.getMessage()))
        return False

    tifffile.logger().addFilter(keep)
    try:
        yield
    finally:
        tifffile.logger().removeFilter(keep)
    if damage := next(filter(_DAMAGE.search, remarks), None):
        raise tifffile.TiffFileError(damage)


def _chosen(path: Path, file: Any, inner: str) -> Any:
    everything = file.series
    if not everything:
        raise tifffile.TiffFileError("it has no pages")
    if inner:
        if not inner.isdecimal() or int(inner) >= len(everything):
            raise UsageError(
                f"Cannot read {path}: the images in {path.parent} are numbered 0 to {len(everything) - 1}."
            )
        return everything[int(inner)]
    main = [
        number
        for number, series in enumerate(everything)
        if not (series.keyframe.is_reduced or series.keyframe.is_mask or series.name.lower() in _SIDE_PICTURES)
    ] or [0]
    first = everything[main[0]]
    if any(series.keyframe.is_mask and series is not first for series in everything):
        warnings.warn(f"{path} has a mask, which is not applied to its pixels and not kept.", SchedoptWarning, 2)
    kinds = {(series.kind, series.shape, series.dtype, series.is_truncated) for series in everything}
    if len(main) == len(everything) > 1 and kinds == {("shaped", first.shape, first.dtype, False)}:
        # tifffile makes an image of each frame of a stack that has been saved frame by frame.
        pages = [page for series in everything for page in series]
        shape, letters = (len(main), *first.shape), f"I{first.axes}"
        return tifffile.TiffPageSeries(pages, shape, first.dtype, letters, parent=file, kind="generic")
    if len(main) > 1:
        message = f"{path} holds {len(main)} images, and only the first is read. The next is {path / str(main[1])}."
        warnings.warn(message, SchedoptWarning, 2)
    return first


def _pixels(path: Path, place: Path, series: Any) -> tuple[Any, tuple[str, ...]]:
    """Returns an array of the shape that tifffile gives, and the names of its axes."""
    first, shape, letters = series.keyframe, series.shape, series.axes
    if first.dtype is None:
        raise NotImplementedError(f"samples of {first.bitspersample} bits in the format {first.sampleformat}")
    if series.dataoffset is not None and not series.is_multifile and not series.transform and first.sampleformat != 5:
        dtype = series.dtype.newbyteorder(first.parent.byteorder)
        return np.memmap(place, dtype, "r", series.dataoffset, shape), _named(letters)
    if series.kind in ("ome", "mmstack") and (missing := sum(page is None for page in series)):
        raise UsageError(
            f"Cannot read {path}: {missing} of the {len(series)} planes that it lists are missing. "
            "If it is one of a set of files, put the others beside it under their own names."
        )
    first.decode(None, 0)  # This refuses a compression that imagecodecs lacks.
    count = math.prod(shape) // max(1, first.size)
    splits = [at for at in range(len(shape) + 1) if _long(shape[at:]) == _long(first.shaped)]
    if not splits:  # The shape that the file states does not end with that of its pages.
        shape, letters, splits = (count, *first.shape), f"I{first.axes}", [1]
    at = splits[-1]
    inside = (at + axis for axis, extent in enumerate(first.shaped) if extent > 1)
    order = [*range(at), *(next(inside) if extent > 1 else None for extent in shape[at:])]
    return views.rearranged(TiffPages(series, shape[:at]), order), _named(letters)


def _long(shape: tuple[int, ...]) -> list[int]:
    return [extent for extent in shape if extent > 1]


def _named(letters: str) -> tuple[str, ...]:
    """tifffile calls an axis that has no name I or Q."""
    return tuple("" if letter in "IQ" else letter.lower() for letter in letters)
