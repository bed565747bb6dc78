"""Writes recompute(f, in_=g) as Halide's clone_in.

    f ---> a ---> b ---> g              f ---> a ---> b ---> g
     \\                  /       =>                          /
      +-- inlined ------+               f_again -- its clone +

A Func can be cloned only once, so all the recomputes are done together, and each further copy is a clone of the last.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import NamedTuple

from schedopt.ir.graph import INLINE, Graph, depth_first
from schedopt.schedule.clones import can_clone
from schedopt.schedule.directives import ORDERING, Directive
from schedopt.schedule.mismatch import Mismatch, listed, no_such_func
from schedopt.schedule.names import Labels, MadeLabels


class Parts(NamedTuple):
    """The clones are made as late as can be, so that they inherit all of their Func's schedule."""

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
    """Each copy waits for all else that its first reader calls, unless the schedule gives it a place."""
    placed = {label for item in parts.after if item.name in ORDERING for label in item.funcs()}
    reader_of = {item.result: item.funcs()[1] for item in parts.recomputes}
    return [
        Directive(item.result, "just_before", (reader,), line=item.line)
        for item in parts.recomputes
        if item.result not in placed
        for reader in depth_first(item.funcs()[1:2], lambda at: [reader_of[at]] if at in reader_of else [])
    ]


@dataclass
class _Copy:
    label: str
    line: int
    readers: list[str] = field(default_factory=list)


def _chain(source: str, copies: Sequence[_Copy]) -> Iterator[Directive]:
    for index, copy in enumerate(copies):
        readers = dict.fromkeys(reader for later in copies[index:] for reader in later.readers)
        yield Directive(source, "clone_in", tuple(readers), result=copy.label, line=copy.line)
        source = copy.label


class Expansion:
    """`graph` is the pipeline once `parts.before` has been applied."""

    def __init__(self, parts: Parts, graph: Graph, labels: Labels) -> None:
        self._graph, self._labels = graph, labels.of
        self._names = {label: name for name, label in labels.of.items()}  # a copy has the name of its original
        self._made = MadeLabels([*self._names, *(item.result for item in (*parts.recomputes, *parts.after))])
        self._copies: dict[str, list[_Copy]] = {}
        self._inlined_copies: dict[tuple[str, str], _Copy] = {}
        self._inner_readers: dict[str, list[str]] = {}
        self.mismatches: list[Mismatch] = []
        kept = []
        for item in parts.recomputes:
            if reason := self._why_not(item):
                self.mismatches.append(Mismatch(item, reason))
            else:
                self._add(item)
                kept.append(item)
        waits = [each for item in delays(parts._replace(recomputes=kept)) for each in self._safe(item)]
        cloned = [name for name in reversed(graph.order) if name in self._copies]
        for name in filter(self._is_inlined, cloned):
            self._keep_in_use(name)
        clones = [clone for name in cloned for clone in _chain(labels.of[name], self._copies[name])]
        self.directives = [*parts.before, *clones, *parts.after, *waits]

    def _why_not(self, item: Directive) -> str:
        if unknown := [label for label in item.funcs() if label not in self._names]:
            return no_such_func(unknown[0], self._names, self.mismatches)
        if item.result in self._names:
            return f"there is already a Func {item.result}; name this one, as in other = recompute(...)"
        label, *readers = item.funcs()
        name = self._names[label]
        if label != self._labels[name]:
            return f"{label} is itself a copy; recompute {self._labels[name]} again instead"
        for reader in readers:
            path = self._path(name, self._names[reader])
            if not path and any(self._is_clone_of(at, name) for at in self._read_through_inlined(reader)):
                return f"{reader} already reads a clone of {label}; has this schedule been applied before?"
            if not path:
                direct = [self._labels.get(user, user) for user in self._graph.consumers.get(name, ())]
                return (
                    f"{reader} does not read {label}, directly or through inlined Funcs; its readers: {listed(direct)}"
                )
            if stuck := [at for at in (name, *filter(self._is_inlined, path[1:])) if not can_clone(self._graph, at)]:
                return (
                    f"{self._labels.get(stuck[0], stuck[0])} cannot be cloned: it already has a clone or a wrapper, "
                    "or is an output, an extern or its argument, async, memoized, or has side effects"
                )
            if any(reader in copy.readers for copy in self._copies.get(name, ())):
                return f"{reader} already has its own {label}"
        return ""

    def _path(self, name: str, reader: str) -> list[str]:
        """`reader`, then the Funcs inlined into it or computed inside it through which it reads `name`."""
        funcs, leading = self._graph.funcs, {name}

        def within(at: str) -> list[str]:
            return [callee for callee in funcs[at].reads if callee != name and self._is_within(callee, reader)]

        path = []
        for at in depth_first([reader], within):
            if at != name and leading.intersection(funcs[at].reads):
                leading.add(at)
                path.append(at)
        return path[::-1]

    def _read_through_inlined(self, reader: str) -> Iterator[str]:
        funcs = self._graph.funcs
        return depth_first(funcs[self._names[reader]].reads, lambda at: funcs[at].reads if self._is_inlined(at) else ())

    def _is_clone_of(self, name: str, original: str) -> bool:
        return name != original and self._graph.funcs[name].origin == self._graph.funcs[original].origin

    def _is_inlined(self, name: str) -> bool:
        return self._graph.compute_level(name) == INLINE

    def _is_within(self, name: str, host: str) -> bool:
        hosts = depth_first([name], lambda at: {self._graph.compute_level(at).func} & self._graph.funcs.keys())
        return self._is_inlined(name) or host in hosts

    def _add(self, item: Directive) -> None:
        label, *readers = item.funcs()
        name, copy = self._names[label], _Copy(item.result, item.line)
        self._copies.setdefault(name, []).append(copy)
        self._names[item.result] = name
        for reader in readers:
            path = self._path(name, self._names[reader])
            copies = {at: self._inlined_copy(at, reader, item.line) for at in path[1:] if self._is_inlined(at)}
            for at in path:
                caller = reader if at == path[0] else copies[at].label if at in copies else self._labels[at]
                for callee in self._graph.funcs[at].reads:
                    read = copy if callee == name else copies.get(callee)
                    if read and caller not in read.readers:
                        read.readers.append(caller)
            if len(copies) < len(path) - 1:
                self._inner_readers[item.result] = path

    def _inlined_copy(self, name: str, reader: str, line: int) -> _Copy:
        if (name, reader) not in self._inlined_copies:
            label = self._made.named(Directive("", "recompute", (self._labels[name], reader))).result
            self._inlined_copies[name, reader] = _Copy(label, line)
            self._copies.setdefault(name, []).append(self._inlined_copies[name, reader])
        return self._inlined_copies[name, reader]

    def _keep_in_use(self, name: str) -> None:
        """Halide fails on an unread Func that calls another, so an inlined one stands in for its own first copy."""
        users = self._graph.consumers[name]
        callers = {label for at in users for label in (self._labels[at], *(c.label for c in self._copies.get(at, ())))}
        first = self._copies[name][0]
        if first in self._inlined_copies.values() and callers <= {at for c in self._copies[name] for at in c.readers}:
            self._copies[name].remove(first)
            for copy in chain.from_iterable(self._copies.values()):
                copy.readers = [self._labels[name] if at == first.label else at for at in copy.readers]

    def _safe(self, wait: Directive) -> list[Directive]:
        """A Func computed inside the reader may read the copy, which then cannot wait for it."""
        path = self._inner_readers.get(wait.func)
        if not path:
            return [wait]
        funcs = self._graph.funcs
        callees = (callee for at in path for callee in funcs[at].reads)
        reached = depth_first(callees, lambda at: funcs[at].reads if self._is_inlined(at) else ())
        others = [name for name in reached if name not in path and not self._is_inlined(name)]
        return [replace(wait, name="after_unwrapped", args=(self._labels[name],)) for name in others]
