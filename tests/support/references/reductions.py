"""References for the pipelines with histograms, scans and searches."""

import itertools

import numpy as np
from scipy import ndimage, signal

from .arrays import crop, pad, rounded, shifted, unit


def bilateral_grid(inputs):
    image = pad(inputs["input"].astype(float))
    position = np.stack([image / 16, *np.indices(image.shape) / 8])
    nearest = tuple(np.floor(position + 0.5).astype(int))
    sliced = []
    for counted in (image, 1):
        grid = np.zeros((17, image.shape[0] // 8 + 2, image.shape[1] // 8 + 2))
        np.add.at(grid, nearest, counted)
        for axis in range(3):
            grid = ndimage.correlate1d(grid, [1, 4, 6, 4, 1], axis, mode="constant")
        sliced.append(ndimage.map_coordinates(grid, crop(position), order=1))
    return [rounded(sliced[0] / sliced[1] / 255, np.uint8)]


def histogram_equalize(inputs):
    image = inputs["input"].astype(int)
    luma = np.tensordot([77, 150, 29], image, 1) // 256
    rank = np.searchsorted(np.sort(luma, axis=None), luma, side="right") * 255 // luma.size
    return [np.clip(image + rank - luma, 0, 255).astype(np.uint8)]


def recursive_blur(inputs, decay=0.75):
    image = unit(inputs["input"])
    for axis in (1, 1, 2, 2):
        scanned, _ = signal.lfilter([1 - decay], [1, -decay], image, axis, zi=decay * image.take([0], axis))
        image = np.flip(scanned, axis)
    return [rounded(image, np.uint8)]


def burst_merge(inputs):
    first, *others = pad(inputs["burst"].astype(int))
    weighted, weights = 384 * first, 384
    for frame in others:
        moved = np.stack([shifted(frame, dx, dy) for dy, dx in itertools.product(range(-2, 3), repeat=2)])
        aligned = np.empty_like(first)
        for top, left in itertools.product(*(range(0, extent, 16) for extent in first.shape)):
            tile = np.s_[..., top : top + 16, left : left + 16]
            aligned[tile] = moved[tile][abs(moved[tile] - first[tile]).sum((1, 2)).argmin()]
        weight = np.maximum(384 - ndimage.correlate(abs(aligned - first), np.ones((3, 3))), 0)
        weighted, weights = weighted + weight * aligned, weights + weight
    return [crop((weighted + weights // 2) // weights).astype(np.uint8)]


def fir_filter(inputs):
    response = signal.lfilter(inputs["taps"].astype(float), 1, inputs["input"])
    return [np.clip(np.rint(response), -32768, 32767).astype(np.int16)]


def summed_area(inputs):
    return [inputs["input"].cumsum(0).cumsum(1).astype(np.uint32)]


REFERENCES = {
    each.__name__: each
    for each in (bilateral_grid, histogram_equalize, recursive_blur, burst_merge, fir_filter, summed_area)
}
