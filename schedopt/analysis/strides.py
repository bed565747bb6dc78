"""How the address of a load or a store moves from one vector lane to the next."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from schedopt.analysis.terms import Term

_PROMISES = ("promise_clamped", "unsafe_promise_clamped")


class Condition(NamedTuple):
    """A fact about the arguments of a call, on which a stage can be specialized."""

    name: str  # an input, an output or a scalar Param
    field: str  # min, extent or stride; empty for a Param
    dim: int
    value: int
    op: str = "=="  # or >=, or % if the field is a multiple of the value


def stride(
    index: Term, var: str, value_of: Callable[[Term], float | None] = lambda _: None, *, folds_clamps: bool = False
) -> float | None:
    """Returns how far `index` moves for one step of `var`, or None if that is not regular.

    `value_of` may supply the value of a divisor that is not a constant. With `folds_clamps`, Halide knows where each
    vector lies, so a clamp by a constant costs nothing.
    """
    if var not in index.vars:
        return 0
    index = index.steady
    if index.op == "var":
        return 1
    if index.name in _PROMISES or (folds_clamps and is_constant_clamp(index)):
        return stride(next(arg for arg in index.args if var in arg.vars), var, value_of, folds_clamps=folds_clamps)
    if index.op == "sum":
        total = 0.0
        for arg, factor in zip(index.args, index.factors, strict=True):
            part = stride(arg, var, value_of, folds_clamps=folds_clamps)
            if part is None or (part % 1 and factor != 1):  # 16 * (x / 16) moves by one on average, and never by one.
                return None
            total += part * factor
        return total
    if index.op == "div" and (inner := stride(index.args[0], var, value_of)) is not None:
        divisor = index.args[1].value if index.args[1].op == "const" else value_of(index.args[1])
        return inner / divisor if divisor else None
    return None


def is_constant_clamp(index: Term) -> bool:
    return index.op in ("min", "max") and not index.reads and any(arg.op == "const" for arg in index.args)


def periods(terms: Iterable[Term], var: str) -> set[int]:
    """Returns the constants by which some Terms divide `var`, or take its remainder."""
    divisions = (term.args for term in terms if term.op in ("div", "mod") and not term.type.is_float)
    return {int(by.value) for index, by in divisions if by.op == "const" and by.value > 1 and stride(index, var) == 1}


def linear_part(index: Term) -> tuple[str, float] | None:
    """Returns the one variable that an index follows and its positive slope, if nothing else moves or clamps it."""
    if index.op == "var":
        return index.name, 1
    if index.op == "div" and index.args[1].op == "const" and index.args[1].value > 0:
        inner = linear_part(index.args[0])
        return inner and (inner[0], inner[1] / index.args[1].value)
    if index.op != "sum":
        return None
    parts = [(arg, factor) for arg, factor in zip(index.args, index.factors, strict=True) if arg.vars or arg.reads]
    inner = linear_part(parts[0][0]) if len(parts) == 1 and parts[0][1] > 0 else None
    return inner and (inner[0], inner[1] * parts[0][1])
