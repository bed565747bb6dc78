"""Cuts one group out of a pipeline, so that other loops for it can be compiled and timed on their own.

The whole buffers that it reads become inputs, of the same size and layout. Unless it is an output, a last Func reads
two opposite corners of its buffer, so that Halide computes all of it and schedules it as it would in the pipeline.
"""

from dataclasses import replace
from functools import reduce
from itertools import product
from typing import Any

import numpy as np

from schedopt.bridge.runtime.job import Job
from schedopt.bridge.scheduling.apply import scheduled
from schedopt.bridge.serialized.parameters import Settings
from schedopt.bridge.serialized.snapshot import Snapshot
from schedopt.bridge.serialized.write import write_graph
from schedopt.bridge.streaming.algorithm import Algorithm
from schedopt.ir.case import Box, Case, dense_strides
from schedopt.ir.expr import INT32, Expr, Type
from schedopt.ir.graph import Func, Graph, Input, Range
from schedopt.moves.place.decisions import Decisions, GroupDecision
from schedopt.moves.place.space import Space
from schedopt.schedule.formula import FIELDS, Formula
from schedopt.schedule.names import MadeLabels, label_funcs, label_inputs
from schedopt.streaming.rewriting import calls, constant, edited_func, fresh, pure_func

_FLOAT = Type("float", 32)
_SLACK = 64  # A loop that is rounded up reads past what the pipeline needs, where its producer would be larger too.


def can_cut(space: Space, decisions: Decisions, output: str) -> bool:
    """Only an algorithm is cut out, so the group must owe nothing to an earlier schedule or to a special layout."""
    facts, funcs = space.facts, [space.graph.funcs[name] for name in (output, *space.reached(decisions, output))]
    return (
        not (space.start.problem.is_author_scheduled or space.start.problem.pinned or decisions.setting.is_sliced)
        and not any(func.extern or any(stage.splits for stage in func.stages) for func in funcs)
        and all(np.isfinite(facts.regions.whole[func.name].stored).all() for func in funcs)
        and all(facts.strides[name] == dense_strides(box) for name, box in facts.boxes.items())
    )


class Part:
    """The group of `output`, whatever its loops."""

    def __init__(self, space: Space, decisions: Decisions, output: str) -> None:
        self._space, self._fusion, graph, case = space, space.fusion(decisions, output), space.graph, space.facts.case
        self._inputs, self._boxes, self._values = dict[str, Input](), dict[str, Box](), dict[str, Any]()
        self._params: dict[str, Expr] = {}  # by the name of the Param or the buffer's field that each stands for
        funcs = {
            name: self._stand_in(graph.funcs[name], decisions.of[name].innermost)
            if name in decisions.roots and name != output
            else edited_func(graph.funcs[name], self._edit)
            for name in (output, *space.reached(decisions, output))
        }
        last = self._with_bounds(funcs[output]) if output in graph.outputs else self._corners(funcs[output])
        part = Graph(funcs | {last.name: last}, (last.name,), self._inputs)
        self._snapshot = Snapshot.load(write_graph(part, Algorithm.of(space.start.snapshot).call_types))
        self.case = Case({last.name: case.outputs.get(last.name, ())}, self._boxes, self._values, case.threads)

    def job(self, loops: GroupDecision, whole: Job) -> Job:
        snapshot = self.under(loops)
        pixels = {name: array for name, array in whole.pixels.items() if name in self._boxes}
        settings = Settings.of(snapshot.parameters)
        return replace(whole, data=snapshot.data, settings=settings, case=self.case, pixels=pixels)

    def under(self, loops: GroupDecision) -> Snapshot:
        """Returns the part with these loops. Raises ScheduleError if they cannot do without the rest."""
        space, own = self._space, label_funcs(self._snapshot.graph).of
        labels = space.start.labels.of | own
        written = space.backend_of(self._fusion).write(self._fusion, loops, labels, MadeLabels(labels.values()))
        names = {label: name for name, label in {**label_inputs(space.graph), **labels}.items() if name not in own}
        inputs = label_inputs(self._snapshot.graph)

        def moved(item: Any) -> Any:
            """A condition on a size of the whole pipeline becomes one on the Param that holds that size."""
            if not isinstance(item, Formula) or item.subject not in names:
                return tuple(map(moved, item)) if type(item) is tuple else item
            param = self._params.get(names[item.subject] + (f".{item.field}.{item.dim}" if item.field else ""))
            return item._replace(subject=inputs[param.name], field="", dim=0) if param else item

        directives = [
            replace(each, args=moved(each.args), specialization=moved(each.specialization))
            for each in written.directives
        ]
        return scheduled(self._snapshot, directives)[0]

    def _edit(self, node: Expr, _: tuple[Expr, ...]) -> Expr | None:
        facts = self._space.facts
        if node.op == "image":
            self._input(node.name, node.type, facts.boxes[node.name])
        if node.op == "param":
            value = facts.case.params.get(node.name)
            value = int(facts.regions.intervals.point(facts.bodies.term(node))) if value is None else value
            return self._param(node.name, node.type, value)
        return None

    def _param(self, key: str, kind: Type, value: float) -> Expr:
        if key not in self._params:
            name = fresh(f"value_of_{key}", {*self._inputs, *self._space.graph.funcs})
            self._inputs[name], self._values[name] = Input(name, kind, 0, is_buffer=False), value
            self._params[key] = Expr("param", kind, name=name)
        return self._params[key]

    def _input(self, name: str, kind: Type, box: Box) -> str:
        self._inputs[name], self._boxes[name] = Input(name, kind, len(box), is_buffer=True), box
        return name

    def _stand_in(self, func: Func, innermost: int) -> Func:
        region = [(int(low), int(high - low + 1)) for low, high in self._space.facts.regions.whole[func.name].stored]
        order = sorted(range(len(region)), key=lambda dim: dim != innermost)
        box = tuple((region[dim][0], region[dim][1] + _SLACK * (region[dim][1] > _SLACK // 4)) for dim in order)
        taken = {*self._space.graph.funcs, *self._space.graph.inputs}
        names = [self._input(fresh(f"stored_{func.name}", {*taken, *self._inputs}), kind, box) for kind in func.types]

        def loads(place: tuple[Expr, ...]) -> list[Expr]:
            return [Expr("image", self._inputs[name].type, tuple(place[dim] for dim in order), name) for name in names]

        return pure_func(func.name, func.args, loads)

    def _with_bounds(self, func: Func) -> Func:
        """The schedule may count on the extents that the pipeline's constraints fix, and those are not cut out."""
        facts = self._space.facts
        box = dict(zip(func.args, facts.boxes[func.name], strict=True))
        fixed = [var for var in func.args if var in facts.fixed[func.name]]
        return replace(func, bounds=tuple(Range(var, *map(constant, box[var])) for var in fixed))

    def _corners(self, func: Func) -> Func:
        facts = self._space.facts
        for name, box in facts.boxes.items():
            for dim, (at, field) in product(range(len(box)), enumerate(FIELDS)):
                self._param(f"{name}.{field}.{dim}", INT32, (*box[dim], facts.strides[name][dim])[at])
        region = facts.regions.whole[func.name].stored
        reads = [call for end in (0, 1) for call in calls(func, tuple(constant(int(ends[end])) for ends in region))]
        terms = [
            Expr("cast", _FLOAT, (each,)) if each.type != _FLOAT else each for each in (*reads, *self._params.values())
        ]
        total = reduce(lambda first, second: Expr("add", _FLOAT, (first, second)), terms)
        return pure_func(fresh("corners", facts.graph.funcs), (), lambda _: [total])
