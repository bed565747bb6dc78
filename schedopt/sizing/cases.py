"""Completes a size case: from what the caller states, else estimates, else bound inputs, else a default."""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from schedopt.errors import SchedoptWarning
from schedopt.ir.case import Box, Case, Hints, Scalar, contains, extents, format_extents
from schedopt.ir.graph import Func, Graph, Range
from schedopt.schedule.names import base_name
from schedopt.sizing.sizes import Asked

DEFAULT_EXTENTS = (1920, 1080, 3)  # further dimensions are 1
Required = Callable[[Case], Mapping[str, Box]]
_Known = tuple[int | None, int | None]


class CaseMaker:
    def __init__(self, graph: Graph, hints: Hints) -> None:
        self._graph, self._hints = graph, hints
        self._buffers = [name for name, item in graph.inputs.items() if item.is_buffer]
        shapes = [hints.bound.get(name) or _whole(hints.estimated[name]) for name in self._buffers]
        known = [box for box in (*shapes, *graph.embedded.values()) if box]
        self._largest_input = max(known, key=_points, default=())

    def make(self, asked: Asked, threads: int, required: Required) -> Case:
        """`required` answers a bounds query."""
        assumed: list[str] = []
        borrowed: set[str] = set()
        outputs = {name: self._output(name, asked, assumed, borrowed) for name in self._graph.outputs}
        params = {
            name: self._param(name, asked, assumed)
            for name, item in self._graph.inputs.items()
            if not item.is_buffer and item.type.code != "handle"
        }
        first = max(outputs, key=lambda name: _points(outputs[name]))
        inputs = {name: asked.boxes.get(name) or self._input(name, first, outputs[first]) for name in self._buffers}
        case = Case(outputs, inputs, params, threads)
        if borrowed:
            case = _shrunk_to_inputs(case, borrowed, {**self._graph.embedded, **inputs}, required)
        if assumed:
            message = f"assuming {', '.join(assumed)}; pass sizes and params, or set estimates"
            warnings.warn(message, SchedoptWarning, stacklevel=2)
        needed = required(case)
        return replace(case, inputs={name: _hull(box, needed.get(name, box)) for name, box in inputs.items()})

    def _output(self, name: str, asked: Asked, assumed: list[str], borrowed: set[str]) -> Box:
        if name in asked.boxes:
            return asked.boxes[name]
        func = self._graph.funcs[name]
        stated_inputs = [box for other, box in asked.boxes.items() if other in self._buffers]
        stated_outputs = [box for other, box in asked.boxes.items() if other in self._graph.outputs]
        like = max(stated_inputs or stated_outputs or [self._largest_input], key=_points)
        box = []
        for dim, var in enumerate(func.args):
            fixed, estimate = _constant(func.bounds, var), _constant(func.estimates, var)
            if fixed[1] is not None:
                box.append((fixed[0] or 0, fixed[1]))
            elif asked.extents is not None and dim < len(asked.extents):
                box.append((0, asked.extents[dim]))
            elif estimate[1] and not stated_inputs:
                box.append((estimate[0] or 0, estimate[1]))
            elif dim < len(like):
                box.append(like[dim])
                borrowed.update([name] if asked.extents is None and (stated_inputs or not stated_outputs) else [])
            else:
                box.append((0, estimate[1] or _default(dim)))
                assumed += [] if estimate[1] else [name]
        if name in assumed:
            assumed[assumed.index(name) :] = [f"{base_name(name)} is {format_extents(tuple(box))}"]
        return tuple(box)

    def _input(self, name: str, output: str, output_box: Box) -> Box:
        """An input that is estimated at about the output's size grows and shrinks with it."""
        if name in self._hints.bound:
            return self._hints.bound[name]
        box = []
        for dim, (fixed, estimate) in enumerate(
            zip(self._hints.constrained[name], self._hints.estimated[name], strict=True)
        ):
            actual = output_box[dim][1] if dim < len(output_box) else None
            expected = _estimated_extent(self._graph.funcs[output], dim)
            extent = fixed[1] or estimate[1] or actual or _default(dim)
            if not fixed[1] and estimate[1] and actual and expected and expected / 5 < extent < expected * 5:
                extent = max(1, -(-extent * actual // expected))
            box.append((next((low for low in (fixed[0], estimate[0]) if low is not None), 0), extent))
        return tuple(box)

    def _param(self, name: str, asked: Asked, assumed: list[str]) -> Scalar:
        for source in (asked.params, self._hints.values, self._hints.value_estimates):
            if name in source:
                return float(source[name]) if self._graph.inputs[name].type.is_float else int(source[name])
        assumed.append(f"{name} is 1")
        return 1.0 if self._graph.inputs[name].type.is_float else 1


def _shrunk_to_inputs(case: Case, names: set[str], inputs: Mapping[str, Box], required: Required) -> Case:
    """With no boundary condition, an output as large as its input would read past the edge."""

    def with_dim(dim: int, low: int, extent: int) -> Case:
        changed = {name: (*box[:dim], (low, extent), *box[dim + 1 :]) for name, box in case.outputs.items()}
        return replace(case, outputs={**case.outputs, **{n: changed[n] for n in names if dim < len(case.outputs[n])}})

    def overhang(trial: Case, dim: int) -> tuple[int, int]:
        needed = required(trial)
        pairs = [(box[dim], needed[name][dim]) for name, box in inputs.items() if name in needed and dim < len(box)]
        before = max((have[0] - need[0] for have, need in pairs), default=0)
        return before, max((sum(need) - sum(have) for have, need in pairs), default=0)

    widest = max((case.outputs[name] for name in sorted(names)), key=len)
    for dim, (low, extent) in enumerate(widest):
        if max(overhang(case, dim)) <= 0:
            continue
        low += max(0, overhang(case, dim)[0])
        fits, too_large = 0, extent + 1
        while too_large - fits > 1:
            middle = (fits + too_large) // 2
            fits, too_large = (
                (middle, too_large) if overhang(with_dim(dim, low, middle), dim)[1] <= 0 else (fits, middle)
            )
        if fits:
            case = with_dim(dim, low, fits)
    return case


def _constant(ranges: Sequence[Range], var: str) -> _Known:
    """The last word on `var`. An extent of 0 is an ordering edge on a Func that has no estimate."""
    for item in reversed(ranges):
        if item.var == var and item.extent and item.extent.op == "const" and item.extent.value > 0:
            return int(item.min.value) if item.min and item.min.op == "const" else None, int(item.extent.value)
    return None, None


def _estimated_extent(func: Func, dim: int) -> int | None:
    return _constant(func.estimates, func.args[dim])[1] if dim < len(func.args) else None


def _whole(dims: Sequence[_Known]) -> Box:
    return tuple((low or 0, extent or 0) for low, extent in dims) if all(extent for _, extent in dims) else ()


def _default(dim: int) -> int:
    return DEFAULT_EXTENTS[dim] if dim < len(DEFAULT_EXTENTS) else 1


def _points(box: Box) -> int:
    return math.prod(extents(box))


def _hull(box: Box, other: Box) -> Box:
    if contains(box, other):
        return box
    return tuple((low := min(a, b), max(a + m, b + n) - low) for (a, m), (b, n) in zip(box, other, strict=True))
