"""Reads the tags of a TIFF into Metadata, and gives them back as arguments for tifffile's writer."""

import contextlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from schedopt.arrays import exif
from schedopt.arrays.metadata import COLOUR_BANDS, ArrayHeader, Metadata, Resolution
from schedopt.arrays.tiff.microscopy import with_imagej, with_ome

_PHOTOMETRIC = {"inverted": 0, "grey": 1, "rgb": 2, "palette": 3, "cmyk": 5, "ycbcr": 6, "lab": 8}
_JPEG = (6, 7, 33007, 34892)  # the compressions whose decoder turns YCbCr into RGB
_PREMULTIPLIED, _ALPHA = 1, 2
_GEO_TYPES = {33550: "d", 33922: "d", 34264: "d", 34735: "H", 34736: "d", 34737: "s", 42112: "s", 50844: "d"}
_ORIENTATION, _XMP, _NO_DATA = 274, 700, 42113
# The descriptions of other kinds of file say how their pages are laid out, and would mislead a reader of the result.
_FREE_TEXT_KINDS = ("generic", "uniform", "shaped", "svs")


def metadata_of(place: Path, file: Any, series: Any, extents: Mapping[str, int]) -> Metadata:
    page, tags = series.keyframe, series.keyframe.tags
    colours = next((name for name, code in _PHOTOMETRIC.items() if code == page.photometric), "")
    colours = "rgb" if colours == "ycbcr" and page.compression in _JPEG else colours
    first_extra = page.samplesperpixel - len(page.extrasamples)
    alpha = next((at for at, kind in enumerate(page.extrasamples) if kind in (_PREMULTIPLIED, _ALPHA)), None)
    is_short = series.dtype.kind == "u" and isinstance(page.bitspersample, int) and page.bitspersample % 8
    texts = [text for text in (page.description, page.description1) if text != page.shaped_description]
    is_free_text = series.kind in _FREE_TEXT_KINDS and not file.is_ome and not file.is_imagej
    stated = (file.shaped_metadata[file.series.index(series)] if series.kind == "shaped" else None) or {}
    geo = {tag: tags[tag].value for tag in _GEO_TYPES if tag in tags}
    can_turn = not geo and "x" in extents and "y" in extents  # A map's position is that of the pixels as stored.
    metadata = Metadata(
        colours=colours if page.samplesperpixel >= COLOUR_BANDS.get(colours, 0) else "",
        alpha=None if alpha is None else first_extra + alpha,
        is_premultiplied=_PREMULTIPLIED in page.extrasamples,
        palette=page.colormap,
        bits=page.bitspersample if is_short else None,
        profile=tags.valueof("InterColorProfile"),
        exif=_exif(place, page),
        xmp=exif.upright_xmp(tags.valueof(_XMP)),
        description=next(filter(None, texts), "") if is_free_text else "",
        resolution=_resolution(page),
        geo=geo,
        fill=_no_data(tags.valueof(_NO_DATA), series.dtype),
        attributes={name: item for name, item in stated.items() if name not in ("shape", "axes", "truncated")},
        storage={
            "tiff": {
                "compression": page.compression,
                "predictor": page.predictor != 1,
                "tile": (page.tilelength, page.tilewidth) if page.is_tiled else None,
                "is_planar": page.planarconfig == 2,
                "orientation": page.tags.valueof(_ORIENTATION) if can_turn else None,
                "is_big": file.is_bigtiff,
            }
        },
    )
    if file.is_ome:
        return with_ome(metadata, file, series)
    if file.is_imagej:
        return with_imagej(metadata, file)
    is_one_picture = all(name in ("y", "x", "s") for name in extents) and not metadata.geo and metadata.fill is None
    has_plain_bands = page.samplesperpixel == COLOUR_BANDS.get(metadata.colours, -1) + (alpha is not None)
    has_plain_depth = series.dtype.kind in "bu" and page.bitspersample in (1, 2, 4, 8, 16)
    return replace(metadata, is_photograph=is_one_picture and has_plain_bands and has_plain_depth)


def tag_arguments(header: ArrayHeader, *, is_big: bool) -> dict[str, Any]:
    """Returns the arguments of TiffWriter.write that say what the samples mean."""
    metadata, bands = header.metadata, header.extent("s")
    colours = metadata.colours or ("rgb" if bands == 3 or (bands == 4 and header.dtype.kind == "u") else "grey")
    palette = (
        metadata.palette if colours == "palette" and bands == 1 and header.dtype.name in ("uint8", "uint16") else None
    )
    if bands < COLOUR_BANDS[colours] or (colours == "palette" and palette is None):
        colours = "grey"
    marks = {metadata.alpha: _PREMULTIPLIED if metadata.is_premultiplied else _ALPHA}
    tags = [(tag, _GEO_TYPES[tag], *_counted(value)) for tag, value in metadata.geo.items()]
    if metadata.fill is not None:
        tags.append((_NO_DATA, "s", 0, repr(np.asarray(metadata.fill).item())))
    if (orientation := metadata.storage.get("tiff", {}).get("orientation")) in range(2, 9):
        tags.append((_ORIENTATION, "H", 1, orientation))
    if metadata.xmp:
        tags.append((_XMP, "B", len(metadata.xmp), metadata.xmp))
    found = exif.parsed(metadata.exif)
    tags += [(int(tag), "s", 0, found[tag].encode("latin-1", "replace")) for tag in exif.TEXT_TAGS if tag in found]
    # These two get their true offsets once their directories have been added. tifffile takes them only by name.
    names = zip(exif.DIRECTORIES, ("ExifTag", "GPSTag"), strict=True)
    pointers = [(name, "Q" if is_big else "I", 1, 16) for directory, name in names if directory in found]
    arguments = {
        "photometric": _PHOTOMETRIC[colours],
        "extrasamples": [marks.get(band, 0) for band in range(COLOUR_BANDS[colours], bands)],
        "iccprofile": metadata.profile,
        "extratags": [(*tag, True) for tag in (*tags, *pointers)],
        "software": False,
    }
    if palette is not None:
        arguments["colormap"] = np.pad(palette, ((0, 0), (0, 256**header.dtype.itemsize - palette.shape[1])))
    if metadata.resolution:
        arguments |= {"resolution": metadata.resolution[:2], "resolutionunit": metadata.resolution.unit}
    return arguments


def _counted(value: Any) -> tuple[int, Any]:
    if isinstance(value, str | bytes):
        return 0, value.encode() if isinstance(value, str) else value
    return np.size(value), np.ravel(value).tolist()


def _exif(place: Path, page: Any) -> bytes | None:
    if not any(tag in page.tags for tag in (*exif.TEXT_TAGS, *exif.DIRECTORIES)):
        return None
    holder = place.with_name(page.parent.filename)  # The first page of a set may be in another file.
    return exif.read_from_tiff(holder, page.offset, page.parent.byteorder, is_big=page.parent.is_bigtiff)


def _resolution(page: Any) -> Resolution | None:
    ratios = [page.tags.valueof(name) for name in ("XResolution", "YResolution")]
    if not all(isinstance(ratio, tuple) and len(ratio) == 2 and min(ratio) > 0 for ratio in ratios):
        return None
    x, y = (count / length for count, length in ratios)
    found = Resolution(x, y, exif.RESOLUTION_UNITS.get(page.tags.valueof("ResolutionUnit", 2), "none"))
    return None if found == (1, 1, "none") else found


def _no_data(text: str | None, dtype: np.dtype) -> int | float | None:
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        value = float(text.replace(",", ".")) if text else None
        if value is not None and dtype.kind in "iu":
            return int(dtype.type(int(text if text and text.isdecimal() else value)))
        return value
    return None
