"""Truth from Halide itself: real runs, its profiler and its lowered code."""

import contextlib
import io
import re

import halide as hl
import numpy as np

x, y, c = hl.Var("x"), hl.Var("y"), hl.Var("c")
AVX2 = "x86-64-linux-sse41-avx-avx2-fma-f16c"  # Tests of what a search chooses plan for it, whatever runs them.
_held = []  # Halide keeps no array alive


def image(array, name="input"):
    """An ImageParam bound to `array`."""
    buffer = hl.Buffer(array)
    param = hl.ImageParam(buffer.type(), array.ndim, name)
    param.set(buffer)
    _held.append((array, buffer))
    return param


def noise(width, height, dtype=np.float32, seed=0):
    return (np.random.default_rng(seed).random((height, width)) * 200).astype(dtype)


def as_pipeline(pipeline):
    return pipeline if isinstance(pipeline, hl.Pipeline) else hl.Pipeline(pipeline)


def realize(pipeline, size, target="host"):
    """Each output takes as many of the extents as it has dimensions."""
    pipeline = as_pipeline(pipeline)
    buffers = [
        hl.Buffer(element, list(size[: output.dimensions()])) if output.dimensions() else hl.Buffer.make_scalar(element)
        for output in pipeline.outputs()
        for element in output.types()
    ]
    pipeline.realize(buffers, hl.Target(target))
    for buffer in buffers:
        buffer.copy_to_host()
    return [np.array(buffer) for buffer in buffers]


def profiled(pipeline, size, target="host"):
    """The outputs, and the peak heap that Halide's profiler counts."""
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        outputs = realize(pipeline, size, f"{target}-profile")
    return outputs, int(re.search(r"peak heap usage: (\d+) bytes", printed.getvalue())[1])


def assert_identical(expected, actual):
    assert len(expected) == len(actual)
    for first, second in zip(expected, actual, strict=True):
        np.testing.assert_array_equal(first, second)
