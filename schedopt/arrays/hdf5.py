"""HDF5 datasets, by h5py."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from schedopt.arrays import views
from schedopt.arrays.failures import reading, writing
from schedopt.arrays.file_array import FileArray
from schedopt.arrays.metadata import ArrayHeader, Metadata, as_json
from schedopt.arrays.staging import scratch
from schedopt.errors import SchedoptError, UsageError
from schedopt.files import replacing
from schedopt.streaming.storage import reserve

# These attributes tie a dataset to others, and would be wrong on a new one.
_LINKING = ("DIMENSION_LIST", "DIMENSION_LABELS", "REFERENCE_LIST", "_Netcdf4Dimid", "_Netcdf4Coordinates")
_SPARE_BYTES = 1 << 20
_FILTERS = ("compression", "compression_opts", "shuffle", "fletcher32")


def open_hdf5(path: Path, place: Path, inner: str) -> FileArray:
    """Opens the dataset at `inner`, or the only one below it."""
    h5py = _h5py(path)
    file = h5py.File(place, "r")
    try:
        found = file.get(inner or "/")
        if not isinstance(found, h5py.Dataset):
            names = _datasets(h5py, file if found is None else found)
            if found is None or len(names) != 1:
                listed = ", ".join(f"{place}{name}" for name in names[:8]) or "it has none"
                cause = "there is no such dataset" if found is None else "it is an HDF5 group"
                raise UsageError(f"Cannot read {path}: {cause}. Name one of its datasets: {listed}.")
            found = file[names[0]]
        axes = tuple(dim.label or (dim[0].name.rpartition("/")[2] if len(dim) else "") for dim in found.dims)
        return FileArray(path, found, axes, _metadata(h5py, found), release=file.close)
    except BaseException:
        file.close()
        raise


@contextmanager
def create_hdf5(path: Path, place: Path, inner: str, header: ArrayHeader) -> Iterator[FileArray]:
    """The dataset is added to a copy of the file, which then replaces it.

    HDF5 has no journal, so a full disk or a crash while a file is open for writing can lose all that it holds.
    """
    h5py = _h5py(path)
    if not inner:
        raise UsageError(f"Cannot write {path}: name a dataset in it, as in {path / 'result'}.")
    if place.exists():
        with reading(place), h5py.File(place, "r") as file:
            _check_destination(h5py, path, file, inner)
    with replacing(place) as hidden:
        stored = scratch(hidden, header.shape, header.dtype)
        with FileArray(path, stored, header.axes, header.metadata, read_only=False) as array:
            yield array
        with writing(path):
            while True:
                before = _version(place)
                if before:
                    with h5py.File(place, "r"):  # HDF5's lock keeps writers out meanwhile.
                        shutil.copyfile(place, hidden)
                else:
                    h5py.File(hidden, "w").close()
                # HDF5 crashes if a write fails, so the room is claimed first. It gives back what it does not use.
                with hidden.open("r+b") as raw:
                    reserve(raw.fileno(), hidden.stat().st_size + stored.nbytes + stored.nbytes // 4 + _SPARE_BYTES)
                with h5py.File(hidden, "r+") as file:
                    _add(file, inner, header, stored)
                if _version(place) == before:  # Otherwise another program has added to the file meanwhile.
                    break


def _h5py(path: Path) -> Any:
    try:
        import h5py
    except ImportError as error:
        raise SchedoptError(f"{path} needs h5py; run: pip install 'schedopt[hdf5]'") from error
    return h5py


def _datasets(h5py: Any, group: Any) -> list[str]:
    names: list[str] = []
    group.visititems(lambda _, item: names.append(item.name) if isinstance(item, h5py.Dataset) else None)
    return names


def _metadata(h5py: Any, dataset: Any) -> Metadata:
    attributes = {name: dataset.attrs[name] for name in dataset.attrs if name not in _LINKING}
    options = {name: getattr(dataset, name) for name in _FILTERS}
    if dataset.compression not in (None, "gzip", "lzf"):
        options |= {"compression": "gzip", "compression_opts": None}
    return Metadata(
        fill=dataset.fillvalue if dataset.dtype.kind in "biuf" and dataset.fillvalue else None,
        attributes={name: item for name, item in attributes.items() if not isinstance(item, h5py.Reference)},
        storage={"hdf5": options, "dataset": dataset.name, "chunks": (dataset.shape, dataset.chunks, None)},
    )


def _check_destination(h5py: Any, path: Path, file: Any, inner: str) -> None:
    if isinstance(file.get(inner), h5py.Group):
        raise UsageError(f"Cannot write {path}: it is a group. Name a dataset inside it.")
    parts = inner.split("/")
    for above in ("/".join(parts[:count]) for count in range(1, len(parts))):
        if isinstance(file.get(above, getlink=True), h5py.ExternalLink):
            raise UsageError(f"Cannot write {path}: {above} is a link to another file. Name that file.")
        if isinstance(file.get(above), h5py.Dataset):
            raise UsageError(f"Cannot write {path}: {above} is a dataset, and not a group. Choose another name.")


def _add(file: Any, inner: str, header: ArrayHeader, stored: np.ndarray) -> None:
    metadata = header.metadata
    options = dict(metadata.storage.get("hdf5", {"compression": "gzip", "compression_opts": 1})) if header.shape else {}
    shape, chunks, _ = metadata.storage.get("chunks", ((), None, None))
    if chunks and shape == header.shape:
        options["chunks"] = tuple(map(min, chunks, shape))
    if file.get(inner, getlink=True) is not None:
        del file[inner]
    dataset = file.create_dataset(inner, header.shape, header.dtype, fillvalue=metadata.fill, **options)
    for key in views.blocks(dataset):
        dataset[key] = views.read_block(stored, key)
    for dim, name in zip(dataset.dims, header.axes, strict=True):
        if name:
            dim.label = name
    for name, value in metadata.attributes.items():
        try:
            dataset.attrs[name] = value
        except (TypeError, ValueError):  # HDF5 has no nested values.
            dataset.attrs[name] = json.dumps(as_json(value))


def _version(place: Path) -> tuple[int, ...] | None:
    if not place.exists():
        return None
    status = place.stat()
    return status.st_ino, status.st_mtime_ns, status.st_size
