"""NumPy's .npy files, which are mapped."""

import gc
import io
import os
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from schedopt.arrays.file_array import FileArray
from schedopt.arrays.metadata import ArrayHeader, Metadata
from schedopt.arrays.staging import mapped
from schedopt.errors import UsageError
from schedopt.files import replacing


def open_npy(path: Path, place: Path) -> FileArray:
    try:
        data = np.lib.format.open_memmap(place, "r")
    except (ValueError, EOFError) as error:
        raise UsageError(f"Cannot read {path}: it is not a whole .npy file of numbers ({error}).") from error
    return FileArray(path, data, ("",) * data.ndim, Metadata())


@contextmanager
def create_npy(path: Path, header: ArrayHeader) -> Iterator[FileArray]:
    """The file's own header is written last, so what a killed process leaves cannot be loaded."""
    start = io.BytesIO()
    described = {"descr": np.lib.format.dtype_to_descr(header.dtype), "fortran_order": False, "shape": header.shape}
    np.lib.format.write_array_header_1_0(start, described)
    with replacing(path) as hidden, hidden.open("r+b") as file:
        array = FileArray(path, mapped(file, header.shape, header.dtype, start.tell()), header.axes, header.metadata)
        array.read_only = False
        try:
            yield array
        except BaseException as error:
            if os.name == "nt":
                _drop_views(error)
            raise
        finally:
            array.close()
        os.fsync(file.fileno())
        file.seek(0)
        file.write(start.getvalue())


def _drop_views(error: BaseException | None) -> None:
    """Windows cannot remove a file that is mapped, and the frames of an error and of its causes hold views of it."""
    while error:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__
    gc.collect()
