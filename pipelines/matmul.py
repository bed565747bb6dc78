"""The product of two float32 matrices. The size is (columns, rows) of the result, and the right factor is square."""

import halide as hl
import numpy as np

from .example import Arrays, Built, Draft, Example, Size
from .pixels import x, y
from .samples import grey, random_weights

SIZE = (1024, 1024)


def build(size: Size = SIZE, scheduled: bool = True) -> Built:
    draft = Draft()
    left, right = draft.input("left", hl.Float(32), size), draft.input("right", hl.Float(32), (size[0], size[0]))
    k, product = hl.RDom([(0, left.width())], "k").x, draft.stage("product")
    product[x, y] = 0.0
    product[x, y] += left[k, y] * right[x, k]
    return draft.finish({product: size}, scheduled)


def make_inputs(photo: np.ndarray) -> Arrays:
    width = photo.shape[1]
    return {"left": grey(photo), "right": random_weights((width, width), width, seed=0)}


EXAMPLE = Example("matmul", "The product of two float32 matrices", build, make_inputs, default_size=SIZE)
