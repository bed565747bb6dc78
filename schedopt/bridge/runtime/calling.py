"""A pipeline compiled for this machine, called with its arguments in order."""

from collections.abc import Sequence
from typing import Any

import halide as hl
import numpy as np

from schedopt.bridge.environment import halide_errors
from schedopt.bridge.serialized.parameters import box_of, strides_of
from schedopt.bridge.serialized.snapshot import Snapshot
from schedopt.errors import UsageError
from schedopt.ir.case import Box, Case


class Compiled:
    """A JIT-compiled pipeline. It takes the values of `argument_names`, and then the output buffers."""

    def __init__(self, snapshot: Snapshot, target: str) -> None:
        self._graph = snapshot.graph
        pipeline = snapshot.pipeline()
        with halide_errors(f"Halide cannot compile the pipeline for {target}"):
            arguments = pipeline.infer_arguments()
            self._callable = pipeline.compile_to_callable(arguments, hl.Target(target))
        self.argument_names = tuple(argument.name for argument in arguments)

    def __call__(self, *arguments: Any) -> None:
        self._callable(*arguments)

    def _by_name(self, arguments: Sequence[Any]) -> dict[str, Any]:
        graph = self._graph
        names = [*self.argument_names, *(buffer for name in graph.outputs for buffer in graph.buffers_of(name))]
        if len(arguments) != len(names):
            raise UsageError(f"expected {len(names)} arguments ({', '.join(names)}), but got {len(arguments)}")
        return dict(zip(names, arguments, strict=True))

    def overlaps(self, arguments: Sequence[Any]) -> dict[tuple[str, str], bool]:
        """Returns each input and output that share memory, and whether every point has the same address in both.

        Of a Tuple only the last element counts as that, since the others are stored before it is computed.
        """
        graph, given = self._graph, self._by_name(arguments)
        found: dict[tuple[str, str], bool] = {}
        for image in (name for name in self.argument_names if name in graph.inputs and graph.inputs[name].is_buffer):
            for output in graph.outputs:
                for buffer in (buffers := graph.buffers_of(output)):
                    if np.shares_memory(given[image], given[buffer]):
                        is_same = buffer == buffers[-1] and _addressing(given[image]) == _addressing(given[buffer])
                        found.setdefault((image, output), is_same)
        return found

    def case_of(self, arguments: Sequence[Any], threads: int) -> Case:
        """Describes the call that these arguments would make."""
        graph, given = self._graph, self._by_name(arguments)
        inputs = [graph.inputs[name] for name in self.argument_names if name in graph.inputs]
        return Case(
            outputs={name: _box(given[graph.buffers_of(name)[0]]) for name in graph.outputs},
            inputs={item.name: _box(given[item.name]) for item in inputs if item.is_buffer},
            params={
                item.name: (float if item.type.is_float else int)(given[item.name])
                for item in inputs
                if not item.is_buffer
            },
            threads=threads,
            strides={item.name: _strides(given[item.name]) for item in inputs if item.is_buffer}
            | {name: _strides(given[graph.buffers_of(name)[0]]) for name in graph.outputs},
        )


def _addressing(buffer: Any) -> tuple[object, ...]:
    array = np.asarray(buffer)
    return array.ctypes.data, array.itemsize, _strides(buffer), [low for low, _ in _box(buffer)]


def _strides(buffer: Any) -> tuple[int, ...]:
    if isinstance(buffer, hl.Buffer):
        return strides_of(buffer)
    view = memoryview(buffer)
    return tuple(stride // view.itemsize for stride in (view.strides or ())[::-1])


def _box(buffer: Any) -> Box:
    return box_of(buffer) if isinstance(buffer, hl.Buffer) else tuple((0, extent) for extent in buffer.shape[::-1])
