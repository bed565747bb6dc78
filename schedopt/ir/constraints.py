"""What a pipeline declares about its inputs and outputs, and the shapes and strides that satisfy it.

A constraint is an Expr that a min, extent or stride must equal. It may be a constant, name other fields
(`set_stride(width * 3)`), or name the field itself (`set_extent(width / 16 * 16)` asks for a multiple of 16).
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from schedopt.ir.expr import INT32, Expr, postorder

Box = tuple[tuple[int, int], ...]  # (min, extent) of each dimension
Scalar = int | float | bool

_LARGEST_ALIGNMENT = 1 << 14


class Fixed(NamedTuple):
    """The fields of one dimension that are the same in every call. None means that a caller may choose."""

    min: int | None
    extent: int | None
    stride: int | None


@dataclass(frozen=True)
class Constraints:
    """Buffers go by Halide's names: an input's, an output's, or `name.0`, `name.1`, ... for a Tuple output."""

    fields: Mapping[str, Expr] = field(default_factory=dict)  # by names such as image.stride.0
    ranges: Mapping[str, tuple[Expr | None, Expr | None]] = field(default_factory=dict)  # of scalar Params
    alignments: Mapping[str, int] = field(default_factory=dict)  # of each buffer's first byte

    def fixed(self, buffer: str, dim: int) -> Fixed:
        return Fixed(*(value_of(self.fields.get(f"{buffer}.{name}.{dim}"), {}) for name in Fixed._fields))

    def fixing(self, values: Mapping[str, int]) -> "Constraints":
        """Returns these constraints, and more that give fields constant values."""
        return replace(
            self, fields={**self.fields, **{name: Expr("const", INT32, value=n) for name, n in values.items()}}
        )

    def range_of(self, param: str, known: Mapping[str, Scalar] | None = None) -> tuple[Scalar | None, Scalar | None]:
        """The least and greatest value that a Param may take. An end that names other values needs them `known`."""
        low, high = self.ranges.get(param, (None, None))
        return value_of(low, known or {}), value_of(high, known or {})

    def settled(self, boxes: Mapping[str, Box], params: Mapping[str, Scalar]) -> dict[str, Box]:
        """The boxes, with each constrained min and extent changed to the nearest value that is allowed."""
        known = {**params, **fields_of(boxes)}
        constrained = [name for name in self.fields if name in known]
        for _ in constrained:  # one constraint may feed another, so repeat until nothing changes
            before = dict(known)
            for name in constrained:
                known[name] = self._nearest(name, int(known[name]), known)
            if known == before:
                break
        return {
            name: tuple((int(known[f"{name}.min.{d}"]), int(known[f"{name}.extent.{d}"])) for d in range(len(box)))
            for name, box in boxes.items()
        }

    def strides(
        self, boxes: Mapping[str, Box], params: Mapping[str, Scalar], wanted: Mapping[str, Sequence[int]]
    ) -> dict[str, tuple[int, ...]]:
        """Strides for every buffer: those `wanted` if they are allowed, or else the densest that are.

        A constrained stride is evaluated as soon as all that it names is known. When none can be, the next free
        dimension takes the smallest stride at which it overlaps no other. The free dimensions go innermost first,
        in the order of the wanted strides if there are any.
        """
        known = {**params, **fields_of(boxes)}
        for name, strides in wanted.items():
            given = {f"{name}.stride.{dim}": stride for dim, stride in enumerate(strides)}
            allowed = all(value_of(self.fields.get(key), known | given) in (None, at) for key, at in given.items())
            if name in boxes and allowed and _keeps_apart(strides, boxes[name]):
                known |= given
        pending = {
            f"{name}.stride.{dim}": (name, dim)
            for name, box in boxes.items()
            for dim in self._innermost_first(name, box, wanted.get(name), known)
            if f"{name}.stride.{dim}" not in known
        }
        while pending:
            waiting = {key: names_in(self.fields[key]) & pending.keys() for key in pending if key in self.fields}
            ready = [key for key, others in waiting.items() if not others]
            free = [key for key in pending if waiting.get(key, {key}) == {key}]
            key = (ready or free or list(pending))[0]
            name, dim = pending.pop(key)
            known[key] = self._nearest(key, _first_gap(name, dim, boxes[name], known), known)
        return {name: tuple(int(known[f"{name}.stride.{d}"]) for d in range(len(box))) for name, box in boxes.items()}

    def _innermost_first(
        self, name: str, box: Box, wanted: Sequence[int] | None, known: Mapping[str, Scalar]
    ) -> list[int]:
        dims = sorted(range(len(box)), key=lambda dim: abs(wanted[dim]) if wanted else dim)
        pixel = value_of(self.fields.get(f"{name}.stride.0"), known) or 1
        channels = [dim for dim in range(2, len(box)) if 1 < box[dim][1] <= pixel][:1]
        return list(dict.fromkeys([*channels, *dims]))

    def _nearest(self, name: str, start: int, known: Mapping[str, Scalar]) -> int:
        """The value that a field's constraint gives it, or if it names itself, the first from `start` that passes."""
        if name not in self.fields:
            return start
        step = -1 if name.rsplit(".", 2)[1] == "min" else 1
        trials = dict(known)
        if name in names_in(self.fields[name]):
            for value in range(start, start + step * _LARGEST_ALIGNMENT, step):
                trials[name] = value
                if value_of(self.fields[name], trials) in (value, None):
                    return value
        demanded = value_of(self.fields[name], {**known, name: start})
        return start if demanded is None else int(demanded)


def fields_of(boxes: Mapping[str, Box]) -> dict[str, int]:
    """The mins and extents, under the names that Exprs use for them."""
    return {
        f"{name}.{part}.{dim}": value
        for name, box in boxes.items()
        for dim, pair in enumerate(box)
        for part, value in zip(("min", "extent"), pair, strict=True)
    }


def names_in(expr: Expr) -> set[str]:
    return {node.name for node in postorder([expr]) if node.op in ("param", "var")}


def value_of(expr: Expr | None, known: Mapping[str, Scalar]) -> Any:
    """The value of a constraint, or None if it names something that is not `known` or is not plain arithmetic."""
    if expr is None:
        return None
    if expr.op in ("const", "param", "var"):
        return expr.value if expr.op == "const" else known.get(expr.name)
    operands = [value_of(arg, known) for arg in expr.args]
    function = _OPERATIONS.get(expr.operation)
    if function is None or None in operands:
        return None
    if expr.op == "div" and expr.type.is_float:
        return operands[0] / operands[1] if operands[1] else None
    return (float if expr.type.is_float else int)(function(*operands))


_OPERATIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "eq", "ne", "lt", "le", "gt", "ge")},
    "div": lambda a, b: (a - a % abs(b)) // b if b else 0,
    "mod": lambda a, b: a % abs(b) if b else 0,
    "min": min,
    "max": max,
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.not_,
    "select": lambda condition, a, b: a if condition else b,
    "cast": lambda value: value,
    "abs": abs,
    "shift_left": operator.lshift,
    "shift_right": operator.rshift,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_not": operator.invert,
}


def _first_gap(name: str, dim: int, box: Box, known: Mapping[str, Scalar]) -> int:
    """The smallest stride at which a dimension overlaps none of those that have theirs."""
    strides = ((known.get(f"{name}.stride.{other}"), extent) for other, (_, extent) in enumerate(box))
    spans = [(abs(int(stride)), abs(int(stride)) * extent) for stride, extent in strides if stride]
    return next(
        stride
        for stride in sorted({1, *(end for _, end in spans)})
        if all(stride >= end or (stride < start and stride * box[dim][1] <= start) for start, end in spans)
    )


def _keeps_apart(strides: Sequence[int], box: Box) -> bool:
    """Whether every point of the box has an address of its own."""
    span = 1
    for stride, extent in sorted((abs(stride), extent) for stride, (_, extent) in zip(strides, box, strict=True)):
        if extent > 1 and stride < span:
            return False
        span += stride * (extent - 1)
    return True
