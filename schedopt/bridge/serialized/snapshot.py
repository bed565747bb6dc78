"""A pipeline frozen as bytes, from which any number of independent copies can be made."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

import halide as hl
import numpy as np

from schedopt.bridge.environment import check_version, halide_errors
from schedopt.bridge.runtime.buffers import halide_type
from schedopt.bridge.serialized import embedded, slots
from schedopt.bridge.serialized.flat import Record
from schedopt.bridge.serialized.parameters import Parameters, Settings, bound_buffers, read_hints
from schedopt.bridge.serialized.read import read_graph
from schedopt.bridge.serialized.read_expr import read_type
from schedopt.bridge.serialized.unschedule import without_schedule
from schedopt.errors import PipelineError, UsageError
from schedopt.ir.case import Hints
from schedopt.ir.graph import Graph


def as_pipeline(source: object) -> hl.Pipeline:
    if isinstance(source, hl.Pipeline):
        if not source.defined():
            raise PipelineError("the Pipeline is undefined; make it from the Funcs that it should compute")
        return source
    funcs: list[hl.Func] = list(source) if isinstance(source, list | tuple) else [source]
    if not funcs or not all(isinstance(func, hl.Func) for func in funcs):
        found = ", ".join(type(func).__name__ for func in funcs) or "an empty list"
        raise UsageError(f"expected an hl.Pipeline, an hl.Func or a list of Funcs, but got {found}")
    for func in funcs:
        if not func.defined():
            raise PipelineError(f"the Func {func.name()} is undefined; define it before it is scheduled")
    return hl.Pipeline(funcs)


def is_pipeline(source: object) -> bool:
    funcs = source if isinstance(source, list | tuple) and source else [source]
    return isinstance(source, hl.Pipeline) or all(isinstance(func, hl.Func) for func in funcs)


def _loadable(data: bytes, parameters: Parameters) -> bytes:
    """Returns the data in a form that Halide loads as it was saved.

    Halide finds each Func's output buffer by name, and would take an input of the Func's name for it. So the Func is
    made to ask for another name, under which it gets a new buffer.
    """
    data = embedded.made_planar(data)
    root, buffers = Record.root(data), dict[str, hl.Parameter]()
    namesakes = (parameters.keys() & root.texts(slots.FUNC_NAMES)).difference(root.texts(slots.OUTPUT_NAMES))
    if not namesakes:
        return data
    edited = bytearray(data)
    for func in root.children(slots.FUNCS):
        if (name := func.text(slots.FUNC_NAME)) in namesakes and func.texts(slots.OUTPUT_BUFFERS) == [name]:
            key = str(len(buffers)).zfill(len(name.encode()))  # It must be as long as the name.
            start = func.Indirect(func.span(slots.OUTPUT_BUFFERS).start) + 4
            edited[start : start + len(key)] = key.encode()
            kind = halide_type(read_type(func.children(slots.FUNC_TYPES)[0]))
            buffers[key] = hl.Parameter(kind, True, len(func.texts(slots.FUNC_ARGS)), f"{name}$buffer")
    return bytes(hl.serialize_pipeline(hl.deserialize_pipeline(bytes(edited), {**parameters, **buffers})))


@dataclass(frozen=True, eq=False)
class Snapshot:
    """A serialized pipeline with its Parameters. Scheduling a copy of it never changes the caller's Funcs."""

    data: bytes
    parameters: Parameters  # the caller's own, so that what they bind feeds every copy

    @classmethod
    def of(cls, source: object) -> "Snapshot":
        check_version()
        with halide_errors("Halide cannot read the pipeline"):
            pipeline = as_pipeline(source)
            pipeline.infer_arguments()  # This refuses two inputs of one name, which serializing would merge.
            data, parameters = hl.serialize_pipeline(pipeline, get_params=True)
        return cls(_loadable(data, parameters), parameters)

    @classmethod
    def load(cls, data: bytes, settings: Settings | None = None) -> "Snapshot":
        """Returns the snapshot of saved bytes, which has Parameters of its own."""
        parameters = hl.deserialize_parameters(data)
        if settings is not None:
            settings.restore(parameters)
        return cls(_loadable(data, parameters), parameters)

    @cached_property
    def graph(self) -> Graph:
        return read_graph(self.data)

    def hints(self) -> Hints:
        return read_hints(self.parameters, self.data)

    def bound_arrays(self) -> dict[str, np.ndarray]:
        """Returns views of the bound inputs, with NumPy's order of axes."""
        buffers = bound_buffers(self.parameters)
        return {name: np.asarray(buffer) for name, buffer in buffers.items() if buffer.type() != hl.BFloat(16)}

    def pipeline(self) -> hl.Pipeline:
        """Returns a new copy. It shares the caller's Parameters, but holds its own pixels of any embedded Buffer."""
        with halide_errors("Halide cannot copy the pipeline"):
            return hl.deserialize_pipeline(self.data, dict(self.parameters))

    def unscheduled(self) -> "Snapshot":
        """Returns the bare algorithm, without its schedule."""
        return Snapshot(without_schedule(self.data, self.graph), self.parameters).edited(lambda _: None)

    def constrained(self, fields: Mapping[str, int]) -> "Snapshot":
        """Returns the pipeline with more constraints, such as image.stride.0. It changes its inputs' Parameters."""

        def constrain(parameters: Parameters) -> None:
            for field, value in fields.items():
                name, part, dim = field.rsplit(".", 2)
                if name in parameters:
                    getattr(parameters[name], f"set_{part}_constraint")(int(dim), hl.Expr(value))

        def constrain_outputs(copy: hl.Pipeline) -> None:
            constrain(
                {buffer.name(): buffer.parameter() for func in copy.outputs() for buffer in func.output_buffers()}
            )

        constrain(self.parameters)
        return self.edited(constrain_outputs)

    def edited(self, edit: Callable[[hl.Pipeline], object]) -> "Snapshot":
        """Hands `edit` a private copy, and returns the result."""
        light = embedded.without_pixels(self.data)
        copy = hl.deserialize_pipeline(light, hl.deserialize_parameters(light))
        edit(copy)
        data, mentioned = hl.serialize_pipeline(copy, get_params=True)
        parameters = self.parameters
        if mentioned.keys() - parameters.keys():
            # Once an Expr mentions an output buffer, Halide no longer saves its constraints, so they are kept here.
            funcs = hl.deserialize_pipeline(light, dict(parameters)).outputs()
            buffers = {buffer.name(): buffer.parameter() for func in funcs for buffer in func.output_buffers()}
            parameters = {**{name: buffers[name] for name in mentioned.keys() & buffers.keys()}, **parameters}
        return Snapshot(embedded.with_pixels_of(self.data, data), parameters)
