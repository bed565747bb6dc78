"""Reads and carries what a serialized pipeline loses: its Parameters' values, estimates and constraints."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import halide as hl

from schedopt.bridge.serialized.read import read_graph
from schedopt.ir.case import Box, Hints, Scalar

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


@dataclass(frozen=True)
class Settings:
    """The settings as the values of a Func, saved: the one way to get an Expr out of the bindings exactly."""

    keys: tuple[_Key, ...]
    carrier: bytes

    @classmethod
    def of(cls, parameters: Parameters) -> "Settings":
        found = dict(_defined_fields(parameters))
        carrier = hl.Func("settings")
        carrier[()] = hl.Tuple([hl.Expr(0), *found.values()])
        return cls(tuple(found), hl.serialize_pipeline(hl.Pipeline(carrier)))

    def restore(self, parameters: Parameters) -> None:
        """Sets constraints, ranges and estimates. Values are passed to each call instead."""
        values = hl.deserialize_pipeline(self.carrier, dict(parameters)).outputs()[0].values()
        for index, (name, field, dim) in enumerate(self.keys, start=1):
            if field != "scalar_expr":
                getattr(parameters[name], f"set_{field}")(*([] if dim is None else [dim]), values[index])

    def constants(self) -> dict[_Key, Scalar]:
        graph = read_graph(self.carrier)
        values = graph.funcs[graph.outputs[0]].stages[0].values[1:]
        return {key: value.value for key, value in zip(self.keys, values, strict=True) if value.op == "const"}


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
            if value.defined():
                yield (name, field, dim[0] if dim else None), value


def bound_buffers(parameters: Parameters) -> dict[str, "hl.Buffer"]:
    buffers = {name: parameter.buffer() for name, parameter in parameters.items() if parameter.is_buffer()}
    return {name: buffer for name, buffer in buffers.items() if buffer.defined()}


def box_of(buffer: "hl.Buffer") -> Box:
    return tuple((buffer.dim(dim).min(), buffer.dim(dim).extent()) for dim in range(buffer.dimensions()))


def read_hints(parameters: Parameters) -> Hints:
    constants = Settings.of(parameters).constants()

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

    return Hints(
        bound={name: box_of(buffer) for name, buffer in bound_buffers(parameters).items()},
        estimated=boxes("constraint_estimate"),
        constrained=boxes("constraint"),
        values=scalars("scalar_expr"),
        value_estimates=scalars("estimate"),
    )
