"""Which reductions may be taken in another order."""

from schedopt.ir.expr import Expr, postorder
from schedopt.ir.graph import Func, Stage


def starts_from_zero(func: Func, number: int) -> bool:
    """Returns whether the update adds to a Func that is still 0, so that adding its total at the end changes no bit."""
    is_sum = number == 1 and all(value.op == "add" for value in func.stages[1].values)
    return is_sum and all(map(_is_zero, func.stages[0].values))


def _is_zero(value: Expr) -> bool:
    return _is_zero(value.args[0]) if value.op == "cast" else value.op == "const" and value.value == 0


def commutes(func: Func, stage: Stage, *, floats: bool) -> bool:
    """Whether the update is f(site) = f(site) op value, with an op for which the order of the values is immaterial."""
    return len(stage.values) == 1 and each_element_commutes(func, stage, floats=floats)


def each_element_commutes(func: Func, stage: Stage, *, floats: bool) -> bool:
    """The same for a Func that may be a Tuple, of which no element may read another."""
    others = [*stage.args, *filter(None, [stage.predicate])]
    for element, value in enumerate(stage.values):
        if value.op not in ("add", "min", "max") or (value.type.is_float and not floats):
            return False
        own = [arg for arg in value.args if arg.op == "func" and arg.name == func.name and arg.args == stage.args]
        if len(own) != 1 or own[0].value != element:
            return False
        others += [arg for arg in value.args if arg not in own]
    return bool(stage.rvars) and not any(node.op == "func" and node.name == func.name for node in postorder(others))
