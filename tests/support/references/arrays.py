"""Pixel formats and edges.

A pipeline sees its input's edges repeated without end. The references pad by more than they reach, and crop.
"""

import numpy as np

MARGIN = 32


def unit(pixels):
    return pixels / np.iinfo(pixels.dtype).max


def rounded(values, dtype):
    return np.floor(np.clip(values, 0, 1) * np.iinfo(dtype).max + 0.5).astype(dtype)


def pad(image, margin=MARGIN, mode="edge"):
    return np.pad(image, [(0, 0)] * (image.ndim - 2) + [(margin, margin)] * 2, mode)


def crop(image, margin=MARGIN):
    return image[..., margin:-margin, margin:-margin]


def shifted(image, dx, dy):
    """Holds at (x, y) what `image` holds at (x + dx, y + dy)."""
    return np.roll(image, (-dy, -dx), axis=(-2, -1))


def luma(image):
    return image[0] if len(image) == 1 else np.tensordot([0.299, 0.587, 0.114], image, 1)
