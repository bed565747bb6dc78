"""References for the pipelines made of stencils."""

import itertools
import math

import numpy as np
from scipy import ndimage

from .arrays import crop, luma, pad, rounded, shifted, unit


def gaussian(image, sigma):
    return ndimage.gaussian_filter(image, sigma, radius=math.ceil(3 * sigma))


def slopes(grey):
    return ndimage.sobel(grey, 1) / 8, ndimage.sobel(grey, 0) / 8


def structure_tensor(grey, window):
    slope = np.stack(slopes(grey), axis=-1)
    return ndimage.uniform_filter(slope[..., :, None] * slope[..., None, :], window, axes=(0, 1))


def three_outputs(inputs):
    filters = (ndimage.uniform_filter, ndimage.maximum_filter, ndimage.minimum_filter)
    return [apply(unit(inputs["input"]), (1, 3, 3), mode="nearest").astype(np.float32) for apply in filters]


def features(inputs):
    image = pad(unit(inputs["input"]))
    grey = luma(image)
    blobs = gaussian(grey, 1) - gaussian(gaussian(grey, 1), 1.25)
    variance = ndimage.uniform_filter(image**2, (1, 5, 5)) - ndimage.uniform_filter(image, (1, 5, 5)) ** 2
    corners = np.linalg.eigvalsh(structure_tensor(grey, 5))[..., 0]
    return [crop(found).astype(np.float32) for found in (np.hypot(*slopes(grey)), blobs, variance.sum(0), corners)]


def blur(inputs):
    kernel = np.outer([1, 4, 6, 4, 1], [1, 4, 6, 4, 1])[None]
    return [((ndimage.correlate(inputs["input"].astype(int), kernel, mode="nearest") + 128) // 256).astype(np.uint8)]


def unsharp(inputs, sigma=1.5, amount=1.0):
    image = pad(unit(inputs["input"]))
    return [rounded(crop(image + amount * (luma(image) - gaussian(luma(image), sigma))), inputs["input"].dtype)]


def harris(inputs, k=0.04, marked=False, threshold=1e-5):
    tensor = structure_tensor(luma(pad(unit(inputs["input"]))), 3)
    response = np.linalg.det(tensor) - k * np.trace(tensor, axis1=2, axis2=3) ** 2
    if not marked:
        return [crop(response).astype(np.float32)]
    corners = (response == ndimage.maximum_filter(response, 5)) & (response > threshold)
    dots, picture = crop(ndimage.maximum_filter(corners, 5)), inputs["input"].copy()
    picture[:, dots] = 0
    picture[0, dots] = np.iinfo(picture.dtype).max
    return [picture]


def nl_means(inputs, search_radius=2, patch_radius=2, strength=0.08):
    image = pad(unit(inputs["input"]))
    weighted = weights = 0
    for dx, dy in itertools.product(range(-search_radius, search_radius + 1), repeat=2):
        other = shifted(image, dx, dy)
        weight = np.exp(-ndimage.uniform_filter(((image - other) ** 2).mean(0), 2 * patch_radius + 1) / strength**2)
        weighted, weights = weighted + weight * other, weights + weight
    return [rounded(crop(weighted / weights), inputs["input"].dtype)]


def camera_pipe(inputs):
    raw = pad(inputs["raw"].astype(int), mode="reflect")
    sees = (np.indices(raw.shape) % 2).sum(0)
    brightest = np.max([shifted(raw, *step) for step in ((2, 0), (-2, 0), (0, 2), (0, -2))], axis=0)
    mosaic = np.clip((np.minimum(raw, brightest) - 64) * np.array([480, 260, 400])[sees] // 256, 0, 4095)
    left, right, above, below = (shifted(mosaic, *step) for step in ((-1, 0), (1, 0), (0, -1), (0, 1)))
    guess = np.where(abs(left - right) <= abs(above - below), left + right, above + below) // 2
    green = np.where(sees == 1, mosaic, guess)
    tent = np.outer([1, 2, 1], [1, 2, 1])
    red, blue = (green + ndimage.correlate((mosaic - green) * (sees == channel), tent) // 4 for channel in (0, 2))
    matrix = [[320, -48, -16], [-32, 320, -32], [-8, -56, 320]]
    linear = np.clip(np.tensordot(matrix, [red, green, blue], 1) // 256, 0, 4095)
    return [crop(linear * (4095 + 900) // (linear + 900) * 255 // 4095).astype(np.uint8)]


def stencil_chain(inputs, stages=16):
    image = pad(inputs["input"].astype(int), stages)
    for index in range(stages):
        image = (ndimage.correlate(image, np.rot90([[1, 3, 1], [2, 4, 1], [1, 2, 1]], index)) + 8) // 16
    return [crop(image, stages).astype(np.uint16)]


def skip_chain(inputs, skips=8):
    chain = image = pad(inputs["input"].astype(float), 2 * skips)
    curves = [image + image * (1 - image) * strength / 16 for strength in range(1, skips + 1)]
    for curve in curves:
        chain = (chain + ndimage.laplace(chain) / 8 + curve) / 2
    for curve in reversed(curves):
        chain = (chain + ndimage.laplace(chain) / 8) * (1 - curve / 2) + curve**2 / 2
    return [crop(chain, 2 * skips).astype(np.float32)]


def interleaved_sharpen(inputs):
    image = inputs["input"].astype(int)
    sharp = 2 * image - (ndimage.correlate(image, np.outer([1, 2, 1], [1, 2, 1])[None], mode="nearest") + 8) // 16
    grey = np.tensordot([1, 2, 1], sharp, 1) // 4
    return [np.clip(sharp + (sharp - grey) // 4, 0, 255).astype(np.uint8)]


def interleaved_glow(inputs):
    image, kernel = inputs["input"].astype(int), np.outer([1, 4, 6, 4, 1], [1, 4, 6, 4, 1])[..., None]
    glow = ndimage.correlate(np.maximum(image - 96, 0), kernel, mode="nearest") // 256
    return [(image + glow * (255 - image) // 256).astype(np.uint8)]


def convolution(inputs):
    return [ndimage.correlate(inputs["input"], inputs["kernel"], mode="nearest")]


def heat_volume(inputs, steps=4, rate=0.125):
    heat = np.pad(inputs["input"].astype(float), steps, "edge")
    for _ in range(steps):
        heat = heat + rate * ndimage.laplace(heat)
    return [crop(heat[steps:-steps], steps).astype(np.float32)]


REFERENCES = {
    each.__name__: each
    for each in (
        three_outputs,
        features,
        blur,
        unsharp,
        harris,
        nl_means,
        camera_pipe,
        stencil_chain,
        skip_chain,
        interleaved_sharpen,
        interleaved_glow,
        convolution,
        heat_volume,
    )
}
