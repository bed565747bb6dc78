"""A state of the search made final: its tiles chosen, its peak estimated and its directives written."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from schedopt.errors import PipelineError
from schedopt.language.clones import clone_directives
from schedopt.language.directives import Directive
from schedopt.language.names import Labels, loop_label
from schedopt.model.graph import INLINE, depth_first
from schedopt.model.steps import Buffer, Problem, Step, live_bytes
from schedopt.model.units import format_bytes
from schedopt.search.order import solve
from schedopt.search.place.roles import State, is_copy
from schedopt.search.place.search import Group, Search
from schedopt.search.place.style import Written

_ORDER_EFFORT = 0.05  # only an estimate: the plan is ordered properly afterwards


@dataclass(frozen=True)
class Outcome:
    search: Search
    states: Mapping[str, State]
    groups: Mapping[str, Group]
    choices: Mapping[str, tuple[int, ...]]  # the option taken for each stage of each host
    held: Mapping[str, int]  # the bytes of whole buffers that are live while each group runs
    live: Mapping[str, frozenset[str]]  # and whose they are

    @classmethod
    def of(cls, search: Search) -> "Outcome":
        hosts = search.hosts()
        groups = {host: group for host in hosts if (group := search.group(host))}
        if len(groups) < len(hosts):
            name = next(host for host in hosts if host not in groups)
            raise PipelineError(
                f"the Funcs that must be inlined into {name} make it too large; compute_root some of them"
            )
        choices = {
            host: tuple(int(np.argmin(stage.cycles + search.scratch_rent * stage.scratch)) for stage in group.options)
            for host, group in groups.items()
        }
        outcome = cls(search, dict(search.states), groups, choices, {}, {})
        number = {host: index for index, host in enumerate(hosts)}
        sizes = [
            0 if host in search.context.graph.outputs else int(search.context.buffer_bytes[host]) for host in hosts
        ]
        readers = [tuple(number[other] for other in hosts if host in groups[other].reads) for host in hosts]
        buffers = tuple(Buffer(size, index, readers[index]) for index, size in enumerate(sizes))
        order = solve(Problem(tuple(Step(outcome.scratch(host)) for host in hosts), buffers), _ORDER_EFFORT).order
        held = live_bytes(Problem((Step(),) * len(hosts), buffers), order)
        position = {step: at for at, step in enumerate(order)}
        spans = {
            host: (position[index], max(map(position.__getitem__, (index, *readers[index]))))
            for host, index in number.items()
        }
        live = {
            host: frozenset(other for other, (start, end) in spans.items() if start <= spans[host][0] <= end)
            for host in hosts
        }
        return replace(outcome, held={host: held[position[number[host]]] for host in hosts}, live=live)

    def scratch(self, host: str) -> int:
        return int(
            max(
                stage.scratch[index] for stage, index in zip(self.groups[host].options, self.choices[host], strict=True)
            )
        )

    @property
    def peak(self) -> int:
        return max(self.held[host] + self.scratch(host) for host in self.groups)

    @property
    def cycles(self) -> float:
        return sum(
            float(stage.cycles[index])
            for host, group in self.groups.items()
            for stage, index in zip(group.options, self.choices[host], strict=True)
        )

    def within(self, limit: int) -> "Outcome":
        """With the fastest tiles that fit beside the whole buffers, or else the smallest."""

        def choose(host: str, cycles: np.ndarray, scratch: np.ndarray) -> int:
            allowed = cycles < np.inf
            room = max(limit - self.held[host], scratch[allowed].min())
            return int(np.argmin(np.where(scratch <= room, cycles, np.inf)))

        choices = {
            host: tuple(choose(host, stage.cycles, stage.scratch) for stage in group.options)
            for host, group in self.groups.items()
        }
        return replace(self, choices=choices)

    def leaning(self, power: float) -> "Outcome":
        """With tiles that are smaller (a positive power) or larger than the cost model would have them."""
        choices = {
            host: tuple(int(np.argmin(stage.cycles * (stage.scratch + 1) ** power)) for stage in group.options)
            for host, group in self.groups.items()
        }
        return replace(self, choices=choices)

    def write(self, labels: Labels) -> Written:
        search, graph = self.search, self.search.context.graph
        copies = self._copies()
        reads = {
            (name, numbers.get(name, 0)): {other: numbers.get(other, 0) for other in graph.funcs[name].reads}
            for host, numbers in copies.items()
            for name in (host, *numbers)
        }
        directives, named = clone_directives(graph, labels, reads)
        reasons = {}
        for name in (name for name, state in self.states.items() if state == State.INLINE):
            for label in (label for (func, _), label in named.items() if func == name):
                directives += self._inline(name, label)
                reasons[label] = self._why_inline(name)
        for host, group in reversed(list(self.groups.items())):
            mine = {name: named[name, copies[host].get(name, 0)] for name in group.fusion.funcs}
            if graph.funcs[host].extern:
                directives += [Directive(mine[host], "compute_root")] * (graph.compute_level(host) == INLINE)
            else:
                tilings = [stage.tiling(index) for stage, index in zip(group.options, self.choices[host], strict=True)]
                written = search.style_of(host).write(group.fusion, tilings, mine)
                directives += written.directives
                reasons |= written.reasons
            reasons.setdefault(mine[host], self._why_whole(host))
        return Written(directives, {label: reason for label, reason in reasons.items() if reason})

    def _copies(self) -> dict[str, dict[str, int]]:
        """For each group, which copy of each Func it uses. An inline Func is copied only if what it reads is."""
        funcs, states = self.search.context.graph.funcs, self.states
        numbered: dict[str, dict[object, int]] = {}
        copies: dict[str, dict[str, int]] = {}
        for host in reversed(list(self.groups)):
            numbers = copies[host] = {}
            for name in depth_first(funcs[host].reads, lambda at: () if states[at] == State.ROOT else funcs[at].reads):
                if states[name] != State.ROOT:
                    own = states[name] == State.FUSED and not self.search.roles[name].attached
                    identity = host if own else tuple(numbers.get(other, 0) for other in funcs[name].reads)
                    seen = numbered.setdefault(name, {})
                    numbers[name] = seen.setdefault(identity, len(seen))
        return copies

    def _inline(self, name: str, label: str) -> list[Directive]:
        """Every choice is written, so that the schedule leaves nothing open if it is handed back as a partial one."""
        func = self.search.context.graph.funcs[name]
        if len(self.search.roles[name].states) == 1:
            return []
        loops = [loop_label(func, 0, loop) for loop in func.stages[0].loops if loop.kind != "serial"]
        return [*(Directive(label, "serial", (loop,)) for loop in loops), Directive(label, "compute_inline")]

    def _why_inline(self, name: str) -> str:
        role = self.search.roles[name]
        if len(role.states) == 1:
            return role.reason
        if is_copy(self.search.context.graph, name):
            return "it is only a copy, which would hold memory and save no work"
        return "computing it where it is used costs less than storing it"

    def _why_whole(self, host: str) -> str:
        readers = sum(host in group.reads for group in self.groups.values())
        size = format_bytes(self.search.context.buffer_bytes[host])
        where = f"the tiles of {readers} groups" if readers > 1 else "each tile of its reader"
        return self.search.roles[host].reason or f"storing its {size} costs less than computing it again for {where}"
