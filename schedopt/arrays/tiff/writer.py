"""Creates a TIFF. A volume becomes pages, and the pixels are compressed without loss."""

import itertools
import math
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from tifffile import COMPRESSION, TIFF

from schedopt.arrays import exif, views
from schedopt.arrays.file_array import FileArray
from schedopt.arrays.metadata import ArrayHeader, Metadata, as_json
from schedopt.arrays.staging import staged
from schedopt.arrays.tiff.microscopy import imagej_arguments, ome_description
from schedopt.arrays.tiff.tags import tag_arguments
from schedopt.errors import SchedoptWarning, UsageError

# The compressions that are kept, with their encoders' arguments. The low levels are quick and take little memory.
_LOSSLESS: dict[int, dict[str, int]] = {
    COMPRESSION.ADOBE_DEFLATE: {"level": 1},
    COMPRESSION.DEFLATE: {"level": 1},
    COMPRESSION.LZW: {},
    COMPRESSION.PACKBITS: {"axis": 1},
    COMPRESSION.LZMA: {"level": 1},
    COMPRESSION.ZSTD: {},
}
_TILED_PIXELS, _TILE, _LONGEST_TILE = 4096**2, (256, 256), 1024
_STRIP_BYTES = 256 << 10
_LARGEST_PLAIN = 5 << 29  # LZW can enlarge noise by half, and a plain TIFF ends at 4 GiB.
_ENCODERS = 4


def create_tiff(path: Path, header: ArrayHeader) -> AbstractContextManager[FileArray]:
    """The file is an OME-TIFF if its name or its metadata asks for that, and ImageJ's kind if the input was."""
    like, axes = header.metadata.storage.get("tiff", {}), header.axes
    is_on_its_side = views.is_on_its_side(like.get("orientation"))  # Many readers ignore this, so it is as the input's.
    samples = [axes.index("s")] if header.extent("s") > 1 else []
    picture = [axes.index(name) for name in ("xy" if is_on_its_side else "yx")]
    is_planar = bool(samples and like.get("is_planar"))
    pages = [axis for axis, name in enumerate(axes) if name not in ("y", "x", "s")]
    order = [*pages, *samples, *picture] if is_planar else [*pages, *picture, *samples]
    stored = header.transposed(order)
    if is_on_its_side:
        turned = replace(header.metadata, resolution=header.metadata.resolution and header.metadata.resolution.turned())
        stored = stored._replace(metadata=turned).renamed([{"x": "y", "y": "x"}.get(at, at) for at in stored.axes])
    size = math.prod(header.shape) * header.dtype.itemsize
    bands, (height, width) = header.extent("s"), (stored.extent(name) for name in "yx")
    planes = math.prod(header.shape) // (bands * height * width)
    shaped = (planes, bands, 1, height, width, 1) if is_planar else (planes, 1, 1, height, width, bands)

    opening, described = _description(path, stored, shaped)
    compression = like.get("compression") if like.get("compression") in _LOSSLESS else COMPRESSION.ADOBE_DEFLATE
    if opening.get("imagej") and (like["compression"] == COMPRESSION.NONE or described["truncate"]):
        compression = COMPRESSION.NONE  # ImageJ maps such a stack, and reads no other kind past 4 GiB.
    else:
        opening["bigtiff"] = bool(like.get("is_big")) or size > _LARGEST_PLAIN
    arguments = tag_arguments(stored, is_big=opening.get("bigtiff", False)) | described
    tile = like.get("tile") or (_TILE if height * width > _TILED_PIXELS else None)
    if tile and not opening.get("imagej"):
        arguments["tile"] = tuple(min(_LONGEST_TILE, -(-side // 16) * 16) for side in tile)
    else:
        arguments["rowsperstrip"] = min(height, max(1, _STRIP_BYTES // (width * shaped[5] * header.dtype.itemsize)))
    if like.get("predictor", True) and compression not in (COMPRESSION.NONE, COMPRESSION.PACKBITS):
        # Predictors for floats and for 64 bits are less widely read, so they are not made the default.
        is_usual = header.dtype.kind in "iu" and header.dtype.itemsize <= 4
        arguments["predictor"] = 2 if is_usual else 3 if header.dtype.kind == "f" and like.get("predictor") else None
    arguments |= {"compression": compression, "planarconfig": "separate" if is_planar else "contig"}
    return staged(path, header, order, partial(_encode, opening, arguments, shaped, header.metadata))


def _description(path: Path, header: ArrayHeader, shaped: tuple[int, ...]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns the arguments of TiffWriter, and of its `write`, that record the axes and their spacing."""
    metadata = header.metadata
    letters = "".join(name.upper() if name.upper() in TIFF.AXES_NAMES else "Q" for name in header.axes)
    is_named_ome = path.stem.lower().endswith(".ome")
    if not is_named_ome and "imagej" in metadata.storage and (arguments := imagej_arguments(header, letters)):
        return {"imagej": True}, arguments
    if is_named_ome or metadata.spacing or "ome" in metadata.storage:
        try:
            return {}, {"description": ome_description(header, letters, shaped), "metadata": None}
        except tifffile.OmeXmlError as error:
            if is_named_ome:
                raise UsageError(f"Cannot write {path} as OME-TIFF: {error}. Leave .ome out of its name.") from error
            if metadata.spacing:
                warnings.warn(f"{path} loses its spacing, since OME-TIFF cannot hold it: {error}.", SchedoptWarning, 2)
    is_one_page = set(header.axes) <= {"y", "x", "s"}
    stated = {
        name: item for name, item in as_json(dict(metadata.attributes)).items() if name not in ("shape", "truncated")
    }
    shape = None if is_one_page and not stated else stated | {"axes": letters}
    return {}, {"description": metadata.description.encode() or None, "metadata": shape}


def _encode(
    opening: dict[str, Any],
    arguments: dict[str, Any],
    shaped: tuple[int, ...],
    metadata: Metadata,
    hidden: Path,
    stored: np.ndarray,
) -> None:
    """tifffile takes strips only as whole pages or as bytes, so they are compressed here, with its codecs."""
    planes = views.flipped(stored.reshape(-1, *shaped[3:]), metadata.storage.get("tiff", {}).get("orientation"), 1, 2)
    size = arguments.get("tile") or (arguments["rowsperstrip"], shaped[4])
    keys = views.grid(planes.shape, (1, *size, shaped[5]))
    pieces = (partial(_compressed, views.read_block(planes, key)[0], arguments) for key in keys)
    with (
        closing(_in_parallel(pieces)) as segments,
        warnings.catch_warnings(action="ignore", category=UserWarning),
        tifffile.TiffWriter(hidden, ome=False, **opening) as writer,
    ):
        writer.write(segments, shape=stored.shape, dtype=stored.dtype, **arguments)
    if metadata.exif and (offsets := exif.append_to_tiff(hidden, exif.parsed(metadata.exif))):
        with tifffile.TiffFile(hidden, mode="r+") as file:
            for tag, offset in offsets.items():
                file.pages.first.tags[tag].overwrite(offset)


def _compressed(segment: np.ndarray, arguments: dict[str, Any]) -> bytes:
    if (tile := arguments.get("tile")) and tile != segment.shape[:2]:
        segment = np.pad(segment, [(0, tile[0] - segment.shape[0]), (0, tile[1] - segment.shape[1]), (0, 0)])
    if predictor := arguments.get("predictor"):
        segment = TIFF.PREDICTORS[predictor](segment, axis=-2)
    rows = segment.reshape(len(segment), -1)
    rows = np.packbits(rows, axis=1) if rows.dtype == bool else rows.view(np.uint8)
    compression = arguments["compression"]
    return bytes(TIFF.COMPRESSORS[compression](rows, **_LOSSLESS[compression]) if compression in _LOSSLESS else rows)


def _in_parallel(tasks: Iterator[Callable[[], bytes]]) -> Any:
    """Yields the results of the tasks in order, with only a few begun at a time."""
    with ThreadPoolExecutor(_ENCODERS) as pool:
        pending: deque[Future[bytes]] = deque(map(pool.submit, itertools.islice(tasks, _ENCODERS)))
        while pending:
            yield pending.popleft().result()
            pending.extend(map(pool.submit, itertools.islice(tasks, 1)))
