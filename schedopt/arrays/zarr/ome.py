"""The attributes that make a Zarr group an OME-Zarr image. Version 0.4 is for Zarr 2, and 0.5 for Zarr 3."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

from schedopt.arrays.file_array import FileArray
from schedopt.arrays.metadata import ArrayHeader, Spacing, as_json
from schedopt.errors import UsageError

LEVEL = "0"
_TYPES = {"t": "time", "c": "channel", "s": "channel", "z": "space", "y": "space", "x": "space"}
_ORDER = {"time": 0, "space": 2}  # A channel, or an axis of any other type, lies between these.
_OWN = ("ome", "multiscales", "omero")


def levels(node: Any) -> list[str]:
    """Returns the names of an image's arrays, from the largest. Any other node has none."""
    scales = _about(node).get("multiscales") if hasattr(node, "groups") else None
    return [item["path"] for item in scales[0]["datasets"]] if scales else []


def described(array: FileArray, group: Any, level: str) -> FileArray:
    """Returns one level of an image with the axes, spacing and channels that the group gives."""
    about = _about(group)
    scales = about["multiscales"][0]
    axes = [{"name": axis} if isinstance(axis, str) else axis for axis in scales.get("axes", "tczyx"[-array.ndim :])]
    steps, origins = [1.0] * array.ndim, [0.0] * array.ndim
    dataset = scales["datasets"][levels(group).index(level)]
    for change in (*dataset.get("coordinateTransformations", ()), *scales.get("coordinateTransformations", ())):
        for at in range(array.ndim):
            factor = change["scale"][at] if "scale" in change else 1
            shift = change["translation"][at] if "translation" in change else 0
            steps[at], origins[at] = steps[at] * factor, origins[at] * factor + shift
    spacings = [Spacing(step, axis.get("unit", ""), at) for axis, step, at in zip(axes, steps, origins, strict=True)]
    names = tuple(axis["name"] for axis in axes)
    labels = tuple(str(channel.get("label", "")) for channel in about.get("omero", {}).get("channels", ()))
    own = {"name": scales.get("name"), "types": {axis["name"]: axis["type"] for axis in axes if "type" in axis}}
    metadata = replace(
        array.metadata,
        spacing={name: spacing for name, spacing in zip(names, spacings, strict=True) if spacing != Spacing(1)},
        channel_names=labels if any(labels) else (),
        attributes={**{key: item for key, item in group.attrs.items() if key not in _OWN}, **array.metadata.attributes},
        storage={**array.metadata.storage, "ome_zarr": own, "omero": about.get("omero")},
        extras={"omero": about.get("omero")},
    )
    return replace(array, axes=names, metadata=metadata)


def image_order(path: Path, header: ArrayHeader) -> list[int]:
    """Returns the axes in the order that OME-Zarr demands. Refuses those that it does not allow."""
    kinds = _types(header)
    ranks = [_ORDER.get(kind, 1) for kind in kinds]
    if not (2 <= ranks.count(2) <= 3 and ranks.count(0) <= 1 and ranks.count(1) <= 1):
        raise UsageError(
            f"Cannot write {path}: an OME-Zarr image has two or three axes in space, and at most one for time and "
            f"one other, but these are {header.axes}. Name them, as in --axes tczyx, or leave .ome out of the name."
        )
    return sorted(range(len(ranks)), key=lambda at: (ranks[at], {"z": 0, "y": 1, "x": 2}.get(header.axes[at], 0)))


def image_attributes(header: ArrayHeader, names: list[str], version: int) -> dict[str, Any]:
    """Returns the attributes of an image with one level, whose axes are already in order and get these names."""
    metadata = header.metadata
    spacings = [metadata.spacing.get(name, Spacing(1.0)) for name in header.axes]
    axes = [
        {key: text for key, text in (("name", name), ("type", kind), ("unit", spacing.unit)) if text}
        for name, kind, spacing in zip(names, _types(header), spacings, strict=True)
    ]
    changes = [{"type": "scale", "scale": [spacing.step for spacing in spacings]}]
    if any(spacing.origin for spacing in spacings):
        changes.append({"type": "translation", "translation": [spacing.origin for spacing in spacings]})
    scales: dict[str, Any] = {"axes": axes, "datasets": [{"path": LEVEL, "coordinateTransformations": changes}]}
    if name := metadata.storage.get("ome_zarr", {}).get("name"):
        scales["name"] = name
    about: dict[str, Any] = {"multiscales": [scales]}
    if display := metadata.extras.get("omero") or _display(header):
        about["omero"] = display
    if version == 2:
        scales["version"] = "0.4"
    return as_json({**metadata.attributes, **(about if version == 2 else {"ome": {"version": "0.5", **about}})})


def _about(node: Any) -> dict[str, Any]:
    attributes = node.attrs.asdict()
    return attributes.get("ome", attributes)


def _types(header: ArrayHeader) -> list[str]:
    stated = header.metadata.storage.get("ome_zarr", {}).get("types", {})
    return [stated.get(name) or _TYPES.get(name, "") for name in header.axes]


def _display(header: ArrayHeader) -> dict[str, Any] | None:
    """Returns the channels' labels. The format wants a colour and a range beside each, so it gets the widest."""
    names = header.metadata.channel_names
    if len(names) != header.extent("c"):
        return None
    bits = 8 * header.dtype.itemsize - (header.dtype.kind == "i")
    high = 2**bits - 1 if header.dtype.kind in "iu" else 1
    low = -math.ceil(high + 1) if header.dtype.kind == "i" else 0
    plain = {"color": "FFFFFF", "window": {"min": low, "max": high, "start": low, "end": high}}
    earlier = (header.metadata.storage.get("omero") or {}).get("channels") or [{}] * len(names)
    return {"channels": [plain | channel | {"label": name} for name, channel in zip(names, earlier, strict=True)]}
