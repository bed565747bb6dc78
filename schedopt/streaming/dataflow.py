"""The algorithm in the form in which it can be cut into passes.

Every array is a Func with no definition, so that a pass reads an input and the result of an earlier pass alike.
`image.width()` and the like stay Params, which hold the shape of the whole array and not of a tile. Each output is a
pure Func that nothing reads, so that any part of it can be computed alone.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from schedopt.bridge.streaming.algorithm import Algorithm
from schedopt.errors import PipelineError
from schedopt.ir.expr import Expr, postorder
from schedopt.ir.graph import Func, Graph
from schedopt.schedule.names import base_name
from schedopt.streaming.leading_axes import Leading, mapped_over
from schedopt.streaming.rewriting import (
    copy_of,
    defined,
    edited_func,
    edited_stage,
    exprs_of,
    fresh,
    index_nodes,
    source_func,
)


@dataclass(frozen=True, eq=False)
class Dataflow:
    algorithm: Algorithm
    graph: Graph
    results: Mapping[str, str]  # for each output of the graph, the pipeline's output that it fills
    earlier: Mapping[str, str]  # for each source that holds an output's earlier contents, that output
    elements: Mapping[str, tuple[str, tuple[int, ...]]]  # the Params that stand for one element of an input
    params: frozenset[str]  # all that the algorithm names
    frames: tuple[str, ...]  # the Vars of the leading axes that it is mapped over
    leading: Leading

    @property
    def sources(self) -> list[str]:
        return [name for name in self.graph.order if not self.graph.funcs[name].stages]


def dataflow_of(algorithm: Algorithm, leading: Leading) -> Dataflow:
    """Raises PipelineError for an algorithm whose tiles could differ from a whole run.

    `leading` names the pipeline's inputs and outputs whose arrays have leading axes.
    """
    arrays = {*algorithm.graph.inputs, *algorithm.graph.embedded}
    given = _apart_from(arrays, algorithm.graph)
    for name in given.order:
        _check(given, given.funcs[name])
    funcs, elements = _with_sources(given, leading)
    results, earlier = {}, {}
    for name in given.outputs:
        func = funcs[name]
        if any(map(_is_undef, func.stages[0].nodes)):
            before = source_func(fresh(f"{name}_before", {*funcs, *arrays}), func.types, len(func.args))
            funcs[before.name], earlier[before.name] = before, name
            func = funcs[name] = _with_earlier_contents(func, before.name)
        if len(func.stages) > 1 or given.consumers[name] or name in earlier.values():
            func = copy_of(func, fresh(f"{name}_result", {*funcs, *arrays}))
        funcs[func.name], results[func.name] = func, name
    leading = {name: leading.get((results | earlier).get(name, name), ()) for name in funcs}
    graph, frames = mapped_over(Graph(funcs, tuple(results), {}), leading)
    exprs = (expr for name in graph.order for stage in funcs[name].stages for expr in exprs_of(stage))
    params = frozenset(node.name for node in postorder(exprs) if node.op == "param")
    return Dataflow(algorithm, graph, results, earlier, elements, params, frames, leading)


def _apart_from(arrays: set[str], graph: Graph) -> Graph:
    """Renames the Funcs that are named like an input, since each input is about to become a Func of its name."""
    names = {name: name for name in graph.order}
    for name in sorted(arrays & names.keys()):
        names[name] = fresh(name, {*arrays, *names.values()})
    if not arrays & names.keys():
        return graph

    def edit(node: Expr, args: tuple[Expr, ...]) -> Expr | None:
        return replace(node, name=names[node.name], args=args) if node.op == "func" else None

    return replace(
        graph, funcs={new: edited_func(replace(graph.funcs[old], name=new), edit) for old, new in names.items()}
    )


def _check(graph: Graph, func: Func) -> None:
    if func.extern:
        raise PipelineError(
            f"{base_name(func.name)} is an extern stage, and only running it would tell what its tiles read; "
            "stream the parts before and after it as pipelines of their own"
        )
    if len(func.stages) == 1 and func.name not in graph.outputs and any(map(_is_undef, func.stages[0].nodes)):
        raise PipelineError(
            f"{base_name(func.name)} is undef in places and has no update, so its values depend on the schedule; "
            "define it everywhere, or move the undef into the output"
        )


def _is_undef(node: Expr) -> bool:
    return node.op in ("call", "effect") and node.name == "undef"


def _with_sources(graph: Graph, leading: Leading) -> tuple[dict[str, Func], dict[str, tuple[str, tuple[int, ...]]]]:
    """Turns each read of an image into a call to a source, and leaves out the Funcs that are plain copies.

    One fixed element that an index depends on, as in `image[x + offsets[0]]`, becomes a Param. It moves the region
    that a tile needs without widening it, so its value must be known when the tiles are planned. An
    input with leading axes has such an element for each frame, so it stays a read.
    """
    copied: dict[str, Expr] = {}  # the read that each plain copy comes to
    funcs: dict[str, Func] = {}
    elements: dict[str, tuple[str, tuple[int, ...]]] = {}
    in_indices = {node for name in graph.order for node in index_nodes(graph.funcs[name])}

    def edit(node: Expr, args: tuple[Expr, ...]) -> Expr | None:
        read = copied.get(node.name, node) if node.op == "func" else node
        if read.op != "image":
            return None if read is node else replace(node, name=read.name, args=args)
        image = read.name
        funcs.setdefault(image, source_func(image, [node.type], len(args)))
        if node in in_indices and all(arg.op == "const" for arg in args) and not leading.get(image):
            place = tuple(int(arg.value) for arg in args)
            elements[name := f"{image}.at.{'.'.join(map(str, place))}".replace("-", "m")] = (image, place)
            return Expr("param", node.type, name=name)
        return Expr("func", node.type, args, image)

    for name in graph.order:
        func = graph.funcs[name]
        if name not in graph.outputs and _is_plain_copy(graph, func):
            read = func.stages[0].values[0]
            copied[name] = copied.get(read.name, read)
        else:
            funcs[name] = edited_func(func, edit)
    return funcs, elements


def _is_plain_copy(graph: Graph, func: Func) -> bool:
    first, *rest = func.stages[0].values
    is_whole = first.op == "image" or (first.op == "func" and len(graph.funcs[first.name].types) == 1)
    return len(func.stages) == 1 and not rest and is_whole and first.args == func.stages[0].args


def _with_earlier_contents(func: Func, source: str) -> Func:
    """Where an output's pure definition is undef, a whole run leaves what the array held before."""
    first = func.stages[0]

    def value_of(element: int) -> Expr:
        held = Expr("func", func.types[element], first.args, source, element)
        return edited_stage(first, lambda node, _: held if _is_undef(node) else None).values[element]

    values = tuple(map(value_of, range(len(func.types))))
    for node in first.nodes:
        if any(map(_is_undef, node.args)) and (node.op != "select" or node not in first.values):
            raise PipelineError(
                f"{base_name(func.name)} computes with undef; to keep what the output holds, "
                "write its whole value as undef or as select(condition, value, undef)"
            )
    return defined(func.name, func.args, [replace(first, values=values), *func.stages[1:]])
