"""The compiled pipeline of one pass: what a tile needs, and the run of a tile."""

from collections.abc import Mapping, Sequence
from functools import lru_cache, reduce
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from schedopt.bridge.serialized.snapshot import Snapshot
from schedopt.cache.code import cached_code
from schedopt.cache.store import Store, digest_of
from schedopt.calling.code import Buffer, Call, bounds_query
from schedopt.calling.jobs import address_of
from schedopt.ir.case import Box, Scalar
from schedopt.ir.expr import Type
from schedopt.ir.graph import Input
from schedopt.streaming.boxes import enclosing

if TYPE_CHECKING:
    from schedopt.bridge.runtime.aot import Recipe

Crop = tuple[np.ndarray, Box]  # pixels in NumPy's order of axes, and where they lie
_KEPT_PASSES = 32


class TilePipeline(NamedTuple):
    """A scheduled pipeline, with what it takes to call it."""

    data: bytes
    inputs: tuple[Input, ...]
    outputs: tuple[Type, ...]
    target: str
    threads: int

    @classmethod
    def of(cls, snapshot: Snapshot, target: str, threads: int) -> "TilePipeline":
        graph = snapshot.graph
        outputs = tuple(kind for name in graph.outputs for kind in graph.funcs[name].types)
        return cls(snapshot.data, tuple(graph.inputs.values()), outputs, target, threads)

    def recipe(self) -> "Recipe":
        from schedopt.bridge.runtime.aot import Recipe

        snapshot = Snapshot.load(self.data)
        return Recipe.of(snapshot, [snapshot.parameters[item.name] for item in self.inputs])


class TileCode:
    def __init__(self, pipeline: TilePipeline, cache: Any) -> None:
        self._inputs, self._outputs = pipeline.inputs, pipeline.outputs
        key, outputs = digest_of(pipeline.data, pipeline.target), len(pipeline.outputs)
        self._code = cached_code(Store(cache), key, pipeline.recipe, pipeline.target, pipeline.threads, outputs)

    def required(self, box: Box, params: Mapping[str, Scalar]) -> tuple[Box, dict[str, Box]]:
        """Returns Halide's answer to a bounds query: the box that the outputs must have, and that of each input."""
        inputs = [
            Buffer(item.type, ((0, 1),) * item.dimensions) if item.is_buffer else item.type for item in self._inputs
        ]
        values = [0 if item.is_buffer else params[item.name] for item in self._inputs] + [0] * len(self._outputs)
        while True:
            boxes = bounds_query(self._code, [*inputs, *(Buffer(kind, box) for kind in self._outputs)], values)
            grown = {found for at, found in boxes.items() if at >= len(inputs)}
            box = reduce(enclosing, grown)
            if len(grown) == 1:
                return box, {item.name: boxes[at] for at, item in enumerate(self._inputs) if item.is_buffer}

    def run(self, inputs: Mapping[str, Crop], outputs: Sequence[Crop], params: Mapping[str, Scalar]) -> None:
        """Fills the outputs. Halide checks that the inputs hold all that it reads."""
        given = [
            _passed(item.type, *inputs[item.name]) if item.is_buffer else (item.type, params[item.name])
            for item in self._inputs
        ]
        given += [_passed(kind, *crop) for kind, crop in zip(self._outputs, outputs, strict=True)]
        Call(self._code, [kind for kind, _ in given])([value for _, value in given])


compiled = lru_cache(_KEPT_PASSES)(TileCode)


def _passed(kind: Type, pixels: np.ndarray, box: Box) -> tuple[Any, Any]:
    """NumPy may give any stride to an axis of length 1, and Halide wants 1 in the first dimension."""
    strides = tuple(step // kind.size if n > 1 else 1 for step, (_, n) in zip(pixels.strides[::-1], box, strict=True))
    return Buffer(kind, box, strides), address_of(pixels)
