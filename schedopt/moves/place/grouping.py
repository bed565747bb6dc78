"""A state of the search made final: its tiles chosen, its peak estimated and its directives written."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from schedopt.errors import PipelineError
from schedopt.ir.graph import INLINE, depth_first
from schedopt.moves.place.backend import Written
from schedopt.moves.place.search import LocalSearch, PricedGroup
from schedopt.problem.roles import State, is_copy
from schedopt.schedule.clones import clone_directives
from schedopt.schedule.directives import Directive
from schedopt.schedule.names import Labels, loop_label
from schedopt.solvers.order import solve
from schedopt.solvers.steps import Buffer, Step, StepProblem, live_bytes
from schedopt.units import format_bytes

_ORDER_EFFORT = 0.05  # only an estimate: the plan is ordered properly afterwards


@dataclass(frozen=True)
class Grouping:
    search: LocalSearch
    states: Mapping[str, State]
    groups: Mapping[str, PricedGroup]
    choices: Mapping[str, tuple[int, ...]]  # the option taken for each stage of each host
    held: Mapping[str, int]  # the bytes of whole buffers that are live while each group runs
    live: Mapping[str, frozenset[str]]  # and whose they are

    @classmethod
    def of(cls, search: LocalSearch) -> "Grouping":
        group_outputs = search.group_outputs()
        groups = {group_output: group for group_output in group_outputs if (group := search.group(group_output))}
        if len(groups) < len(group_outputs):
            name = next(group_output for group_output in group_outputs if group_output not in groups)
            raise PipelineError(
                f"the Funcs that must be inlined into {name} make it too large; compute_root some of them"
            )
        choices = {
            group_output: tuple(
                int(np.argmin(stage.cycles + search.scratch_price * stage.scratch)) for stage in group.options
            )
            for group_output, group in groups.items()
        }
        grouping = cls(search, dict(search.states), groups, choices, {}, {})
        number = {group_output: index for index, group_output in enumerate(group_outputs)}
        sizes = [
            0 if group_output in search.facts.graph.outputs else int(search.facts.buffer_bytes[group_output])
            for group_output in group_outputs
        ]
        readers = [
            tuple(number[other] for other in group_outputs if group_output in groups[other].reads)
            for group_output in group_outputs
        ]
        buffers = tuple(Buffer(size, index, readers[index]) for index, size in enumerate(sizes))
        order = solve(
            StepProblem(tuple(Step(grouping.scratch(group_output)) for group_output in group_outputs), buffers),
            _ORDER_EFFORT,
        ).order
        held = live_bytes(StepProblem((Step(),) * len(group_outputs), buffers), order)
        position = {step: at for at, step in enumerate(order)}
        spans = {
            group_output: (position[index], max(map(position.__getitem__, (index, *readers[index]))))
            for group_output, index in number.items()
        }
        live = {
            group_output: frozenset(
                other for other, (start, end) in spans.items() if start <= spans[group_output][0] <= end
            )
            for group_output in group_outputs
        }
        return replace(
            grouping,
            held={group_output: held[position[number[group_output]]] for group_output in group_outputs},
            live=live,
        )

    def scratch(self, group_output: str) -> int:
        return int(
            max(
                stage.scratch[index]
                for stage, index in zip(self.groups[group_output].options, self.choices[group_output], strict=True)
            )
        )

    @property
    def peak(self) -> int:
        return max(self.held[group_output] + self.scratch(group_output) for group_output in self.groups)

    @property
    def cycles(self) -> float:
        return sum(
            float(stage.cycles[index])
            for group_output, group in self.groups.items()
            for stage, index in zip(group.options, self.choices[group_output], strict=True)
        )

    def within(self, limit: int) -> "Grouping":
        """With the fastest tiles that fit beside the whole buffers, or else the smallest."""

        def choose(group_output: str, cycles: np.ndarray, scratch: np.ndarray) -> int:
            allowed = cycles < np.inf
            room = max(limit - self.held[group_output], scratch[allowed].min())
            return int(np.argmin(np.where(scratch <= room, cycles, np.inf)))

        choices = {
            group_output: tuple(choose(group_output, stage.cycles, stage.scratch) for stage in group.options)
            for group_output, group in self.groups.items()
        }
        return replace(self, choices=choices)

    def leaning(self, power: float) -> "Grouping":
        """With tiles that are smaller (a positive power) or larger than the cost model would have them."""
        choices = {
            group_output: tuple(int(np.argmin(stage.cycles * (stage.scratch + 1) ** power)) for stage in group.options)
            for group_output, group in self.groups.items()
        }
        return replace(self, choices=choices)

    def write(self, labels: Labels) -> Written:
        search, graph = self.search, self.search.facts.graph
        copies = self._copies()
        reads = {
            (name, numbers.get(name, 0)): {other: numbers.get(other, 0) for other in graph.funcs[name].reads}
            for group_output, numbers in copies.items()
            for name in (group_output, *numbers)
        }
        directives, named = clone_directives(graph, labels, reads)
        reasons = {}
        for name in (name for name, state in self.states.items() if state == State.INLINE):
            for label in (label for (func, _), label in named.items() if func == name):
                directives += self._inline(name, label)
                reasons[label] = self._why_inline(name)
        for group_output, group in reversed(list(self.groups.items())):
            mine = {name: named[name, copies[group_output].get(name, 0)] for name in group.fusion.funcs}
            if graph.funcs[group_output].extern:
                directives += [Directive(mine[group_output], "compute_root")] * (
                    graph.compute_level(group_output) == INLINE
                )
            else:
                tilings = [
                    stage.tiling(index) for stage, index in zip(group.options, self.choices[group_output], strict=True)
                ]
                written = search.backend_of(group_output).write(group.fusion, tilings, mine)
                directives += written.directives
                reasons |= written.reasons
            reasons.setdefault(mine[group_output], self._why_whole(group_output))
        return Written(directives, {label: reason for label, reason in reasons.items() if reason})

    def _copies(self) -> dict[str, dict[str, int]]:
        """For each group, which copy of each Func it uses. An inline Func is copied only if what it reads is."""
        funcs, states = self.search.facts.graph.funcs, self.states
        numbered: dict[str, dict[object, int]] = {}
        copies: dict[str, dict[str, int]] = {}
        for group_output in reversed(list(self.groups)):
            numbers = copies[group_output] = {}
            for name in depth_first(
                funcs[group_output].reads, lambda at: () if states[at] == State.ROOT else funcs[at].reads
            ):
                if states[name] != State.ROOT:
                    own = states[name] == State.FUSED and not self.search.roles[name].attached
                    identity = group_output if own else tuple(numbers.get(other, 0) for other in funcs[name].reads)
                    seen = numbered.setdefault(name, {})
                    numbers[name] = seen.setdefault(identity, len(seen))
        return copies

    def _inline(self, name: str, label: str) -> list[Directive]:
        """Every choice is written, so that the schedule leaves nothing open if it is handed back as a partial one."""
        func = self.search.facts.graph.funcs[name]
        if len(self.search.roles[name].states) == 1:
            return []
        loops = [loop_label(func, 0, loop) for loop in func.stages[0].loops if loop.kind != "serial"]
        return [*(Directive(label, "serial", (loop,)) for loop in loops), Directive(label, "compute_inline")]

    def _why_inline(self, name: str) -> str:
        role = self.search.roles[name]
        if len(role.states) == 1:
            return role.reason
        if is_copy(self.search.facts.graph, name):
            return "it is only a copy, which would hold memory and save no work"
        return "computing it where it is used costs less than storing it"

    def _why_whole(self, group_output: str) -> str:
        readers = sum(group_output in group.reads for group in self.groups.values())
        size = format_bytes(self.search.facts.buffer_bytes[group_output])
        where = f"the tiles of {readers} groups" if readers > 1 else "each tile of its reader"
        return (
            self.search.roles[group_output].reason
            or f"storing its {size} costs less than computing it again for {where}"
        )
