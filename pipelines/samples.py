"""Turns a photograph (H x W x 3, uint8) into arrays that hl.Buffer takes as planar images."""

import numpy as np

from .example import Arrays


def planar(photo: np.ndarray) -> np.ndarray:
    # Always a copy: hl.Buffer refuses a read-only view.
    return photo.transpose(2, 0, 1).copy()


def photo_input(photo: np.ndarray) -> Arrays:
    return {"input": planar(photo)}


def grey(photo: np.ndarray) -> np.ndarray:
    """Returns the mean of the channels, as float32 from 0 to 1."""
    return np.ascontiguousarray(photo.mean(axis=2, dtype=np.float32) / np.float32(255))


def to_uint8(values: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(np.clip(np.rint(values), 0, 255), dtype=np.uint8)


def with_noise(values: np.ndarray, deviation: float, seed: int) -> np.ndarray:
    return to_uint8(values + deviation * np.random.default_rng(seed).standard_normal(values.shape, np.float32))


def random_weights(shape: tuple[int, ...], terms: int, seed: int) -> np.ndarray:
    """Returns float32 weights, scaled so that a weighted sum of `terms` values keeps their magnitude."""
    return np.random.default_rng(seed).standard_normal(shape, np.float32) * np.float32(terms**-0.5)


def feature_map(photo: np.ndarray, channels: int) -> np.ndarray:
    """Returns an H x W x `channels` float32 array, in which each channel is a different mix of the colours."""
    return (photo / np.float32(128) - 1) @ random_weights((3, channels), 3, seed=0)
