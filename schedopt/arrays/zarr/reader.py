"""Opens a Zarr array, or the full resolution of an OME-Zarr image."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import zarr
from zarr.errors import NodeNotFoundError

from schedopt.arrays.file_array import FileArray
from schedopt.arrays.metadata import Metadata
from schedopt.arrays.zarr import ome
from schedopt.errors import UsageError

XARRAY_NAMES = "_ARRAY_DIMENSIONS"  # the attribute in which Zarr 2 arrays name their axes


def node_at(place: Path) -> Any:
    """Returns the Zarr array or group in a folder, or None."""
    try:
        return zarr.open(place, mode="r", use_consolidated=False) if place.is_dir() else None
    except (NodeNotFoundError, FileNotFoundError):
        return None


def open_zarr(path: Path, place: Path) -> FileArray:
    node = node_at(place)
    if node is None:
        raise UsageError(f"Cannot read {path}: it is a directory, and not a Zarr array. Name a file inside it.")
    if isinstance(node, zarr.Array):
        above = node_at(place.parent)
        array = _opened(path, node)
        return (
            ome.described(array, above, place.name) if above is not None and place.name in ome.levels(above) else array
        )
    if levels := ome.levels(node):
        array = ome.described(_opened(path, node[levels[0]]), node, levels[0])
        return replace(array, is_partial=len(list(node.keys())) > 1)
    images = [name for name, group in node.groups() if ome.levels(group)]
    if len(images) == 1 and not list(node.array_keys()):  # as bioformats2raw saves one image
        return replace(open_zarr(path, place / images[0]), is_partial=True)
    names = ", ".join(str(path / name) for name in sorted(node.keys())[:8]) or "it has none"
    raise UsageError(f"Cannot read {path}: it is a Zarr group. Name one of its arrays: {names}.")


def _opened(path: Path, array: Any) -> FileArray:
    attributes, version = array.attrs.asdict(), array.metadata.zarr_format
    names = attributes.pop(XARRAY_NAMES, None) or getattr(array.metadata, "dimension_names", None) or [""] * array.ndim
    metadata = Metadata(
        # Every array has a fill value, so zero is not taken to mean that there is no data.
        fill=array.fill_value if array.dtype.kind in "biuf" and array.fill_value else None,
        attributes=attributes,
        storage={
            "zarr": {"format": version, "compressors": array.compressors, "has_fill": array.fill_value is not None},
            "chunks": (array.shape, array.chunks, array.shards),
        },
    )
    return FileArray(path, array, tuple(name or "" for name in names), metadata)
