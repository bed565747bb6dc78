"""Checks the directives that order Funcs, and keeps as much of each as can hold."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import networkx as nx

from schedopt.ir.graph import INLINE, OUTERMOST, ROOT, Graph, Level, depth_first
from schedopt.schedule.directives import Directive
from schedopt.schedule.mismatch import Mismatch, listed, no_such_func
from schedopt.schedule.names import Labels


def dependencies(graph: Graph) -> tuple[nx.DiGraph, dict[str, str]]:
    """Returns the graph of what must precede what, and each Func's node. Funcs fused by compute_with share one."""
    fused = nx.Graph()
    fused.add_nodes_from(graph.funcs)
    for name, func in graph.funcs.items():
        fused.add_edges_from((name, stage.fused_with.func) for stage in func.stages if stage.fused_with.func)
    node = {name: min(group) for group in nx.connected_components(fused) for name in group}
    precedes = nx.DiGraph()
    precedes.add_nodes_from(sorted(set(node.values())))
    for name in depth_first(graph.outputs, lambda at: graph.funcs[at].reads + graph.funcs[at].after):
        for verb, firsts in (("is already ordered after", graph.funcs[name].after), ("reads", graph.funcs[name].reads)):
            precedes.add_edges_from((node[first], node[name], {"why": (name, verb, first)}) for first in firsts)
    return precedes, node


class Orders:
    """Sorts ordering directives into those that are `kept`, perhaps shortened, and `mismatches`.

    Each pair of neighbours is added in turn to the graph of dependencies, unless it would close a cycle. `graph` has
    every other directive applied, and `lost` holds those of them that were passed over.
    """

    def __init__(self, graph: Graph, labels: Labels, directives: Sequence[Directive], lost: Sequence[Mismatch]) -> None:
        self._graph, self._labels, self._lost = graph, labels.of, lost
        self._names = {label: name for name, label in labels.of.items()}
        self._precedes, self._node = dependencies(graph)
        self.kept: list[Directive] = []
        self.mismatches: list[Mismatch] = []
        self._is_acyclic = self._all_can_hold(directives)
        for directive in directives:
            self._take(directive)
        self._bridge_gaps(directives)

    def _all_can_hold(self, directives: Sequence[Directive]) -> bool:
        """Returns whether all the orders together make no cycle, which spares a search for each pair."""
        whole = nx.DiGraph(self._precedes.edges)
        for directive in directives:
            for chain in directive.chains():
                whole.add_edges_from(pairwise(self._node.get(self._names.get(label, ""), label) for label in chain))
        return bool(nx.is_directed_acyclic_graph(whole))

    def _take(self, directive: Directive) -> None:
        absent = {label: why for label in directive.funcs() if (why := self._why_absent(label, directive))}
        reasons = list(absent.values())
        if directive.name == "just_before":
            self.kept += [] if absent else [directive]
        for chain in directive.chains():
            runs = self._by_level(directive, [label for label in chain if label not in absent])
            if len(runs) > 1:
                reasons.append(self._unlike_levels(runs))
            for run in runs:
                held = run[:1]
                for label in run[1:]:
                    reason = self._link(held[-1], label, directive.line)
                    reasons += [reason] if reason else []
                    held += [] if reason else [label]
                if len(held) > 1:
                    self.kept.append(replace(directive, args=tuple(held if directive.name == "order" else held[:1])))
        self.mismatches += [Mismatch(directive, reason) for reason in reasons]

    def _why_absent(self, label: str, directive: Directive) -> str:
        if label not in self._names:
            return no_such_func(label, self._names, self._lost)
        name = self._names[label]
        if directive.name == "after_unwrapped" or (directive.name == "just_before" and label != directive.func):
            return ""
        if name not in self._graph.consumers:
            return f"{label} is never computed, as its readers all read a clone of it"
        if self._graph.compute_level(name) == INLINE:
            return f"{label} is inlined, so it has no turn of its own; give it compute_root() or compute_at(...)"
        return ""

    def _by_level(self, directive: Directive, chain: list[str]) -> list[list[str]]:
        if directive.name == "after_unwrapped":
            return [chain]
        # A Func that is stored further out is allocated at its turn there, so it can be held back there too.
        is_pair = directive.name == "after" and len(chain) == 2
        if is_pair and self._graph.storage_level(self._names[chain[1]])[:2] == self._level(chain[0])[:2]:
            return [chain]
        runs: dict[tuple[str, str], list[str]] = {}
        for label in chain:
            runs.setdefault(self._level(label)[:2], []).append(label)
        return list(runs.values())

    def _level(self, label: str) -> Level:
        return self._graph.compute_level(self._names[label])

    def _unlike_levels(self, runs: list[list[str]]) -> str:
        def place(level: Level) -> str:
            loop = "outermost" if level.var == OUTERMOST else level.var
            return "root" if level == ROOT else f"{self._labels.get(level.func, level.func)}.{loop}"

        found = "; ".join(f"{listed(run)} at {place(self._level(run[0]))}" for run in runs)
        level = self._level(runs[0][0])[:2]
        peers = [self._labels.get(at, at) for at in self._graph.order if self._graph.compute_level(at)[:2] == level]
        return (
            f"only Funcs computed at the same loop level can be ordered, and these are not ({found}); "
            f"at {place(self._level(runs[0][0]))} there are {listed(peers)}"
        )

    def _link(self, first: str, then: str, line: int) -> str:
        """Records that `first` comes before `then` and returns an empty string, or returns why it cannot."""
        source, target = self._node[self._names[first]], self._node[self._names[then]]
        if first == then:
            return f"{first} cannot come before itself, which is a cycle"
        if source == target:
            return f"{first} and {then} share their loops through compute_with, so neither can come first"
        if not self._is_acyclic and nx.has_path(self._precedes, target, source):
            steps = pairwise(nx.shortest_path(self._precedes, target, source))
            why = [self._precedes.edges[step]["why"] for step in steps][::-1]
            cause = listed([f"{self._labels.get(a, a)} {verb} {self._labels.get(b, b)}" for a, verb, b in why])
            return f"{first} before {then} makes a cycle: {cause}; put {then} first"
        if not self._precedes.has_edge(source, target):
            why_new = (self._names[then], f"is ordered by line {line} after", self._names[first])
            self._precedes.add_edge(source, target, why=why_new)
        return ""

    def _bridge_gaps(self, directives: Sequence[Directive]) -> None:
        """Keeps the order across a Func that is gone: without b, c.after(b) and b.after(a) still put c after a."""
        if not self.mismatches:
            return
        self._is_acyclic, reported = False, list(self.mismatches)
        for bridge in list(self._across_gaps(directives)):
            first, then = (self._node[self._names[label]] for label in bridge.chains()[0])
            if not nx.has_path(self._precedes, first, then):
                self._take(bridge)
        self.mismatches = reported

    def _across_gaps(self, directives: Sequence[Directive]) -> Iterator[Directive]:
        wanted = nx.DiGraph()
        for directive in directives:
            wanted.add_edges_from((pair for chain in directive.chains() for pair in pairwise(chain)), of=directive)
        gone = {label for label in wanted if self._why_absent(label, Directive("", "order"))}
        for gap, then, directive in wanted.edges.data("of"):
            if gap in gone and then not in gone:
                earlier = depth_first([gap], lambda at: wanted.predecessors(at) if at in gone else ())
                yield from (Directive(then, "after", (at,), line=directive.line) for at in earlier if at not in gone)
