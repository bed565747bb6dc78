"""Pictures that are decoded or encoded strip by strip, by libvips: JPEG, PNG and AVIF, of any size and depth.

They cannot be read by regions, so the first read decodes the whole picture into a mapped temporary file.
"""

import io
import logging
import re
import struct
import warnings
import zlib
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
from PIL.ExifTags import Base
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile

from schedopt.arrays import exif, views
from schedopt.arrays.file_array import FileArray, Once
from schedopt.arrays.metadata import Metadata
from schedopt.arrays.small_pictures import LOSSY_QUALITY, PNG_XMP, dpi_of, picture_array, png_texts
from schedopt.errors import SchedoptWarning
from schedopt.streaming.storage import temporary_array, whole

# libjpeg only warns when it pads a picture with grey, so its warnings are errors. These ones lose no pixel.
_HARMLESS = re.compile(
    r"Invalid SOS parameters|unknown JFIF revision|extraneous bytes before marker 0x(?:[cef].|d[ab])"
)
_BLOBS = {"icc_profile": "icc-profile-data", "exif": "exif-data", "xmp": "xmp-data"}
_MILLIMETERS = 25.4
_USUAL_DPI = (72, 72)  # what EXIF takes a picture to have if it says nothing


_remarks: deque[str] = deque(maxlen=8)


def _keep_remark(record: logging.LogRecord) -> bool:
    """libvips logs libpng's reason for an error, and does not raise it. Its other remarks are of no use here."""
    if record.levelno >= logging.WARNING and "error in tile" not in record.getMessage():
        _remarks.append(record.getMessage().removeprefix("VIPS: "))
    return False


@contextmanager
def _with_reason() -> Iterator[None]:
    _remarks.clear()
    libvips().vips_lib.vips_error_clear()  # It keeps what it has said of earlier files.
    try:
        yield
    except libvips().Error as error:
        if _remarks and (not error.detail or "libpng" in error.detail):
            error.detail = _remarks.pop()
        raise


@cache
def libvips() -> Any:
    """Returns pyvips, which is imported only when it is needed."""
    logging.getLogger("pyvips").addFilter(_keep_remark)
    import pyvips

    pyvips.cache_set_max(0)  # Its cache would keep files open and mapped.
    return pyvips


def open_large_picture(path: Path, place: Path) -> FileArray | None:
    """Returns None for another format, and for an animation."""
    try:
        picture = _load(place, "error")
    except libvips().Error as error:
        if "not in a known format" in error.detail:
            return None
        raise
    loader = picture.get("vips-loader").partition("load")[0]
    if loader in ("jpeg", "png"):
        # libvips does not tell an animated PNG from a still one, nor its own default resolution from a stated one.
        with (
            warnings.catch_warnings(action="ignore"),
            (JpegImageFile if loader == "jpeg" else PngImageFile)(place) as header,
        ):
            info, frames = header.info, getattr(header, "n_frames", 1)
        if loader == "jpeg" and not info.get("jfif_unit"):
            info.pop("dpi", None)  # Pillow says 72 where EXIF says nothing.
    else:
        info, frames = {}, picture.get_n_pages()
        if loader == "heif":  # It has been turned already.
            info = {ours: picture.get(theirs) for ours, theirs in _BLOBS.items() if picture.get_typeof(theirs)}
            info["exif"] = exif.portable(exif.parsed(info.get("exif")))
    if loader not in ("jpeg", "png", "heif") or frames > 1:
        return None
    dtype = np.uint16 if picture.format == "ushort" else np.uint8
    stored = temporary_array((picture.height, picture.width, picture.bands), dtype)

    def decode() -> None:
        try:
            _decode(_load(place, "warning" if loader == "jpeg" else "error"), stored)
        except libvips().Error as error:
            if not _HARMLESS.search(error.detail):
                raise
            _decode(_load(place, "error"), stored)
            # libjpeg words only its first warning, but counts them all.
            if any(re.match(r"read gave (?!1 )|too many warnings", remark) for remark in _remarks):
                raise ValueError("libjpeg finds corrupt data among its pixels") from None

    array = picture_array(path, stored, info, is_ink=picture.interpretation == "cmyk")
    return replace(array, decode=Once(decode))


def save_large_picture(path: Path, place: Path, suffix: str, samples: np.ndarray, metadata: Metadata) -> None:
    """Writes dense H x W x S samples of 8 or 16 bits as a JPEG or a PNG."""
    vips, (height, width, bands), is_deep = libvips(), samples.shape, samples.itemsize == 2
    picture = vips.Image.new_from_memory(samples.data, width, height, bands, "ushort" if is_deep else "uchar")
    dpi, tags = dpi_of(metadata), exif.parsed(metadata.exif)
    across, down = (value / _MILLIMETERS for value in dpi or _USUAL_DPI)
    kind = (("b-w", "srgb"), ("grey16", "rgb16"))[is_deep][bands > 2]
    picture = picture.copy(interpretation=kind, xres=across, yres=down)
    options: dict[str, Any] = {"Q": LOSSY_QUALITY, "subsample_mode": "on"} if suffix != ".png" else {}
    if suffix == ".png":
        xmp = {PNG_XMP: metadata.xmp.decode(errors="replace")} if metadata.xmp else {}
        for number, (key, text) in enumerate((png_texts(metadata) | xmp).items()):
            picture.set_type(vips.GValue.gstr_type, f"png-comment-{number}-{key}", text)
    elif metadata.description:
        tags[Base.ImageDescription] = metadata.description.encode()
    if tags:  # libvips writes only the tags that it has parsed itself.
        PIL.Image.new("L", (1, 1)).save(carrier := io.BytesIO(), "JPEG", exif=tags)
        parsed = vips.Image.new_from_buffer(carrier.getvalue(), "")
        for name in (name for name in parsed.get_fields() if name.startswith("exif-")):
            picture.set_type(parsed.get_typeof(name), name, parsed.get(name))
    for name, blob in (("icc-profile-data", metadata.profile), ("xmp-data", metadata.xmp)):
        if blob:
            picture.set_type(vips.GValue.blob_type, name, blob)
    has_exif = bool(tags or (dpi and suffix != ".png"))
    picture.set_progress(True)
    picture.signal_connect("eval", lambda *_: whole(samples).release(samples))
    _encode(picture, place, suffix, options | {"keep": "icc|xmp|other|exif" if has_exif else "icc|xmp|other"})
    if suffix == ".png" and not dpi:
        _unset_resolution(place)
    if metadata.profile and not _load(place, "error").get_typeof("icc-profile-data"):
        warnings.warn(f"{path} loses its colour profile, which does not suit its pixels.", SchedoptWarning, 2)


@_with_reason()
def _load(place: Path, fail_on: str) -> Any:
    source = libvips().Source.new_from_file(str(place))  # A file name could be taken to end in options.
    return libvips().Image.new_from_source(source, "", access="sequential", fail_on=fail_on)


@_with_reason()
def _decode(picture: Any, stored: np.ndarray) -> None:
    region = libvips().Region.new(picture)
    for key in views.blocks(stored, uncut=(1, 2)):
        rows = region.fetch(0, key[0].start, picture.width, key[0].stop - key[0].start)
        views.write_block(stored, key, np.frombuffer(rows, stored.dtype).reshape(-1, *stored.shape[1:]))


def _encode(picture: Any, place: Path, suffix: str, options: dict[str, Any]) -> None:
    """Encodes on another thread, so that an interrupt is neither put off nor lost in one of libvips's callbacks."""
    with ThreadPoolExecutor(1) as helper:
        try:
            helper.submit(picture.pngsave if suffix == ".png" else picture.jpegsave, str(place), **options).result()
        except BaseException as error:
            picture.set_kill(True)
            if "write error" in getattr(error, "detail", ""):
                raise OSError("not all of it could be written, so the disk may be full") from error
            raise


def _unset_resolution(place: Path) -> None:
    """libvips gives every PNG a resolution. This changes it to say only that the pixels are square."""
    stated = b"pHYs" + struct.pack(">IIB", *[round(_USUAL_DPI[0] / _MILLIMETERS * 1000)] * 2, 1)
    square = b"pHYs" + struct.pack(">IIB", 1, 1, 0)
    if place.is_file():
        with place.open("r+b") as file:
            if (at := file.read(views.BLOCK_BYTES).find(stated)) >= 0:
                file.seek(at)
                file.write(square + struct.pack(">I", zlib.crc32(square)))
