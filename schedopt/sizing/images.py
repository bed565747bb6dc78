"""Finds which dimensions of the inputs move with which of the outputs, and how fast.

That tells an image from a kernel or a table, whose size says nothing about the output's. A kernel is read at RVars, a
lookup table at a pixel's value, and a repeating pattern at a remainder.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

from schedopt.ir.expr import Expr, postorder
from schedopt.ir.graph import Graph

Dimension = tuple[str, int]
Slopes = dict[Any, float | None]  # how far something moves for a step of each source; None if that is not a constant


def following(graph: Graph) -> dict[Dimension, Slopes]:
    """Returns, for each dimension of an input or embedded Buffer, its slope along each dimension of an output."""
    funcs, buffers = defaultdict[Dimension, Slopes](dict), defaultdict[Dimension, Slopes](dict)
    for name in graph.outputs:
        funcs |= {(name, dim): {(name, dim): 1.0} for dim in range(len(graph.funcs[name].args))}
    for func in map(graph.funcs.__getitem__, reversed(graph.order)):
        for name in func.reads if func.extern else ():
            funcs |= {(name, dim): funcs[func.name, dim] for dim in range(len(graph.funcs[name].args))}
        for stage in func.stages:
            seeds = defaultdict[str, Slopes](dict)
            for dim, arg in enumerate(stage.args):  # An update moves along an RVar too, if it stores at that.
                nodes = postorder([arg])
                for var, step in _slopes(nodes, {node.name: {node.name: 1.0} for node in nodes})[arg].items():
                    seeds[var] = _merged([seeds[var], _scaled(funcs[func.name, dim], step and 1 / step)])
            slopes = _slopes(stage.nodes, seeds)
            for node in (
                node for node in stage.nodes if node.op == "image" or (node.op == "func" and node.name != func.name)
            ):
                found = buffers if node.op == "image" else funcs
                for dim, index in enumerate(node.args):
                    found[node.name, dim] = _merged([found[node.name, dim], slopes[index]])
    return {dimension: slopes for dimension, slopes in buffers.items() if slopes}


def image_ranks(graph: Graph) -> Counter[str]:
    """Returns, for each input and embedded Buffer, along how many dimensions its reads move with the outputs."""
    return Counter(name for name, _ in following(graph))


def _slopes(nodes: Iterable[Expr], seeds: Mapping[str, Slopes]) -> dict[Expr, Slopes]:
    found: dict[Expr, Slopes] = {}
    for node in nodes:
        parts, operation = [found[arg] for arg in node.args], node.operation.removeprefix("strict_")
        constant = _constant(node.args[-1]) if node.args else None
        if operation == "var":
            found[node] = seeds.get(node.name, {})
        elif operation in ("func", "image", "bitwise_and") or (operation == "mod" and constant) or not any(parts):
            found[node] = {}
        elif operation in ("add", "sub"):
            found[node] = _sum(parts[0], _scaled(parts[1], 1 if operation == "add" else -1))
        elif operation == "mul":
            found[node] = _merged([_scaled(parts[0], constant), _scaled(parts[1], _constant(node.args[0]))])
        elif operation in ("div", "shift_left", "shift_right"):
            factor = constant and {"div": 1 / constant, "shift_left": 2 ** min(constant, 64)}.get(
                operation, 0.5**constant
            )
            found[node] = _scaled(_merged(parts), factor)
        else:  # A cast, a clamp or a boundary condition keeps the pace, and a select's condition has none.
            found[node] = _merged(parts[1:] if operation in ("select", "mux") else parts)
    return found


def _constant(node: Expr) -> float | None:
    while node.op == "cast":
        node = node.args[0]
    return node.value if node.op == "const" and abs(node.value) < 2**31 else None


def _scaled(slopes: Slopes, factor: float | None) -> Slopes:
    return {} if factor == 0 else {source: slope and factor and slope * factor for source, slope in slopes.items()}


def _sum(first: Slopes, second: Slopes) -> Slopes:
    pairs: dict[Hashable, Any] = {key: (first.get(key, 0), second.get(key, 0)) for key in first | second}
    return {key: None if None in pair else sum(pair) for key, pair in pairs.items() if None in pair or sum(pair)}


def _merged(alternatives: Iterable[Slopes]) -> Slopes:
    """Where something is read at several paces, a pace of one says most about its size."""
    found: Slopes = {}
    for source, slope in (pair for slopes in alternatives for pair in slopes.items()):
        found[source] = slope if found.get(source) is None or abs(slope or 0) == 1 else found[source]
    return found
