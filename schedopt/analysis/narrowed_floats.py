"""Finds where a float is cast to an integer, and that integer is then cast to a type that may not hold it.

`u8(i32(f))` wraps. Halide's simplifier rewrites it to `u8(f)`, which is undefined out of range: on x86 it wraps in
scalar code and saturates in vectors. The casts meet when the Funcs between them are inlined, or when the arithmetic
between them vanishes, as `+ r` does once the loop over r is unrolled. So each integer expression is given its
sources: the float casts that it could simplify to, and what it would take.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from schedopt.ir.expr import Expr, Type
from schedopt.ir.graph import INLINE, Graph, Stage

_Span = tuple[float, float]
_ANYTHING = (-math.inf, math.inf)
_IDENTITY = {
    "add": 0,
    "sub": 0,
    "mul": 1,
    "div": 1,
    "shift_left": 0,
    "shift_right": 0,
    "bitwise_or": 0,
    "bitwise_xor": 0,
}
_PASSES_ON = ("likely", "likely_if_innermost", "promise_clamped", "unsafe_promise_clamped", "memoize_expr")


class FloatCast(NamedTuple):
    """One or more casts of a float to an integer, as seen from an expression that could simplify to them."""

    span: _Span  # of the float
    type: Type  # of the integer
    path: frozenset[str] = frozenset()  # the Funcs that are called on the way
    is_direct: bool = True  # nothing but calls lies between, or what does vanishes under any schedule
    needs_pure_var: bool = False  # what lies between could vanish if a Var or a Param became a constant
    needs_rvar: bool = False  # likewise for an RVar
    converted_in: frozenset[str] = frozenset()  # If the float was itself an integer, the Funcs that pass it on.


class _Facts(NamedTuple):
    span: _Span
    sources: tuple[FloatCast, ...]
    fixed_by: frozenset[str] | None  # the Vars and Params that could make it a constant; None if it follows pixels
    converted_in: frozenset[str] | None = None  # as for a FloatCast; None unless it is a float made from an integer


def narrowings(graph: Graph) -> Iterator[tuple[str, FloatCast]]:
    """Yields the Func that holds each narrowing cast, with a source whose value the cast may change."""
    results: dict[tuple[str, int], _Facts] = {}
    for func in map(graph.funcs.__getitem__, graph.order):
        for stage in func.stages:
            facts: dict[Expr, _Facts] = {}
            for node in stage.nodes:
                operands = [facts[arg] for arg in node.args]
                if node.op == "func":
                    facts[node] = _called(node, results.get((node.name, int(node.value))), operands)
                    continue
                sources = _merged(graph, _sources(stage, node, operands))
                span = _span(node, [each.span for each in operands])
                facts[node] = _Facts(span, sources, _fixed_by(node, operands), _converted_in(node, operands))
                if node.op == "cast" and not node.args[0].type.is_float:
                    yield from ((func.name, source) for source in sources if _may_change(source, node.type))
            if len(func.stages) == 1:
                results |= {(func.name, index): facts[value] for index, value in enumerate(stage.values)}


def _may_change(source: FloatCast, narrow: Type) -> bool:
    low, high = _span_of(narrow)
    fits = low - 1 < source.span[0] and source.span[1] < high + 1
    return narrow.bits <= source.type.bits and narrow != source.type and not fits


def _called(node: Expr, value: _Facts | None, indices: list[_Facts]) -> _Facts:
    if value is None:  # it has updates or is extern, so it is always read from memory
        return _Facts(_span_of(node.type), (), None)
    sources = tuple(source._replace(path=source.path | {node.name}) for source in value.sources)
    names = [index.fixed_by or frozenset() for index in indices]
    converted_in = None if value.converted_in is None else value.converted_in | {node.name}
    return _Facts(value.span, sources, None if value.fixed_by is None else frozenset().union(*names), converted_in)


def _converted_in(node: Expr, operands: list[_Facts]) -> frozenset[str] | None:
    """Halide drops both casts of `i32(f64(n))` if they meet, and then has no float cast left to merge."""
    if not node.type.is_float:
        return None
    if node.op == "cast" and not node.args[0].type.is_float:
        return frozenset()
    return operands[0].converted_in if node.op == "cast" or node.operation in _PASSES_ON else None


def _fixed_by(node: Expr, operands: list[_Facts]) -> frozenset[str] | None:
    known = [operand.fixed_by for operand in operands if operand.fixed_by is not None]
    if node.op in ("var", "param"):
        return frozenset([node.name])
    if node.op in ("mul", "select") and any(known):  # a factor of 0, or the other branch, hides the pixels
        return frozenset().union(*known)
    return frozenset().union(*known) if len(known) == len(operands) and node.op not in ("image", "effect") else None


def _sources(stage: Stage, node: Expr, operands: list[_Facts]) -> Iterator[FloatCast]:
    if node.type.is_float:
        return
    op = node.operation
    if op == "cast" and node.args[0].type.is_float:
        yield FloatCast(operands[0].span, node.type, converted_in=operands[0].converted_in or frozenset())
    elif op == "cast" or op in _PASSES_ON:
        yield from operands[0].sources
    elif op in ("select", "mux") and operands[0].fixed_by is not None:  # loop partitioning may settle the choice
        yield from (source for operand in operands[1:] for source in operand.sources)
    elif op in _IDENTITY:
        for kept, other in (operands, operands[::-1]):
            if other.fixed_by is not None:
                rvars = other.fixed_by & {rvar.var for rvar in stage.rvars}
                yield from (
                    source._replace(
                        is_direct=source.is_direct and other.span == (_IDENTITY[op],) * 2,
                        needs_pure_var=source.needs_pure_var or bool(other.fixed_by - rvars),
                        needs_rvar=source.needs_rvar or bool(rvars),
                    )
                    for source in kept.sources
                )


def _merged(graph: Graph, sources: Iterator[FloatCast]) -> tuple[FloatCast, ...]:
    """Joins the sources that call for the same rule, so that their number stays small."""
    joined: dict[tuple[object, ...], FloatCast] = {}
    for new in sources:
        key = (all(graph.compute_level(name) == INLINE for name in new.path), new.type, *new[3:6])
        old = joined.get(key, new)
        span, converted_in = _hull([*old.span, *new.span]), old.converted_in | new.converted_in
        joined[key] = new._replace(span=span, path=old.path | new.path, converted_in=converted_in)
    return tuple(joined.values())


def _span(node: Expr, operands: list[_Span]) -> _Span:
    """Returns bounds on a value, which are loose wherever they are hard to tell."""
    op, span = node.operation, _ANYTHING
    if op == "const":
        span = (node.value, node.value)
    elif op in ("cast", "round", "floor", "ceil", "trunc") or op in _PASSES_ON:
        low, high = operands[0]
        span = _hull([low, high] if math.isinf(low) or math.isinf(high) else [math.floor(low), math.ceil(high)])
    elif op in ("select", "lerp"):
        span = _hull([end for operand in (operands[1:] if op == "select" else operands[:2]) for end in operand])
    elif op in ("min", "max"):
        pick = min if op == "min" else max
        span = (pick(operands[0][0], operands[1][0]), pick(operands[0][1], operands[1][1]))
    elif op in ("add", "sub", "mul") or (op == "div" and operands[1][0] > 0):
        pairs = [(a, b) for a in operands[0] for b in operands[1]]
        span = _hull(
            [a + b if op == "add" else a - b if op == "sub" else a * b if op == "mul" else a / b for a, b in pairs]
        )
    low, high = _span_of(node.type)
    return span if low <= span[0] and span[1] <= high else (low, high)


def _hull(ends: list[float]) -> _Span:
    return _ANYTHING if any(map(math.isnan, ends)) else (min(ends), max(ends))


def _span_of(kind: Type) -> _Span:
    if kind.code not in ("int", "uint"):
        return _ANYTHING
    low = -(1 << kind.bits - 1) if kind.code == "int" else 0
    return float(low), float(low + (1 << kind.bits) - 1)
