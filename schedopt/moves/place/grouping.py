"""Completes the search's Decisions with the loops of each group, and estimates the time and the peak of the result."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from schedopt.errors import PipelineError
from schedopt.moves.place.backend import Options
from schedopt.moves.place.decisions import Decisions, GroupDecision
from schedopt.moves.place.space import Space
from schedopt.solvers.order import solve
from schedopt.solvers.steps import Buffer, Step, StepProblem

_ORDER_EFFORT = 0.05  # This order is only an estimate. The plan is ordered properly afterwards.
_ROOMS = np.round(16 * 1.5 ** np.arange(24)) * 1024


class Proposal(NamedTuple):
    """A whole schedule, with the search's own figures for it."""

    decisions: Decisions
    cycles: float
    peak: int


class Grouping:
    """The groups that some Decisions make, in a good order. Every mapping goes by the output of each group."""

    def __init__(self, space: Space, decisions: Decisions, scratch_price: float) -> None:
        self._space, self.decisions, outputs = space, decisions, list(decisions.roots)
        self.fusions = {name: space.fusion(decisions, name) for name in outputs}
        self._options = {name: ways for name, fusion in self.fusions.items() if (ways := space.options(fusion))}
        if too_large := [name for name in outputs if name not in self._options]:
            raise PipelineError(
                f"the Funcs that must be inlined into {too_large[0]} make it too large; compute_root some of them"
            )
        cheapest = self._picks(lambda _, stage: np.argmin(stage.cycles + scratch_price * stage.scratch))
        self.scratch = {name: int(max(stage.scratch[at] for stage, at in cheapest[name])) for name in outputs}
        sizes = {name: 0 if name in space.graph.outputs else int(space.facts.buffer_bytes[name]) for name in outputs}
        index = {name: at for at, name in enumerate(outputs)}
        readers = {name: sorted(map(index.__getitem__, space.groups_reading(decisions, [name]))) for name in outputs}
        buffers = tuple(Buffer(sizes[name], index[name], tuple(readers[name])) for name in outputs)
        order = solve(StepProblem(tuple(map(Step, self.scratch.values())), buffers), _ORDER_EFFORT).order
        start = {outputs[step]: at for at, step in enumerate(order)}
        end = {name: max(start[outputs[step]] for step in (index[name], *readers[name])) for name in outputs}
        # These are the whole buffers that are live while each group runs, and their bytes.
        self.live = {name: [each for each in outputs if start[each] <= start[name] <= end[each]] for name in outputs}
        self.held = {name: sum(map(sizes.__getitem__, live)) for name, live in self.live.items()}
        self.peak = max(self.held[name] + self.scratch[name] for name in outputs)
        self.whole_sizes = [] if space.is_on_gpu else [[sizes[name] for name in live] for live in self.live.values()]
        self.faults = float(space.costs.whole_buffer_faults(self.whole_sizes))

    @property
    def limits(self) -> np.ndarray:
        """Limits that leave ever more room for tiles beside the whole buffers."""
        return max(self.held.values()) + _ROOMS

    @property
    def fault_price(self) -> float:
        """The cycles that each byte of the whole buffers costs, if malloc gives them back after each call."""
        return self.faults / max(1, *self.held.values())

    @cached_property
    def least_peak(self) -> float:
        return float(self.figures(np.zeros(1))[1][0])

    def figures(self, limits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the cycles and the peak of what `within` gives for each limit."""
        cycles, peaks = np.full(len(limits), self.faults), np.zeros(len(limits))
        for name, stages in self._options.items():
            for stage in stages:
                ways = stage.within(limits - self.held[name])
                cycles, peaks = cycles + stage.cycles[ways], np.maximum(peaks, self.held[name] + stage.scratch[ways])
        return cycles * self._space.facts.slices, peaks

    def choosing(self, pick: Callable[[str, Options], Any]) -> Proposal:
        """Returns the schedule in which each stage takes the tiling whose index `pick` gives."""
        groups, cycles, peak = [], self.faults, 0
        for name, picks in self._picks(pick).items():
            fusion, tilings = self.fusions[name], tuple(stage.tiling(at) for stage, at in picks)
            groups.append((name, GroupDecision(tilings, self._space.backend_of(fusion).inner_loops(fusion))))
            cycles += sum(float(stage.cycles[at]) for stage, at in picks)
            peak = max(peak, self.held[name] + int(max(stage.scratch[at] for stage, at in picks)))
        return Proposal(replace(self.decisions, groups=tuple(groups)), cycles * self._space.facts.slices, peak)

    def within(self, limit: float) -> Proposal:
        """Takes the fastest tiles that fit beside the whole buffers, or else the smallest."""
        return self.choosing(lambda output, stage: stage.within(limit - self.held[output]))

    def _picks(self, pick: Callable[[str, Options], Any]) -> dict[str, list[tuple[Options, int]]]:
        return {name: [(stage, int(pick(name, stage))) for stage in stages] for name, stages in self._options.items()}
