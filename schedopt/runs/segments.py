"""Deals with a TIFF whose strips or tiles, which are decoded whole, are large beside the memory limit."""

import math
from collections.abc import Sequence
from dataclasses import replace

from schedopt.arrays import views
from schedopt.arrays.file_array import FileArray, Once
from schedopt.errors import MemoryLimitError
from schedopt.streaming.storage import temporary_array
from schedopt.units import format_bytes


def within_reach(file: FileArray, limit: int | None) -> FileArray:
    """Under a very small limit, tiles and strips of a usual size are decoded into a temporary file before the run."""
    is_tiled = file.metadata.storage.get("tiff", {}).get("tile")
    if not limit or not _crowds(file, limit) or _size(file) > min(views.BLOCK_BYTES, math.inf if is_tiled else limit):
        return file
    stored = temporary_array(file.shape, file.dtype)

    def decode() -> None:
        for key in views.blocks(file):
            views.write_block(stored, key, file[key])

    return replace(file, data=stored, decode=Once(decode))


def with_cause(error: MemoryLimitError, files: Sequence[FileArray], limit: int | None) -> MemoryLimitError:
    for file in files:
        if limit and _crowds(file, limit):
            return MemoryLimitError(
                f"{file.path} has a compressed strip or tile of {format_bytes(_size(file))}, which must be decoded "
                f"whole. Save the file in smaller ones, or raise the limit. As it is, {error}",
                error.plan,
            )
    return error


def _crowds(file: FileArray, limit: int) -> bool:
    return getattr(file, "working_bytes", 0) > limit / 4


def _size(file: FileArray) -> int:
    return math.prod(file.chunks or ()) * file.dtype.itemsize
