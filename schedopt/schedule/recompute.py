"""Lowers each recompute(f, in_=g) to Halide's clone_in, and to a wait that puts the copy just before its reader."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from schedopt.ir.graph import INLINE, Graph, depth_first
from schedopt.schedule.clones import can_clone
from schedopt.schedule.copies import Copy, Request, clone_calls, readers_of_copies
from schedopt.schedule.directives import ORDERING, Directive
from schedopt.schedule.mismatch import Mismatch, listed, no_such_func
from schedopt.schedule.names import Labels, MadeLabels


class Parts(NamedTuple):
    """A schedule, cut where its clones are made: as late as can be, so that they inherit their Func's schedule."""

    before: list[Directive]
    recomputes: list[Directive]
    after: list[Directive]


def parted(directives: Sequence[Directive]) -> Parts:
    recomputes = [item for item in directives if item.name == "recompute"]
    others = [item for item in directives if item.name != "recompute"]
    made = {item.result for item in recomputes}
    uses = (index for index, item in enumerate(others) if item.name not in ORDERING and made & set(item.funcs()))
    cut = next(uses, len(others))
    early = [item for item in others[:cut] if item.name not in ORDERING]
    return Parts(early, recomputes, [item for item in others[:cut] if item.name in ORDERING] + others[cut:])


def delays(parts: Parts) -> list[Directive]:
    """Returns directives that make each copy wait for all else that its first reader needs, unless it is ordered."""
    placed = {label for item in parts.after if item.name in ORDERING for label in item.funcs()}
    reader_of = {item.result: item.funcs()[1] for item in parts.recomputes}
    return [
        Directive(item.result, "just_before", (reader,), line=item.line)
        for item in parts.recomputes
        if item.result not in placed
        for reader in depth_first(item.funcs()[1:2], lambda at: [reader_of[at]] if at in reader_of else [])
    ]


class ExpandedRecomputes:
    """Holds the lowered `directives`, and the `mismatches`. `graph` is the pipeline once `parts.before` is applied."""

    def __init__(self, parts: Parts, graph: Graph, labels: Labels) -> None:
        self._graph, self._labels = graph, labels.of
        self._reads = {name: graph.funcs[name].reads for name in graph.order}
        levels = {name: graph.compute_level(name) for name in graph.funcs}
        self._hosts = {name: None if level == INLINE else level.func for name, level in levels.items()}
        self._copies: dict[str, Copy] = {label: (name, None) for name, label in labels.of.items()}
        self._requests: list[Request] = []
        self.mismatches: list[Mismatch] = []
        kept: list[Directive] = []
        for item in parts.recomputes:
            if reason := self._why_not(item):
                self.mismatches.append(Mismatch(item, reason))
                continue
            (name, _), *readers = (self._copies[label] for label in item.funcs())
            self._copies[item.result] = name, len(kept)
            self._requests.append((name, readers))
            kept.append(item)
        clones = self._clones(kept, MadeLabels([*self._copies, *(item.result for item in parts.after)]))
        self.directives = [*parts.before, *clones, *parts.after, *delays(parts._replace(recomputes=kept))]

    def _clones(self, recomputes: Sequence[Directive], made: MadeLabels) -> list[Directive]:
        label_of = {copy: label for label, copy in self._copies.items()}
        line_of: dict[object, int] = {self._copies[at]: item.line for item in recomputes for at in item.funcs()[1:]}
        line_of |= {self._copies[item.result]: item.line for item in recomputes}
        clones = []
        for copy, source, readers in clone_calls(self._requests, self._reads, self._hosts):
            line = line_of[copy] if copy in line_of else line_of[copy[1]]  # an inlined Func's copy names its reader
            clone = Directive(label_of[source], "clone_in", tuple(label_of[reader] for reader in readers), line=line)
            if copy not in label_of:
                label_of[copy] = made.named(Directive("", "recompute", (self._labels[copy[0]], *clone.args))).result
            clones.append(replace(clone, result=label_of[copy]))
        return clones

    def _why_not(self, item: Directive) -> str:
        """Returns why this recompute cannot be done, or an empty string if it can."""
        if unknown := [label for label in item.funcs() if label not in self._copies]:
            return no_such_func(unknown[0], self._copies, self.mismatches)
        if item.result in self._copies:
            return f"there is already a Func {item.result}; name this one, as in other = recompute(...)"
        label, *readers = item.funcs()
        name, which = self._copies[label]
        if which is not None:
            return f"{label} is itself a copy; recompute {self._labels[name]} again instead"
        for reader in readers:
            try:
                cloned = readers_of_copies([(name, [self._copies[reader]])], self._reads, self._hosts)
            except (KeyError, ValueError):  # nothing needs the reader, or it does not read this Func
                return self._why_unread(name, reader)
            if stuck := [at for at in cloned if not can_clone(self._graph, at)]:
                return (
                    f"{self._labels.get(stuck[0], stuck[0])} cannot be cloned: it already has a clone or a wrapper, "
                    "or is an output, an extern or its argument, async, memoized, or has side effects"
                )
            if any(other == name and self._copies[reader] in users for other, users in self._requests):
                return f"{reader} already has its own {label}"
        return ""

    def _why_unread(self, name: str, reader: str) -> str:
        funcs, label = self._graph.funcs, self._labels[name]
        reads = funcs[self._copies[reader][0]].reads
        reached = depth_first(reads, lambda at: funcs[at].reads if self._hosts[at] is None else ())
        if any(at != name and funcs[at].origin == funcs[name].origin for at in reached):
            return f"{reader} already reads a clone of {label}; has this schedule been applied before?"
        direct = [self._labels.get(user, user) for user in self._graph.consumers.get(name, ())]
        return f"{reader} does not read {label}, directly or through inlined Funcs; its readers: {listed(direct)}"
