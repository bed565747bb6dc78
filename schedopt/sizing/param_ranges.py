"""Tries a schedule's peak over the declared ranges of the Params that it depends on, and says where it holds."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from schedopt.ir.case import Case, Scalar
from schedopt.ir.constraints import Constraints, fields_of
from schedopt.ir.graph import Graph
from schedopt.schedule.names import base_name
from schedopt.units import format_bytes

_VALUES_TRIED = 9  # of each Param, evenly spread from one end of its range to the other
_MOST_CORNERS = 4  # for up to so many Params, every combination of their ends is tried
_FLOAT_STEPS = 1024
Range = tuple[Scalar, Scalar]


class ParamRanges:
    """`deciding` names the inputs that may change the memory, and `peak_at` predicts the peak of a case."""

    def __init__(
        self,
        graph: Graph,
        constraints: Constraints,
        case: Case,
        deciding: Sequence[str],
        peak_at: Callable[[Case], int],
    ) -> None:
        self._graph, self._case, self._peak_at = graph, case, peak_at
        self.params = [name for name in deciding if name in case.params]
        self._images = [name for name in deciding if name in case.inputs]
        known = {**case.params, **fields_of({**case.inputs, **case.outputs})}
        self.ranges: dict[str, Range] = {}
        for name in self.params:
            low, high = (0, 1) if graph.inputs[name].type.bits == 1 else constraints.range_of(name, known)
            if low is not None and high is not None:
                self.ranges[name] = (low, high)

    def worst(self) -> tuple[Case, int]:
        """The case with the highest peak among those tried, and that peak. It is the given case if none is higher."""
        cases = [self._case, *map(self._with, self._trials())]
        return max(((case, self._peak_at(case)) for case in cases), key=lambda pair: pair[1])

    def notes(self, limit: int | None = None) -> list[str]:
        """Sentences that name the values at which the peak and the limit hold. There are none if no input matters."""
        what = "peak" if limit is None else "limit"
        notes = []
        if self.ranges:
            notes.append(self._over_the_ranges(limit))
        if unbounded := [name for name in self.params if name not in self.ranges]:
            notes.append(
                f"the {what} holds at {_values(self._case, unbounded)}, and other values may need more memory; "
                "declare a range with set_range to have it checked"
            )
        if self._images:
            notes.append(f"the {what} holds for the pixels now bound to {', '.join(map(base_name, self._images))}")
        return notes

    def _over_the_ranges(self, limit: int | None) -> str:
        worst, peak = self.worst()
        names = list(self.ranges)
        declared = " and ".join(
            f"{base_name(name)} from {low:g} to {high:g}" for name, (low, high) in self.ranges.items()
        )
        if peak <= (self._peak_at(self._case) if limit is None else limit):
            return f"the {'peak' if limit is None else 'limit'} holds at every value tried of {declared}"
        need = f"at {_values(worst, names)} the peak is {format_bytes(peak)}"
        if limit is None:
            return f"the peak is that at {_values(self._case, names)}; {need}"
        where = f"at {_values(self._case, names)}"
        if len(names) == 1 and self._peak_at(self._case) <= limit:
            where += f" and as far as {self._last_within(limit, names[0], worst.params[names[0]]):g}"
        return f"the limit holds {where}, but not for {declared}: {need}; pass those params to plan for them"

    def _last_within(self, limit: int, name: str, too_far: Scalar) -> Scalar:
        """The last value that keeps the limit on the way from the case's to one that does not."""
        start = self._case.params[name]
        steps = _FLOAT_STEPS if self._graph.inputs[name].type.is_float else int(abs(too_far - start))

        def value(step: int) -> Scalar:
            return type(start)(start + (too_far - start) * step / steps)

        return value(
            bisect_left(range(steps), True, key=lambda at: self._peak_at(self._with({name: value(at)})) > limit) - 1
        )

    def _trials(self) -> Iterator[Mapping[str, Scalar]]:
        for name, (low, high) in self.ranges.items():
            spread = np.linspace(low, high, _VALUES_TRIED).tolist()
            values = spread if self._graph.inputs[name].type.is_float else [low, *map(int, spread[1:-1]), high]
            yield from ({name: value} for value in dict.fromkeys(values))
        if len(self.ranges) > 1:
            ends = self.ranges.values()
            corners = product(*ends) if len(ends) <= _MOST_CORNERS else zip(*ends, strict=True)
            yield from (dict(zip(self.ranges, corner, strict=True)) for corner in corners)

    def _with(self, values: Mapping[str, Scalar]) -> Case:
        return replace(self._case, params={**self._case.params, **values}, assumed=self._case.assumed - values.keys())


def _values(case: Case, names: Sequence[str]) -> str:
    return ", ".join(f"{base_name(name)} = {case.params[name]:g}" for name in names)
