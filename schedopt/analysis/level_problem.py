"""States one loop level as an ordering problem.

Each fused group at the level is a step, and each allocation at the level is a buffer. Whatever a group allocates inside
its own loops is that step's scratch. An inner level has one more step, which always comes last:

    for y:                      the level (out, y)
      produce a                 step 0
      produce b                 step 1
      for x: out(x, y) = ...    step 2, the rest of the loop body
"""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise

import networkx as nx

from schedopt.ir.case import Case, extents
from schedopt.ir.graph import ROOT, Level
from schedopt.ir.loop_nest import FusedGroup, LoopNest
from schedopt.ir.trace import Allocation, Trace
from schedopt.solvers.steps import Buffer, Step, StepProblem

_LOOP_BODY = ""  # This stands in for a leader's name in the last step of an inner level.
EDGE = "an ordering edge that the pipeline already has puts it after another group, and edges cannot be removed"
_ASYNC = "it is async, and what runs beside it depends on its place"
_SLIDING = "it is a sliding window: a Func moved ahead of it would run in the warm-up and need a larger input"
_OVERWRITES = "it may overwrite an input, so it stays after the Funcs that read that input"
_EFFECTS = "it prints, traces or has another side effect, so it keeps its order among such groups"


class TracedSizes:
    """The bytes in one trace, indexed by level and by Func. `memory` says which kinds of memory count."""

    def __init__(self, nest: LoopNest, trace: Trace, case: Case, memory: Sequence[str] = ()) -> None:
        graph = nest.graph
        self.trace = trace
        self.scratch = trace.scratch(memory)
        self.allocations: dict[Level, list[Allocation]] = {}
        rank = {name: index for index, name in enumerate(graph.order)}
        stored = set(nest.stored)
        counted = [item for item in trace.allocations(memory).values() if item.func in stored]
        for allocation in sorted(counted, key=lambda item: (rank[item.func], item.name)):
            if allocation.name in graph.buffers_of(allocation.func):
                self.allocations.setdefault(nest.storage_level(allocation.func), []).append(allocation)
        self.readers: dict[str, list[str]] = {}
        for func, names in trace.uses.items():
            for name in names:
                self.readers.setdefault(name, []).append(func)
        self.external = {
            name: math.prod(extents(box)) * graph.inputs[name].type.size for name, box in case.inputs.items()
        }
        for name, box in case.outputs.items():
            for buffer, element in zip(graph.buffers_of(name), graph.funcs[name].types, strict=True):
                self.external[buffer] = math.prod(extents(box)) * element.size


class LevelSteps:
    """The groups of one level, as the steps of an ordering problem.

    The numbers of the steps do not depend on the Funcs' names, nor on the current order where that is free to change.
    So renaming a Func cannot change the search. `given` is the current order, in those numbers.
    """

    def __init__(self, nest: LoopNest, level: Level, kept_in_order: Sequence[tuple[str, str]] = ()) -> None:
        """`kept_in_order` pairs each Func that reads an input with an output that may overwrite that input."""
        self.nest, self.level = nest, level
        given = nest.levels[level]
        self.held: dict[str, str] = {}  # the reason why a group may not move, by its leader
        self._owner = {name: group.leader for group in given for name in group.funcs}
        self._needs = self._dependencies(given, edges=False)
        self._must_follow = self._dependencies(given, edges=True)
        self._note_edges()
        self._hold_in_place(given)
        position = {name: index for index, group in enumerate(given) for name in group.funcs}
        for reader, output in kept_in_order:
            first, then = self._owner[reader], self._owner[output]
            if position[reader] < position[output] and not nx.has_path(self._must_follow, first, then):
                self._must_follow.add_edge(first, then)
                self.held.setdefault(then, _OVERWRITES)
        rank = {name: index for index, name in enumerate(nest.graph.order)}
        self.leaders = list(nx.lexicographical_topological_sort(self._must_follow, lambda name: rank.get(name, 0)))
        self._number = {name: index for index, name in enumerate(self.leaders)}
        self.given = (*(self._number[group.leader] for group in given), *([len(given)] if level != ROOT else []))

    def groups(self, order: Sequence[int]) -> list[FusedGroup]:
        """Returns the groups that an order of steps stands for."""
        return [self.nest.groups[self.leaders[step]] for step in order if self.leaders[step] != _LOOP_BODY]

    def step_of(self, func: str) -> int:
        """Returns the step in which a Func is computed."""
        return self._number[self._owner.get(func, _LOOP_BODY)]

    def problem(
        self, sizes: TracedSizes, saved: Mapping[str, int], rest: int = 0, *, free: bool = False
    ) -> StepProblem:
        """Returns the level's problem at the sizes of one trace.

        `saved` gives the bytes by which reordering has already lowered the peak inside each group. `rest` is the peak
        of the levels further inside the same loop nest. With `free`, only real reads order the steps, so a lower bound
        on that problem holds even for orders that the held groups forbid.
        """
        order = self._needs if free else self._must_follow
        steps = []
        for leader in self.leaders:
            after = tuple(sorted(self._number[name] for name in order.predecessors(leader)))
            if leader == _LOOP_BODY:
                steps.append(Step(scratch=rest, after=after, repeatable=False))
                continue
            group = self.nest.groups[leader]
            touched = {name for func in group.funcs for name in sizes.trace.uses.get(func, ())}
            steps.append(
                Step(
                    scratch=max(0, max(sizes.scratch.get(name, 0) for name in group.members) - saved.get(leader, 0)),
                    after=after,
                    traffic=sum(sizes.external.get(name, 0) for name in touched) if self.level == ROOT else 0,
                    cost=sum(sizes.trace.work.get(name, 0.0) for name in group.funcs),
                )
            )
        buffers = tuple(self._buffer(sizes, allocation) for allocation in sizes.allocations.get(self.level, ()))
        return StepProblem(tuple(steps), buffers)

    def _buffer(self, sizes: TracedSizes, allocation: Allocation) -> Buffer:
        writer = self.step_of(allocation.func)
        users = {user for func in sizes.readers.get(allocation.name, ()) for user in self.nest.computed_in(func)}
        readers = {step for step in map(self.step_of, users) if step > writer}
        # The fork of an async Func lasts to the end of the level, and holds every buffer that is used inside it.
        forks = [self._number[leader] for leader, reason in self.held.items() if reason == _ASYNC]
        kept = bool(forks) and max(readers, default=writer) >= min(forks)
        return Buffer(allocation.bytes, writer, tuple(sorted(readers)), kept)

    def _dependencies(self, given: Sequence[FusedGroup], *, edges: bool) -> nx.DiGraph:
        order = nx.DiGraph()
        order.add_nodes_from(group.leader for group in given)
        for position, group in enumerate(given):
            producers = {
                self._owner.get(name) for func in group.funcs for name in self.nest.producers(func, edges=edges)
            }
            order.add_edges_from(
                (other.leader, group.leader) for other in given[:position] if other.leader in producers
            )
        if self.level != ROOT:
            order.add_node(_LOOP_BODY)
            order.add_edges_from((group.leader, _LOOP_BODY) for group in given)
        return order

    def _note_edges(self) -> None:
        for first, then in self._must_follow.edges:
            if not self._needs.has_edge(first, then):
                self.held[then] = EDGE

    def _hold_in_place(self, given: Sequence[FusedGroup]) -> None:
        """Pins the groups that must not move, and keeps those with side effects in their sequence."""
        for position, group in enumerate(given):
            if reason := self._why_fixed(group):
                self.held[group.leader] = reason
                self._must_follow.add_edges_from((other.leader, group.leader) for other in given[:position])
                self._must_follow.add_edges_from((group.leader, other.leader) for other in given[position + 1 :])
        effectful = [name for name in self.nest.graph.order if self.nest.graph.funcs[name].has_effects]
        leaders = {self._owner.get(stored) for name in effectful for stored in self.nest.computed_in(name)}
        with_effects = [group.leader for group in given if group.leader in leaders]
        for first, then in pairwise(with_effects):
            self._must_follow.add_edge(first, then)
            self.held.setdefault(then, _EFFECTS)

    def _why_fixed(self, group: FusedGroup) -> str | None:
        graph, nest = self.nest.graph, self.nest
        within = set(group.funcs)
        for name in group.funcs:
            if graph.funcs[name].is_async and nest.storage_level(name).func not in within:
                return _ASYNC
            store = graph.funcs[name].store
            outside = store.var and store.func not in within and nest.storage_level(name) != self.level
            if self.level != ROOT and outside and store != graph.funcs[name].compute:
                return _SLIDING
        return None
