"""Reads a pipeline's Signature."""

import keyword
import re
from collections.abc import Mapping
from dataclasses import replace

from schedopt.calling.signature import Argument, Follower, Output, Signature
from schedopt.ir.case import Hints
from schedopt.ir.constraints import Constraints, names_in, value_of
from schedopt.ir.expr import Expr, postorder
from schedopt.ir.graph import Graph, depth_first
from schedopt.schedule.names import label_funcs, label_inputs
from schedopt.sizing.images import following

_RESERVED = ("out", "shape")


def python_names(graph: Graph) -> dict[str, str]:
    """Returns a distinct identifier for each input and output, which is the same each time the pipeline is built."""
    funcs = label_funcs(graph).of
    labels = sorted(label_inputs(graph).items(), key=lambda item: item[1])
    names: dict[str, str] = {}
    for name, label in [*labels, *((name, funcs[name]) for name in graph.outputs)]:
        label = re.sub(r"\W|^(?=\d)", "_", re.sub(r"#(\d+)of\d+", r"\1", label))
        while keyword.iskeyword(label) or label in names.values() or (label in _RESERVED and name in graph.inputs):
            label += "_"
        names[name] = label
    return names


def signature_of(graph: Graph, hints: Hints, names: Mapping[str, str] | None = None) -> Signature:
    """Everything goes by `names`, or by Halide's own if there are none."""

    def renamed(name: str) -> str:
        head, dot, rest = name.partition(".")
        return (names or {}).get(head, head) + dot + rest

    def renamed_in(expr: Expr) -> Expr:
        return replace(
            expr, name=renamed(expr.name) if expr.op == "param" else expr.name, args=tuple(map(renamed_in, expr.args))
        )

    fields, outputs, follows = dict(hints.constraints.fields), [], following(graph)
    for name in graph.outputs:
        func = graph.funcs[name]
        for bound, buffer in ((bound, buffer) for bound in func.bounds for buffer in graph.buffers_of(name)):
            parts = {"min": bound.min, "extent": bound.extent}
            fields |= {f"{buffer}.{part}.{func.args.index(bound.var)}": expr for part, expr in parts.items() if expr}
        estimates = {item.var: extent for item in func.estimates if (extent := value_of(item.extent, hints.values))}
        keeps = any(node.name == "undef" for node in func.stages[0].nodes) if func.stages else False
        followers = tuple(
            tuple(
                Follower(renamed(image), at, slopes[name, dim] and abs(slopes[name, dim] or 0))
                for (image, at), slopes in follows.items()
                if image in graph.inputs and (name, dim) in slopes
            )
            for dim in range(len(func.args))
        )
        sizes = tuple(map(estimates.get, func.args))
        outputs.append(Output(renamed(name), func.types, func.args, sizes, keeps, followers, _scattered(graph, name)))
    deciding = _deciding_regions(graph) | {name for expr in fields.values() for name in names_in(expr)}
    arguments = []
    for name, item in graph.inputs.items():
        rank, sides = (item.dimensions, hints.estimated[name]) if item.is_buffer else (None, ())
        arguments.append(Argument(renamed(name), item.type, rank, tuple(n for _, n in sides), name in deciding))
    arguments.sort(key=lambda item: (item.rank is None, [part.zfill(9) for part in re.split(r"(\d+)", item.name)]))
    alignments = {renamed(name): alignment for name, alignment in hints.constraints.alignments.items()}
    constraints = Constraints({renamed(name): renamed_in(expr) for name, expr in fields.items()}, {}, alignments)
    return Signature(tuple(arguments), tuple(outputs), constraints)


def _scattered(graph: Graph, output: str) -> tuple[int, ...]:
    """Returns the dimensions that data indexes in an update of the output, or of a Func of its rank that it reads."""
    rank = len(graph.funcs[output].args)
    alike = depth_first(
        [output], lambda name: [read for read in graph.funcs[name].reads if len(graph.funcs[read].args) == rank]
    )
    places = [pair for name in alike for stage in graph.funcs[name].stages for pair in enumerate(stage.args)]
    return tuple(
        sorted({dim for dim, index in places if any(node.op in ("func", "image") for node in postorder([index]))})
    )


def _deciding_regions(graph: Graph) -> set[str]:
    """Returns the Params that an index depends on, and the inputs of which it depends on one fixed element."""
    stages = [stage for name in graph.order for stage in graph.funcs[name].stages]
    indices = [index for node in graph.nodes if node.op in ("func", "image") for index in node.args]
    indices += [end for stage in stages for rvar in stage.rvars for end in (rvar.min, rvar.extent) if end]
    indices += [
        end for func in graph.funcs.values() for bound in func.bounds for end in (bound.min, bound.extent) if end
    ]
    indices += [index for stage in stages for index in (*stage.args, *filter(None, [stage.predicate]))]
    nodes = postorder(indices)

    def beneath(roots: list[Expr]) -> list[Expr]:
        called = depth_first((node.name for node in roots if node.op == "func"), lambda name: graph.funcs[name].reads)
        return [*roots, *(node for name in called for stage in graph.funcs[name].stages for node in stage.nodes)]

    varying: set[Expr] = set()
    for node in (nodes := postorder(beneath(nodes))):
        varying |= {node} if node.op == "var" or not varying.isdisjoint(node.args) else set()
    fixed = beneath([node for node in nodes if node.op in ("func", "image") and node not in varying])
    return {node.name for node in nodes if node.op == "param"} | {node.name for node in fixed if node.op == "image"}
