"""Pictures that are decoded or encoded whole, in memory, by imageio.

Its Pillow plugin would cut deep colour to 8 bits, so JPEG 2000, JPEG XL and Netpbm go to libraries that do not.
"""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import imagecodecs
import imageio.v3 as iio
import netpbmfile
import numpy as np
import PIL.Image
from PIL.ExifTags import Base
from PIL.PngImagePlugin import PngInfo

from schedopt.arrays import exif, views
from schedopt.arrays.colours import to_depth
from schedopt.arrays.file_array import FileArray, Once
from schedopt.arrays.metadata import Metadata, Resolution
from schedopt.errors import SchedoptWarning, UsageError
from schedopt.streaming.storage import temporary_array

LOSSY_QUALITY = 95
PNG_XMP = "XML:com.adobe.xmp"
_INCHES = {"inch": 1, "centimeter": 2.54}


def open_small_picture(path: Path, place: Path) -> FileArray | None:
    """Returns None if no library knows the format. The frames of an animation lie along the axis t."""
    with place.open("rb") as file:
        start = file.read(64)
    if imagecodecs.jpegxl_check(start):
        return picture_array(path, imagecodecs.jpegxl_decode(place.read_bytes(), 0), {})
    try:
        with warnings.catch_warnings(action="ignore"), PIL.Image.open(place) as picture:
            kind, mode, frames = picture.format, _plain_mode(picture), getattr(picture, "n_frames", 1)
            info = {key: item for key, item in picture.info.items() if key != "icc_profile" or picture.mode != "CMYK"}
            is_cut = kind == "SGI" and (picture.tile[0][0] == "SGI16" or picture.tile[0][3][-1] == 2)  # type: ignore[index]
    except PIL.UnidentifiedImageError:
        return None
    except PIL.Image.DecompressionBombError as error:
        most = 2 * (PIL.Image.MAX_IMAGE_PIXELS or 0)
        raise UsageError(f"Cannot read {path}: it has more than {most:,} pixels. Save it as TIFF or PNG.") from error
    if is_cut:
        message = f"{path} has more than 8 bits a channel, and only 8 can be read. Convert it to PNG or TIFF first."
        warnings.warn(message, SchedoptWarning, 2)
    if kind == "JPEG2000":
        return picture_array(path, imagecodecs.jpeg2k_decode(place.read_bytes()), info)
    if kind == "PPM" and mode in ("RGB", "I"):
        with netpbmfile.NetpbmFile(place) as netpbm:
            depth = np.dtype(np.uint8 if netpbm.maxval < 256 else np.uint16)
            return picture_array(path, to_depth(netpbm.asarray() / np.float32(netpbm.maxval), depth), info)
    first = _frame(place, mode)
    if frames == 1 or kind not in ("GIF", "PNG", "WEBP", "AVIF"):  # Other formats keep previews or layers there.
        return picture_array(path, first, info)
    stored = temporary_array((frames, *first.shape), first.dtype)

    def decode() -> None:
        options: dict[str, Any] = {"mode": mode}
        with iio.imopen(place, "r", plugin="pillow") as reader:
            for index in range(frames):
                key = (slice(index, index + 1), *(slice(0, extent) for extent in first.shape))
                views.write_block(stored, key, reader.read(index=index, **options)[None])

    return replace(picture_array(path, stored, info, ("t",)), decode=Once(decode))


def picture_array(
    path: Path, samples: np.ndarray, info: Mapping[Any, Any], leading: tuple[str, ...] = (), *, is_ink: bool = False
) -> FileArray:
    """Returns the upright array of H x W or H x W x S samples, with the metadata in Pillow's `info`."""
    y = len(leading)
    bands = samples.shape[y + 2] if samples.ndim > y + 2 else 1
    tags = exif.parsed(info.get("exif"))
    orientation = tags.get(Base.Orientation)
    resolution = (
        Resolution(float(dpi[0]), float(dpi[1])) if min(dpi := info.get("dpi", [0])) > 0 else exif.resolution(tags)
    )
    texts = {key: item for key, item in info.items() if isinstance(item, str) and not key.startswith(("XML:", "Raw "))}
    description = texts.pop("Description", "") or tags.get(Base.ImageDescription) or info.get("comment", "")
    metadata = Metadata(
        is_photograph=not leading and bands <= 4 and samples.dtype.name in ("bool", "uint8", "uint16"),
        colours="cmyk" if is_ink else "rgb" if bands > 2 else "grey",
        alpha=bands - 1 if bands in (2, 4) and not is_ink else None,
        profile=info.get("icc_profile") or None,
        exif=exif.portable(tags),
        xmp=exif.upright_xmp(info.get("xmp") or info.get(PNG_XMP)),
        description=description.decode(errors="replace") if isinstance(description, bytes) else str(description),
        resolution=resolution.turned() if resolution and views.is_on_its_side(orientation) else resolution,
        storage={"png": texts},
    )
    data = views.rearranged(views.upright(samples, orientation, y, y + 1), range(y + 2 + (bands > 1)))
    return FileArray(path, data, (*leading, "y", "x", "s")[: data.ndim], metadata)


def save_small_picture(place: Path, suffix: str, samples: np.ndarray, metadata: Metadata) -> None:
    """Writes H x W x S samples of 8 bits, or grey ones of 1 or 16."""
    tags, texts = exif.parsed(metadata.exif), PngInfo()
    options: dict[str, Any] = {"icc_profile": metadata.profile, "quality": LOSSY_QUALITY, "pnginfo": texts}
    if suffix == ".png":
        for key, text in png_texts(metadata).items():
            texts.add_text(key, text)
        if metadata.xmp:
            texts.add_itxt(PNG_XMP, metadata.xmp)
    elif metadata.description:
        tags[Base.ImageDescription] = metadata.description.encode()
    if dpi := dpi_of(metadata):
        options["dpi"] = dpi
        if tags or suffix == ".webp":
            tags.update({Base.XResolution: dpi[0], Base.YResolution: dpi[1], Base.ResolutionUnit: 2})
    elif suffix == ".bmp":
        options["dpi"] = (0, 0)  # Pillow would write 96.
    options |= {name: value for name, value in [("exif", tags and tags.tobytes()), ("xmp", metadata.xmp)] if value}
    pixels = samples[..., 0] if samples.shape[2] == 1 else samples
    with place.open("wb") as file, iio.imopen(file, "w", plugin="pillow", extension=suffix) as writer:
        writer.write(pixels, **options | {"is_batch": False})


def png_texts(metadata: Metadata) -> dict[str, str]:
    return {
        **metadata.storage.get("png", {}),
        **({"Description": metadata.description} if metadata.description else {}),
    }


def dpi_of(metadata: Metadata) -> tuple[float, float] | None:
    if metadata.resolution is None or metadata.resolution.unit not in _INCHES:
        return None
    x, y, unit = metadata.resolution
    return x * _INCHES[unit], y * _INCHES[unit]


def _frame(place: Path, mode: str) -> np.ndarray:
    with warnings.catch_warnings(action="ignore"), place.open("rb") as file:
        return iio.imread(file, index=0, plugin="pillow", mode=None if mode.startswith(("I", "F")) else mode)


def _plain_mode(picture: PIL.Image.Image) -> str:
    """Returns the Pillow mode in which a picture is numbers, grey or RGB, with its alpha."""
    if picture.mode.startswith(("I", "F")):
        return picture.mode
    return ("L" if picture.mode in ("1", "L", "LA") else "RGB") + "A" * picture.has_transparency_data
