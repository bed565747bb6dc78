"""References for the pipelines built on pyramids."""

import itertools

import numpy as np
from scipy import ndimage

from .arrays import crop, luma, pad, rounded, unit


def margin(levels):
    """More than a pyramid reaches, and a whole number of its coarsest pixels."""
    return 2 ** (levels + 1)


def gaussian_pyramid(image, levels):
    pyramid = [image]
    for _ in range(levels - 1):
        for axis in (-2, -1):
            image = ndimage.correlate1d(image, np.array([0, 1, 3, 3, 1]) / 8, axis)
        image = image[..., ::2, ::2]
        pyramid.append(image)
    return pyramid


def enlarged(coarse, like):
    """Repeating each pixel and smoothing by 1 2 1 is bilinear enlargement."""
    for axis in (-2, -1):
        coarse = ndimage.correlate1d(coarse.repeat(2, axis), [0.25, 0.5, 0.25], axis)
    return coarse[..., : like.shape[-2], : like.shape[-1]]


def laplacian_pyramid(image, levels):
    pyramid = gaussian_pyramid(image, levels)
    return [fine - enlarged(coarse, fine) for fine, coarse in itertools.pairwise(pyramid)] + pyramid[-1:]


def collapse(bands):
    return bands[0] if len(bands) == 1 else bands[0] + enlarged(collapse(bands[1:]), bands[0])


def exposure_fusion(inputs, levels=5):
    frames = pad(unit(np.stack(list(inputs.values()))), margin(levels))
    contrast = np.abs([ndimage.laplace(luma(frame)) for frame in frames])
    exposure = np.exp(-((frames - 0.5) ** 2) / (2 * 0.2**2)).prod(1) ** (3 / frames.shape[1])
    quality = (contrast + 2**-10) * (frames.std(1) + 2**-10) * exposure
    weights = gaussian_pyramid(quality / quality.sum(0), levels)
    bands = [(w[:, None] * band).sum(0) for w, band in zip(weights, laplacian_pyramid(frames, levels), strict=True)]
    return [rounded(crop(collapse(bands), margin(levels)), inputs["frame0"].dtype)]


def local_laplacian(inputs, levels=6, references=8, detail=1.5, contrast=0.75, shadows=0):
    image = pad(unit(inputs["input"]), margin(levels))
    grey, centres = luma(image), np.linspace(0, 1, references)[:, None, None]
    slope = contrast + (detail - contrast) * np.exp(-((grey - centres) ** 2) / (2 * 0.125**2))
    candidates, guides = laplacian_pyramid(centres + slope * (grey - centres), levels), gaussian_pyramid(grey, levels)
    shares = [np.maximum(1 - abs(guide - centres) * (references - 1), 0) for guide in guides]
    bands = [(share * band).sum(0) for share, band in zip(shares, candidates, strict=True)]
    floor = 1 / 32
    lighting = guides[-1] + 3 * shadows * guides[-1] * (1 - guides[-1]) * (0.625 - guides[-1])
    mapped = (image + floor) * (collapse([*bands[:-1], lighting]) + floor) / (grey + floor) - floor
    return [rounded(crop(mapped, margin(levels)), inputs["input"].dtype)]


def interpolate(inputs, levels=6):
    image = pad(unit(inputs["input"]), margin(levels))
    image[:3] *= image[3]
    *finer, filled = gaussian_pyramid(image, levels)
    for known in reversed(finer):
        filled = known + (1 - known[3]) * enlarged(filled, known)
    return [rounded(crop(filled[:3] / np.maximum(filled[3], 2**-20), margin(levels)), np.uint8)]


REFERENCES = {each.__name__: each for each in (exposure_fusion, local_laplacian, interpolate)}
