"""Evaluates the casts, intrinsics, math functions and vector operations of lowered code."""

import re
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from schedopt.bridge.stmt.printed_expr import INT32, PrintedType, read_type
from schedopt.bridge.stmt.values import (
    OPERATORS,
    Lanes,
    Span,
    Unknown,
    Value,
    as_stored,
    between,
    corners,
    float_result,
    highest,
    is_narrow,
    limits,
    lowest,
    operate_on_spans,
    typed,
)

_FLOAT64 = PrintedType("float", 64)
_MATH_ERROR = 2.0**-16  # relative; Halide's exp, log and pow are polynomials of its own
_APPROXIMATION_ERROR = 2.0**-8  # of the processors' reciprocal estimates
_BROADCAST = re.compile(r"x(\d+)")
_MATH = re.compile(r"(\w+)_f(?:16|32|64)")


def call(name: str, kind: PrintedType | None, operands: Sequence[Value]) -> Value:
    """Returns the result of an operator or function. Raises Unknown for one that only a run could evaluate."""
    name, kind = _STRICT.get(name, name), kind or INT32
    if name in _VECTOR_FORMS:
        return _VECTOR_FORMS[name](*operands)
    if broadcast := _BROADCAST.fullmatch(name):
        return Lanes(_lanes_of(*operands) * int(broadcast[1]))
    if name.startswith("vector_reduce_"):
        return _reduced(name.removeprefix("vector_reduce_"), kind.lanes, *operands)
    if lanes := max((len(each) for each in operands if type(each) is Lanes), default=0):
        columns = [each if type(each) is Lanes else [each] * lanes for each in operands]
        return Lanes(call(name, kind, row) for row in zip(*columns, strict=True))
    if name in OPERATORS:
        has_span = any(type(each) is Span for each in operands)
        return operate_on_spans(name, operands) if has_span else OPERATORS[name](*operands)
    if name in _PASS_THROUGH:
        return operands[_PASS_THROUGH[name]]
    if target := read_type(name):
        return _cast(operands[0], target)
    if name in _OF_ANY_TYPE:
        return _OF_ANY_TYPE[name](kind, *operands)
    if name.startswith("reinterpret<") and (target := read_type(name[12:-1])):
        return _reinterpreted(as_stored(operands[0]), target)
    if name in _INTEGER:
        return _exactly(_INTEGER[name], kind, operands)
    return _math(name, kind, operands)


def _lanes_of(*values: Value) -> list[Value]:
    return [lane for value in values for lane in (value if type(value) is Lanes else [value])]


def _ramp(base: Value, stride: Value, lanes: int) -> Lanes:
    steps = [base]
    while len(steps) < lanes:
        steps.append(call("+", None, (steps[-1], stride)))
    return Lanes(_lanes_of(*steps))


def _shuffle(*operands: Value) -> Value:
    """Takes the vectors, and then the index of each lane to pick."""
    lanes = _lanes_of(*(each for each in operands if type(each) is Lanes))
    picked = [lanes[index] for index in operands if type(index) is int]
    return Lanes(picked) if len(picked) > 1 else picked[0]


def _slice(*operands: Value) -> Value:
    *vectors, start, stride, count = operands
    return _shuffle(*vectors, *(start + index * stride for index in range(count)))


def _reduced(operation: str, lanes: int, vector: Lanes) -> Value:
    name = {"add": "+", "mul": "*", "and": "&&", "or": "||"}.get(operation, operation)
    size = len(vector) // lanes
    groups = [vector[start : start + size] for start in range(0, len(vector), size)]
    results = [reduce(lambda a, b: call(name, None, (a, b)), group) for group in groups]
    return Lanes(results) if lanes > 1 else results[0]


def _is_float(value: Value) -> bool:
    return type(value) is Span and value.float_bits > 0


def _cast(value: Value, kind: PrintedType) -> Value:
    if type(value) is not Span:
        return typed(value, kind)
    if kind.code == "float":
        value = as_stored(value)
        return Span(typed(value.low, kind).low, typed(value.high, kind).high, kind.bits)
    if kind.bits == 1:
        return operate_on_spans("!=", (value, 0))
    if value.float_bits:
        return _saturating_cast(kind, value)
    low, high = limits(kind)
    if is_narrow([value]) or (np.all(value.low >= low) and np.all(value.high <= high)):
        return between(*corners(lambda end: typed(end, kind), [value]))
    return Span(typed(low, kind), typed(high, kind))


def _saturating_cast(kind: PrintedType, value: Value) -> Value:
    if kind.code == "float":
        return _cast(value, kind)
    low, high = limits(kind)
    whole = np.frompyfunc(lambda number: int(min(max(number, low), high)), 1, 1)
    ends = [np.nan_to_num(end(as_stored(value))) for end in (lowest, highest)]
    if _is_float(value) and kind.bits <= 32:  # the usual case, which needs no big integers
        return between(*(typed(np.clip(end, low, high).astype(np.int64), kind) for end in ends))
    return between(*(typed(whole(end), kind) for end in ends))


def _reinterpreted(value: Value, kind: PrintedType) -> Value:
    def convert(end: Value) -> Value:
        bits = np.asarray(end).astype(f"{'float' if _is_float(value) else 'uint'}{kind.bits}")
        return lowest(typed(bits.view(f"{kind.code}{kind.bits}"), kind))

    if kind.bits == 1 or kind.code == "bfloat":
        raise Unknown(f"a {kind.code}{kind.bits} value")
    low, high = corners(convert, [value])
    return Span(low, high, kind.bits) if kind.code == "float" else between(low, high)


def _abs(kind: PrintedType, value: Value) -> Value:
    signed = value if _is_float(value) else _cast(value, PrintedType("int", 64))
    low, high = corners(abs, [signed])
    low = low * ((lowest(signed) > 0) | (highest(signed) < 0))
    return Span(low, high, kind.bits) if _is_float(value) else _cast(between(low, high), kind)


def _absd(kind: PrintedType, a: Value, b: Value) -> Value:
    wide = (a, b) if _is_float(a) else [_cast(each, PrintedType("int", 64)) for each in (a, b)]
    return _abs(kind, call("-", None, wide))


def _mux(_: PrintedType, index: Value, *choices: Value) -> Value:
    result = choices[-1]
    for number, choice in enumerate(choices[:-1]):
        result = call("select", None, (call("==", None, (index, number)), choice, result))
    return result


def _lerp(kind: PrintedType, zero: Value, one: Value, weight: Value) -> Value:
    """An integer result is rounded to nearest, after the weight has been cut to the result's width."""
    scale = 1 if _is_float(weight) else int(np.iinfo(np.asarray(lowest(weight)).dtype).max)
    operands = [_cast(each, _FLOAT64) for each in (zero, one, weight)]
    low, high = corners(lambda a, b, w: a + (b - a) * w / scale, operands)
    distance = corners(lambda a, b: abs(b - a), operands[:2])[1]
    if kind.code == "float":
        slack = (distance + abs(high)) * 2.0 ** (1 - np.finfo(f"float{kind.bits}").nmant)
        return Span(low - slack, high + slack, kind.bits)
    slack = distance / ((1 << kind.bits) - 1) * (scale != (1 << kind.bits) - 1)
    return _saturating_cast(kind, Span(np.floor(low - slack + 0.5), np.floor(high + slack + 0.5), 64))


def _exactly(function: Callable[..., int], kind: PrintedType, operands: Sequence[Value]) -> Value:
    """Applies an integer intrinsic in Python's unbounded integers, and wraps the result."""
    if not is_narrow(operands):
        raise Unknown("an intrinsic of a value that is not known exactly")
    each = np.frompyfunc(lambda *numbers: function(kind, *map(int, numbers)), len(operands), 1)
    return between(*corners(lambda *ends: typed(each(*ends), kind), operands))


def _math(name: str, kind: PrintedType, operands: Sequence[Value]) -> Value:
    base = match[1] if (match := _MATH.fullmatch(name)) else name
    if base in _CONSTANTS and not operands:
        return Span(_CONSTANTS[base], _CONSTANTS[base], kind.bits)
    if base not in _MATH_FUNCTIONS or not all(map(_is_float, operands)):
        raise Unknown(f"the function {name}")
    function, error = _MATH_FUNCTIONS[base]
    low, high = corners(function, [as_stored(each) for each in operands])
    if kind.code != "float":
        return between(low, high)
    return float_result(low - abs(low) * error, high + abs(high) * error, kind.bits)


def _saturated(kind: PrintedType, value: int) -> int:
    low, high = limits(kind)
    return min(max(value, low), high)


def _shifted(value: int, left: int, *, rounding: bool = False) -> int:
    return value << min(left, 64) if left >= 0 else (value + (rounding << min(-left, 65) - 1)) >> -left


def _quotient(a: int, b: int) -> int:
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1) if b else 0


def _bits(kind: PrintedType, value: int) -> int:
    return value % (1 << kind.bits)


_STRICT = {
    f"strict_{name}": operator
    for name, operator in zip(
        ("add", "sub", "mul", "div", "min", "max", "lt", "le", "eq"),
        ("+", "-", "*", "/", "min", "max", "<", "<=", "=="),
        strict=True,
    )
}
_PASS_THROUGH = {
    **dict.fromkeys(("likely", "likely_if_innermost", "memoize_expr", "promise_clamped", "unsafe_promise_clamped"), 0),
    "require": 1,
    "return_second": 1,
}
_VECTOR_FORMS: dict[str, Callable[..., Value]] = {
    "ramp": _ramp,
    "concat_vectors": lambda *vectors: Lanes(_lanes_of(*vectors)),
    "interleave_vectors": lambda *vectors: Lanes(
        lane for row in zip(*map(_lanes_of, vectors), strict=True) for lane in row
    ),
    "extract_element": _shuffle,
    "shuffle": _shuffle,
    "slice_vectors": _slice,
}
_OF_ANY_TYPE: dict[str, Callable[..., Value]] = {
    "abs": _abs,
    "absd": _absd,
    "lerp": _lerp,
    "mux": _mux,
    "saturating_cast": _saturating_cast,
}
# Each takes the type of its result, then its operands.
_INTEGER: dict[str, Callable[..., int]] = {
    "bitwise_and": lambda _, a, b: a & b,
    "bitwise_or": lambda _, a, b: a | b,
    "bitwise_xor": lambda _, a, b: a ^ b,
    "bitwise_not": lambda kind, a: _bits(kind, ~a),
    "popcount": lambda kind, a: _bits(kind, a).bit_count(),
    "count_leading_zeros": lambda kind, a: kind.bits - _bits(kind, a).bit_length(),
    "count_trailing_zeros": lambda kind, a: (a & -a).bit_length() - 1 if a else kind.bits,
    "div_round_to_zero": lambda _, a, b: _quotient(a, b),
    "mod_round_to_zero": lambda _, a, b: a - _quotient(a, b) * b if b else 0,
    **dict.fromkeys(("shift_left", "widening_shift_left"), lambda _, a, b: _shifted(a, b)),
    **dict.fromkeys(("shift_right", "widening_shift_right"), lambda _, a, b: _shifted(a, -b)),
    "rounding_shift_left": lambda _, a, b: _shifted(a, b, rounding=True),
    "rounding_shift_right": lambda _, a, b: _shifted(a, -b, rounding=True),
    **dict.fromkeys(("widening_add", "widen_right_add"), lambda _, a, b: a + b),
    **dict.fromkeys(("widening_sub", "widen_right_sub"), lambda _, a, b: a - b),
    **dict.fromkeys(("widening_mul", "widen_right_mul"), lambda _, a, b: a * b),
    **dict.fromkeys(("halving_add", "sorted_avg"), lambda _, a, b: (a + b) >> 1),
    "halving_sub": lambda _, a, b: (a - b) >> 1,
    "rounding_halving_add": lambda _, a, b: (a + b + 1) >> 1,
    "saturating_add": lambda kind, a, b: _saturated(kind, a + b),
    "saturating_sub": lambda kind, a, b: _saturated(kind, a - b),
    "mul_shift_right": lambda kind, a, b, shift: _saturated(kind, _shifted(a * b, -shift)),
    "rounding_mul_shift_right": lambda kind, a, b, shift: _saturated(kind, _shifted(a * b, -shift, rounding=True)),
}
_CONSTANTS = {"inf": np.inf, "neg_inf": -np.inf, "nan": np.nan}
# Each comes with the relative error that its compiled form may have.
_MATH_FUNCTIONS: dict[str, tuple[Callable[..., Any], float]] = {
    **{name: (getattr(np, name), 0.0) for name in ("floor", "ceil", "trunc", "sqrt")},
    **{f"is_{name}": (getattr(np, f"is{name}"), 0.0) for name in ("nan", "inf", "finite")},
    "round": (np.rint, 0.0),
    **{name: (getattr(np, name), _MATH_ERROR) for name in ("exp", "log", "sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{
        f"a{name}": (getattr(np, f"arc{name}"), _MATH_ERROR)
        for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")
    },
    "pow": (np.power, _MATH_ERROR),
    "fast_inverse": (np.reciprocal, _APPROXIMATION_ERROR),
    "fast_inverse_sqrt": (lambda value: 1 / np.sqrt(value), _APPROXIMATION_ERROR),
}
