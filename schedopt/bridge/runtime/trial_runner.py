"""A pipeline that is compiled once in a child process, and then queried and run at many sizes."""

import ctypes
import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import halide as hl
import numpy as np

from schedopt.bridge.runtime.calling import Compiled
from schedopt.bridge.runtime.child import limited
from schedopt.bridge.serialized.parameters import Settings, box_of
from schedopt.bridge.serialized.snapshot import Snapshot
from schedopt.bridge.stmt.extern_bounds import library_of
from schedopt.ir.case import Box, Case, extents
from schedopt.ir.expr import Type

_COMPILE_SECONDS, _RUN_SECONDS = 900, 120  # of CPU time
_ALIGNMENT = 4096  # bytes; it meets any host alignment that a pipeline may declare
_UNWRITTEN = 0x01  # fills each output beforehand, so that a pixel that is never written shows

Strides = Mapping[str, Sequence[int]]


@dataclass(frozen=True)
class Portable:
    """A pipeline in a form that can cross to a child."""

    data: bytes
    settings: Settings
    target: str
    libraries: tuple[str, ...]  # the shared libraries that hold its extern functions

    @classmethod
    def of(cls, snapshot: Snapshot, target: str) -> "Portable":
        funcs = snapshot.graph.funcs.values()
        nodes = (node for func in funcs for stage in func.stages for node in stage.nodes)
        symbols = {func.extern for func in funcs if func.extern} | {node.name for node in nodes if node.op == "effect"}
        libraries = tuple(sorted(set(filter(None, map(library_of, symbols)))))
        return cls(snapshot.data, Settings.of(snapshot.parameters), target, libraries)


class Shapes(NamedTuple):
    """Halide's answer to a bounds query."""

    case: Case
    strides: Strides


class Outputs(NamedTuple):
    arrays: dict[str, np.ndarray]  # by the name of the buffer, with NumPy's order of axes
    seconds: float  # of CPU time


def dtype_of(element: Type) -> np.dtype:
    return np.dtype(str(element))


class TrialRunner:
    """Lives in a child. Its methods raise Halide's own error if the pipeline refuses the sizes or the values."""

    def __init__(self, pipeline: Portable) -> None:
        for library in pipeline.libraries:
            ctypes.CDLL(library, os.RTLD_GLOBAL)
        snapshot = Snapshot.load(pipeline.data, pipeline.settings)
        with limited(_COMPILE_SECONDS):
            self._compiled = Compiled(snapshot, pipeline.target)
        self._graph = graph = snapshot.graph
        self._outputs = [
            (buffer, name, element)
            for name in graph.outputs
            for buffer, element in zip(graph.buffers_of(name), graph.funcs[name].types, strict=True)
        ]

    def query(self, case: Case) -> Shapes:
        """Returns the regions and strides that the pipeline asks for, when it is offered the buffers of `case`."""
        inputs = {name: _query_buffer(self._graph.inputs[name].type, box) for name, box in case.inputs.items()}
        outputs = {buffer: _query_buffer(element, case.outputs[name]) for buffer, name, element in self._outputs}
        self._call(case, inputs, outputs)
        needed = Case(
            outputs={name: box_of(outputs[buffer]) for buffer, name, _ in reversed(self._outputs)},
            inputs={name: box_of(buffer) for name, buffer in inputs.items()},
            params=case.params,
        )
        buffers = (inputs | outputs).items()
        return Shapes(needed, {name: [it.dim(d).stride() for d in range(it.dimensions())] for name, it in buffers})

    def run(self, shapes: Shapes, pixels: Mapping[str, np.ndarray]) -> Outputs:
        case, strides = shapes
        inputs = {name: _laid_out(array.dtype, case.inputs[name], strides[name]) for name, array in pixels.items()}
        for name, array in inputs.items():
            array[...] = pixels[name]
        outputs = {
            buffer: _laid_out(dtype_of(element), case.outputs[name], strides[buffer])
            for buffer, name, element in self._outputs
        }
        written = {buffer: _wrapped(outputs[buffer], case.outputs[name]) for buffer, name, _ in self._outputs}
        started = time.process_time()
        self._call(case, {name: _wrapped(array, case.inputs[name]) for name, array in inputs.items()}, written)
        for buffer in written.values():
            buffer.copy_to_host()
        return Outputs({name: array.copy() for name, array in outputs.items()}, time.process_time() - started)

    def _call(self, case: Case, inputs: Mapping[str, "hl.Buffer"], outputs: Mapping[str, "hl.Buffer"]) -> None:
        def scalar(name: str) -> object:
            value = case.params.get(name, 0)
            return bool(value) if self._graph.inputs[name].type.bits == 1 else value

        arguments = [inputs[name] if name in inputs else scalar(name) for name in self._compiled.argument_names]
        with limited(_RUN_SECONDS):
            self._compiled(*arguments, *outputs.values())


def _query_buffer(element: Type, box: Box) -> "hl.Buffer":
    kind = {"int": hl.Int, "uint": hl.UInt, "float": hl.Float}[element.code](element.bits)
    buffer = hl.Buffer.make_bounds_query(kind, list(extents(box)))
    buffer.set_min([low for low, _ in box])
    return buffer


def _laid_out(dtype: np.dtype, box: Box, wanted: Sequence[int]) -> np.ndarray:
    """Returns an aligned array with the strides `wanted`, each widened if it would overlap those inside it."""
    strides, span = list(wanted), 1
    for dim in np.argsort(wanted, kind="stable"):
        strides[dim] = max(strides[dim], span)
        span = strides[dim] * box[dim][1]
    memory = np.full(span * dtype.itemsize + _ALIGNMENT, _UNWRITTEN, np.uint8)
    byte_strides = [stride * dtype.itemsize for stride in reversed(strides)]
    return np.ndarray(extents(box)[::-1], dtype, memory, -memory.ctypes.data % _ALIGNMENT, byte_strides)


def _wrapped(array: np.ndarray, box: Box) -> "hl.Buffer":
    buffer = hl.Buffer(array)
    buffer.set_min([low for low, _ in box])
    return buffer
