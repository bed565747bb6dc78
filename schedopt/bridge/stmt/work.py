"""Counts the operations of a lowered statement, taking each loop's middle iteration as typical."""

from collections import defaultdict

from schedopt.bridge.stmt.evaluate import Scope, Unknown
from schedopt.bridge.stmt.printed_expr import parse
from schedopt.bridge.stmt.statement import Block, Let


def count_work(root: Block, scope: Scope) -> dict[str, float]:
    work: dict[str, float] = defaultdict(float)

    def visit(block: Block, scope: Scope, func: str, times: float) -> None:
        try:
            if block.kind == "if" and not scope.value(block.header):
                return visit(block.otherwise, scope, func, times) if block.otherwise else None
            if block.is_loop:
                first, extent = map(scope.evaluate, parse(block.header))
                if extent <= 0:
                    return None
                scope, times = Scope({block.name: first + (extent - 1) // 2}, scope), times * float(extent)
        except Unknown:
            pass  # a branch on pixels counts as taken, and a loop over them as one iteration
        if block.kind == "produce":
            func = block.name
        work[func] += times * block.operations * block.lanes
        scope = Scope(parent=scope)
        for node in block.body:
            if isinstance(node, Let):
                scope = scope.let(node.name, node.value)
            elif isinstance(node, Block):
                visit(node, scope, func, times)
        return None

    visit(root, scope, "", 1.0)
    return dict(work)
