"""Finds where an array keeps its elements, through any wrapper, link or URL."""

import contextlib
import gc
import math
import os
import sys
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from schedopt.calling.mapped_files import byte_range, file_under, mapping_of

# Their objects lead to everything that a process holds, and say nothing about one array.
_MACHINERY = {"asyncio", "concurrent", "distributed", "logging", "threading", "weakref", "_pytest", "zarr", "h5py"}
_PLAIN = (int, float, slice, bytes, type(None), type, types.ModuleType, types.FrameType, types.CodeType)
_LONGEST_PATH = 4096
_BOOKKEEPING = 16  # a NumPy array that is this many times smaller than its wrapper holds coordinates or the like


class Parts(NamedTuple):
    """What an array is made of."""

    arrays: list[Any]  # of NumPy, Zarr and HDF5
    texts: set[str]  # which may name files
    is_computed: bool  # whether Dask computes some of it


class _Place(NamedTuple):
    container: object  # a file, a folder or a store
    start: float = 0
    stop: float = math.inf


def is_zarr(item: Any) -> bool:
    return "zarr" in sys.modules and isinstance(item, sys.modules["zarr"].Array)


def _is_hdf5(item: Any) -> bool:
    return "h5py" in sys.modules and isinstance(item, sys.modules["h5py"].Dataset)


def parts_of(array: Any) -> Parts:
    """Follows all that a wrapper refers to, such as the graph of a Dask array."""
    arrays, texts, is_computed = [], set(), False
    seen, pending = {}, [array]
    while pending:
        item = pending.pop()
        if isinstance(item, _PLAIN) or id(item) in seen:
            continue
        seen[id(item)] = item
        if isinstance(item, np.ndarray) or is_zarr(item) or _is_hdf5(item):
            arrays.append(item)
            pending += _store_parts(item)
        elif isinstance(item, str | Path):
            texts.add(str(item).removeprefix("file://"))
        elif isinstance(item, types.FunctionType):
            pending += _captured_by(item)
        elif str(type(item).__module__).partition(".")[0] not in _MACHINERY:
            is_computed |= hasattr(type(item), "__dask_graph__")
            pending += gc.get_referents(item)
    return Parts(arrays, texts, is_computed)


def _store_parts(array: Any) -> list[Any]:
    """Another library's store, such as one that shows a TIFF file as Zarr, says only inside itself what it reads."""
    is_foreign = is_zarr(array) and not type(array.store_path.store).__module__.startswith("zarr.")
    return gc.get_referents(array.store_path.store) if is_foreign else []


def _captured_by(function: Any) -> list[Any]:
    """A library's functions hold no data of the caller's, but a lambda or a script's function may."""
    if "<" not in function.__qualname__ and function.__module__ != "__main__":
        return []
    code = function.__code__
    return [function.__closure__, function.__defaults__, code.co_consts, *map(function.__globals__.get, code.co_names)]


def overwrites(output: Any, other: Parts) -> bool:
    """Returns whether writing the array `output` could change another array."""
    size = math.prod(output.shape) * np.dtype(output.dtype).itemsize
    for written in parts_of(output).arrays:
        if isinstance(written, np.ndarray):
            if written.nbytes * _BOOKKEEPING < size:
                continue
            if any(isinstance(read, np.ndarray) and np.shares_memory(written, read) for read in other.arrays):
                return True
        if own := list(_places(written)):
            # Two views of one mapping have been compared exactly, and their ranges of bytes may interleave.
            apart = (read for read in other.arrays if _owner(read) is not _owner(written) or read is written)
            places = [place for read in apart for place in _places(read)]
            if not _is_hdf5(written) or {written.name, written.name[1:], Path(written.name).name} & other.texts:
                places += [_Place(_identity(text)) for text in other.texts if len(text) < _LONGEST_PATH]
            if any(a.container == b.container and a.start < b.stop and b.start < a.stop for a in own for b in places):
                return True
    return False


def _owner(array: Any) -> Any:
    while isinstance(array, np.ndarray) and array.base is not None:
        array = array.base
    return array


def zarr_location(array: Any) -> Path | str | int:
    """Returns the folder of a Zarr array as its store spells it, or its URL, or the id of the memory that holds it."""
    store = array.store_path.store
    while hasattr(store, "_store"):  # a wrapper, as for logging
        store = store._store
    if hasattr(store, "root"):
        return Path(store.root, array.path)
    if hasattr(store, "_store_dict"):
        return id(store._store_dict)
    if not hasattr(store, "fs"):
        return f"{store}/{array.path}"
    system = store.fs
    while inner := getattr(system, "sync_fs", None) or getattr(system, "fs", None):
        system = inner
    protocol, path = np.atleast_1d(system.protocol)[0], system._strip_protocol(f"{store.path}/{array.path}")
    return Path(path) if protocol == "file" else f"{protocol}://{path.rstrip('/')}"


def _places(array: Any) -> Iterator[_Place]:
    if is_zarr(array):
        location = zarr_location(array)
        yield from (_Place(_identity(text)) for text in parts_of(_store_parts(array)).texts if _is_file(text))
        yield _Place(_identity(location) if isinstance(location, Path) else (location, array.path))
    elif _is_hdf5(array):
        yield from _hdf5_places(array)
    elif (file := file_under(array)) is not None:
        identity = file.identity if file.identity[1] else _identity(str(getattr(mapping_of(array), "filename", "")))
        yield _Place(identity, *byte_range(array, file.origin))


def _hdf5_places(dataset: Any) -> Iterator[_Place]:
    """A dataset's header has one address under all of its links. Its elements may lie in other files."""
    h5py, path = sys.modules["h5py"], Path(dataset.file.filename)
    header = h5py.h5o.get_info(dataset.id).addr
    yield _Place(dataset.id.fileno, header, header + 1)
    yield _Place(_identity(path), header, header + 1)
    if (offset := dataset.id.get_offset()) is not None:
        yield _Place(_identity(path), offset, offset + dataset.nbytes)
    for name, offset, size in dataset.external or ():
        yield _Place(_identity(name), offset, offset + size)
    for source in dataset.virtual_sources() if dataset.is_virtual else ():
        with contextlib.suppress(OSError, KeyError):  # A source that is missing reads as the fill value.
            if source.file_name == ".":
                yield from _hdf5_places(dataset.file[source.dset_name])
            else:
                with h5py.File(path.parent / source.file_name, "r") as file:
                    yield from list(_hdf5_places(file[source.dset_name]))


def _is_file(text: str) -> bool:
    return len(text) < _LONGEST_PATH and os.path.isfile(text)  # noqa: PTH113


def _identity(path: str | Path) -> object:
    """Returns a value that is the same for every name of a file."""
    try:
        status = os.stat(path)  # noqa: PTH116
    except (OSError, ValueError):
        return object()
    # Windows gives an inode of 0 where it cannot tell, as on some network drives.
    return (status.st_dev, status.st_ino) if status.st_ino else os.path.normcase(os.path.realpath(path))
