"""Moves EXIF between files, by Pillow. tifffile and libvips each handle only a part of it."""

import os
import re
import struct
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

from PIL.ExifTags import IFD, Base
from PIL.Image import Exif
from PIL.TiffImagePlugin import ImageFileDirectory_v2

from schedopt.arrays.metadata import Resolution

RESOLUTION_UNITS = {1: "none", 2: "inch", 3: "centimeter"}
# The tags of the first directory that are about the picture, and not about how it is stored.
TEXT_TAGS = (Base.Make, Base.Model, Base.DateTime, Base.Artist, Base.Copyright, Base.DocumentName, Base.HostComputer)
DIRECTORIES = (IFD.Exif, IFD.GPSInfo)
# These stop being true once the pixels have been turned, resized or moved within the file.
_STALE = (Base.ExifImageWidth, Base.ExifImageHeight, IFD.Interop)
_XMP_ORIENTATION = re.compile(rb'tiff:Orientation="\d"|<tiff:Orientation>\d</tiff:Orientation>')


def parsed(data: bytes | None) -> Exif:
    """Returns the tags. Damaged EXIF is common, and is no reason to refuse the pixels."""
    tags = Exif()
    with warnings.catch_warnings(action="ignore"), suppress(SyntaxError, struct.error):
        tags.load(data or b"")
    return tags


def portable(tags: Exif) -> bytes | None:
    """Returns the EXIF that holds for any copy of the picture. The orientation and the thumbnail are left out."""
    kept = Exif()
    with warnings.catch_warnings(action="ignore"):
        kept.update({tag: tags[tag] for tag in TEXT_TAGS if isinstance(tags.get(tag), str)})
        for directory in (directory for directory in DIRECTORIES if directory in tags):
            found = tags.get_ifd(directory).items()
            if entries := {tag: value for tag, value in found if tag not in _STALE and _fits(directory, tag, value)}:
                kept[directory] = entries
        return kept.tobytes() if kept else None


def resolution(tags: Exif) -> Resolution | None:
    with suppress(KeyError, TypeError, ValueError):
        x, y = float(tags[Base.XResolution]), float(tags[Base.YResolution])
        unit = RESOLUTION_UNITS[tags.get(Base.ResolutionUnit, 2)]
        return Resolution(x, y, unit) if x > 0 and y > 0 else None
    return None


def upright_xmp(xmp: bytes | str | None) -> bytes | None:
    return _XMP_ORIENTATION.sub(b"", xmp.encode() if isinstance(xmp, str) else bytes(xmp)) if xmp else None


def read_from_tiff(place: Path, offset: int, byteorder: str, *, is_big: bool) -> bytes | None:
    tags = Exif()
    tags.endian, tags.bigtiff = byteorder, is_big
    with place.open("rb") as file, warnings.catch_warnings(action="ignore"):
        tags.load_from_fp(file, offset)
        return portable(tags)


def append_to_tiff(place: Path, tags: Exif) -> dict[int, int]:
    """Adds the EXIF and GPS directories to the end of a TIFF, and returns where each one starts."""
    offsets: dict[int, int] = {}
    with place.open("r+b") as file:
        start = file.read(16)
        for directory in (directory for directory in DIRECTORIES if directory in tags):
            entries = ImageFileDirectory_v2(start if b"+" in start[2:4] else start[:8], group=directory)
            entries.update(tags.get_ifd(directory))
            file.write(b"\0" * (file.seek(0, os.SEEK_END) % 2))
            offsets[directory] = file.tell()
            file.write(entries.tobytes(file.tell()))
    return offsets


def _fits(directory: int, tag: int, value: Any) -> bool:
    """Returns whether a value can be written again. Some cameras give a tag a value that its type cannot hold."""
    entries = ImageFileDirectory_v2(group=directory)
    try:
        entries[tag] = value
        entries.tobytes()
    except (TypeError, ValueError, AttributeError, ArithmeticError, struct.error):
        return False
    return True
