"""The tree of loop levels, and the fused groups that are realized one after another at each level.

produce a                   The root level has the groups of a and out.
produce out:
  for y:                    The level (out, y) has the groups of b and c,
    produce b               and both of them are `inside` the group of out.
    produce c
    for x: out(x, y) = ...
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import networkx as nx

from schedopt.ir.graph import INLINE, ROOT, Graph, Level, depth_first


@dataclass(frozen=True)
class FusedGroup:
    """Funcs that share their loops through compute_with, and all that is computed inside those loops.

    Most groups have one member. The first member, the leader, owns the loops and gives the group its name.
    """

    members: tuple[str, ...]  # The leader comes first.
    inside: tuple[str, ...]

    @property
    def leader(self) -> str:
        return self.members[0]

    @property
    def funcs(self) -> tuple[str, ...]:
        return self.members + self.inside


class LoopNest:
    """Says where each Func of a graph is computed and stored, and which groups each level holds."""

    def __init__(self, graph: Graph, produced: Sequence[str] | None = None) -> None:
        """`produced` lists the Funcs in the order in which Halide realizes them, without those it finds dead."""
        self.graph = graph
        sequence = [name for name in produced or graph.order if name in graph.consumers]
        self._present = set(sequence)
        self._members = self._fused_groups(sequence)
        self.stored = [name for name in sequence if self.path(name)]
        inside: dict[str, list[str]] = {}
        for name in self.stored:
            for outer in self.path(name)[:-1]:
                inside.setdefault(outer, []).append(name)
        self.groups = {
            name: FusedGroup(self._members[name], tuple(inside.get(name, ())))
            for name in self.stored
            if name == self.leader(name)
        }
        self.levels: dict[Level, list[FusedGroup]] = {ROOT: []}
        for name, group in self.groups.items():
            self.levels.setdefault(self.compute_level(name), []).append(group)
        for name in self.stored:
            self.levels.setdefault(self.storage_level(name), [])

    def leader(self, name: str) -> str:
        return self._members[name][0]

    def compute_level(self, name: str) -> Level:
        return self._canonical(self.graph.compute_level(name))

    def storage_level(self, name: str) -> Level:
        return self._canonical(self.graph.storage_level(name))

    def path(self, name: str) -> list[str]:
        """Returns the leaders of the groups around a Func, from the outermost to its own. An inline Func has none."""
        path = []
        while name in self._present and (level := self.graph.compute_level(name)) != INLINE and name not in path:
            path.append(self.leader(name))
            if level == ROOT:
                return path[::-1]
            name = level.func
        return []

    def parent(self, level: Level) -> Level | None:
        """Returns the next level outwards among the loops of the same Func, or None if there is none."""
        outer = [
            (depth, other)
            for other in self.levels
            if other.func == level.func and (depth := self._loops_between(level, other)) > 0
        ]
        return min(outer)[1] if outer else None

    def spans_stages(self, level: Level) -> bool:
        """Returns whether several stages of a Func have this loop, each with the Funcs that it reads."""
        stages = self.graph.funcs[level.func].stages if level.func and level.stage == -1 else ()
        return sum(stage.loop_index(level.var) is not None for stage in stages) > 1

    def bottom_up(self) -> list[Level]:
        """Returns the levels, each after all the levels inside it."""

        def depth(level: Level) -> tuple[int, int]:
            enclosing = sum(self._loops_between(level, other) > 0 for other in self.levels if other.func == level.func)
            return len(self.path(level.func)), enclosing

        return [*sorted((level for level in self.levels if level != ROOT), key=depth, reverse=True), ROOT]

    def producers(self, name: str, *, edges: bool = False) -> set[str]:
        """Returns the stored Funcs that a Func reads, directly or through inline Funcs.

        With `edges`, it adds those that ordering edges put before it.
        """
        funcs = self.graph.funcs
        return self._nearest_stored(name, lambda at: funcs[at].reads + (funcs[at].after if edges else ()))

    def computed_in(self, name: str) -> set[str]:
        """Returns the Func itself if it is stored, or else the stored Funcs that it is inlined into."""
        return {name} if self.path(name) else self._nearest_stored(name, lambda at: self.graph.consumers.get(at, ()))

    def _nearest_stored(self, start: str, neighbours: Callable[[str], Iterable[str]]) -> set[str]:
        reached = depth_first(neighbours(start), lambda name: () if self.path(name) else neighbours(name))
        return {name for name in reached if self.path(name)}

    def _loops_between(self, inner: Level, outer: Level) -> int:
        for number, stage in enumerate(self.graph.funcs[inner.func].stages if inner.func else ()):
            low, high = stage.loop_index(inner.var), stage.loop_index(outer.var)
            if low is not None and high is not None and {inner.stage, outer.stage} <= {-1, number}:
                return high - low
        return 0

    def _canonical(self, level: Level) -> Level:
        if level.func and len(self.graph.funcs[level.func].stages) == 1:
            return Level(level.func, level.var)
        return level

    def _fused_groups(self, sequence: Sequence[str]) -> dict[str, tuple[str, ...]]:
        fused = nx.DiGraph()
        fused.add_nodes_from(sequence)
        for name in sequence:
            parents = {stage.fused_with.func for stage in self.graph.funcs[name].stages}
            fused.add_edges_from((name, parent) for parent in parents if parent in self._present)
        position = {name: index for index, name in enumerate(sequence)}
        members = {}
        for component in nx.weakly_connected_components(fused):
            group = tuple(sorted(component, key=lambda name: (fused.out_degree(name), position[name])))
            members.update(dict.fromkeys(group, group))
        return members
