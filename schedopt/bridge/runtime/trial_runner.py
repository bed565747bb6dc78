"""A pipeline that is compiled once in a child process, and then queried and run at many sizes."""

import ctypes
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import halide as hl
import numpy as np

from schedopt.bridge.native import library_of
from schedopt.bridge.runtime.buffers import allocate, halide_type, query_buffer
from schedopt.bridge.runtime.calling import Compiled
from schedopt.bridge.runtime.child import limited
from schedopt.bridge.serialized.parameters import Settings, box_of
from schedopt.bridge.serialized.snapshot import Snapshot
from schedopt.ir.case import Box, Case

_COMPILE_SECONDS, _RUN_SECONDS = 900, 120  # of CPU time
_UNWRITTEN = 99  # fills each output beforehand, so that a pixel that is never written shows


@dataclass(frozen=True)
class Portable:
    """A pipeline in a form that can cross to a child."""

    data: bytes
    settings: Settings
    target: str
    libraries: tuple[str, ...]  # the shared libraries that hold its extern functions

    @classmethod
    def of(cls, snapshot: Snapshot, target: str) -> "Portable":
        funcs, nodes = snapshot.graph.funcs.values(), snapshot.graph.nodes
        symbols = {func.extern for func in funcs if func.extern} | {node.name for node in nodes if node.op == "effect"}
        libraries = tuple(sorted(set(filter(None, map(library_of, symbols)))))
        return cls(snapshot.data, Settings.of(snapshot.parameters), target, libraries)


class Outputs(NamedTuple):
    arrays: dict[str, np.ndarray]  # by the name of the buffer, with NumPy's order of axes
    seconds: float  # of CPU time


class TrialRunner:
    """Runs a pipeline in a child process. A method raises Halide's own error if it refuses the sizes or the values."""

    def __init__(self, pipeline: Portable) -> None:
        for library in pipeline.libraries:
            ctypes.CDLL(library, ctypes.RTLD_GLOBAL)
        snapshot = Snapshot.load(pipeline.data, pipeline.settings)
        with limited(_COMPILE_SECONDS):
            self._compiled = Compiled(snapshot, pipeline.target)
        self._graph = graph = snapshot.graph
        self._constraints = snapshot.hints().constraints
        self._outputs = {buffer: name for name in graph.outputs for buffer in graph.buffers_of(name)}
        self._types = {name: item.type for name, item in graph.inputs.items()}
        for name in graph.outputs:
            self._types |= zip(graph.buffers_of(name), graph.funcs[name].types, strict=True)

    def query(self, case: Case) -> Case:
        """Returns the regions that the pipeline asks for, when it is offered the buffers of `case`."""
        buffers = {name: query_buffer(halide_type(self._types[name]), box) for name, box in self._boxes(case).items()}
        self._call(case, buffers)
        outputs = {name: box_of(buffers[self._graph.buffers_of(name)[0]]) for name in case.outputs}
        return Case(outputs, {name: box_of(buffers[name]) for name in case.inputs}, case.params)

    def run(self, case: Case, pixels: Mapping[str, np.ndarray]) -> Outputs:
        """Runs the pipeline on `pixels`, laid out with the strides of `case` where the constraints allow them."""
        boxes = self._boxes(case)
        strides, alignments = self._constraints.strides(boxes, case.params, case.strides), self._constraints.alignments
        buffers = {
            name: allocate(self._types[name], box, strides[name], alignments.get(name, 1))
            for name, box in boxes.items()
        }
        for name, buffer in buffers.items():
            np.asarray(buffer)[...] = pixels.get(name, _UNWRITTEN)
            buffer.set_host_dirty()
        started = time.process_time()
        self._call(case, buffers)
        for name in self._outputs:
            buffers[name].copy_to_host()
        return Outputs({name: np.array(buffers[name]) for name in self._outputs}, time.process_time() - started)

    def _boxes(self, case: Case) -> dict[str, Box]:
        return {**case.inputs, **{buffer: case.outputs[name] for buffer, name in self._outputs.items()}}

    def _call(self, case: Case, buffers: Mapping[str, "hl.Buffer"]) -> None:
        def scalar(name: str) -> object:
            value = case.params.get(name, 0)
            return bool(value) if self._types[name].bits == 1 else value

        names = (*self._compiled.argument_names, *self._outputs)
        with limited(_RUN_SECONDS):
            self._compiled(*(buffers[name] if name in buffers else scalar(name) for name in names))
