"""Completes a size case.

Each size comes from the first of these that gives one: a bound() or a constraint, what the caller states, an estimate,
a bound or embedded image, a default.
"""

import math
import warnings
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from schedopt.calling.shapes import within_inputs
from schedopt.errors import SchedoptWarning
from schedopt.ir.case import Box, Case, Hints, Scalar, contains, dense_strides, extents, format_extents
from schedopt.ir.constraints import fields_of, names_in, value_of
from schedopt.ir.graph import Func, Graph, Range
from schedopt.schedule.names import base_name
from schedopt.sizing.images import image_ranks
from schedopt.sizing.sizes import MAX_EXTENT, Asked

DEFAULT_EXTENTS = (1920, 1080, 3)  # further dimensions are 1
_LARGEST_TABLE = 64 * 64
Required = Callable[[Case], Mapping[str, Box]]
_Known = tuple[int | None, int | None]


class CaseMaker:
    def __init__(self, graph: Graph, hints: Hints) -> None:
        self._graph, self._hints = graph, hints
        self._buffers = [name for name, item in graph.inputs.items() if item.is_buffer]
        self.warned: list[str] = []
        self._images = _images(graph, self._buffers)
        shapes = {name: hints.bound.get(name) or _whole(hints.estimated[name]) for name in self._buffers}
        known = [box for name, box in {**shapes, **graph.embedded}.items() if box and name in self._images]
        self._largest_input = max(known, key=_points, default=())

    def make(self, asked: Asked, threads: int, required: Required) -> Case:
        """Returns the case. `required` answers a bounds query, so that the inputs can be made large enough."""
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
        case = self._constrained(self._with_inputs_to_suit_outputs(case, asked))
        if borrowed:
            shrunk = _shrunk_to_inputs(case, borrowed, {**self._graph.embedded, **case.inputs}, required)
            case = self._constrained(shrunk)
        if assumed:
            message = f"assuming {', '.join(assumed)}; pass sizes and params, or set estimates"
            self.warned.append(message)
            warnings.warn(message, SchedoptWarning, stacklevel=2)
        needed = required(case)
        inputs = {name: _hull(box, needed.get(name, box)) for name, box in case.inputs.items()}
        case = self._constrained(replace(case, inputs=inputs))
        estimated = [name for name in params if name not in asked.params and name not in self._hints.values]
        return replace(case, strides=self._strides(case), assumed=frozenset([*estimated, *self._free_strides(case)]))

    def _free_strides(self, case: Case) -> Iterator[str]:
        """The strides that neither a bound buffer nor a constraint decides."""
        fields = self._hints.constraints.fields
        outputs = {buffer: box for name, box in case.outputs.items() for buffer in self._graph.buffers_of(name)}
        for name, box in {**case.inputs, **outputs}.items():
            for stride in (f"{name}.stride.{dim}" for dim in range(len(box)) if name not in self._hints.bound):
                if stride not in fields or any(".stride." in other for other in names_in(fields[stride])):
                    yield stride

    def _boxes(self, case: Case) -> dict[str, Box]:
        """The inputs and outputs by the names of their buffers. A Tuple's first buffer stands for the rest."""
        return {**case.inputs, **{self._graph.buffers_of(name)[0]: box for name, box in case.outputs.items()}}

    def _constrained(self, case: Case) -> Case:
        boxes = self._hints.constraints.settled(self._boxes(case), case.params)
        outputs = {name: boxes[self._graph.buffers_of(name)[0]] for name in case.outputs}
        return replace(case, outputs=outputs, inputs={name: boxes[name] for name in case.inputs})

    def _with_inputs_to_suit_outputs(self, case: Case, asked: Asked) -> Case:
        """Where an output's extent is a function of an input's, sizes the input so that the output keeps its own."""
        known = {**case.params, **fields_of(self._boxes(case))}
        free = {name: box for name, box in case.inputs.items() if name not in (*asked.boxes, *self._hints.bound)}
        adjustable = {name for name in fields_of(free) if ".extent." in name}
        for field, demand in self._hints.constraints.fields.items():
            sources = names_in(demand) & adjustable
            if field in known and field not in adjustable and len(sources) == 1 and value_of(demand, known):
                (source,), choices = sources, range(1, MAX_EXTENT)
                found = bisect_left(choices, known[field], key=lambda n: value_of(demand, {**known, source: n}))
                known[source] = choices[found] if found < len(choices) else known[source]
        inputs = {
            name: tuple((low, int(known[f"{name}.extent.{dim}"])) for dim, (low, _) in enumerate(box))
            for name, box in case.inputs.items()
        }
        return replace(case, inputs=inputs)

    def _strides(self, case: Case) -> dict[str, tuple[int, ...]]:
        boxes = self._boxes(case)
        strides = self._hints.constraints.strides(boxes, case.params, self._hints.bound_strides)
        names = {self._graph.buffers_of(name)[0]: name for name in case.outputs}
        return {names.get(name, name): each for name, each in strides.items() if each != dense_strides(boxes[name])}

    def _output(self, name: str, asked: Asked, assumed: list[str], borrowed: set[str]) -> Box:
        if name in asked.boxes:
            return asked.boxes[name]
        func = self._graph.funcs[name]
        stated_inputs = [box for other, box in asked.boxes.items() if other in self._images]
        stated_outputs = [box for other, box in asked.boxes.items() if other in self._graph.outputs]
        like = max(stated_inputs or stated_outputs or [self._largest_input], key=_points)
        box = []
        for dim, var in enumerate(func.args):
            fixed, estimate = _constant(func.bounds, var), _constant(func.estimates, var)
            if fixed[1] is None:
                fixed = self._hints.constraints.fixed(self._graph.buffers_of(name)[0], dim)[:2]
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
        """The box of an input. One that is estimated at about the output's size grows and shrinks with the output."""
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
        low, high = self._hints.constraints.range_of(name)
        value = min(max(1, 1 if low is None else low), math.inf if high is None else high)
        assumed.append(f"{name} is {value:g}")
        return float(value) if self._graph.inputs[name].type.is_float else int(value)


def _images(graph: Graph, inputs: Sequence[str]) -> set[str]:
    """Returns the inputs and embedded Buffers that an output may take its size from."""
    ranks, plane = image_ranks(graph), min(2, max(len(graph.funcs[name].args) for name in graph.outputs))
    best = min(plane, max((ranks[name] for name in inputs), default=0))
    embedded = {name for name in graph.embedded if ranks[name] >= max(1, plane)}
    if best == plane:  # Beside an input image, a small one is a table such as a grid of gains.
        embedded = {name for name in embedded if _points(graph.embedded[name]) > _LARGEST_TABLE}
    return embedded | {name for name in inputs if ranks[name] >= (plane if embedded else best)}


def _shrunk_to_inputs(case: Case, names: set[str], inputs: Mapping[str, Box], required: Required) -> Case:
    """Shrinks the named outputs until they read nothing past the edges of the inputs whose size they borrowed."""

    def needed(boxes: Mapping[str, Box]) -> Mapping[str, Box]:
        return required(replace(case, outputs={**case.outputs, **boxes}))

    boxes = {name: case.outputs[name] for name in sorted(names)}
    for dim in range(max(map(len, boxes.values()))):
        boxes = within_inputs(
            boxes, dim, inputs, [(name, dim) for name, box in inputs.items() if dim < len(box)], needed
        )
    return replace(case, outputs={**case.outputs, **boxes})


def _constant(ranges: Sequence[Range], var: str) -> _Known:
    """The last constant min and extent given for `var`. An extent of 0 only carries an ordering edge."""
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
