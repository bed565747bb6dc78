"""How the last strip of a group's output ends. Halide rewinds a strip to warm windows up only if it shifts inwards."""

from schedopt.analysis.facts import PipelineFacts
from schedopt.analysis.strides import Condition


def has_unguarded_strips(facts: PipelineFacts, name: str, row: str, step: int) -> bool:
    """Returns whether strips whose steps have so many rows can shift inwards, at least at the planned size."""
    if facts.graph.funcs[name].has_effects or name in facts.hazards.computed_once:
        return False
    if step > 1:
        return facts.may_unroll(name, ()) and facts.least_extents.conditions(name, row, step) is not None
    return facts.least_extents.conditions(name, row, 2) == () or bool(facts.least_extents.shorter_output(name, row))


def strip_cap(facts: PipelineFacts, name: str, row: str, rows: int) -> Condition | None:
    """Returns the size for strips of so many rows that suits a shorter image too, if there can be one."""
    if facts.least_extents.conditions(name, row, rows) == ():
        return None
    shorter = facts.least_extents.shorter_output(name, row)
    return shorter and Condition(shorter[0], "extent", shorter[1], rows, "min")


def stepped_strip(facts: PipelineFacts, name: str, row: str, rows: int, step: int) -> tuple[int, tuple[Condition, ...]]:
    """Returns about so many rows in whole steps, and the conditions under which the image is at least that tall.

    A cap would not do, since Halide must see that the steps divide the strip.
    """
    rows = -(-rows // step) * step
    while (conditions := facts.least_extents.conditions(name, row, rows)) is None:
        rows -= step
    return rows, conditions
