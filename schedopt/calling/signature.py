"""What a compiled pipeline takes and returns, as plain data. All of it goes by names that a later build keeps."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from schedopt.errors import PipelineError
from schedopt.ir.constraints import Constraints
from schedopt.ir.expr import Expr, Type

Sizes = tuple[int | None, ...]


class Argument(NamedTuple):
    """An input, or a Param if its rank is None."""

    name: str
    type: Type
    rank: int | None
    estimates: Sizes = ()  # of its extents
    decides_regions: bool = False  # whether its value, or one fixed element of it, decides which points are read


class Follower(NamedTuple):
    """A dimension of an input that is read along a dimension of an output."""

    input: str
    dim: int
    slope: float | None  # its points for each of the output's, or None if that is not a constant


class Output(NamedTuple):
    name: str
    types: tuple[Type, ...]  # There are several for a Tuple.
    vars: tuple[str, ...]
    estimates: Sizes
    keeps_contents: bool  # It is undef in places, which keep what the array held.
    followers: tuple[tuple[Follower, ...], ...]  # of each dimension
    scattered: tuple[int, ...]  # the dimensions in which data chooses where it is written, as in a histogram

    @property
    def rank(self) -> int:
        return len(self.vars)

    @property
    def buffers(self) -> list[str]:
        return [self.name] if len(self.types) == 1 else [f"{self.name}.{at}" for at in range(len(self.types))]


class Signature(NamedTuple):
    arguments: tuple[Argument, ...]  # the inputs, and then the Params
    outputs: tuple[Output, ...]
    constraints: Constraints  # An output's bound() counts as one.

    @property
    def inputs(self) -> list[Argument]:
        return [item for item in self.arguments if item.rank is not None]

    @property
    def arrays(self) -> list[Argument | Output]:
        return [*self.inputs, *self.outputs]

    def buffer(self, name: str) -> Argument | Output:
        """Returns the input or output of this name."""
        return next(item for item in self.arrays if item.name == name)

    def as_data(self) -> dict[str, Any]:
        return {
            "arguments": [item._asdict() for item in self.arguments],
            "outputs": [item._asdict() for item in self.outputs],
            "fields": {name: _expr_data(expr) for name, expr in self.constraints.fields.items()},
            "alignments": dict(self.constraints.alignments),
        }

    @classmethod
    def of_data(cls, data: Mapping[str, Any]) -> "Signature":
        arguments = (Argument(**item | {"type": Type(*item["type"])}) for item in data["arguments"])
        outputs = (
            Output(**item)._replace(
                types=tuple(Type(*kind) for kind in item["types"]),
                followers=tuple(tuple(Follower(*each) for each in dim) for dim in item["followers"]),
            )
            for item in data["outputs"]
        )
        fields = {name: _expr_of(tree) for name, tree in data["fields"].items()}
        return cls(tuple(arguments), tuple(outputs), Constraints(fields, {}, data["alignments"]))


def dtype_of(kind: Type, name: str) -> np.dtype:
    if kind.code in ("bfloat", "handle"):
        raise PipelineError(f"{name} holds {kind}, which NumPy does not have; reinterpret it as unsigned integers")
    return np.dtype(str(kind))


def _expr_data(expr: Expr) -> list[Any]:
    return [expr.op, expr.type, list(map(_expr_data, expr.args)), expr.name, expr.value]


def _expr_of(tree: list[Any]) -> Expr:
    op, kind, args, name, value = tree
    return Expr(op, Type(*kind), tuple(map(_expr_of, args)), name, value)
