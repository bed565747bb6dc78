"""Makes and edits the Funcs of a Graph."""

from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import replace
from itertools import count

from schedopt.ir.expr import INT32, Expr, Type, postorder
from schedopt.ir.graph import OUTERMOST, Func, Loop, Range, Stage

Edit = Callable[[Expr, tuple[Expr, ...]], Expr | None]  # from a node and its edited operands; None keeps the node


def constant(value: int) -> Expr:
    return Expr("const", INT32, value=value)


def variables(names: Iterable[str]) -> tuple[Expr, ...]:
    return tuple(Expr("var", INT32, name=name) for name in names)


def calls(func: Func, args: tuple[Expr, ...]) -> list[Expr]:
    """Returns a call to each element of the Func."""
    return [Expr("func", kind, args, func.name, element) for element, kind in enumerate(func.types)]


def fresh(name: str, taken: Container[str]) -> str:
    name = name.replace(".", "_").replace("$", "_")
    return next(found for number in count() if (found := f"{name}_{number}" if number else name) not in taken)


def source_func(name: str, types: Sequence[Type], rank: int) -> Func:
    """Returns a Func with no definition, which stands for an array."""
    return Func(name, tuple(f"d{dim}" for dim in range(rank)), tuple(types), (), (), ())


def pure_func(name: str, args: Sequence[str], values: Callable[[tuple[Expr, ...]], Sequence[Expr]]) -> Func:
    place = variables(args)
    loops = tuple(Loop(var, "serial", is_rvar=False, is_ordered=False) for var in (*args, OUTERMOST))
    return defined(name, args, [Stage(place, tuple(values(place)), None, (), loops)])


def copy_of(func: Func, name: str) -> Func:
    return pure_func(name, func.args, lambda place: calls(func, place))


def defined(name: str, args: Sequence[str], stages: Sequence[Stage]) -> Func:
    called = (node.name for stage in stages for node in stage.nodes if node.op == "func" and node.name != name)
    reads = tuple(dict.fromkeys(called))
    return Func(name, tuple(args), tuple(value.type for value in stages[0].values), tuple(stages), reads, reads)


def edited(roots: Iterable[Expr], edit: Edit) -> dict[Expr, Expr]:
    """Returns what each node under the roots becomes."""
    made: dict[Expr, Expr] = {}
    for node in postorder(roots):
        args = tuple([made[arg] for arg in node.args])
        made[node] = edit(node, args) or (node if args == node.args else replace(node, args=args))
    return made


def exprs_of(stage: Stage) -> list[Expr]:
    ends = [end for rvar in stage.rvars for end in (rvar.min, rvar.extent)]
    return list(filter(None, [*stage.args, *stage.values, stage.predicate, *ends]))


def edited_stage(stage: Stage, edit: Edit) -> Stage:
    made: dict[Expr | None, Expr] = {**edited(exprs_of(stage), edit)}  # type: ignore[dict-item]
    return Stage(
        tuple(made[arg] for arg in stage.args),
        tuple(made[value] for value in stage.values),
        made.get(stage.predicate),
        tuple(Range(rvar.var, made[rvar.min], made[rvar.extent]) for rvar in stage.rvars),
        stage.loops,
    )


def edited_func(func: Func, edit: Edit) -> Func:
    """Returns the edited algorithm of a Func, without its bounds or any other part of a schedule."""
    return defined(func.name, func.args, [edited_stage(stage, edit) for stage in func.stages]) if func.stages else func


def index_nodes(func: Func) -> list[Expr]:
    """Returns every node that takes part in choosing where the Func reads or writes."""
    loads = [node for stage in func.stages for node in stage.nodes if node.op in ("func", "image")]
    places = [*(load.args for load in loads), *(stage.args for stage in func.stages)]
    return postorder(index for place in places for index in place)
