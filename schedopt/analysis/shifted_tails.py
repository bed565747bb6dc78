"""Finds the stored Funcs that keep an author's ShiftInwards from reading before the start of an input.

When a region is narrower than a split, the tail shifts to before the region's start. Halide allocates those points of a
stored producer without computing them. An inline producer is computed there, so it needs more of its input.
"""

from collections.abc import Iterator

from schedopt.ir.expr import Expr, postorder
from schedopt.ir.graph import INLINE, Graph, depth_first


def input_shields(graph: Graph) -> Iterator[str]:
    """Yields each stored Func that reads an input with no clamp, and comes before a Func whose tail shifts."""
    stored = [name for name in graph.order if graph.compute_level(name) != INLINE]
    # Halide refuses an output that is narrower than its split, so an output's tail never shifts that far.
    shifting = {name for name in stored if name not in graph.outputs and _shifts(graph, name)}

    def inlined_by(name: str) -> list[str]:
        return [call.name for call in _unclamped_calls(graph, name) if call.op == "func" and call.name not in stored]

    for name in stored if shifting else ():
        calls = (call for body in depth_first([name], inlined_by) for call in _unclamped_calls(graph, body))
        later = depth_first(graph.consumers[name], graph.consumers.__getitem__)
        if not shifting.isdisjoint(later) and any(call.op == "image" for call in calls):
            yield name


def _shifts(graph: Graph, name: str) -> bool:
    return any(split.shifts_inwards for stage in graph.funcs[name].stages[:1] for split in stage.splits)


def _unclamped_calls(graph: Graph, name: str) -> list[Expr]:
    calls = (node for stage in graph.funcs[name].stages for node in stage.nodes if node.op in ("func", "image"))
    return [call for call in calls if not any(node.op in ("max", "mod") for node in postorder(call.args))]
