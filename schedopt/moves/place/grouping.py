"""A state of the search made final: the groups, the tiles that each takes, and an estimate of the peak."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from schedopt.errors import PipelineError
from schedopt.moves.place.backend import Options
from schedopt.moves.place.search import LocalSearch, PricedGroup
from schedopt.problem.roles import State
from schedopt.solvers.order import solve
from schedopt.solvers.steps import Buffer, Step, StepProblem, live_bytes

_ORDER_EFFORT = 0.05  # This order is only an estimate. The plan is ordered properly afterwards.


@dataclass(frozen=True)
class Grouping:
    """All the mappings but `states` go by the output of each group."""

    search: LocalSearch
    states: Mapping[str, State]
    groups: Mapping[str, PricedGroup]
    choices: Mapping[str, tuple[int, ...]]  # the option that each stage takes
    held: Mapping[str, int]  # the bytes of whole buffers that are live while the group runs
    live: Mapping[str, frozenset[str]]  # and whose they are

    @classmethod
    def of(cls, search: LocalSearch) -> "Grouping":
        outputs, facts = search.group_outputs(), search.facts
        groups = {name: group for name in outputs if (group := search.group(name))}
        if too_large := [name for name in outputs if name not in groups]:
            raise PipelineError(
                f"the Funcs that must be inlined into {too_large[0]} make it too large; compute_root some of them"
            )
        grouping = cls(search, dict(search.states), groups, {}, {}, {})
        grouping = grouping.choosing(lambda _, stage: stage.cycles + search.scratch_price * stage.scratch)
        sizes = [0 if name in facts.graph.outputs else int(facts.buffer_bytes[name]) for name in outputs]
        readers = [tuple(at for at, other in enumerate(outputs) if name in groups[other].reads) for name in outputs]
        buffers = tuple(Buffer(size, index, readers[index]) for index, size in enumerate(sizes))
        steps = tuple(Step(grouping.scratch(name)) for name in outputs)
        order = solve(StepProblem(steps, buffers), _ORDER_EFFORT).order
        held = live_bytes(StepProblem((Step(),) * len(outputs), buffers), order)
        position = {step: at for at, step in enumerate(order)}
        spans = {
            name: (position[index], max(map(position.__getitem__, (index, *readers[index]))))
            for index, name in enumerate(outputs)
        }
        live = {
            name: frozenset(other for other, (start, end) in spans.items() if start <= spans[name][0] <= end)
            for name in outputs
        }
        return replace(grouping, held={name: held[spans[name][0]] for name in outputs}, live=live)

    def taken(self, output: str) -> list[tuple[Options, int]]:
        return list(zip(self.groups[output].options, self.choices[output], strict=True))

    def scratch(self, output: str) -> int:
        return int(max(stage.scratch[index] for stage, index in self.taken(output)))

    @property
    def peak(self) -> int:
        return max(self.held[output] + self.scratch(output) for output in self.groups)

    @property
    def cycles(self) -> float:
        once = sum(float(stage.cycles[index]) for output in self.groups for stage, index in self.taken(output))
        return once * self.search.facts.slices

    def choosing(self, price: Callable[[str, Options], np.ndarray]) -> "Grouping":
        """Returns the same groups, with the option of the lowest price for each stage."""
        choices = {
            output: tuple(int(np.argmin(price(output, stage))) for stage in group.options)
            for output, group in self.groups.items()
        }
        return replace(self, choices=choices)

    def within(self, limit: int) -> "Grouping":
        """Takes the fastest tiles that fit beside the whole buffers, or else the smallest."""

        def price(output: str, stage: Options) -> np.ndarray:
            room = max(limit - self.held[output], stage.scratch[stage.cycles < np.inf].min())
            return np.where(stage.scratch <= room, stage.cycles, np.inf)

        return self.choosing(price)

    def leaning(self, power: float) -> "Grouping":
        """Takes tiles that are smaller than the cost model would have them, or with a negative power larger."""
        return self.choosing(lambda _, stage: stage.cycles * (stage.scratch + 1) ** power)
