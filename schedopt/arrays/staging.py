"""Lets tiles be written in any order to a format that must be encoded from start to end."""

import math
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np

from schedopt.arrays import views
from schedopt.arrays.failures import writing
from schedopt.arrays.file_array import FileArray, Once
from schedopt.arrays.metadata import ArrayHeader
from schedopt.files import replacing
from schedopt.streaming.storage import reserve


@contextmanager
def staged(
    path: Path, header: ArrayHeader, order: Sequence[int | None], encode: Callable[[Path, np.ndarray], object]
) -> Iterator[FileArray]:
    """Yields an array in a temporary file, which is then encoded under a hidden name and moved to `path`.

    `encode` gets that name, and the array with its axes in `order`. An axis that is left out must have length 1.
    """
    with replacing(path) as hidden:
        shape = [1 if axis is None else header.shape[axis] for axis in order]
        stored = scratch(hidden, shape, header.dtype)
        view = views.rearranged(stored, [order.index(at) if at in order else None for at in range(len(header.shape))])

        def finish() -> None:
            with writing(path):
                encode(hidden, stored)

        with FileArray(path, view, header.axes, header.metadata, read_only=False, encode=Once(finish)) as array:
            yield array
            array.encode()


def scratch(beside: Path, shape: Sequence[int], dtype: np.dtype) -> np.ndarray:
    """Returns zeros in a file with no name. It lies on the output's disk, since TMPDIR may be small or in memory."""
    with tempfile.TemporaryFile(dir=beside.parent if beside.is_file() else None) as file:
        return mapped(file, shape, dtype)


def mapped(file: IO[bytes], shape: Sequence[int], dtype: np.dtype, offset: int = 0) -> np.ndarray:
    reserve(file.fileno(), offset + math.prod(shape) * dtype.itemsize)
    return np.memmap(file, dtype, "r+", offset, math.prod(shape)).reshape(shape)
