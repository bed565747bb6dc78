"""Shrinks a graph without raising its lowest peak.

Each rule rests on an exchange argument: any order can be rearranged to obey the rule, and its peak does not rise. Two
rules merge a node with a neighbour that may as well run right beside it. Two more put siblings in order, which turns
them into a chain that can be merged in its turn:

    a --+
        +--> c      becomes      a --> b --> c      and then      (a, b, c)
    b --+

A tree whose edges lead to its root collapses to a single order, the one that Liu's hill-and-valley algorithm gives.
"""

import heapq
from collections.abc import Iterable
from itertools import pairwise

from schedopt.solvers.order.graph import LiveGraph, assemble
from schedopt.solvers.order.symmetry import symmetry_edges

_MAX_PASSES = 12
_VISITS_PER_NODE = 200


def reduced(graph: LiveGraph) -> tuple[LiveGraph, list[list[int]]]:
    """Returns a smaller graph with the same lowest peak, and the original nodes that each of its nodes runs."""
    members = [[node] for node in range(len(graph))]
    for _ in range(_MAX_PASSES):
        graph = without_implied(graph)
        draft = _Draft(graph, members)
        draft.apply_rules()
        if not draft.changed:
            for first, then in symmetry_edges(graph):
                draft.link(first, then)
        if not draft.changed:
            break
        graph, members = draft.finish()
    return graph, members


def without_implied(graph: LiveGraph) -> LiveGraph:
    """Drops each edge that a longer path implies, and each reader that another reader must follow."""

    def latest(nodes: Iterable[int]) -> list[int]:
        earlier = 0
        for node in nodes:
            earlier |= graph.ancestors[node]
        return [node for node in nodes if not earlier >> node & 1]

    buffers = [(size, latest(readers)) for size, readers in graph.shared]
    return assemble(graph.need, graph.delta, [latest(preds) for preds in graph.preds], buffers, graph.base)


class _Draft:
    """A graph that is being rewritten.

    An empty node comes before all the sources and another after all the sinks, so that the rules for siblings apply to
    them too.
    """

    def __init__(self, graph: LiveGraph, members: list[list[int]]) -> None:
        self.base = graph.base
        self.members = [*members, [], []]
        self.need, self.delta = [*graph.need, 0, 0], [*graph.delta, 0, 0]
        self.preds = [set(nodes) for nodes in (*graph.preds, (), ())]
        self.succs = [set(nodes) for nodes in (*graph.succs, (), ())]
        self.reads = [set(indices) for indices in (*graph.reads, (), ())]
        self.shared = [(size, set(readers)) for size, readers in graph.shared]
        self.alive = set(range(len(graph)))
        self.pending: set[int] = set(self.alive)
        start, end = len(graph), len(graph) + 1
        for node in range(len(graph)):
            if not graph.preds[node]:
                self.link(start, node)
            if not graph.succs[node]:
                self.link(node, end)
        self.changed = False

    def apply_rules(self) -> None:
        visits = _VISITS_PER_NODE * len(self.need)
        while self.pending and visits > 0:
            nodes, self.pending = sorted(self.pending), set()
            for node in nodes:
                visits -= 1 + len(self.preds[node]) + len(self.succs[node])
                if node in self.alive:
                    self._absorb_preds(node)
                    self._join_pred(node)
                self._delay_preds(node)
                self._advance_succs(node)

    def link(self, first: int, then: int) -> None:
        self.succs[first].add(then)
        self.preds[then].add(first)
        self.pending |= {first, then}
        self.changed = True

    def _unlink(self, first: int, then: int) -> None:
        self.succs[first].remove(then)
        self.preds[then].remove(first)
        self.pending |= {first, then}

    def _absorb_preds(self, node: int) -> None:
        for pred in sorted(self.preds[node] & self.alive):
            # `pred` frees nothing, only `node` waits for it, and its hill is no higher. So it can run just before
            # `node`.
            if len(self.succs[pred]) == 1 and not self.reads[pred] and self._rises_to(pred, node):
                self._merge(pred, node, into=node)

    def _rises_to(self, first: int, then: int) -> bool:
        return self.delta[first] >= 0 and self.need[first] <= self.delta[first] + self.need[then]

    def _join_pred(self, node: int) -> None:
        if len(self.preds[node]) == 1 and self.delta[node] <= 0:
            (pred,) = self.preds[node]
            # `node` adds no bytes, waits only for `pred`, and its hill is no higher. So it can run just after `pred`.
            if pred in self.alive and self.delta[pred] + self.need[node] <= self.need[pred]:
                self._merge(pred, node, into=pred)

    def _delay_preds(self, node: int) -> None:
        preds = sorted(self.preds[node], key=lambda pred: (self.delta[pred] - self.need[pred], pred))
        for other, pred in pairwise(preds):
            least = self.delta[pred] - sum(self.shared[index][0] for index in self.reads[pred])
            drop, others_drop = self.need[pred] - least, self.need[other] - self.delta[other]
            # This is Liu's exchange: a node that adds bytes can wait for a sibling that falls farther from its hill.
            if len(self.succs[pred]) == 1 and least >= 0 and drop <= others_drop:
                self._unlink(other, node)
                self.link(other, pred)

    def _advance_succs(self, node: int) -> None:
        succs = sorted(self.succs[node], key=lambda succ: (self.need[succ], succ), reverse=True)
        for other, succ in pairwise(succs):
            # This mirrors the rule above: a node that adds no bytes can overtake a sibling with a higher hill.
            if len(self.preds[succ]) == 1 and self.delta[succ] <= 0:
                self._unlink(node, other)
                self.link(succ, other)

    def _merge(self, first: int, then: int, into: int) -> None:
        """Joins two nodes into one that runs `first` and then `then`. `into` is whichever of the two survives."""
        gone = first + then - into
        self.need[into] = max(self.need[first], self.delta[first] + self.need[then])
        self.delta[into] = self.delta[first] + self.delta[then]
        self.members[into], self.members[gone] = self.members[first] + self.members[then], []
        self._unlink(first, then)
        for pred in list(self.preds[gone]):
            self._unlink(pred, gone)
            self.link(pred, into)
        for succ in list(self.succs[gone]):
            self._unlink(gone, succ)
            self.link(into, succ)
        for index in self.reads[gone]:
            size, readers = self.shared[index]
            readers.remove(gone)
            readers.add(into)
            self.reads[into].add(index)
            if len(readers) == 1:
                self.delta[into] -= size
                self.reads[into].remove(index)
                readers.clear()
        self.alive.remove(gone)
        self.changed = True

    def finish(self) -> tuple[LiveGraph, list[list[int]]]:
        """Returns the new graph and its members. Nodes are numbered as close to their old order as the edges allow."""
        preds = {node: self.preds[node] & self.alive for node in self.alive}
        waiting = {node: len(nodes) for node, nodes in preds.items()}
        ready = sorted((max(self.members[node]), node) for node in self.alive if not waiting[node])
        number: dict[int, int] = {}
        while ready:
            _, node = heapq.heappop(ready)
            number[node] = len(number)
            for succ in self.succs[node] & self.alive:
                waiting[succ] -= 1
                if not waiting[succ]:
                    heapq.heappush(ready, (max(self.members[succ]), succ))
        graph = assemble(
            [self.need[node] for node in number],
            [self.delta[node] for node in number],
            [sorted(number[pred] for pred in preds[node]) for node in number],
            [(size, [number[reader] for reader in readers]) for size, readers in self.shared if readers],
            self.base,
        )
        return graph, [self.members[node] for node in number]


def pieces(graph: LiveGraph) -> list[tuple[range, LiveGraph]]:
    """Splits the graph wherever every node before a point is an ancestor of every node after it.

    Each piece can be ordered on its own. It is returned with the range of the nodes that it covers.
    """
    count = len(graph)
    cuts = [count]
    common = -1
    for node in reversed(range(count)):
        common &= graph.ancestors[node]
        if common == (1 << node) - 1:
            cuts.append(node)
    levels = graph.levels(range(count))
    spans = [range(start, stop) for start, stop in pairwise(reversed(cuts))]
    return [(span, graph.window(span, levels[span.start], -1 << span.stop)) for span in spans]
