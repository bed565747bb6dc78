"""Foresees how large Halide's code becomes when Funcs are inlined and loops are unrolled.

Halide inlines one Func at a time and merges equal subexpressions, but it simplifies nothing until all are inlined.
So `f((x + 1) - 1)` and `f(x)` are two copies of f's body, and a chain of 3x3 stencils grows ninefold at each step.
The count below follows that. From each stored Func, it walks down through the inlined Funcs, numbers each distinct
index expression, and adds a Func's size once for each distinct list of indices at which it is called. A Func with
updates is never merged: each stage that calls it gets loops of its own.
"""

import math
from collections.abc import Mapping

from schedopt.ir.expr import Expr, postorder
from schedopt.ir.graph import INLINE, Graph, Stage

_STORE = 10  # about how many operations a store and its address take


def oversized(graph: Graph, most: int) -> str | None:
    """Returns a stored Func that would have a stage of more than `most` operations, or None if there is none."""
    inlined = {name for name in graph.order if graph.compute_level(name) == INLINE and graph.funcs[name].stages}
    counter = _Counter(graph, inlined)
    for name in graph.order:
        for stage in () if name in inlined else graph.funcs[name].stages:
            # Halide simplifies what it has inlined before it unrolls, so the two growths do not multiply.
            if (len(stage.nodes) + _STORE) * _unrolled_copies(stage) > most or counter.exceeds(name, stage, most):
                return name
    return None


def _unrolled_copies(stage: Stage) -> int:
    extents = {rvar.var: rvar.extent for rvar in stage.rvars}
    for split in stage.splits:
        if split.kind == "split":
            extents |= {split.outer: None, split.inner: split.factor}
    unrolled = [extents.get(loop.var) for loop in stage.loops if loop.kind == "unrolled"]
    return math.prod(max(1, int(extent.value)) for extent in unrolled if extent and extent.op == "const")


class _Counter:
    def __init__(self, graph: Graph, inlined: set[str]) -> None:
        self._graph, self._inlined = graph, inlined
        self._numbers: dict[tuple[object, ...], int] = {}
        self._calls: dict[int, tuple[list[Expr], list[Expr]]] = {}

    def exceeds(self, name: str, stage: Stage, most: float) -> bool:
        size, seen = 0, set()
        pending: list[tuple[str, Stage, Mapping[str, int]]] = [(name, stage, {})]
        while pending:
            caller, stage, bound = pending.pop()
            size += len(stage.nodes)
            if size > most:
                return True
            for callee, indices in self._sites(caller, stage, bound):
                func = self._graph.funcs[callee]
                if (copy := (callee, indices, size if len(func.stages) > 1 else 0)) not in seen:
                    seen.add(copy)
                    pending += [(callee, part, dict(zip(func.args, indices, strict=True))) for part in func.stages]
        return False

    def _sites(self, caller: str, stage: Stage, bound: Mapping[str, int]) -> list[tuple[str, tuple[int, ...]]]:
        """Returns each inlined Func that the stage calls, with the numbers of its indices."""
        if id(stage) not in self._calls:
            calls = [node for node in stage.nodes if node.op == "func" and node.name in self._inlined]
            calls = [call for call in calls if call.name != caller]
            self._calls[id(stage)] = calls, postorder(arg for call in calls for arg in call.args)
        calls, index_nodes = self._calls[id(stage)]
        made: dict[Expr, int] = {}
        for node in index_nodes:
            if node.op == "var" and node.name in bound:
                made[node] = bound[node.name]
            else:
                key = (node.op, node.name, node.value, *[made[arg] for arg in node.args])
                made[node] = self._numbers.setdefault(key, len(self._numbers))
        return [(call.name, tuple([made[arg] for arg in call.args])) for call in calls]
