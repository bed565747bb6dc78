"""Creates a Zarr array or an OME-Zarr image in a hidden folder, and moves it into place when it is whole."""

import asyncio
import math
import os
import secrets
import shutil
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import zarr
from zarr.core.sync import sync

from schedopt.arrays import views
from schedopt.arrays.failures import reading, writing
from schedopt.arrays.file_array import FileArray
from schedopt.arrays.metadata import ArrayHeader, as_json
from schedopt.arrays.zarr import ome
from schedopt.arrays.zarr.reader import XARRAY_NAMES, node_at
from schedopt.errors import UsageError

_CHUNK_BYTES = 1 << 20
_DOCUMENTS = ("zarr.json", ".zarray", ".zgroup", ".zattrs")


@contextmanager
def create_zarr(path: Path, place: Path, header: ArrayHeader, limit: int | None) -> Iterator[FileArray]:
    """The groups between the array and the nearest folder that exists are made with it."""
    real = Path(os.path.realpath(place))
    top = next(folder for folder in (real, *real.parents) if folder.parent.exists())
    is_image = place.name.lower().endswith(".ome.zarr")
    with reading(path):
        groups = _groups_above(path, top)
        _check_destination(path, real, top, groups, is_image=is_image)
    like = header.metadata.storage.get("zarr", {})
    version = groups[0][1].metadata.zarr_format if groups else like.get("format", 3)
    order = ome.image_order(path, header) if is_image else list(range(len(header.shape)))
    stored = header.transposed(order)
    partial, old = (top.with_name(f".{secrets.token_hex(8)}.{ending}") for ending in ("partial", "old"))
    try:
        with writing(path):
            inner = "/".join(real.relative_to(top).parts)
            array = _new_array(partial, inner, stored, version, limit, is_image=is_image)
            # What a killed process leaves has no metadata, so it cannot be taken for a result.
            withheld = {file: file.read_bytes() for name in _DOCUMENTS for file in partial.rglob(name)}
            for file in withheld:
                file.unlink()
        view = views.rearranged(array, [order.index(axis) for axis in range(len(order))])
        with FileArray(path, view, header.axes, header.metadata, read_only=False) as made:
            yield made
        with writing(path):
            for file, text in withheld.items():
                file.write_bytes(text)
            _move_into_place(partial, top, old, [folder for folder, group in groups if _is_consolidated(folder)])
    except BaseException:
        sync(_finish_writes())
        raise
    finally:
        for folder in (partial, old):
            if folder == partial or top.exists():
                shutil.rmtree(folder, ignore_errors=True)


async def _finish_writes() -> None:
    """zarr goes on writing other chunks after one has failed, and would make the folder again once it is removed."""
    await asyncio.gather(
        *(task for task in asyncio.all_tasks() if task is not asyncio.current_task()), return_exceptions=True
    )


def _groups_above(path: Path, place: Path) -> list[tuple[Path, Any]]:
    """Returns the groups that hold a place, from the nearest."""
    groups = []
    for folder in place.parents:
        if isinstance(node := node_at(folder), zarr.Array):
            raise UsageError(f"Cannot write {path}: it lies inside the array {folder}. Choose another place.")
        if node is None:
            break
        groups.append((folder, node))
    return groups


def _check_destination(path: Path, real: Path, top: Path, groups: list[Any], *, is_image: bool) -> None:
    if top != real and not groups and top.suffix.lower() != ".zarr":
        raise UsageError(f"Cannot write {path}: there is no folder {top}. Create it, or choose another.")
    if not real.exists() or (real.is_dir() and not any(real.iterdir())):
        return
    node = node_at(real)
    is_only_an_image = is_image and node is not None and ome.levels(node) and set(node.keys()) <= set(ome.levels(node))
    if not isinstance(node, zarr.Array) and not is_only_an_image:
        kind = "holds more than one OME-Zarr image" if is_image and node is not None else "is not a Zarr array"
        raise UsageError(f"Cannot write {path}: it exists and {kind}. Remove it, or choose another name.")
    if groups and len(levels := ome.levels(groups[0][1])) > 1 and real.name in levels:
        raise UsageError(f"Cannot write {path}: it is one level of an image, whose others would no longer match it.")


def _new_array(root: Path, inner: str, header: ArrayHeader, version: Any, limit: int | None, *, is_image: bool) -> Any:
    metadata, like = header.metadata, header.metadata.storage.get("zarr", {})
    names = ["c" if name == "s" and "c" not in header.axes else name for name in header.axes]
    attributes = as_json(dict(metadata.attributes))
    if is_image:
        names = [name or f"dim_{at}" for at, name in enumerate(names)]
        described = ome.image_attributes(header, names, version)
        zarr.create_group(root, path=inner or None, zarr_format=version, attributes=described)
        inner, attributes = f"{inner}/{ome.LEVEL}".lstrip("/"), {}
    shape, chunks, shards = metadata.storage.get("chunks", ((), None, None))
    if shape != header.shape or not chunks:
        chunks, shards = _even_chunks(header, limit), None
    options: dict[str, Any] = {"chunks": chunks, "attributes": attributes, "fill_value": metadata.fill}
    if metadata.fill is None and like.get("has_fill", version == 3 or is_image):
        options["fill_value"] = header.dtype.type(0)
    if like.get("format") == version:
        options["compressors"] = like["compressors"]
    if version == 3:
        options |= {"shards": shards, "dimension_names": [name or None for name in names] if any(names) else None}
    elif is_image:
        options["chunk_key_encoding"] = {"name": "v2", "separator": "/"}
    elif all(names):
        attributes[XARRAY_NAMES] = names
    return zarr.create_array(
        root, name=inner or None, shape=header.shape, dtype=header.dtype, zarr_format=version, **options
    )


def _even_chunks(header: ArrayHeader, limit: int | None) -> tuple[int, ...]:
    """Returns chunks that are small beside the memory limit, and about as long on every axis but time and channel."""
    chunks = [
        1 if name in ("t", "c") else 1 << (extent - 1).bit_length() if extent > 4 else extent
        for name, extent in zip(header.axes, header.shape, strict=True)
    ]
    while math.prod(chunks) * header.dtype.itemsize > max(256, min(_CHUNK_BYTES, (limit or math.inf) / 32)):
        chunks[chunks.index(max(chunks))] //= 2
    return tuple(map(min, chunks, header.shape))


def _is_consolidated(folder: Path) -> bool:
    return zarr.open_group(folder, mode="r").metadata.consolidated_metadata is not None


def _move_into_place(partial: Path, place: Path, old: Path, consolidated: list[Path]) -> None:
    """Swaps the folders, and lists the new one in the groups' consolidated metadata. A failure undoes both."""
    lists = [folder / name for folder in consolidated for name in ("zarr.json", ".zmetadata")]
    earlier = {file: file.read_bytes() for file in lists if file.exists()}
    try:
        if place.exists():
            place.rename(old)
        partial.rename(place)
        _hide(old)
        with warnings.catch_warnings(action="ignore"):  # zarr remarks that Zarr 3 does not specify this yet.
            for folder in consolidated:
                zarr.consolidate_metadata(folder)
    except BaseException:
        if not partial.exists():
            place.rename(partial)
        if old.exists():
            _hide(old, undo=True)
            old.rename(place)
        for file, text in earlier.items():
            if file.read_bytes() != text:
                file.write_bytes(text)
        raise


def _hide(folder: Path, *, undo: bool = False) -> None:
    """Keeps the array that is being replaced out of its group's list of members."""
    for name in _DOCUMENTS:
        before, after = (folder / name, folder / f"{name}.old")[:: -1 if undo else 1]
        if before.exists():
            before.rename(after)
