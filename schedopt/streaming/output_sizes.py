"""Works out how large the outputs are, for a caller who has only the inputs and no compiled code."""

from collections.abc import Mapping
from functools import cache
from typing import Any

from schedopt.bridge.environment import target_name, with_large_buffers
from schedopt.bridge.serialized.snapshot import Snapshot
from schedopt.calling import shapes
from schedopt.ir.case import Box, Case, extents
from schedopt.problem.problem import Problem
from schedopt.sizing.signatures import signature_of
from schedopt.sizing.sizes import read_cases


def output_boxes(snapshot: Snapshot, inputs: Mapping[str, Box], size: Any, params: Any) -> dict[str, Box]:
    """Returns the box of each output, by the rules of a compiled function. `size` may state some extents."""
    graph, hints = snapshot.graph, snapshot.hints()
    asked = read_cases(graph, size, params)[0]
    values = {**hints.value_estimates, **hints.values, **asked.params}
    stated = {
        name: extents(asked.boxes[name]) if name in asked.boxes else asked.extents or () for name in graph.outputs
    }
    problem = cache(lambda: Problem(snapshot.unscheduled(), None, None, with_large_buffers(target_name(None)), 1))

    def required(outputs: Mapping[str, Box]) -> Mapping[str, Box]:
        return problem().as_written.lowered.required(Case(outputs, inputs, values))

    return shapes.output_boxes(signature_of(graph, hints), inputs, values, stated, required)
