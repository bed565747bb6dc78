"""Interval arithmetic on Terms.

An end of an interval is a float, or a NumPy array with an entry for each candidate tile. So one pass over a Term bounds
it for all the tile shapes at once.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from schedopt.analysis.bodies import Bodies
from schedopt.analysis.terms import LIKELY, Term
from schedopt.ir.case import Case
from schedopt.ir.expr import Type

End = Any
Interval = tuple[End, End]  # Both ends are included.
Ranges = Mapping[str, Interval]  # by the name of a variable
EVERYTHING: Interval = (-math.inf, math.inf)

_MONOTONE = {"floor": np.floor, "ceil": np.ceil, "round": np.rint, "trunc": np.trunc, "exp": np.exp}
_EXACT_AT_A_POINT: dict[str, Any] = {
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "sqrt", "log", "abs")},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    "pow": np.power,
}
_TRANSPARENT = (*LIKELY, "strict_float", "memoize_expr")


def hull(first: Interval, second: Interval) -> Interval:
    """Returns the smallest interval that contains both."""
    return np.minimum(first[0], second[0]), np.maximum(first[1], second[1])


def range_of_type(kind: Type) -> Interval:
    """Returns the values that a type can hold. As in Halide, floats and wide integers count as unbounded."""
    if kind.is_float or kind.bits > 16:
        return EVERYTHING
    low = -(2 ** (kind.bits - 1)) if kind.code == "int" else 0
    return float(low), float(low + 2**kind.bits - 1)


class Intervals:
    """Bounds the Terms of one pipeline, for the sizes and Params of one case."""

    def __init__(self, bodies: Bodies, case: Case) -> None:
        self._bodies = bodies
        self._params = {name: float(value) for name, value in case.params.items()}
        outputs = {buffer: box for name, box in case.outputs.items() for buffer in bodies.graph.buffers_of(name)}
        for name, box in {**bodies.graph.embedded, **case.inputs, **outputs}.items():
            for dim, (low, extent) in enumerate(box):
                self._params |= {f"{name}.min.{dim}": low, f"{name}.extent.{dim}": extent}
        self._fixed: dict[Term, Interval] = {}
        self._values: dict[tuple[str, int], Interval] = {}

    def of(self, term: Term, ranges: Ranges, known: dict[Term, Interval]) -> Interval:
        """Returns the interval of a Term. `known` caches results, and is valid only while `ranges` stays the same."""
        if term.op == "var":
            return ranges.get(term.name) or self._inner_range(term.name)
        cache = known if term.vars else self._fixed
        if term not in cache:
            cache[term] = self._compute(term, ranges, known)
        return cache[term]

    def point(self, term: Term) -> float:
        """Returns the value of a min or an extent, or 1 if only a run could tell."""
        low, high = self.of(term, {}, {})
        return float(high if math.isfinite(high) else low if math.isfinite(low) else 1)

    def _inner_range(self, name: str) -> Interval:
        if name not in self._bodies.inner_ranges:
            return EVERYTHING
        low, extent = map(self.point, self._bodies.inner_ranges[name])
        return low, low + extent - 1

    def _compute(self, term: Term, ranges: Ranges, known: dict[Term, Interval]) -> Interval:
        op = term.op
        if op == "sum":
            low = high = term.value
            for arg, factor in zip(term.args, term.factors, strict=True):
                ends = self.of(arg, ranges, known)
                ends = ends if factor == 1 else (ends[factor < 0] * factor, ends[factor > 0] * factor)
                low, high = low + ends[0], high + ends[1]
            return low, high
        if op in ("const", "param"):
            return (term.value if op == "const" else self._params.get(term.name, 1.0),) * 2
        if op == "func":
            return self._values_of(term.name, int(term.value))
        if op == "image" and not term.vars:
            return 0.0, 0.0  # An index read from one fixed pixel moves a region, but does not widen it.
        if term.type.bits == 1 or op in ("image", "reduce", "accumulator", "reinterpret", "effect"):
            return range_of_type(term.type)
        operands = [self.of(arg, ranges, known) for arg in term.args]
        with np.errstate(all="ignore"):
            result = _call(term, operands) if op == "call" else _operate(term, operands)
        return _within_type(result, term.type)

    def _values_of(self, name: str, element: int) -> Interval:
        """Returns the interval of the values that one element of a Func can take."""
        if (name, element) not in self._values:
            func = self._bodies.graph.funcs[name]
            self._values[name, element] = range_of_type(func.types[element])
            if len(func.stages) == 1:
                self._values[name, element] = self.of(self._bodies.of(name, 0).values[element], {}, {})
        return self._values[name, element]


def _operate(term: Term, operands: list[Interval]) -> Interval:
    a, b = operands[0], operands[-1]
    match term.op:
        case "add":
            return a[0] + b[0], a[1] + b[1]
        case "sub":
            return a[0] - b[1], a[1] - b[0]
        case "mul":
            return _corners([_nan_to_zero(p * q) for p in a for q in b])
        case "div":
            return _quotient(a, b, term.type)
        case "mod":
            largest = np.maximum(abs(b[0]), abs(b[1]))
            return 0.0, largest if term.type.is_float else largest - 1
        case "min" | "max":
            pick = np.minimum if term.op == "min" else np.maximum
            return pick(a[0], b[0]), pick(a[1], b[1])
        case "select":
            return hull(operands[1], b)
        case "cast":
            return (np.trunc(a[0]), np.trunc(a[1])) if term.args[0].type.is_float and not term.type.is_float else a
    return EVERYTHING


def _call(term: Term, operands: list[Interval]) -> Interval:
    name = term.name.removesuffix("_f32").removesuffix("_f64")
    if not operands:
        return EVERYTHING
    a, b = operands[0], operands[-1]
    if name in _TRANSPARENT:
        return a
    if name in _MONOTONE:
        return _MONOTONE[name](a[0]), _MONOTONE[name](a[1])
    if name in _EXACT_AT_A_POINT and not term.vars and all(low == high for low, high in operands):
        value = float(_EXACT_AT_A_POINT[name](*(float(low) for low, _ in operands)))  # such as the cosine of a Param
        return EVERYTHING if math.isnan(value) else (value, value)
    if name.startswith("strict_"):
        return _operate(Term(name.removeprefix("strict_"), term.type, term.args, "", 0, (), 0), operands)
    match name:
        case "abs":
            return 0.0, np.maximum(abs(a[0]), abs(a[1]))
        case "sin" | "cos":
            return -1.0, 1.0
        case "absd":
            return 0.0, np.maximum(a[1] - b[0], b[1] - a[0])
        case "shift_left" | "shift_right":
            scale = (np.exp2(b[0]), np.exp2(b[1]))
            return (
                _quotient(a, scale, term.type) if name == "shift_right" else _corners([p * q for p in a for q in scale])
            )
        case "bitwise_and" if limits := [ends[1] for ends in operands if np.all(ends[0] >= 0)]:
            return 0.0, np.minimum(limits[0], limits[-1])
        case "unsafe_promise_clamped" | "promise_clamped":
            return np.maximum(a[0], operands[1][0]), np.minimum(a[1], b[1])
        case "saturating_cast" if term.type.bits <= 16:
            return tuple(np.clip(end, *range_of_type(term.type)) for end in a)
        case "mux":
            return _corners([end for ends in operands[1:] for end in ends])
        case "require":
            return operands[1]
        case "return_second":
            return b
    return EVERYTHING


def _nan_to_zero(end: End) -> End:
    """Takes 0 * inf and inf / inf as 0. np.nan_to_num would too, but it is slow on plain numbers."""
    if isinstance(end, np.ndarray):
        return np.where(np.isnan(end), 0.0, end)
    return 0.0 if math.isnan(end) else end


def _corners(ends: list[End]) -> Interval:
    low = high = ends[0]
    for end in ends[1:]:
        low, high = np.minimum(low, end), np.maximum(high, end)
    return low, high


def _quotient(a: Interval, b: Interval, kind: Type) -> Interval:
    if isinstance(b[0], int | float) and b[0] == b[1] > 0:
        low, high = a[0] / b[0], a[1] / b[0]
    elif np.all(b[0] * b[1] > 0):
        low, high = _corners([_nan_to_zero(p / q) for p in a for q in b])
    else:
        largest = math.inf if kind.is_float else np.maximum(abs(a[0]), abs(a[1]))
        return -largest, largest
    return (low, high) if kind.is_float else (np.floor(low), np.floor(high))


def _within_type(ends: Interval, kind: Type) -> Interval:
    """Widens an interval to its whole type if it may overflow, since narrow and unsigned integers wrap."""
    if kind.is_float or (kind.code == "int" and kind.bits >= 32):
        return ends
    low, high = range_of_type(kind) if kind.bits <= 16 else (0, 2.0**kind.bits - 1)
    return ends if np.all(ends[0] >= low) and np.all(ends[1] <= high) else range_of_type(kind)
