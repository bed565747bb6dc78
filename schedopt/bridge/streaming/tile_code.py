"""Compiles the pipeline of one pass, asks it what a tile needs, and runs it on a tile."""

import contextlib
import threading
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache

import halide as hl
import numpy as np

from schedopt.bridge.environment import halide_errors
from schedopt.bridge.native import jit_runtime_function
from schedopt.bridge.runtime.buffers import query_buffer
from schedopt.bridge.serialized.parameters import box_of
from schedopt.bridge.serialized.write import bits_of, exact_parameter
from schedopt.errors import RunError
from schedopt.ir.case import Box, Scalar
from schedopt.ir.expr import Type
from schedopt.ir.graph import Graph

Crop = tuple[np.ndarray, Box]  # pixels in NumPy's order of axes, and where they lie
Bits = tuple[tuple[str, Type, int], ...]
_KEPT_PASSES = 32
_compiling, _resizing = threading.Lock(), threading.Lock()


class TileCode:
    """A compiled pipeline. Its arguments are bound through Parameters, so threads take turns to call it.

    An hl.Callable would need no turns, but it holds the interpreter's lock, and reading could not overlap the work.
    """

    def __init__(self, data: bytes, target: str, built_in: Bits) -> None:
        self._target = hl.Target(target)
        self._turn = threading.Lock()
        with halide_errors(f"Halide cannot compile the pipeline for {target}"):
            found = hl.deserialize_parameters(data)
            self._buffers = {name: item for name, item in found.items() if item.is_buffer()}
            scalars = {name: exact_parameter(name, kind, bits) for name, kind, bits in built_in}
            others = found.keys() - self._buffers.keys() - scalars.keys()
            self._scalars = {name: hl.Param(found[name].type(), name) for name in others}
            scalars |= {name: item.parameter() for name, item in self._scalars.items()}
            self._pipeline = hl.deserialize_pipeline(data, self._buffers | scalars)
            self._pipeline.compile_jit(self._target)
        self._output_types = [kind for func in self._pipeline.outputs() for kind in func.types()]

    def required(self, box: Box, params: Mapping[str, Scalar]) -> tuple[Box, dict[str, Box]]:
        """Returns Halide's answer to a bounds query: the box that the outputs must have, and that of each input."""
        while True:
            inputs = {
                name: query_buffer(item.type(), ((0, 1),) * item.dimensions()) for name, item in self._buffers.items()
            }
            outputs = [query_buffer(kind, box) for kind in self._output_types]
            self._call(inputs, outputs, params)
            grown = next((found for found in map(box_of, outputs) if found != box), None)
            if grown is None:
                return box, {name: box_of(buffer) for name, buffer in inputs.items()}
            box = grown

    def run(
        self, inputs: Mapping[str, Crop], outputs: Sequence[Crop], params: Mapping[str, Scalar], threads: int
    ) -> None:
        """Fills the outputs. Halide checks that the inputs hold all that it reads."""
        buffers = {name: _buffer(*crop) for name, crop in inputs.items() if name in self._buffers}
        with _thread_pool(threads):
            self._call(buffers, [_buffer(*crop) for crop in outputs], params)

    def _call(self, inputs: Mapping[str, hl.Buffer], outputs: list[hl.Buffer], params: Mapping[str, Scalar]) -> None:
        with self._turn:
            for name, scalar in self._scalars.items():
                scalar.set(bool(params[name]) if scalar.type().is_bool() else params[name])
            for name, buffer in inputs.items():
                self._buffers[name].set_buffer(buffer)
            try:
                self._pipeline.realize(outputs, self._target)
            except hl.HalideError as error:
                raise RunError(f"the pipeline failed: {str(error).removeprefix('Error: ').strip()}") from None


def unsettable(graph: Graph, params: Mapping[str, Scalar]) -> Bits:
    """Returns the bits of the float Params that are not float32, to which `hl.Param.set` would round them."""
    kinds = {name: graph.inputs[name].type for name in params}
    return tuple(
        (name, kind, bits_of(params[name], kind)) for name, kind in kinds.items() if kind.is_float and kind.bits != 32
    )


def compiled(data: bytes, target: str, built_in: Bits) -> TileCode:
    """Returns the code for a serialized pipeline. Each process compiles it once."""
    with _compiling:
        return _compiled(data, target, built_in)


def with_large_buffers(target: str) -> str:
    return str(hl.Target(target).with_feature(hl.TargetFeature.LargeBuffers).to_string())


_compiled = lru_cache(_KEPT_PASSES)(TileCode)


@contextlib.contextmanager
def _thread_pool(threads: int) -> Iterator[None]:
    """Sizes Halide's thread pool, on which a tile's memory depends. A plan for one thread has no parallel loop."""
    if threads == 1:
        yield
        return
    with _resizing:
        before = jit_runtime_function("set_num_threads")(threads)
        try:
            yield
        finally:
            jit_runtime_function("set_num_threads")(before)


def _buffer(pixels: np.ndarray, box: Box) -> hl.Buffer:
    # The bindings know 64-bit unsigned integers only under the name of `unsigned long long`.
    buffer = hl.Buffer(pixels.view(np.ulonglong) if pixels.dtype == np.uint64 else pixels, "tile")
    buffer.set_min([low for low, _ in box])
    return buffer
