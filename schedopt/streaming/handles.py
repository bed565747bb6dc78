"""Lets another process open an array, and makes sure that it finds the very data that the caller sees."""

import contextlib
import copy
import io
import pickle
import platform
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from schedopt.calling.jobs import address_of
from schedopt.calling.mapped_files import file_under, mapping_of
from schedopt.errors import UsageError
from schedopt.streaming.places import Parts, is_zarr, parts_of, zarr_location
from schedopt.streaming.storage import ArrayAccess

_HANDLE_BYTES = 64 << 10  # an array that pickles to more than this carries its elements along
_ZARR_METADATA = ("zarr.json", ".zarray")


class Witness(NamedTuple):
    """What the caller finds at a path. Zarr reads a missing chunk as its fill value, so a worker must look first."""

    path: Path
    host: str
    inode: int
    # Inodes may differ from one machine's mount to another's, so there the file's size and time are compared.
    size: int
    modified: int | None

    @classmethod
    def of(cls, path: Path, *, may_change: bool = False) -> "Witness":
        file = next((path / name for name in _ZARR_METADATA if (path / name).is_file()), path).stat()
        return cls(path, platform.node(), path.stat().st_ino, file.st_size, None if may_change else int(file.st_mtime))

    def check(self) -> None:
        with contextlib.suppress(OSError):
            here = Witness.of(self.path, may_change=self.modified is None)
            is_same_file = (here.size, here.modified) == (self.size, self.modified)
            if here.inode == self.inode if here.host == self.host else is_same_file:
                return
        raise UsageError(
            f"a worker on {platform.node()}, working in {Path.cwd()}, does not find the {self.path} that the caller "
            "opened; open it by an absolute path that every worker shares, and leave it in place during the job"
        )


class _MappedView(NamedTuple):
    """A view of a memmap, as another process can open it."""

    path: str
    mode: Any
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype

    def open(self) -> np.ndarray:
        return np.ndarray(self.shape, self.dtype, np.memmap(self.path, np.uint8, self.mode), self.offset, self.strides)


@dataclass(frozen=True, eq=False)
class Handle:
    """An ArrayAccess on its way to a task."""

    access: ArrayAccess
    witnesses: tuple[Witness, ...] = ()

    @classmethod
    def shared(cls, access: ArrayAccess, *, writes: bool) -> "Handle | None":
        """Returns a handle that carries no elements, or None if only this process can be trusted with the array."""
        array = access.array
        if isinstance(array, np.ndarray):
            if (file := file_under(array)) is None or file.path is None:
                return None
            if (mapping := mapping_of(array)) is not None:
                mapping.flush()  # Another machine sees only what has reached the file.
            offset, mode = address_of(array) - file.origin, "r+" if writes else "r"
            view = _MappedView(file.path, mode, offset, array.shape, array.strides, array.dtype)
            return cls(replace(access, array=view), (Witness.of(Path(file.path), may_change=writes),))
        if is_zarr(array) and hasattr(store := array.store_path.store, "root") and not store.root.is_absolute():
            array = copy.deepcopy(array)
            array.store_path.store.root = store.root.absolute()
        parts = parts_of(array)
        if parts.is_computed or not parts.arrays or not all(map(_is_shared, parts.arrays)) or not _is_light(array):
            return None
        witnesses = witnesses_of(parts)
        return cls(replace(access, array=array), witnesses) if all(w.path.is_absolute() for w in witnesses) else None

    @classmethod
    def of(cls, access: ArrayAccess) -> "Handle":
        """Returns a handle for reading, which carries the elements if it must."""
        return cls.shared(access, writes=False) or cls(access, witnesses_of(parts_of(access.array)))

    def open(self) -> ArrayAccess:
        for witness in self.witnesses:
            witness.check()
        array = self.access.array
        return replace(self.access, array=array.open() if isinstance(array, _MappedView) else array)


def witnesses_of(parts: Parts) -> tuple[Witness, ...]:
    """Returns a witness for each folder and file that an array opens by name."""
    folders = [place for place in map(zarr_location, filter(is_zarr, parts.arrays)) if isinstance(place, Path)]
    found = list(map(Witness.of, folders))
    for text in parts.texts:
        with contextlib.suppress(OSError, ValueError):
            found += [Witness.of(Path(text))] if "." in text and Path(text).is_file() else []
    return tuple(found)


def _is_shared(array: Any) -> bool:
    location = zarr_location(array) if is_zarr(array) else 0
    return isinstance(location, Path) or (
        isinstance(location, str) and "://" in location and not location.startswith(("memory", "zip"))
    )


def _is_light(array: Any) -> bool:
    try:
        _Probe(_CappedFile(), protocol=5).dump(array)
    except Exception:  # Whatever stops pickling, the array can still be read and written from here.
        return False
    return True


class _CappedFile(io.BytesIO):
    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > _HANDLE_BYTES:
            raise pickle.PicklingError("the array carries its elements")
        return super().write(data)


class _Probe(pickle.Pickler):
    """Passes over classes, which Dask can send even where pickle cannot."""

    def persistent_id(self, item: Any) -> str | None:
        return "code" if isinstance(item, type) else None
