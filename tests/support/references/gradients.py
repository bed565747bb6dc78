"""The losses of the gradient pipelines, in float64, and their gradients by the chain rule."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from .arrays import crop, pad, unit


def laplace(image):
    return np.stack([ndimage.laplace(plane) for plane in image])


def diffusion(inputs, steps, rate):
    """Every scene, and the error of the last."""
    scenes = [pad(unit(inputs["observed"]), 2 * steps)]
    crop(scenes[0], 2 * steps)[...] = inputs["estimate"]
    for _ in range(steps):
        scenes.append(scenes[-1] + rate * laplace(scenes[-1] + np.hypot(1, scenes[-1])))
    return scenes, crop(scenes[-1], 2 * steps) - unit(inputs["observed"])


def deconvolution_loss(inputs, steps=8, rate=0.125):
    return (diffusion(inputs, steps, rate)[1] ** 2).sum() / 2


def deconvolution(inputs, steps=8, rate=0.125):
    scenes, error = diffusion(inputs, steps, rate)
    gradient = pad(error, 2 * steps, "constant")
    for scene in reversed(scenes[:-1]):
        gradient = gradient + rate * laplace(gradient) * (1 + scene / np.hypot(1, scene))
    return [crop(gradient, 2 * steps).astype(np.float32)]


def windows(image):
    return sliding_window_view(image, (3, 3), axis=(1, 2))


def network(inputs):
    """What each layer reads, what it sums, and the error of the last sum."""
    features, sums = [pad(unit(inputs["noisy"]), 3)], []
    for layer in range(3):
        sums.append(np.einsum("syxji,csji->cyx", windows(features[-1]), inputs[f"weights{layer}"]))
        features.append(sums[-1] / np.hypot(1, sums[-1]))
    return features, sums, sums[-1] - unit(inputs["clean"])


def convnet_loss(inputs):
    return (network(inputs)[2] ** 2).mean()


def convnet(inputs):
    features, sums, error = network(inputs)
    adjoint, gradients = 2 * error / error.size, []
    for layer in (2, 1, 0):
        gradients.insert(0, np.einsum("syxji,cyx->csji", windows(features[layer]), adjoint).astype(np.float32))
        if layer:
            flipped = inputs[f"weights{layer}"][..., ::-1, ::-1]
            adjoint = np.einsum("cyxji,csji->syx", windows(pad(adjoint, 2, "constant")), flipped)
            adjoint /= np.hypot(1, sums[layer - 1]) ** 3
    return gradients


REFERENCES = {each.__name__: each for each in (deconvolution, convnet)}
