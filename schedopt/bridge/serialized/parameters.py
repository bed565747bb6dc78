"""Reads and carries what a serialized pipeline loses: its Parameters' values, estimates and constraints."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import halide as hl

from schedopt.bridge.serialized import slots
from schedopt.bridge.serialized.flat import Record
from schedopt.bridge.serialized.read import read_graph
from schedopt.bridge.serialized.read_expr import ExprReader
from schedopt.ir.case import Box, Hints, Scalar
from schedopt.ir.constraints import Constraints, value_of
from schedopt.ir.expr import Expr

Parameters = Mapping[str, "hl.Parameter"]
_Key = tuple[str, str, int | None]  # parameter, getter, dimension

_BUFFER_FIELDS = (
    "min_constraint",
    "extent_constraint",
    "stride_constraint",
    "min_constraint_estimate",
    "extent_constraint_estimate",
)
_SCALAR_FIELDS = ("min_value", "max_value", "estimate", "scalar_expr")
_CONSTRAINT_SLOTS = {
    "min_constraint": slots.CONSTRAINT_MIN,
    "extent_constraint": slots.CONSTRAINT_EXTENT,
    "stride_constraint": slots.CONSTRAINT_STRIDE,
}


@dataclass(frozen=True)
class Settings:
    """The Parameters' settings, in a form that can cross to another process.

    The bindings cannot walk an Expr, so the settings become the values of a Func, `carrier`, which is serialized.
    """

    keys: tuple[_Key, ...]
    carrier: bytes
    alignments: tuple[tuple[str, int], ...] = ()  # the host alignment of each buffer
    memory_types: tuple[tuple[str, str], ...] = ()  # such as GPUTexture

    @classmethod
    def of(cls, parameters: Parameters) -> "Settings":
        found = dict(_defined_fields(parameters))
        carrier = hl.Func("settings")
        carrier[()] = hl.Tuple([hl.Expr(0), *found.values()])
        alignments = tuple((name, item.host_alignment()) for name, item in parameters.items() if item.is_buffer())
        memory_types = tuple((name, parameters[name].memory_type().name) for name, _ in alignments)
        return cls(tuple(found), hl.serialize_pipeline(hl.Pipeline(carrier)), alignments, memory_types)

    def restore(self, parameters: Parameters) -> None:
        """Sets constraints, alignments, ranges and estimates. Values are passed to each call instead."""
        memory_types = dict(self.memory_types)
        for name, alignment in self.alignments:
            if name not in parameters:
                continue  # a scheduled copy may no longer mention a Parameter
            parameters[name].store_in(getattr(hl.MemoryType, memory_types[name]))
            parameters[name].set_host_alignment(alignment)
            if parameters[name].dimensions():  # a new Parameter demands a stride of 1, which its author may have lifted
                parameters[name].set_stride_constraint(0, hl.Expr())
        values = hl.deserialize_pipeline(self.carrier, dict(parameters)).outputs()[0].values()
        for index, (name, field, dim) in enumerate(self.keys, start=1):
            if field != "scalar_expr" and name in parameters:
                getattr(parameters[name], f"set_{field}")(*([] if dim is None else [dim]), values[index])

    def exprs(self) -> dict[_Key, Expr]:
        graph = read_graph(self.carrier)
        values = graph.funcs[graph.outputs[0]].stages[0].values[1:]
        return dict(zip(self.keys, values, strict=True))


def _defined_fields(parameters: Parameters) -> Iterator[tuple[_Key, "hl.Expr"]]:
    for name, parameter in parameters.items():
        if parameter.is_buffer():
            fields = [(field, (dim,)) for field in _BUFFER_FIELDS for dim in range(parameter.dimensions())]
        else:
            fields = [] if parameter.type().is_handle() else [(field, ()) for field in _SCALAR_FIELDS]  # type: ignore[misc]
        for field, dim in fields:
            try:
                value = getattr(parameter, field)(*dim)
            except hl.HalideError:
                continue  # a scalar that has not been set
            if field == "scalar_expr" and parameter.type().is_float() and "-0.000000" in repr(value):
                value = hl.abs(value) * -1  # Halide would save -0.0 as 0.0.
            if value.defined():
                yield (name, field, dim[0] if dim else None), value


def bound_buffers(parameters: Parameters) -> dict[str, "hl.Buffer"]:
    buffers = {name: parameter.buffer() for name, parameter in parameters.items() if parameter.is_buffer()}
    return {name: buffer for name, buffer in buffers.items() if buffer.defined()}


def box_of(buffer: "hl.Buffer") -> Box:
    return tuple((buffer.dim(dim).min(), buffer.dim(dim).extent()) for dim in range(buffer.dimensions()))


def strides_of(buffer: "hl.Buffer") -> tuple[int, ...]:
    return tuple(buffer.dim(dim).stride() for dim in range(buffer.dimensions()))


def _saved_outputs(data: bytes) -> tuple[dict[_Key, Expr], dict[str, int]]:
    """The constraints and alignments of the output buffers that Halide keeps inside the serialized pipeline."""
    root, reader = Record.root(data), ExprReader((), {})
    outputs = set(root.texts(slots.OUTPUT_NAMES))
    exprs: dict[_Key, Expr] = {}
    alignments = {}
    for record in root.children(slots.INTERNAL_PARAMETERS):
        name = record.text(slots.PARAMETER_NAME)
        if name in outputs or name.rpartition(".")[0] in outputs:
            alignments[name] = record.number(slots.PARAMETER_ALIGNMENT)
            for dim, constraint in enumerate(record.children(slots.PARAMETER_CONSTRAINTS)):
                found = {field: reader.optional(constraint, slot) for field, slot in _CONSTRAINT_SLOTS.items()}
                exprs |= {(name, field, dim): expr for field, expr in found.items() if expr}
    return exprs, alignments


def read_hints(parameters: Parameters, data: bytes) -> Hints:
    """Gathers what the Parameters say, and what the serialized pipeline `data` says of its outputs."""
    settings = Settings.of(parameters)
    exprs, alignments = _saved_outputs(data)
    exprs, bound = exprs | settings.exprs(), bound_buffers(parameters)
    constants = {key: value for key, expr in exprs.items() if (value := value_of(expr, {})) is not None}

    def boxes(suffix: str) -> dict[str, tuple[tuple[int | None, int | None], ...]]:
        def known(name: str, field: str, dim: int) -> int | None:
            value = constants.get((name, f"{field}_{suffix}", dim))
            return None if value is None else int(value)

        return {
            name: tuple((known(name, "min", dim), known(name, "extent", dim)) for dim in range(parameter.dimensions()))
            for name, parameter in parameters.items()
            if parameter.is_buffer()
        }

    def scalars(wanted: str) -> dict[str, Scalar]:
        return {name: value for (name, field, _), value in constants.items() if field == wanted}

    fields = {
        f"{name}.{field.removesuffix('_constraint')}.{dim}": expr
        for (name, field, dim), expr in exprs.items()
        if field.endswith("_constraint")
    }
    ranges = {
        name: (exprs.get((name, "min_value", None)), exprs.get((name, "max_value", None)))
        for name, field, _ in exprs
        if field in ("min_value", "max_value")
    }
    return Hints(
        bound={name: box_of(buffer) for name, buffer in bound.items()},
        estimated=boxes("constraint_estimate"),
        constrained=boxes("constraint"),
        values=scalars("scalar_expr"),
        value_estimates=scalars("estimate"),
        bound_strides={name: strides_of(buffer) for name, buffer in bound.items()},
        constraints=Constraints(fields, ranges, alignments | dict(settings.alignments)),
    )
