"""Turns the samples of a picture, as they are stored, into the grey or RGB that they show."""

from dataclasses import replace

import numpy as np
import PIL.Image

from schedopt.arrays.metadata import COLOUR_BANDS, Metadata

_PILLOW_MODES = {"lab": "LAB", "ycbcr": "YCbCr"}


def is_plain(metadata: Metadata) -> bool:
    """Returns whether the samples already are grey or RGB over the whole range of their type."""
    return metadata.colours in ("", "grey", "rgb") and not metadata.bits and not metadata.is_premultiplied


def as_seen(samples: np.ndarray, metadata: Metadata) -> np.ndarray:
    """Converts H x W x S samples, pixel by pixel. Alpha stays the last band."""
    if is_plain(metadata) and samples.dtype != bool:
        return samples
    count = COLOUR_BANDS.get(metadata.colours, samples.shape[2])
    if metadata.colours == "palette" and metadata.palette is not None:
        table = metadata.palette.T >> 8 if metadata.palette.max() > 255 else metadata.palette.T
        colours = table.astype(np.uint8)[samples[..., 0].astype(np.intp)]
        return np.dstack([colours, to_depth(_in_full(samples[..., count:], metadata.bits), colours.dtype)])
    samples = _in_full(samples, metadata.bits)
    colours, alpha = samples[..., :count], samples[..., count:]
    white = np.iinfo(samples.dtype).max if samples.dtype.kind in "iu" else 1
    if metadata.is_premultiplied and alpha.size:
        share = np.divide(colours, alpha[..., :1], out=np.zeros(colours.shape, np.float32), where=alpha[..., :1] > 0)
        colours = to_depth(share, samples.dtype)
    if metadata.colours == "inverted":
        colours = white - colours
    elif metadata.colours == "cmyk":
        light = 1 - colours / np.float32(white)
        colours = to_depth(light[..., :3] * light[..., 3:], samples.dtype)
    elif mode := _PILLOW_MODES.get(metadata.colours):
        high = colours >> 8 * (colours.itemsize - 1)
        picture = PIL.Image.frombytes(mode, colours.shape[1::-1], high.astype(np.uint8).tobytes())
        colours = to_depth(np.asarray(picture.convert("RGB")), samples.dtype)
    return np.dstack([colours, alpha])


def metadata_as_seen(metadata: Metadata) -> Metadata:
    """Returns the metadata of what `as_seen` returns."""
    if is_plain(metadata):
        return metadata
    colours = "grey" if metadata.colours in ("grey", "inverted") else "rgb"
    return replace(
        metadata,
        colours=colours,
        alpha=None if metadata.alpha is None else COLOUR_BANDS[colours],
        is_premultiplied=False,
        palette=None,
        bits=None,
        profile=None if metadata.colours in ("cmyk", "lab") else metadata.profile,
    )


def to_depth(samples: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Converts samples to another type, so that white stays white. For floats and booleans, white is 1."""
    dtype = np.dtype(dtype)
    if samples.dtype == dtype:
        return samples
    if (samples.dtype, dtype) == (np.uint8, np.uint16):
        return np.multiply(samples, 257, dtype=np.uint16)
    if (samples.dtype, dtype) == (np.uint16, np.uint8):
        return ((samples + np.uint32(128)) // 257).astype(np.uint8)
    white = np.iinfo(samples.dtype).max if samples.dtype.kind in "iu" else 1
    unit = np.clip(np.nan_to_num(samples.astype(np.float64) / white), 0, 1)
    if dtype.kind == "f":
        return unit.astype(dtype)
    return np.rint(unit * (1 if dtype.kind == "b" else np.iinfo(dtype).max)).astype(dtype)


def _in_full(samples: np.ndarray, bits: int | None) -> np.ndarray:
    """Stretches samples of a few bits over the range of their type."""
    if samples.dtype == bool:
        return samples * np.uint8(255)
    return to_depth(samples / np.float32(2**bits - 1), samples.dtype) if bits else samples
