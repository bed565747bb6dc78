"""A pipeline compiled for this machine, called with its arguments in order."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import halide as hl
import numpy as np

from schedopt.bridge.runtime.jit import jit_code
from schedopt.bridge.serialized.parameters import box_of, strides_of
from schedopt.bridge.serialized.snapshot import Snapshot
from schedopt.calling.arguments import scalar_of
from schedopt.calling.code import Buffer, Call
from schedopt.calling.jobs import address_of
from schedopt.calling.signature import Argument
from schedopt.errors import UsageError
from schedopt.ir.case import Box, Case
from schedopt.ir.expr import Type

_CODES = {"b": "uint", "u": "uint", "i": "int", "f": "float"}


class Compiled:
    """A JIT-compiled pipeline. It takes the values of `argument_names`, and then the output buffers."""

    def __init__(self, snapshot: Snapshot, target: str) -> None:
        self._graph = snapshot.graph
        pipeline = snapshot.pipeline()
        names = [argument.name for argument in pipeline.infer_arguments()]
        self.argument_names = tuple(name for name in names if name in snapshot.graph.inputs)
        self._code = jit_code(pipeline, [snapshot.parameters[name] for name in self.argument_names], target, None)

    def __call__(self, *arguments: Any) -> None:
        """A buffer is an hl.Buffer or an array. Raises RunError if the pipeline refuses its arguments."""
        self.bound(*arguments)()

    def bound(self, *arguments: Any) -> Callable[[], None]:
        """Returns the call with these arguments, ready to be made or timed. They must outlive it."""
        kinds, values, inputs = list[Any](), [], self._graph.inputs
        for name, value in self._by_name(arguments).items():
            if name in inputs and not inputs[name].is_buffer:
                kinds.append(inputs[name].type)
                values.append(scalar_of(Argument(name, inputs[name].type, None), value))
            elif isinstance(value, hl.Buffer):
                kinds.append(None)
                values.append(value._get_raw_halide_buffer_t())
            else:
                array = np.asarray(value)
                if (
                    array.dtype.kind not in _CODES
                    or not array.dtype.isnative
                    or not (array.flags.writeable or name in inputs)
                ):
                    raise UsageError(f"{name} should be an hl.Buffer or an array of numbers that Halide can use")
                kind = Type(_CODES[array.dtype.kind], 1 if array.dtype == bool else 8 * array.itemsize)
                kinds.append(Buffer(kind, _box(array), _strides(array)))
                values.append(address_of(array))
        call, count = Call(self._code, kinds), len(self.argument_names)
        on_device = [(at < count, item) for at, item in enumerate(arguments) if isinstance(item, hl.Buffer)]

        def with_copies() -> None:
            for buffer in (buffer for is_input, buffer in on_device if is_input):
                buffer.set_host_dirty()
            call(values)
            for buffer in (buffer for is_input, buffer in on_device if not is_input):
                buffer.copy_to_host()

        return with_copies if self._code.uses_device else partial(call, values)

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
