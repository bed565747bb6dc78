"""Maps an algorithm over the leading axes of its arrays, by giving its Funcs further, outermost dimensions.

    blur[x, y] = image[x, y] + image[x + 1, y] * gain[x]    becomes
    blur[x, y, t] = image[x, y, t] + image[x + 1, y, t] * gain[x]

A tile may then span several frames, so that small frames share a call and no chunk is decoded once for each.
"""

from collections.abc import Mapping
from dataclasses import replace

from schedopt.errors import PipelineError
from schedopt.ir.expr import Expr, postorder
from schedopt.ir.graph import Func, Graph, Loop, Stage
from schedopt.schedule.names import base_name
from schedopt.streaming.rewriting import constant, defined, edited_stage, fresh, source_func, variables

# For each array with leading axes, whether it varies along each, innermost first. An axis of length 1 is broadcast.
Leading = Mapping[str, tuple[bool, ...]]


def mapped_over(graph: Graph, leading: Leading) -> tuple[Graph, tuple[str, ...]]:
    """Returns the graph with its further dimensions, and their Vars. `leading` names sources and outputs."""
    taken = {loop.var for func in graph.funcs.values() for stage in func.stages for loop in stage.loops}
    names = tuple(fresh(f"frame{axis}", taken) for axis in range(max(map(len, leading.values()), default=0)))
    further: dict[str, tuple[Expr, ...]] = {}  # the indices that a call to each Func gains
    funcs = dict(graph.funcs)
    for name in graph.order:
        func = funcs[name]
        if not func.stages:
            pairs = zip(variables(names), leading.get(name, ()), strict=False)
            further[name] = tuple(var if varies else constant(0) for var, varies in pairs)
            funcs[name] = source_func(name, func.types, len(func.args) + len(further[name]))
            continue
        read = {index.name for callee in func.reads for index in further[callee]}
        own = [var for var in names if var in read or name in graph.outputs]
        further[name] = variables(own)
        if own:
            funcs[name] = defined(name, [*func.args, *own], [_stage(func, stage, further) for stage in func.stages])
    return replace(graph, funcs=funcs), names


def _stage(func: Func, stage: Stage, further: Mapping[str, tuple[Expr, ...]]) -> Stage:
    ends = postorder(end for rvar in stage.rvars for end in (rvar.min, rvar.extent) if end)
    if source := next((node.name for node in ends if node.op == "func" and further[node.name]), None):
        raise PipelineError(
            f"an RDom of {base_name(func.name)} takes its size from the elements of {base_name(source)}, so it cannot "
            "be mapped over leading axes; stream one frame at a time"
        )
    own = further[func.name]
    stage = edited_stage(
        stage, lambda node, args: replace(node, args=args + further[node.name]) if node.op == "func" else None
    )
    loops = [Loop(var.name, "serial", is_rvar=False, is_ordered=False) for var in own]
    return replace(stage, args=stage.args + own, loops=(*stage.loops[:-1], *loops, stage.loops[-1]))
