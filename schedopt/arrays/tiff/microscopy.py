"""The descriptions in which ImageJ and OME-TIFF keep their axes, spacing and channels."""

import json
import math
import re
import uuid
from dataclasses import replace
from typing import Any
from xml.etree import ElementTree

import tifffile

from schedopt.arrays.metadata import UNIT_SYMBOLS, ArrayHeader, Metadata, Spacing, as_json, unit_named

# For each axis, the attribute of OME's Pixels that holds its spacing, and the unit if none is stated.
_OME_SPACING = {**{axis: (f"PhysicalSize{axis.upper()}", "µm") for axis in "xyz"}, "t": ("TimeIncrement", "s")}
_IMAGEJ_COUNTS = ("images", "channels", "slices", "frames", "spacing", "finterval", "axes", "order")
_IMAGEJ_LASTING = ("ImageJ", "Info", "mode", "loop", "fps", "unit", "yunit", "zunit", "tunit")


def with_ome(metadata: Metadata, file: Any, series: Any) -> Metadata:
    try:
        images = ElementTree.fromstring(file.ome_metadata).findall("{*}Image")
    except ElementTree.ParseError:
        return metadata
    image = images[min(file.series.index(series), len(images) - 1)] if images else None
    if image is None or (pixels := image.find("{*}Pixels")) is None:
        return metadata
    spacing = {
        axis: Spacing(float(pixels.attrib[name]), unit_named(pixels.get(f"{name}Unit", unit)))
        for axis, (name, unit) in _OME_SPACING.items()
        if float(pixels.get(name, 0)) > 0
    }
    names = tuple(channel.get("Name", "") for channel in pixels.findall("{*}Channel"))
    about = {"Name": image.get("Name"), "AcquisitionDate": image.findtext("{*}AcquisitionDate")}
    return replace(
        metadata,
        description=image.findtext("{*}Description") or "",
        spacing=spacing,
        channel_names=names if any(names) else (),
        storage={**metadata.storage, "ome": {name: text for name, text in about.items() if text}},
        extras={"ome": file.ome_metadata} if series.kind == "ome" and len(images) == 1 else {},
    )


def ome_description(header: ArrayHeader, letters: str, stored: tuple[int, ...]) -> bytes:
    """Returns the OME-XML of an array whose axes are in the file's order. `stored` is tifffile's stored shape.

    Raises tifffile.OmeXmlError if OME has no such axes or type.
    """
    metadata = header.metadata
    if "ome" in metadata.extras:
        return _in_one_file(metadata.extras["ome"], stored[0])
    about = dict(metadata.storage.get("ome", {})) | (
        {"Description": metadata.description} if metadata.description else {}
    )
    for axis, (name, _) in _OME_SPACING.items():
        spacing = metadata.spacing.get(axis)
        if spacing and (spacing.unit or spacing.step != 1):
            unit = spacing.unit or ("s" if axis == "t" else "reference frame")
            about |= {name: spacing.step, f"{name}Unit": UNIT_SYMBOLS.get(unit, unit)}
    if len(metadata.channel_names) == header.extent("c"):
        about["Channel"] = [{"Name": name} if name else {} for name in metadata.channel_names]
    if metadata.attributes:
        notes = as_json(dict(metadata.attributes)).items()
        about["MapAnnotation"] = {name: item if isinstance(item, str) else json.dumps(item) for name, item in notes}
    xml = tifffile.OmeXml(UUID=str(uuid.uuid4()))
    xml.addimage(header.dtype, header.shape, stored, axes=letters, **about)  # type: ignore[arg-type]
    return xml.tostring(declaration=True).encode()


def _in_one_file(text: str, planes: int) -> bytes:
    """Returns an input's whole XML, changed only to say that its planes now follow each other in a new file."""
    root = ElementTree.fromstring(text)
    namespace, pixels = root.tag.removesuffix("OME"), root.findall("{*}Image/{*}Pixels")[0]
    places = pixels.findall("{*}TiffData")
    at = list(pixels).index(places[0]) if places else len(pixels.findall("{*}Channel"))
    for place in places:
        pixels.remove(place)
    pixels.insert(at, ElementTree.Element(f"{namespace}TiffData", IFD="0", PlaneCount=str(planes)))
    for name in ("BigEndian", "SignificantBits"):
        pixels.attrib.pop(name, None)
    root.set("UUID", uuid.uuid4().urn)
    for element in root.iter():  # Readers look for the name OME with no prefix.
        element.tag = element.tag.removeprefix(namespace)
    root.set("xmlns", namespace.strip("{}"))
    return ElementTree.tostring(root, "utf-8", xml_declaration=True)


def with_imagej(metadata: Metadata, file: Any) -> Metadata:
    about = file.imagej_metadata or {}
    unit = str(about.get("unit", ""))
    steps = {
        "z": (about.get("spacing"), about.get("zunit", unit)),
        "t": (about.get("finterval"), about.get("tunit", "s")),
    }
    if unit:
        x, y, _ = metadata.resolution or (1, 1, "")
        steps |= {"x": (1 / x, unit), "y": (1 / y, about.get("yunit", unit))}
    return replace(
        metadata,
        resolution=None if unit else metadata.resolution,
        spacing={axis: Spacing(float(step), unit_named(str(name))) for axis, (step, name) in steps.items() if step},
        storage={**metadata.storage, "imagej": {name: about[name] for name in _IMAGEJ_LASTING if name in about}},
        extras={"imagej": {name: item for name, item in about.items() if name not in _IMAGEJ_COUNTS}},
    )


def imagej_arguments(header: ArrayHeader, letters: str) -> dict[str, Any] | None:
    """Returns the arguments of TiffWriter.write for ImageJ's format, or None if that cannot hold the array."""
    metadata, bands = header.metadata, header.extent("s")
    letters = letters.replace("Q", "Z")
    has_type = header.dtype.char in "BHhf" if bands == 1 else header.dtype.char == "B" and bands in (3, 4)
    if not has_type or not re.fullmatch("T?Z?C?YXS?", letters):
        return None
    about = {**metadata.storage["imagej"], **metadata.extras.get("imagej", {}), "axes": letters}
    about |= {
        name: metadata.spacing[axis].step
        for axis, name in (("z", "spacing"), ("t", "finterval"))
        if axis in metadata.spacing
    }
    arguments: dict[str, Any] = {"metadata": about, "truncate": False}
    if "x" in metadata.spacing and "y" in metadata.spacing:
        arguments |= {"resolution": [1 / metadata.spacing[axis].step for axis in "xy"], "resolutionunit": "none"}
    else:
        about.pop("unit", None)
    for name, value in about.items():
        if isinstance(value, str) and name.islower():  # ImageJ's own way to write such letters as µ.
            about[name] = re.sub(r"[^\0-\x7f]", lambda found: f"\\u{ord(found[0]):04X}", value)
    if metadata.palette is not None and metadata.palette.shape == (3, 256):
        arguments["colormap"] = metadata.palette
    arguments["truncate"] = math.prod(header.shape) * header.dtype.itemsize >= 2**32 - 2**25
    return arguments
