"""Completes the search's Decisions with the loops of each group, and estimates the time and the peak of the result."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from schedopt.errors import PipelineError
from schedopt.moves.place.backend import Options
from schedopt.moves.place.decisions import Decisions, GroupDecision
from schedopt.moves.place.space import Space
from schedopt.solvers.order import solve
from schedopt.solvers.steps import Buffer, Step, StepProblem

_ORDER_EFFORT = 0.05  # This order is only an estimate. The plan is ordered properly afterwards.


class Proposal(NamedTuple):
    """A whole schedule, with the search's own figures for it."""

    decisions: Decisions
    cycles: float
    peak: int


class Grouping:
    """The groups that some Decisions make, in a good order. Every mapping goes by the output of each group."""

    def __init__(self, space: Space, decisions: Decisions, scratch_price: float) -> None:
        self._space, self._decisions, outputs = space, decisions, list(decisions.roots)
        self.fusions = {name: space.fusion(decisions, name) for name in outputs}
        self._options = {name: ways for name, fusion in self.fusions.items() if (ways := space.options(fusion))}
        if too_large := [name for name in outputs if name not in self._options]:
            raise PipelineError(
                f"the Funcs that must be inlined into {too_large[0]} make it too large; compute_root some of them"
            )
        cheapest = self._picks(lambda _, stage: stage.cycles + scratch_price * stage.scratch)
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

    def choosing(self, price: Callable[[str, Options], np.ndarray]) -> Proposal:
        """Returns the schedule in which each stage takes its tiling of the lowest price."""
        groups, cycles, peak = [], 0.0, 0
        for name, picks in self._picks(price).items():
            fusion, tilings = self.fusions[name], tuple(stage.tiling(at) for stage, at in picks)
            groups.append((name, GroupDecision(tilings, self._space.backend_of(fusion).inner_loops(fusion))))
            cycles += sum(float(stage.cycles[at]) for stage, at in picks)
            peak = max(peak, self.held[name] + int(max(stage.scratch[at] for stage, at in picks)))
        return Proposal(replace(self._decisions, groups=tuple(groups)), cycles * self._space.facts.slices, peak)

    def within(self, limit: float) -> Proposal:
        """Takes the fastest tiles that fit beside the whole buffers, or else the smallest."""

        def price(output: str, stage: Options) -> np.ndarray:
            room = max(limit - self.held[output], stage.scratch[stage.cycles < np.inf].min())
            return np.where(stage.scratch <= room, stage.cycles, np.inf)

        return self.choosing(price)

    def _picks(self, price: Callable[[str, Options], np.ndarray]) -> dict[str, list[tuple[Options, int]]]:
        return {
            name: [(stage, int(np.argmin(price(name, stage)))) for stage in stages]
            for name, stages in self._options.items()
        }
