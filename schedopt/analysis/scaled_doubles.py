"""Finds where a bool or an 8- or 16-bit unsigned integer is widened to float64 and multiplied by a short constant.

Halide narrows both factors of `f64(u16) * 3` to make a widening multiply, and then fails to compile it as a vector.
That happens only if the constant is exact as a float16.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from schedopt.ir.expr import Expr, Type
from schedopt.ir.graph import Graph

_DOUBLE = Type("float", 64)
_BOUNDING = ("call", "min", "max", "mod", "cast")  # what can show Halide that a signed value is never negative


class _Widened(NamedTuple):
    bits: int  # of the unsigned integer
    path: frozenset[str] = frozenset()  # the Funcs that pass on the widened value


def scaled_doubles(graph: Graph) -> Iterator[tuple[str, frozenset[str]]]:
    """Yields the Func that holds each such product, and the Funcs that lie between it and the widening cast."""
    results: dict[tuple[str, int], _Widened | None] = {}
    for func in map(graph.funcs.__getitem__, graph.order):
        for stage in func.stages:
            found: dict[Expr, _Widened | None] = {}
            summed: dict[Expr, frozenset[Expr]] = {}  # the widened values that each node adds up
            same = _same_values(stage.nodes)
            for node in stage.nodes:
                operands = [widened for arg in node.args if (widened := found[arg])]
                if node.op == "func" and (value := results.get((node.name, int(node.value)))):
                    found[node] = _Widened(value.bits, value.path | {node.name})
                else:
                    found[node] = _widened(node, operands)
                if node.type != _DOUBLE:
                    continue
                if operands and _is_short_scaling(node):
                    yield func.name, operands[0].path
                if node.op in ("add", "sub") or _is_unit_scaling(node):
                    left, right = (summed[arg] for arg in node.args)
                    summed[node] = left | right
                    # Halide makes a product of a value that is added twice, and cancels one that is subtracted again.
                    yield from ((func.name, twice.path) for twice in map(found.__getitem__, left & right) if twice)
                else:
                    summed[node] = frozenset([same[node]] if found[node] else [])
            if len(func.stages) == 1:
                results |= {(func.name, index): found[value] for index, value in enumerate(stage.values)}


def _same_values(nodes: Iterable[Expr]) -> dict[Expr, Expr]:
    """Maps each node to the first that equals it once added zeros are dropped, as f(y + 0) equals f(y)."""
    same: dict[Expr, Expr] = {}
    first: dict[tuple[object, ...], Expr] = {}
    for node in nodes:
        args = [same[arg] for arg in node.args]
        if node.op in ("add", "sub") and args[1].op == "const" and not args[1].value:
            same[node] = args[0]
        else:
            same[node] = first.setdefault((node.op, node.type, node.name, node.value, *args), node)
    return same


def _widened(node: Expr, operands: list[_Widened]) -> _Widened | None:
    if node.op == "cast" and node.type.bits >= 32:
        source = node.args[0]
        may_be_unsigned = source.type.code == "uint" or (source.type.code == "int" and source.op in _BOUNDING)
        is_small = may_be_unsigned and source.type.bits <= 16
        return _Widened(max(8, source.type.bits)) if is_small else next(iter(operands), None)
    if not (node.op in ("add", "sub") or _is_unit_scaling(node)) or node.type != _DOUBLE or not operands:
        return None
    if any(map(_is_constant, node.args)):
        return operands[0]
    if [operand.bits for operand in operands] == [8, 8]:
        return _Widened(16, operands[0].path | operands[1].path)
    return None


def _is_constant(node: Expr) -> bool:
    return node.op == "const" or (node.op == "mul" and any(arg.op == "const" and not arg.value for arg in node.args))


def _is_unit_scaling(node: Expr) -> bool:
    return node.op in ("mul", "div") and any(arg.op == "const" and arg.value == 1 for arg in node.args)


def _is_short_scaling(node: Expr) -> bool:
    factors = [arg.value for arg in node.args if arg.op == "const" and arg.value not in (0, 1)]
    if node.op not in ("mul", "div") or not factors:
        return False
    factor = factors[0] if node.op == "mul" else 1 / factors[0]
    return abs(factor) < 65520 and float(np.float16(factor)) == factor
