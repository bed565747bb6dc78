"""Evaluates printed expressions. A value is a number, or a NumPy array with one axis for each sampled loop."""

import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from schedopt.bridge.stmt.printed_expr import Tree, parse

Value = Any


class Unknown(Exception):
    """The value depends on something that only a run would tell."""


@dataclass
class Shape:
    """A halide_buffer_t: [min, extent, stride] for each dimension."""

    dims: list[list[Value]]
    type_code: int = 0
    bits: int = 0
    pixels: np.ndarray | None = None  # of a bound input, whose values may decide sizes


class Scope:
    """Lets are evaluated on first use: few of them matter to memory."""

    __slots__ = ("_parent", "_values")

    def __init__(self, values: dict[str, Value] | None = None, parent: "Scope | None" = None) -> None:
        self._values = values or {}
        self._parent = parent

    def let(self, name: str, text: str) -> "Scope":
        """The scope in which the next statement runs: a new one only if `name` may already be in use."""
        shadows = name in self._values or (name in text and name in re.findall(r"[\w$.]+", text))
        scope = Scope(parent=self) if shadows else self
        scope._values[name] = _Deferred(text, self)
        return scope

    def lookup(self, name: str) -> Value:
        scope: Scope | None = self
        while scope is not None:
            if name in scope._values:
                value = scope._values[name]
                return value.force() if isinstance(value, _Deferred) else value
            scope = scope._parent
        raise Unknown(name)

    def value(self, text: str) -> Value:
        return self.evaluate(parse(text)[0])

    def evaluate(self, tree: Tree) -> Value:
        kind = tree[0]
        if kind == "number":
            return tree[1]
        if kind == "name":
            return self.lookup(tree[1])
        if kind == "let":
            return Scope({tree[1]: _Deferred(tree[2], self)}, self).evaluate(tree[3])
        if kind == "load":
            return self._load(tree[1], self.evaluate(tree[2]))
        if tree[1] == "_halide_buffer_init":
            fields = self.evaluate(tree[10]) if self.evaluate(tree[9]) else []
            dims = [list(fields[start : start + 3]) for start in range(0, len(fields), 4)]
            return Shape(dims, self.evaluate(tree[7]), self.evaluate(tree[8]))
        function = _FUNCTIONS.get(tree[1]) or _cast(tree[1])
        return function(*[self.evaluate(operand) for operand in tree[2:]])

    def _load(self, name: str, index: Value) -> Value:
        pixels = self.lookup(f"{name}.buffer").pixels
        if pixels is None:
            raise Unknown(name)
        loaded = pixels.flat[np.clip(index, 0, pixels.size - 1)]
        return loaded.astype(np.float64 if pixels.dtype.kind == "f" else np.int64)


class _Deferred:
    __slots__ = ("_scope", "_source", "_value")

    def __init__(self, source: str | Tree, scope: Scope) -> None:
        self._source, self._scope = source, scope
        self._value: Value = None

    def force(self) -> Value:
        if self._value is None:
            source = self._source
            self._value = self._scope.value(source) if isinstance(source, str) else self._scope.evaluate(source)
        return self._value


def _is_float(value: Value) -> bool:
    return isinstance(value, float) or (isinstance(value, np.ndarray | np.generic) and value.dtype.kind == "f")


def _select(condition: Value, then: Value, otherwise: Value = 0) -> Value:
    if isinstance(condition, np.ndarray):
        return np.where(condition, then, otherwise)
    return then if condition else otherwise


def _minimum(a: Value, b: Value) -> Value:
    return _select(a < b, a, b)


def _maximum(a: Value, b: Value) -> Value:
    return _select(a > b, a, b)


def _modulo(a: Value, b: Value) -> Value:
    return a % abs(_select(b == 0, 1, b))


def _divide(a: Value, b: Value) -> Value:
    """Halide's integer division is Euclidean, and dividing by zero gives zero."""
    divisor = _select(b == 0, 1, b)
    return _select(b == 0, 0, a / divisor if _is_float(a) else (a - _modulo(a, b)) // divisor)


def _cast(name: str) -> Callable[[Value], Value]:
    match = re.fullmatch(r"(uint|int|float)(\d+)", name)
    if not match:
        if re.fullmatch(r"(\w+)_f(32|64)", name) and hasattr(np, name[:-4]):
            return lambda *operands: getattr(np, name[:-4])(*operands)
        raise Unknown(name)

    def convert(value: Value) -> Value:
        if match[0] == "uint1":
            return value != 0
        source = np.asarray(value)
        if match[1] == "float":
            return source.astype(match[0]).astype(np.float64)[()]
        # Rounding to float32 first gives the integer that float32 arithmetic would have reached.
        whole = np.nan_to_num(source.astype(np.float32)) if _is_float(value) else source
        return whole.astype(np.int64).astype(match[0]).astype(np.int64)[()]

    return convert


_FUNCTIONS: dict[str, Callable[..., Value]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": _divide,
    "%": _modulo,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "&&": np.logical_and,
    "||": np.logical_or,
    "!": np.logical_not,
    "min": _minimum,
    "max": _maximum,
    "select": _select,
    "if_then_else": _select,
    "abs": abs,
    "absd": lambda a, b: abs(a - b),
    "round": np.rint,
    "pow_f32": np.power,
    "shift_left": lambda a, b: _select(b < 0, a >> abs(b), a << abs(b)),
    "shift_right": lambda a, b: _select(b < 0, a << abs(b), a >> abs(b)),
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "div_round_to_zero": lambda a, b: np.sign(a) * np.sign(b) * _divide(abs(a), abs(b)),
    "mod_round_to_zero": np.fmod,
    "strict_add": operator.add,
    "strict_sub": operator.sub,
    "strict_mul": operator.mul,
    "strict_div": _divide,
    "strict_min": _minimum,
    "strict_max": _maximum,
    "strict_lt": operator.lt,
    "strict_le": operator.le,
    "strict_eq": operator.eq,
    "likely": lambda value: value,
    "make_struct": lambda *fields: fields,
    "_halide_buffer_get_min": lambda shape, dim: shape.dims[dim][0],
    "_halide_buffer_get_extent": lambda shape, dim: shape.dims[dim][1],
    "_halide_buffer_get_stride": lambda shape, dim: shape.dims[dim][2],
    "_halide_buffer_get_max": lambda shape, dim: shape.dims[dim][0] + shape.dims[dim][1] - 1,
    "_halide_buffer_is_bounds_query": lambda shape: False,
}
