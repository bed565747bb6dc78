"""What the order search is compared with. Nothing here uses schedopt's search."""

import heapq
from collections.abc import Hashable, Sequence
from itertools import accumulate

import networkx as nx


class Dag:
    """A graph whose nodes are numbered in their listed order."""

    def __init__(self, dag: nx.DiGraph) -> None:
        self.number = {node: index for index, node in enumerate(dag)}
        self.size = [dag.nodes[node]["bytes"] for node in dag]
        self.inputs = [sorted(self.number[source] for source in dag.pred[node]) for node in dag]
        self.readers = [sorted(self.number[reader] for reader in dag[node]) for node in dag]
        self.nodes = range(len(dag))

    def profile(self, order: Sequence[int]) -> list[int]:
        """Returns the live bytes at each step. A node may appear again; a reader takes the latest copy."""
        change = [0] * (len(order) + 1)
        end: dict[int, int] = {}
        latest: dict[int, int] = {}
        for position, node in enumerate(order):
            for source in self.inputs[node]:
                end[latest[source]] = position
            latest[node] = end[position] = position
        end.update((latest[node], len(order) - 1) for node in self.nodes if not self.readers[node])
        for position, node in enumerate(order):
            change[position] += self.size[node]
            change[end[position] + 1] -= self.size[node]
        return list(accumulate(change))[:-1]

    def peak(self, order: Sequence[int]) -> int:
        return max(self.profile(order))

    def peak_of_steps(self, steps: Sequence[Hashable]) -> int:
        return self.peak([self.number[step] for step in steps])


def inductor(dag: Dag) -> int:
    """Returns the best of the listed order and three heuristics in the manner of PyTorch Inductor's."""
    return min(dag.peak(order) for order in (dag.nodes, _least_peak_first(dag), _breadth_first(dag), _depth_first(dag)))


def _least_peak_first(dag: Dag) -> list[int]:
    waiting, unread = [len(nodes) for nodes in dag.inputs], [len(nodes) for nodes in dag.readers]
    freed = [sum(dag.size[source] for source in dag.inputs[node] if unread[source] == 1) for node in dag.nodes]
    ready = {node for node in dag.nodes if not waiting[node]}
    order, live, peak = [], 0, 0
    while ready:
        node = min(ready, key=lambda n: (max(live + dag.size[n], peak), dag.size[n] - freed[n], n))
        ready.remove(node)
        order.append(node)
        peak = max(peak, live + dag.size[node])
        live += dag.size[node] - freed[node]
        for source in dag.inputs[node]:
            unread[source] -= 1
            for reader in dag.readers[source] if unread[source] == 1 else ():
                freed[reader] += dag.size[source]
        for reader in dag.readers[node]:
            waiting[reader] -= 1
            if not waiting[reader]:
                ready.add(reader)
    return order


def _breadth_first(dag: Dag) -> list[int]:
    """The node whose inputs were made earliest goes first."""
    position: dict[int, int] = {}
    waiting = [len(nodes) for nodes in dag.inputs]
    ready: list[tuple[list[int], int]] = [([], node) for node in dag.nodes if not waiting[node]]
    while ready:
        _, node = heapq.heappop(ready)
        position[node] = len(position)
        for reader in dag.readers[node]:
            waiting[reader] -= 1
            if not waiting[reader]:
                heapq.heappush(ready, (sorted(position[source] for source in dag.inputs[reader]), reader))
    return list(position)


def _depth_first(dag: Dag) -> list[int]:
    """Inputs are visited by the bytes that they write and read, smallest first."""
    weight = [(dag.size[node] + sum(dag.size[source] for source in dag.inputs[node]), node) for node in dag.nodes]
    order: dict[int, None] = {}
    stack = sorted(dag.nodes, key=weight.__getitem__, reverse=True)
    while stack:
        if missing := [source for source in dag.inputs[stack[-1]] if source not in order]:
            stack += sorted(missing, key=weight.__getitem__, reverse=True)
        else:
            order.setdefault(stack.pop())
    return list(order)


def beam(dag: Dag, width: int = 300) -> int:
    """Keeps the best `width` sets of each size, ranked by peak then live bytes, or the other way round."""
    return min(_beam(dag, width, live_first) for live_first in (False, True))


def _beam(dag: Dag, width: int, live_first: bool) -> int:
    inputs = [sum(1 << source for source in nodes) for nodes in dag.inputs]
    readers = [sum(1 << reader for reader in nodes) for nodes in dag.readers]
    states = [(0, 0, 0, [node for node in dag.nodes if not inputs[node]])]
    for _ in dag.nodes:
        reached: dict[int, tuple[int, int, int, int, list[int]]] = {}
        for peak, live, done, ready in states:
            for node in ready:
                now, highest = done | 1 << node, max(peak, live + dag.size[node])
                if now not in reached or highest < reached[now][0]:
                    freed = sum(dag.size[source] for source in dag.inputs[node] if not readers[source] & ~now)
                    reached[now] = (highest, live + dag.size[node] - freed, now, node, ready)
        best = heapq.nsmallest(width, reached.values(), key=lambda s: (s[1], s[0]) if live_first else s[:2])
        states = [
            (peak, live, now, [n for n in ready if n != node] + [n for n in dag.readers[node] if not inputs[n] & ~now])
            for peak, live, now, node, ready in best
        ]
    return states[0][0]
