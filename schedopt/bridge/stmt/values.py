"""The values of lowered expressions, and Halide's arithmetic on them.

A plain value is a number, or a NumPy array with one axis for each sampled loop. An int32 or int64, which Halide assumes
never overflows, is a Python int or an int64 array. Any other integer has its own NumPy type, so that it wraps as it
does in Halide. A value that cannot be known exactly is a Span, and a size is then taken at the Span's high end.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import product
from typing import Any

import numpy as np

from schedopt.bridge.stmt.printed_expr import PrintedType

Value = Any


class Unknown(Exception):
    """The value depends on something that only a run would tell."""


@dataclass(frozen=True, slots=True)
class Span:
    """A value that lies between two ends.

    Every float is one: its constants are printed with six decimals, and the compiler may or may not round between two
    operations. So is a condition that a call may decide either way, and whatever is computed from these.
    """

    low: Value
    high: Value
    float_bits: int = 0  # 0 for an integer or a condition


class Lanes(tuple[Value, ...]):
    """The value of a vector."""

    __slots__ = ()


EITHER = Span(False, True)


def lowest(value: Value) -> Value:
    return value.low if type(value) is Span else value


def highest(value: Value) -> Value:
    return value.high if type(value) is Span else value


def between(low: Value, high: Value) -> Value:
    """An integer or a condition with these ends. It is a plain value if they are equal."""
    return low if np.all(low == high) else Span(low, high)


def rounded(value: Value, bits: int) -> Value:
    return np.asarray(value, f"float{bits}").astype(np.float64)[()]


def typed(value: Value, kind: PrintedType) -> Value:
    """A number or an array as a value of the given type. Integers wrap."""
    if kind.code == "float":
        exact = rounded(value, kind.bits)
        return Span(exact, exact, kind.bits)
    if kind.code not in ("int", "uint"):
        raise Unknown(f"a {kind.code} value")
    if kind.bits == 1:
        return value != 0
    if isinstance(value, int) or np.asarray(value).dtype == object:
        value = np.asarray(value % (1 << 64), np.uint64)
    wrapped = np.asarray(value).astype(f"{kind.code}{kind.bits}")
    if kind.code == "uint" or kind.bits < 32:
        return wrapped[()]
    return wrapped.astype(np.int64) if wrapped.ndim else int(wrapped)


def limits(kind: PrintedType) -> tuple[int, int]:
    low = -(1 << kind.bits - 1) if kind.code == "int" else 0
    return low, low + (1 << kind.bits) - 1


def corners(function: Callable[..., Value], operands: Sequence[Value]) -> tuple[Value, Value]:
    """The least and greatest result over the ends of the operands."""
    ends = [(each.low, each.high) if type(each) is Span else (each,) for each in operands]
    results = [function(*corner) for corner in product(*ends)]
    return reduce(minimum, results), reduce(maximum, results)


def as_stored(value: Value) -> Value:
    """A float as it is when it is compared or converted: rounded to its type."""
    if type(value) is Span and value.float_bits:
        return Span(rounded(value.low, value.float_bits), rounded(value.high, value.float_bits), value.float_bits)
    return value


def float_result(low: Value, high: Value, bits: int) -> Span:
    """The result of a float operation, which may be used before it is rounded, as in a fused multiply-add."""
    return Span(np.minimum(low, rounded(low, bits)), np.maximum(high, rounded(high, bits)), bits)


def operate_on_spans(name: str, operands: Sequence[Value]) -> Value:
    """Applies one of the OPERATORS where some operand is a Span."""
    bits = max(each.float_bits for each in operands if type(each) is Span)
    if name in _COMPARISONS:
        a, b = map(as_stored, operands)
        if name in ("==", "!="):
            may = (lowest(a) <= highest(b)) & (lowest(b) <= highest(a))
            must = (lowest(a) == highest(b)) & (lowest(b) == highest(a))
            return between(must, may) if name == "==" else between(np.logical_not(may), np.logical_not(must))
        return between(*corners(OPERATORS[name], (a, b)))
    if name in ("/", "%") and type(operands[1]) is Span and np.any((operands[1].low < 0) & (operands[1].high > 0)):
        raise Unknown("a divisor of unknown sign")
    if bits:
        return float_result(*corners(_FLOAT_OPERATORS.get(name, OPERATORS[name]), operands), bits)
    if name == "%" and not is_narrow(operands):
        return Span(0, corners(abs, operands[1:])[1] - 1)
    return between(*corners(OPERATORS[name], operands))


def is_narrow(operands: Sequence[Value]) -> bool:
    """Whether each operand has no value but its two ends, so that trying those tries all."""
    return all(np.all(np.asarray(highest(each), float) - np.asarray(lowest(each), float) <= 1) for each in operands)


def select(condition: Value, then: Value, otherwise: Value = 0) -> Value:
    if isinstance(condition, np.ndarray):
        return np.where(condition, then, otherwise)
    return then if condition else otherwise


def minimum(a: Value, b: Value) -> Value:
    return min(a, b) if type(a) is int and type(b) is int else np.minimum(a, b)


def maximum(a: Value, b: Value) -> Value:
    return max(a, b) if type(a) is int and type(b) is int else np.maximum(a, b)


def _divide(a: Value, b: Value) -> Value:
    """Halide's integer division is Euclidean, and dividing by zero gives zero."""
    return a // b if type(b) is int and b > 0 else a // (abs(b) + (b == 0)) * np.sign(b)


def _modulo(a: Value, b: Value) -> Value:
    return a % (abs(b) + (b == 0))


_COMPARISONS: dict[str, Callable[..., Value]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}
_FLOAT_OPERATORS: dict[str, Callable[..., Value]] = {"/": np.divide, "%": np.mod}
CONDITIONS = frozenset(_COMPARISONS)
OPERATORS: dict[str, Callable[..., Value]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": _divide,
    "%": _modulo,
    **_COMPARISONS,
    "&&": np.logical_and,
    "||": np.logical_or,
    "!": np.logical_not,
    "min": minimum,
    "max": maximum,
    "select": select,
    "if_then_else": select,
}
