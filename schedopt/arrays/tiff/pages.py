"""Reads regions of the pages of a TIFF, by decoding only the strips or tiles that they touch."""

import itertools
import math
import threading
from typing import Any

import numpy as np

from schedopt.arrays.views import Slices

_ROWS_BYTES = 64 << 10  # Strips that are not compressed are read in parts of about this size.


class TiffPages:
    """Its axes are those that count the pages, and then tifffile's five: planes, depth, rows, columns and samples."""

    def __init__(self, series: Any, leading: tuple[int, ...]) -> None:
        self._series, self._leading, self._lock = series, leading, threading.Lock()
        first = series.keyframe
        self.shape, self.dtype = (*leading, *first.shaped), series.dtype
        grain = list(_segment_shape(first))
        if _is_raw(first):
            grain[2] = max(1, min(grain[2], _ROWS_BYTES // (math.prod(grain[3:]) * self.dtype.itemsize)))
        self.chunks = (*[1] * len(leading), *grain)
        decoded = math.prod(grain) * self.dtype.itemsize
        # A segment is held as it is stored, as it is decoded, and once more where its bits or bytes are rearranged.
        is_repacked = first.predictor != 1 or first.bitspersample % 8 or first.parent.byteorder == ">"
        self.working_bytes = (
            decoded if _is_raw(first) else max(first.databytecounts) + decoded * (1 + bool(is_repacked))
        )

    def __getitem__(self, key: Slices) -> np.ndarray:
        region = np.empty([part.stop - part.start for part in key], self._series.keyframe.dtype)
        with self._lock:
            for at in np.ndindex(region.shape[:-5]):
                place = [part.start + offset for part, offset in zip(key, at, strict=False)]
                page = self._series[int(np.ravel_multi_index(place, self._leading)) if place else 0]
                handle = page.parent.filehandle
                is_closed = handle.closed  # tifffile keeps only the first file of a set open.
                handle.open()
                try:
                    _read_page(page, key[-5:], region[at])
                finally:
                    if is_closed:
                        handle.close()
        return self._series.transform(region) if self._series.transform else region


def _read_page(page: Any, key: Slices, region: np.ndarray) -> None:
    layout = page.keyframe
    sizes = _segment_shape(layout)
    counts = [-(-extent // size) for extent, size in zip(layout.shaped, sizes, strict=True)]
    cells = [range(part.start // size, (part.stop - 1) // size + 1) for part, size in zip(key, sizes, strict=True)]
    for cell in itertools.product(*cells):
        inside, target = [], []
        for part, at, size in zip(key, cell, sizes, strict=True):
            low, high = max(part.start, at * size), min(part.stop, (at + 1) * size)
            inside.append(slice(low - at * size, high - at * size))
            target.append(slice(low - part.start, high - part.start))
        region[tuple(target)] = _read_segment(page, int(np.ravel_multi_index(cell, counts)), tuple(inside))


def _read_segment(page: Any, index: int, inside: Slices) -> Any:
    layout = page.keyframe
    offset, count = page.dataoffsets[index], page.databytecounts[index]
    if not offset or not count:  # A sparse file leaves out the tiles that hold no data.
        return layout.nodata
    if _is_raw(layout):
        rows, row_bytes = inside[2], math.prod(layout.shaped[3:]) * layout.dtype.itemsize
        data = _read(page, offset + rows.start * row_bytes, (rows.stop - rows.start) * row_bytes)
        samples = np.frombuffer(data, layout.dtype.newbyteorder(page.parent.byteorder))
        return samples.reshape(-1, *layout.shaped[3:])[:, inside[3], inside[4]]
    tables = {"jpegtables": page.jpegtables, "jpegheader": layout.jpegheader}
    return layout.decode(_read(page, offset, count), index, **tables)[0][inside[1:]]


def _read(page: Any, offset: int, count: int) -> bytes:
    handle = page.parent.filehandle
    if offset + count > handle.size:
        raise EOFError(f"its pixels reach byte {offset + count:,}, but it has only {handle.size:,}")
    handle.seek(offset)
    return handle.read(count)


def _segment_shape(page: Any) -> tuple[int, ...]:
    if page.is_tiled:
        return 1, page.tiledepth, page.tilelength, page.tilewidth, page.shaped[4]
    return 1, 1, page.rowsperstrip, *page.shaped[3:]


def _is_raw(page: Any) -> bool:
    """Returns whether a page's strips hold its samples just as an array would."""
    is_whole_bytes = page.bitspersample == 8 * page.dtype.itemsize and page.sampleformat != 5
    is_plain = page.compression == page.predictor == page.fillorder == 1
    return bool(is_whole_bytes and is_plain and not page.is_tiled and not page.is_subsampled)
