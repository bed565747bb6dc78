"""References for the matrix product and the layers of networks. Feature maps are (y, x, c)."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import special


def windows(features):
    return sliding_window_view(features.astype(float), (3, 3), axis=(0, 1))


def matmul(inputs):
    return [(inputs["left"].astype(float) @ inputs["right"]).astype(np.float32)]


def conv_layer(inputs):
    summed = np.einsum("yxsji,jisc->yxc", windows(inputs["input"]), inputs["weights"], optimize=True)
    return [np.maximum(summed + inputs["bias"], 0).astype(np.float32)]


def mobilenet_block(inputs):
    features = inputs["input"].astype(float)
    expanded = np.pad(np.clip(features @ inputs["expand_weights"], 0, 6), [(1, 1), (1, 1), (0, 0)])
    filtered = np.clip(np.einsum("yxcji,jic->yxc", windows(expanded), inputs["depthwise_weights"]), 0, 6)
    return [(features + filtered @ inputs["project_weights"]).astype(np.float32)]


def attention(inputs):
    scores = inputs["queries"].astype(float) @ inputs["keys"].T / np.sqrt(inputs["keys"].shape[1])
    return [(special.softmax(scores, axis=1) @ inputs["values"]).astype(np.float32)]


def quantized_dense(inputs):
    sums = inputs["input"].astype(float) @ inputs["weights"].T + inputs["bias"]
    return [np.clip(np.floor(sums / 4096 + 0.5) + 128, 0, 255).astype(np.uint8)]


REFERENCES = {each.__name__: each for each in (matmul, conv_layer, mobilenet_block, attention, quantized_dense)}
