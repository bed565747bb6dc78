"""An array in a file, which is read and written one region at a time."""

import operator
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from schedopt.arrays import views
from schedopt.arrays.failures import reading, writing
from schedopt.arrays.metadata import ArrayHeader, Metadata
from schedopt.errors import UsageError


class Once:
    """Calls a function the first time that it is called itself, on whichever thread, and then lets go of it."""

    def __init__(self, function: Callable[[], object] | None = None) -> None:
        self._function, self._lock = function, threading.Lock()

    def __call__(self) -> None:
        with self._lock:
            if self._function:
                self._function()
                self._function = None


@dataclass(eq=False, repr=False)
class FileArray:
    """An array with a `shape`, a `dtype` and slicing, the names of its `axes`, and its `metadata`.

    The usual names are x, y, z, t, c for channels, and s for the samples of a pixel, such as red, green and blue.
    An axis that the file does not name has the name "".
    """

    path: Path
    data: Any  # what the format's library gives: a mapped file, or anything else that takes slices
    axes: tuple[str, ...]
    metadata: Metadata
    read_only: bool = True
    decode: Callable[[], object] = Once()  # noqa: RUF009 - fills `data`, where a format cannot be read by regions
    encode: Callable[[], object] = Once()  # noqa: RUF009 - the same for writing
    release: Callable[[], object] = Once()  # noqa: RUF009
    reopen: Callable[[], "FileArray"] | None = None
    is_partial: bool = False  # the file holds more than this array, such as other images

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.data.shape)

    @property
    def ndim(self) -> int:
        return len(self.data.shape)

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(self.data.dtype).newbyteorder("=")

    @property
    def chunks(self) -> tuple[int, ...] | None:
        return getattr(self.data, "chunks", None)

    @property
    def shards(self) -> tuple[int, ...] | None:
        return getattr(self.data, "shards", None)

    @property
    def working_bytes(self) -> int:
        """What reading holds at once, beside the region itself. It is missing where `stream` knows the library."""
        return self.data.working_bytes

    @property
    def header(self) -> ArrayHeader:
        return ArrayHeader(self.shape, self.dtype, self.axes, self.metadata)

    def rearranged(self, order: Sequence[int | None], picks: Mapping[int, range] | None = None) -> "FileArray":
        """Returns a view, as `views.rearranged` does."""
        axes = tuple("" if axis is None else self.axes[axis] for axis in order)
        return replace(self, data=views.rearranged(self.data, order, picks), axes=axes, reopen=None)

    def load(self) -> None:
        """Decodes a file that cannot be read by regions now, and not at the first read."""
        with reading(self.path):
            self.decode()

    def __getitem__(self, key: Any) -> np.ndarray:
        parts, rest = self._parts(key)
        if not all(parts):
            return np.empty(tuple(map(len, parts)), self.dtype)[rest]
        self.load()
        with reading(self.path):
            return views.read_block(self.data, tuple(map(views.span_of, parts)))[rest]

    def __setitem__(self, key: Any, values: Any) -> None:
        if self.read_only:
            raise UsageError(f"{self.path} is open for reading; use create_array to write")
        parts, rest = self._parts(key)
        if any(part.step != 1 for part in parts):
            raise UsageError(f"a region of {self.path} cannot be written with a step")
        shape = tuple(map(len, parts))
        block = np.broadcast_to(np.asarray(values, self.dtype), np.broadcast_to(0, shape)[rest].shape).reshape(shape)
        if all(parts):
            with writing(self.path):
                views.write_block(self.data, tuple(map(views.span_of, parts)), block)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[...], dtype)

    def close(self) -> None:
        """Lets go of the file. The shape, the type and the metadata can still be read."""
        self.release()
        self.data, self.decode = _Closed(self.path, self.shape, self.dtype), Once()

    def __enter__(self) -> "FileArray":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process, such as a Dask worker, opens the file for itself."""
        if self.reopen is None:
            raise TypeError(f"this array of {self.path} cannot be sent to another process")
        return self.reopen, ()

    def __repr__(self) -> str:
        return f"<{self.path}: {self.dtype} of shape {self.shape}, with the axes {self.axes}>"

    def _parts(self, key: Any) -> tuple[list[range], Any]:
        """Returns the elements that an index takes along each axis, and the index into the box around them."""
        items = list(key) if isinstance(key, tuple) else [key]
        at = next((at for at, item in enumerate(items) if item is ...), len(items))
        items[at : at + 1] = [slice(None)] * (self.ndim - len(items) + (at < len(items)))
        if len(items) > self.ndim:
            raise IndexError(f"{len(items)} indices were given for the {self.ndim} axes of {self.path}")
        parts, rest = [], []
        for item, extent in zip(items, self.shape, strict=True):
            found = range(extent)[item if isinstance(item, slice) else operator.index(item)]
            parts.append(found if isinstance(found, range) else range(found, found + 1))
            rest.append(slice(None, None, found.step) if isinstance(found, range) else 0)
        return parts, tuple(rest)


@dataclass(frozen=True)
class _Closed:
    path: Path
    shape: tuple[int, ...]
    dtype: np.dtype

    def __getitem__(self, *_: object) -> Any:
        raise UsageError(f"{self.path} has been closed; open it again with open_array")

    __setitem__ = __getitem__
