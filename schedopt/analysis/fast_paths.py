"""Reads the cases that an author specialized for, so that a schedule in place of theirs can do so too."""

from collections.abc import Iterator

from schedopt.analysis.strides import Condition
from schedopt.ir.expr import Expr
from schedopt.ir.graph import Graph, Stage

FastPath = frozenset[Condition]
_MOST_PATHS = 4  # Each is one more copy of the stages that it concerns.


def fast_paths(graph: Graph) -> tuple[FastPath, ...]:
    """Returns the values of Params and strides that each specialization asks for. Its other tests are left out."""
    stages = (stage for name in reversed(graph.order) for stage in graph.funcs[name].stages)
    paths = dict.fromkeys(path for stage in stages for path in _paths(graph, stage, frozenset()) if path)
    return tuple(paths)[:_MOST_PATHS]


def _paths(graph: Graph, stage: Stage, around: FastPath) -> Iterator[FastPath]:
    for branch in stage.specializations:
        own = around.union(_conditions(graph, branch.condition) if branch.condition else ())
        yield from _paths(graph, branch, own)
        yield own


def _conditions(graph: Graph, test: Expr) -> Iterator[Condition]:
    if test.op == "and":
        yield from (condition for part in test.args for condition in _conditions(graph, part))
        return
    subject, value = (test.args[0], 0) if test.op == "not" else (test, 1)
    if test.op == "eq" and test.args[1].op == "const":
        subject, value = test.args[0], int(test.args[1].value)
    buffer, _, dim = subject.name.rpartition(".stride.")
    if subject.op != "param" or subject.type.is_float or abs(value) >= 2**31:
        return
    if subject.name in graph.inputs:
        yield Condition(subject.name, "", 0, value)
    elif buffer in graph.inputs or buffer in graph.outputs:
        yield Condition(buffer, "stride", int(dim), value)
