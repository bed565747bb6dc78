"""Finds the sizes at which the best order changes, and builds a callable that picks the order at run time."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

from schedopt.analysis.nest_problem import NestProblem
from schedopt.analysis.overwriting import InPlace, Overwriting
from schedopt.bridge.runtime.calling import Compiled
from schedopt.errors import UsageError
from schedopt.ir.case import Box, Case
from schedopt.moves.order.move import Ordered, agrees, with_orders
from schedopt.problem.problem import Candidate
from schedopt.recursion import deep
from schedopt.results.regret import Flip
from schedopt.sizing.obstacles import check_axes

_BISECTIONS = 24


def find_flips(result: Ordered) -> list[Flip]:
    """Returns the point between each two neighbouring size cases at which the second one's order becomes better.

    It bisects along the straight line between the two cases. A pair is passed over if one order suits both.
    """
    source = result.unordered

    def peaks(case: Case, *indices: int) -> list[int]:
        trace = source.lowered.trace(case)
        return [NestProblem.settled(source.levels, trace, case, result.best[index].orders).peak for index in indices]

    flips = []
    for (index, first), (_, second) in pairwise(enumerate(source.problem.cases)):
        at_first, at_second = peaks(first, index, index + 1), peaks(second, index, index + 1)
        if at_first[1] <= at_first[0] or at_second[0] <= at_second[1] or agrees(*at_second):
            continue
        low, high = 0.0, 1.0
        for _ in range(_BISECTIONS):
            old, new = peaks(_between(first, second, (low + high) / 2), index, index + 1)
            low, high = (low, (low + high) / 2) if new < old else ((low + high) / 2, high)
        flips.append(Flip(first, second, _between(first, second, high)))
    return flips


def _between(first: Case, second: Case, share: float) -> Case:
    """Returns the case that lies `share` of the way from `first` to `second`, with all else as in `first`."""

    def mix(a: Any, b: Any) -> Any:
        return a + (b - a) * share if isinstance(a, float) else round(a + (b - a) * share)

    def boxes(a: Mapping[str, Box], b: Mapping[str, Box]) -> dict[str, Box]:
        return {
            name: tuple((mix(p[0], q[0]), mix(p[1], q[1])) for p, q in zip(a[name], b[name], strict=True)) for name in a
        }

    params = {name: mix(value, second.params[name]) for name, value in first.params.items()}
    outputs, inputs = boxes(first.outputs, second.outputs), boxes(first.inputs, second.inputs)
    return replace(first, outputs=outputs, inputs=inputs, params=params)


class Dispatcher:
    """Holds one compiled variant for each order, and runs the one with the lowest peak for the actual buffers.

    Call it like an hl.Callable, with the values of `argument_names` and then the output buffers.
    """

    def __init__(self, variants: Sequence[Candidate]) -> None:
        self._variants = variants
        self._compiled = [Compiled(variant.snapshot, variant.problem.target) for variant in variants]
        self._choices: dict[str, int] = {}
        self._in_place: dict[str, frozenset[InPlace]] = {}
        self.argument_names = self._compiled[0].argument_names

    @classmethod
    def of(cls, result: Ordered) -> "Dispatcher":
        variants = {result.candidate.directives: result.candidate}
        for best, trace in zip(result.best, result.candidate.traces, strict=True):
            if best.peak < trace.peak_bytes:
                variant = with_orders(result.unordered, best.orders, result.best, slack=0.0).candidate
                variants.setdefault(variant.directives, variant)
        return cls(list(variants.values()))

    def __len__(self) -> int:
        return len(self._variants)

    @deep
    def choose(self, *arguments: Any) -> int:
        """Returns the index of the variant that these arguments would run."""
        case = self._case(arguments)
        if repr(case) not in self._choices:
            check_axes(self._variants[0].problem.cases, case)
            peaks = [variant.lowered.trace(case).peak_bytes for variant in self._variants]
            self._choices[repr(case)] = peaks.index(min(peaks))
        return self._choices[repr(case)]

    def __call__(self, *arguments: Any) -> None:
        index = self.choose(*arguments)
        for pair, is_in_place in self._compiled[index].overlaps(arguments).items():
            if not is_in_place or pair not in self._overwritable(index, arguments):
                raise UsageError(
                    f"the input {pair[0]} and the output {pair[1]} overlap in memory, so this plan could read a point "
                    "after overwriting it; give the output an array of its own"
                )
        self._compiled[index](*arguments)

    @deep
    def _overwritable(self, index: int, arguments: Sequence[Any]) -> frozenset[InPlace]:
        variant, case = self._variants[index], self._case(arguments)
        if repr(case) not in self._in_place:
            self._in_place[repr(case)] = Overwriting(variant.graph, variant.nest.stored, case).safe
        return self._in_place[repr(case)]

    def _case(self, arguments: Sequence[Any]) -> Case:
        return self._compiled[0].case_of(arguments, self._variants[0].problem.threads)
