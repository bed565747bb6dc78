"""Which reductions may be taken in another order."""

from schedopt.ir.expr import postorder
from schedopt.ir.graph import Func, Stage


def starts_from_zero(func: Func, number: int) -> bool:
    """Returns whether the update adds to a Func that is still 0, so that adding its total at the end changes no bit."""
    first = func.stages[0].values[0]
    while first.op == "cast":
        first = first.args[0]
    return number == 1 and first.op == "const" and first.value == 0 and func.stages[1].values[0].op == "add"


def commutes(func: Func, stage: Stage, *, floats: bool) -> bool:
    """Whether the update is f(site) = f(site) op value, with an op for which the order of the values is immaterial."""
    if len(stage.values) != 1 or not stage.rvars:
        return False
    value = stage.values[0]
    if value.op not in ("add", "min", "max") or (value.type.is_float and not floats):
        return False
    own = [arg for arg in value.args if arg.op == "func" and arg.name == func.name and arg.args == stage.args]
    others = [*(arg for arg in value.args if arg not in own), *stage.args, *filter(None, [stage.predicate])]
    return len(own) == 1 and not any(node.op == "func" and node.name == func.name for node in postorder(others))
