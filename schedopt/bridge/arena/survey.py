"""Finds the most that each allocation and parallel loop of a lowered statement asks for, over many calls.

A smaller size does not always need less: it may take another specialization, or reach the tail of a split loop. So
the statement is walked at about a thousand sizes, crops and Param values. They are walked together, as one more array
axis beside those of the sampled loops.
"""

import random
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice, product
from typing import Any

import numpy as np

from schedopt.bridge.stmt.evaluate import Scope
from schedopt.bridge.stmt.lowered import Lowered
from schedopt.bridge.stmt.nodes import Allocate, Block
from schedopt.bridge.stmt.simulate import Circumstances, LoopContext, Simulation
from schedopt.bridge.stmt.values import Unknown, Value, highest
from schedopt.errors import SchedoptWarning
from schedopt.ir.case import Box, Case, Scalar

Ranges = Mapping[str, tuple[Scalar, Scalar]]
_SMALLEST, _LARGEST, _BETWEEN = 34, 66, 16  # the values tried at each end of a range, and spread over the rest
_MIXED = 400  # calls in which everything varies at once
_ALONE = 24  # calls that are walked one by one, where they cannot be walked together
_MOST_CORNERS = 16
_ELEMENTS = 100_000  # calls times sampled iterations, in one walk
_LITERAL = re.compile(r"(?<![\w.$])\d+(?:\.\d+)?")


class Survey(Simulation):
    """A walk that notes only the largest request at each site. It may be run again and again."""

    def __init__(self, circumstances: Circumstances) -> None:
        super().__init__(circumstances)
        self._is_rehearsal = True
        self.most: dict[Allocate | Block, int] = {}  # bytes of an allocation, or iterations of a parallel loop
        self.is_choice: dict[Block, bool] = {}  # whether a branch goes one way for a whole call
        self.thresholds: set[float] = set()  # the constants in the conditions of such branches

    def run(self, block: Block, scope: Scope, context: LoopContext = LoopContext()) -> Scope:  # noqa: B008
        """Also walks the parallel loops that allocate nothing, since the arena chooses among nested ones."""
        scope = super().run(block, scope, context)
        for node in block.body:
            if type(node) is Block and not node.has_events and (node.is_task or node.has_tasks):
                self._enter(node, scope, context)
        return scope

    def _note(self, site: Allocate | Block, amount: Value) -> None:
        self.most[site] = max(self.most.get(site, 0), int(np.max(amount)))

    def _allocate(self, node: Allocate, scope: Scope, context: LoopContext) -> None:
        if not node.is_in_frame:
            size = node.bytes_in(scope) * context.active
            if node.condition is not None:
                self._note_thresholds(node.condition, scope)
                size = size * np.asarray(highest(self._condition(node.condition, scope, context)), dtype=bool)
            self._note(node, size)

    def _choose(self, block: Block, scope: Scope, context: LoopContext) -> None:
        if block not in self.is_choice:
            self.is_choice[block] = scope.sources(block.header).isdisjoint(context.loops)
            if self.is_choice[block]:
                self._note_thresholds(block.header, scope)
        super()._choose(block, scope, context)

    def _note_thresholds(self, condition: str, scope: Scope) -> None:
        texts = [condition, *filter(None, map(scope.definition, re.findall(r"[\w.$]+", condition)))]
        self.thresholds.update(float(number) for text in texts for number in _LITERAL.findall(text))

    def _loop(self, loop: Block, scope: Scope, context: LoopContext) -> None:
        if loop.kind == "parallel":
            try:
                self._note(loop, loop.bounds_in(scope)[1] * context.active)
            except Unknown:
                self._note(loop, self._given.threads)
        super()._loop(loop, scope, context)

    def _hold(self, *_: Any) -> None:
        """Does nothing, since a survey keeps no totals."""


@np.errstate(all="ignore")
def survey(lowered: Lowered, case: Case, ranges: Ranges, *, with_crops: bool) -> Survey:
    """Walks `case`, and the calls that are no larger than it. `ranges` gives the Params that may vary.

    With `with_crops`, a smaller output may lie anywhere inside the planned one. Otherwise it has the same mins.
    """
    case = replace(case, assumed=case.assumed - ranges.keys())
    walk, root = Survey(lowered.circumstances(case)), lowered.statement.root
    walk.run(root, lowered.scope(case, leave_open=True))
    corners = islice(product(*ranges.values()), _MOST_CORNERS) if ranges else ()
    ends = [replace(case, params={**case.params, **dict(zip(ranges, ends, strict=True))}) for ends in corners]
    for end in ends:
        walk.run(root, lowered.scope(end, leave_open=True))
    if not _allocates(root):
        return walk
    calls = list(_smaller_calls([case, *ends[-1:]], ranges, walk.thresholds, lowered.deciding_inputs, with_crops))
    with warnings.catch_warnings(action="ignore", category=SchedoptWarning):  # The first walk has given them.
        for batch in _batches(calls, lowered):
            active = _passes_bounds_checks(batch, case, lowered)
            count = np.size(active)
            context = LoopContext(active, axes=int(count > 1), samples=max(1, count // 5))
            walk.run(root, lowered.scope(batch, leave_open=True), context)
    return walk


def _allocates(block: Block) -> bool:
    """Returns whether anything in the block takes memory from outside its frame."""
    return any(type(node) is Allocate and not node.is_in_frame for node in block.body) or any(
        map(_allocates, block.children())
    )


def _smaller_calls(
    bases: Sequence[Case], ranges: Ranges, marks: set[float], fixed: Sequence[str], with_crops: bool
) -> Iterator[Case]:
    """Varies one dimension or Param at a time, and then all at once. The inputs named in `fixed` keep their size."""
    case, chance = bases[0], random.Random(0)
    inputs = {name: box for name, box in case.inputs.items() if name not in fixed}
    boxes = [*case.outputs.values(), *inputs.values()]
    cuts = []  # for each dimension, the numbers of points to take off
    for dim in range(max(map(len, boxes))):
        sizes = {box[dim][1] for box in boxes if dim < len(box)}
        largest = {box[dim][1] for box in case.outputs.values() if dim < len(box)} or {max(sizes)}
        cuts.append(sorted({size - value for size in largest for value in _values(1, size, marks)} or {0}))
    values = {name: _values(low, high, marks) for name, (low, high) in ranges.items()}

    def cut(box: Box, by: Sequence[int], *, is_moved: bool = False) -> Box:
        sizes = [max(min(1, extent), extent - points) for (_, extent), points in zip(box, by, strict=False)]
        return tuple(
            (low + is_moved * chance.randint(0, extent - size), size)
            for (low, extent), size in zip(box, sizes, strict=True)
        )

    def smaller(base: Case, by: Sequence[int], *, with_inputs: bool, is_moved: bool = False) -> Case:
        outputs = {name: cut(box, by, is_moved=is_moved) for name, box in base.outputs.items()}
        shrunk = {name: cut(box, by) for name, box in inputs.items() if with_inputs}
        return replace(base, outputs=outputs, inputs={**base.inputs, **shrunk})

    def any_cuts() -> list[int]:
        return [chance.choice([0, chance.choice(each[:8]), chance.choice(each)]) for each in cuts]

    for base, (dim, each), with_inputs in product(bases, enumerate(cuts), (False, True)):
        for points in each:
            yield smaller(base, [points if other == dim else 0 for other in range(len(cuts))], with_inputs=with_inputs)
    for base, (name, tried) in product(bases, values.items()):
        yield from (replace(base, params={**base.params, name: value}) for value in tried)
    for index in range(_MIXED):
        params = {name: chance.choice([tried[0], tried[-1], chance.choice(tried)]) for name, tried in values.items()}
        call = smaller(case, any_cuts(), with_inputs=index % 4 == 0, is_moved=with_crops and index % 2 == 1)
        if index % 4 == 2:
            call = replace(call, inputs=smaller(case, any_cuts(), with_inputs=True).inputs)
        yield replace(call, params={**case.params, **params})


def _values(low: Scalar, high: Scalar, marks: set[float]) -> list[Any]:
    """Returns values from `low` to `high`: those near the ends and near the marks, and some between."""
    if isinstance(low, float) or isinstance(high, float):
        near = {sign * mark + step for mark in marks for sign in (1, -1) for step in (-1e-3, 0, 1e-3)}
        tried = {*np.linspace(low, high, _SMALLEST + _LARGEST).tolist(), *near}
    else:
        near = {sign * int(mark) + step for mark in marks for sign in (1, -1) for step in (-1, 0, 1)}
        spread = (low + (high - low) * part // _BETWEEN for part in range(_BETWEEN))
        tried = {*range(low, low + _SMALLEST), *range(high - _LARGEST, high + 1), *spread, *near}
    return sorted(value for value in tried if low <= value <= high)


def _batches(calls: list[Case], lowered: Lowered) -> Iterator[Case]:
    """Yields Cases in which each number is an array, with one element for each of many calls."""
    if any(func.extern for func in lowered.graph.funcs.values()):  # Its bounds query takes one size at a time.
        yield from calls[:: len(calls) // _ALONE + 1]
        return
    at_once = max(_ALONE, _ELEMENTS >> 2 * _varying_depth(lowered.statement.root))
    for first in range(0, len(calls), at_once):
        some = calls[first : first + at_once]
        yield replace(
            some[0],
            outputs={name: _stacked([call.outputs[name] for call in some]) for name in some[0].outputs},
            inputs={name: _stacked([call.inputs[name] for call in some]) for name in some[0].inputs},
            params={name: _stacked([call.params[name] for call in some]) for name in some[0].params},
        )


def _stacked(values: Sequence[Any]) -> Any:
    if all(value == values[0] for value in values):
        return values[0]
    return tuple(map(_stacked, zip(*values, strict=True))) if isinstance(values[0], tuple) else np.array(values)


def _varying_depth(block: Block) -> int:
    return max([block.varying_depth, *map(_varying_depth, block.children())])


def _passes_bounds_checks(calls: Case, planned: Case, lowered: Lowered) -> Value:
    """Returns which calls get past the pipeline's own checks. Others never reach an allocation.

    An input of the planned size always counts, since a caller whose Params need more would give a larger one.
    """
    numbers = [
        number for boxes in (calls.outputs, calls.inputs) for box in boxes.values() for dim in box for number in dim
    ]
    is_valid = np.ones(max(map(np.size, [1, *numbers, *calls.params.values()])), bool).squeeze()
    for name, needed in lowered.required_arrays(calls).items():
        for (low, extent), (first, count) in zip(calls.outputs.get(name, ()), needed, strict=False):
            is_valid = is_valid & (low <= first) & (first + count <= low + extent)
        inputs = zip(calls.inputs.get(name, ()), planned.inputs.get(name, ()), needed, strict=False)
        for (low, extent), (_, planned_extent), (first, count) in inputs:
            is_valid = is_valid & ((extent == planned_extent) | (first + count <= low + extent))
    return is_valid
