"""Works out how large the outputs are, for a caller who has only the inputs."""

from collections.abc import Mapping, Sequence
from typing import Any

from schedopt.bridge.environment import target_name
from schedopt.bridge.serialized.snapshot import Snapshot
from schedopt.bridge.streaming.tile_code import with_large_buffers
from schedopt.errors import UsageError
from schedopt.ir.case import Box, extents
from schedopt.ir.constraints import fields_of, value_of
from schedopt.problem.problem import Problem
from schedopt.schedule.names import base_name
from schedopt.sizing.sizes import read_cases
from schedopt.streaming.boxes import points

_BORDER = 64  # estimates that differ by no more than this differ by a border, and not by a scale
_MOST_SCALE = 5


def output_boxes(snapshot: Snapshot, inputs: Mapping[str, Box], size: Any, params: Any) -> dict[str, Box]:
    """Returns the box of each output.

    An extent is the one that `size` states, or that the pipeline fixes. Otherwise it stands to the largest input as
    their estimates do. With no estimates it is the input's, less what a missing boundary condition rules out.
    """
    graph, hints = snapshot.graph, snapshot.hints()
    asked = read_cases(graph, size, params)[0]
    known = {**hints.values, **asked.params, **fields_of(inputs)}
    largest = max(inputs, key=lambda name: points(inputs[name]), default="")
    boxes: dict[str, Box] = {}
    for name in graph.outputs:
        func, sides = graph.funcs[name], []
        for dim, var in enumerate(func.args):
            stated = extents(asked.boxes[name]) if name in asked.boxes else asked.extents or ()
            rules = [hints.constraints.fields.get(f"{graph.buffers_of(name)[0]}.extent.{dim}")]
            rules += [bound.extent for bound in func.bounds if bound.var == var]
            estimate = _first([item.extent for item in reversed(func.estimates) if item.var == var], known)
            if estimate and largest and dim < len(inputs[largest]):
                estimate = _followed(estimate, hints.estimated[largest][dim][1], inputs[largest][dim][1])
            sides.append(stated[dim] if dim < len(stated) else _first(rules, known) or estimate)
        if all(sides):
            boxes[name] = tuple((0, int(extent or 0)) for extent in sides)
        elif len(func.args) > len(inputs.get(largest, ())) and not all(sides[len(inputs.get(largest, ())) :]):
            raise UsageError(f"nothing says how large the output {base_name(name)} is; give its extents with --size")
    if len(boxes) == len(graph.outputs):
        return boxes
    sizes = {**inputs, **boxes}
    found = Problem(snapshot.unscheduled(), sizes, params, with_large_buffers(target_name(None)), 1).cases[0].outputs
    if asked.extents:
        leading = tuple((0, extent) for extent in asked.extents)
        return {name: (*leading, *box[len(leading) :])[: len(box)] for name, box in found.items()}
    return dict(found)


def _first(exprs: Sequence[Any], known: Mapping[str, Any]) -> int | None:
    return next(filter(None, (value_of(expr, known) for expr in exprs)), None)


def _followed(estimate: int, expected: int | None, actual: int) -> int | None:
    """Returns an output's extent, when an input that was expected to have one extent has another."""
    if not expected:
        return None
    if abs(estimate - expected) <= min(_BORDER, expected // 8):
        return max(1, actual + estimate - expected)
    is_scaled = expected > 4 and expected / _MOST_SCALE < estimate < expected * _MOST_SCALE
    return max(1, actual * estimate // expected) if is_scaled else estimate
