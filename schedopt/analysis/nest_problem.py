"""Joins the ordering problems of all the loop levels of a pipeline, at one size.

The peak of an inner level is part of the scratch of the step that encloses it. So the levels are solved from the inside
out, and what is saved in one shows up in the problem of the next.
"""

from collections.abc import Mapping, Sequence

from schedopt.analysis.level_problem import LevelSteps, TracedSizes
from schedopt.ir.case import Case
from schedopt.ir.graph import ROOT, Level
from schedopt.ir.loop_nest import LoopNest
from schedopt.ir.trace import Trace
from schedopt.solvers.reuse import reuse_distance
from schedopt.solvers.steps import StepProblem, peak_bytes

Orders = Mapping[Level, Sequence[int]]


def level_steps(nest: LoopNest, kept_in_order: Sequence[tuple[str, str]] = ()) -> dict[Level, LevelSteps]:
    """Returns the steps of every level, with inner levels first."""
    return {level: LevelSteps(nest, level, kept_in_order if level == ROOT else ()) for level in nest.bottom_up()}


class NestProblem:
    """The problems of all levels. Call `settle` on each level, inner ones first, to fix its order.

    `problem` then reflects the orders that were chosen further inside.
    """

    def __init__(self, levels: Mapping[Level, LevelSteps], trace: Trace, case: Case) -> None:
        self.levels = levels
        self._nest = levels[ROOT].nest
        self._sizes = TracedSizes(self._nest, trace, case)
        # These hold the peak just inside a level or a group's loops, in the given orders and in the chosen ones.
        self._inner_given: dict[Level | str, int] = {}
        self._inner_now: dict[Level | str, int] = {}
        self.peaks: dict[Level, int] = {}
        self._distances: list[tuple[float, int]] = []

    @classmethod
    def settled(cls, levels: Mapping[Level, LevelSteps], trace: Trace, case: Case, orders: Orders) -> "NestProblem":
        """Returns the nest with every level settled, in `orders` or else in the order that it already has."""
        whole = cls(levels, trace, case)
        for level, steps in levels.items():
            whole.settle(level, orders.get(level, steps.given))
        return whole

    def problem(self, level: Level, *, free: bool = False) -> StepProblem:
        saved = {key: peak - self._inner_now[key] for key, peak in self._inner_given.items() if isinstance(key, str)}
        return self.levels[level].problem(self._sizes, saved, self._inner_now.get(level, 0), free=free)

    def settle(self, level: Level, order: Sequence[int]) -> None:
        problem, steps = self.problem(level), self.levels[level]
        self.peaks[level] = peak_bytes(problem, order)
        read = sum(buffer.size * len(buffer.readers) for buffer in problem.buffers)
        self._distances.append((reuse_distance(problem, order), read))
        if level != ROOT:
            given = steps.problem(self._sizes, {}, self._inner_given.get(level, 0))
            outer = self._nest.parent(level) or self._nest.leader(level.func)
            self._inner_given[outer] = max(self._inner_given.get(outer, 0), peak_bytes(given, steps.given))
            self._inner_now[outer] = max(self._inner_now.get(outer, 0), self.peaks[level])

    @property
    def peak(self) -> int:
        return self.peaks[ROOT]

    @property
    def reuse_distance(self) -> float:
        """The mean reuse distance of the levels, weighted by the bytes that one pass through each reads."""
        total = sum(read for _, read in self._distances)
        return sum(distance * read for distance, read in self._distances) / total if total else 0.0
