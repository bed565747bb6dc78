"""Tells the buffers that are images from kernels and tables, whose size says nothing about the output's."""

from collections import Counter

from schedopt.ir.expr import Expr
from schedopt.ir.graph import Graph


def image_ranks(graph: Graph) -> Counter[str]:
    """Returns, for each input and embedded Buffer, along how many dimensions its reads move with the output's Vars.

    A kernel is read at RVars, a lookup table at a pixel's value, and a repeating pattern at a remainder.
    """
    moving = {name: set(range(len(graph.funcs[name].args))) for name in graph.outputs}
    buffers: dict[str, set[int]] = {}
    for func in map(graph.funcs.__getitem__, reversed(graph.order)):
        own = moving.setdefault(func.name, set())
        for name in func.reads if func.extern else ():
            moving[name] = set(range(len(graph.funcs[name].args)))
        for stage in func.stages:
            # An update moves along an RVar too, if it stores at that RVar as a scan does.
            moves: set[Expr] = set()
            for arg in (stage.args[dim] for dim in own):
                moves.update(node for node in (arg, *arg.args) if node.op == "var" and arg.op not in ("func", "image"))
            for node in stage.nodes:
                if node.op in ("func", "image"):
                    dims = (moving if node.op == "func" else buffers).setdefault(node.name, set())
                    dims.update(dim for dim, index in enumerate(node.args) if index in moves)
                elif node.operation not in ("mod", "bitwise_and") and not moves.isdisjoint(node.args):
                    moves.add(node)
    return Counter({name: len(dims) for name, dims in buffers.items()})
