"""Makes the pipeline that computes one tile of a pass.

For `PassWork(("sums",), stage=1)`, where the algorithm is

    sums[x, y] = 0
    sums[x, r] = sums[x, r - 1] + image[x, r]        r from 1 to image.height() - 1

the pipeline is

    sums[x, y] = sums_tile[x, y]                     what earlier tiles have left
    sums[x, r] = sums[x, r - 1] + image_tile[x, r]   r from r_min, for r_extent steps
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from schedopt.ir.case import Box
from schedopt.ir.expr import INT32, Expr, postorder
from schedopt.ir.graph import Func, Graph, Input, Range
from schedopt.streaming.binding import Element
from schedopt.streaming.boxes import points
from schedopt.streaming.cuts import feeds_an_index
from schedopt.streaming.rewriting import constant, copy_of, defined, edited_func, exprs_of, fresh, pure_func
from schedopt.streaming.tilings import Estimator, Members, PassWork

_FEW_POINTS = 4096


@dataclass(frozen=True, eq=False)
class TileGraph:
    graph: Graph
    buffers: Mapping[str, Element]  # what each input holds a tile of
    params: Mapping[str, str]  # the algorithm's name for each Param that it has
    ranges: Mapping[int, tuple[str, str]]  # the Params for the min and extent of each loop that is an RVar's


def tile_graph(estimator: Estimator, work: PassWork, members: Members, domain: Box, fixed: Sequence[int]) -> TileGraph:
    """Returns the pipeline of one tile. `fixed` are the loops that every tile covers whole and that may be unrolled."""
    whole = estimator.graph
    taken = {*whole.funcs, *estimator.params}
    inputs: dict[str, Input] = {}
    funcs: dict[str, Func] = {}
    buffers: dict[str, Element] = {}
    params: dict[str, str] = {}

    def new_name(name: str) -> str:
        taken.add(name := fresh(name, taken))
        return name

    computed = {name: whole.funcs[name] for name in (*members.computed, *work.funcs)}
    if work.stage is not None:
        func = computed[work.funcs[0]]
        computed[func.name] = defined(func.name, func.args, [func.stages[work.stage]])
    feeding = feeds_an_index(computed.values())
    loads = [node for func in computed.values() for stage in func.stages for node in stage.nodes if node.op == "func"]
    at_one_point = {node.name for node in loads if not any(part.op == "var" for part in postorder(node.args))}

    wrappers: dict[Element, str] = {}
    for name in (*members.read, *(work.funcs if work.is_update else ())):
        func = whole.funcs[name]
        is_opaque = name in feeding and (name in at_one_point or points(estimator.box_of(name)) <= _FEW_POINTS)
        for element, kind in enumerate(func.types):
            buffer = new_name(f"{name}_tile")
            inputs[buffer], buffers[buffer] = Input(buffer, kind, len(func.args), is_buffer=True), (name, element)
            wrapper = _wrapper(new_name(f"{buffer}_im"), func.args, inputs[buffer], is_opaque and name in members.read)
            funcs[wrapper.name], wrappers[name, element] = wrapper, wrapper.name

    renamed: dict[str, str] = {}

    def edit(node: Expr, args: tuple[Expr, ...]) -> Expr | None:
        if node.op == "param":  # under its own name, image.extent.0 would be the tile's
            if node.name not in renamed:
                name = renamed[node.name] = new_name(f"{node.name}_whole")
                inputs[name], params[name] = Input(name, node.type, 0, is_buffer=False), node.name
            return replace(node, name=renamed[node.name])
        if node.op == "func" and node.name in members.read:
            return Expr("func", node.type, args, wrappers[node.name, int(node.value)])
        return None

    funcs |= {name: edited_func(func, edit) for name, func in computed.items()}
    loops, ranges = estimator.loops(work), {}
    outputs = [funcs[name] for name in work.funcs]
    if work.is_update:
        func, rvars = outputs[0], []
        for rvar in func.stages[0].rvars:
            if rvar.var in estimator.cut_rvars(work, domain):
                names = ranges[loops.index(rvar.var)] = (new_name(f"{rvar.var}_from"), new_name(f"{rvar.var}_steps"))
                inputs |= {name: Input(name, INT32, 0, is_buffer=False) for name in names}
                rvar = Range(rvar.var, *(Expr("param", INT32, name=name) for name in names))
            rvars.append(rvar)
        so_far = pure_func(
            func.name,
            func.args,
            lambda place: [Expr("func", kind, place, wrappers[func.name, at]) for at, kind in enumerate(func.types)],
        )
        outputs = [defined(func.name, func.args, [*so_far.stages, replace(func.stages[0], rvars=tuple(rvars))])]
    elif len(outputs[0].stages) > 1:  # its updates may reach past the tile
        outputs = [copy_of(outputs[0], new_name(f"{outputs[0].name}_result"))]
    for func in outputs:
        looped = loops if work.is_update else func.args
        funcs[func.name] = replace(
            func, bounds=tuple(Range(looped[loop], *map(constant, domain[loop])) for loop in fixed)
        )
    graph = Graph(funcs, tuple(func.name for func in outputs), {})
    exprs = (expr for name in graph.order for stage in funcs[name].stages for expr in exprs_of(stage))
    used = {node.name for node in postorder(exprs) if node.op in ("param", "image")}
    return TileGraph(
        replace(graph, inputs={name: item for name, item in inputs.items() if name in used}),
        {name: element for name, element in buffers.items() if name in used},
        {name: original for name, original in params.items() if name in used},
        ranges,
    )


def _wrapper(name: str, args: Sequence[str], buffer: Input, is_opaque: bool) -> Func:
    """Returns the Func through which a buffer is read.

    Where an index depends on one fixed element of a buffer, Halide reads that element to answer a bounds query, when
    no buffer has any yet. `is_opaque` adds an update that changes nothing, so Halide goes by the type.
    """
    func = pure_func(name, args, lambda place: [Expr("image", buffer.type, place, buffer.name)])
    return defined(name, args, func.stages * 2) if is_opaque else func
