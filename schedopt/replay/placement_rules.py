"""Checks where Funcs are computed and stored, all at once. Halide stops at the first fault, and knows no lines."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from schedopt.ir.graph import INLINE, OUTERMOST, ROOT, Func, Graph, Level, Loop
from schedopt.schedule.directives import Directive, stage_label
from schedopt.schedule.mismatch import Mismatch, listed
from schedopt.schedule.names import Labels, loop_label

_STORING = ("store_at", "store_root", "hoist_storage", "hoist_storage_root")
_NEEDS_LOOPS = (*_STORING, "parallel", "vectorize", "unroll", "compute_with", "memoize", "async_")


class _Site(NamedTuple):
    func: str
    stage: int
    loop: Loop

    def is_at(self, level: Level) -> bool:
        return (self.func, self.loop.name) == (level.func, level.var)


_Sites = list[_Site] | None  # outermost first; None where fused, specialized or extern loops leave it to Halide


def check_placements(graph: Graph, labels: Labels, directives: Sequence[Directive]) -> list[Mismatch]:
    """Returns the directives that place a Func where Halide will not have it. `graph` has them all applied."""
    return list(_Placements(graph, labels, directives).mismatches())


def legal_levels(graph: Graph, name: str) -> list[Level]:
    """Returns the loops that lie around every read of a Func, outermost first. It can be computed in any, or at root.

    The list is also empty if a reader is fused, specialized or extern, since only Halide can tell then.
    """
    sites = _Placements(graph, Labels(), ()).sites[name] or []
    return [Level(site.func, site.loop.name, site.stage) for site in sites]


class _Placements:
    def __init__(self, graph: Graph, labels: Labels, directives: Sequence[Directive]) -> None:
        self._graph, self._labels = graph, labels.of
        self._around: dict[str, _Sites] = {}  # the loops around each Func's own
        self.sites: dict[str, _Sites] = {}  # the loops around every read of each Func
        for name in reversed(graph.order):
            sites = self.sites[name] = self._common_sites(name)
            level = graph.compute_level(name)
            depth = _depth(sites, level) or 0
            self._around[name] = sites if level == INLINE else [] if level == ROOT else sites and sites[:depth]
        self._written: dict[str, list[Directive]] = {}
        for directive in directives:
            self._written.setdefault(directive.func, []).append(directive)

    def mismatches(self) -> Iterator[Mismatch]:
        for name in reversed(self._graph.order):
            func, sites = self._graph.funcs[name], self.sites[name]
            level = self._graph.compute_level(name)
            depth = _depth(sites, level)
            if name in self._graph.outputs:
                yield from self._blame(name, ("compute_at", "store_at"), "is an output, and so is computed at root")
            elif level == INLINE:
                verbs = _NEEDS_LOOPS if len(func.stages) == 1 else _STORING
                if not any(stage.specializations for stage in func.stages):
                    yield from self._blame(name, verbs, "is inlined; give it compute_root() or compute_at(...) too")
            elif sites is not None and depth is None:
                yield from self._blame(name, ("compute_at",), self._misplaced(name, sites), last_only=True)
            elif sites is not None:
                yield from self._storage(func, sites[:depth])

    def _blame(self, name: str, verbs: Sequence[str], reason: str, *, last_only: bool = False) -> list[Mismatch]:
        label = self._labels.get(name, name)
        found = [Mismatch(item, f"{label} {reason}") for item in self._written.get(label, ()) if item.name in verbs]
        return found[-1:] if last_only else found

    def _misplaced(self, name: str, sites: list[_Site]) -> str:
        level = self._graph.funcs[name].compute
        host, label = self._graph.funcs.get(level.func), self._labels.get(level.func, level.func)
        readers = listed([self._labels.get(user, user) for user in self._graph.consumers[name]])
        cause = f"is read by {readers}, and that loop is not around every such read"
        if host is None or level.func not in self._graph.consumers:
            cause = f"cannot be computed in {label}, which nothing reads"
        elif self._graph.compute_level(host.name) == INLINE and len(host.stages) == 1:
            cause = f"cannot be computed in {label}, which is inlined and so has no loops"
        elif host.stages and all(stage.loop_index(level.var) is None for stage in host.stages):
            cause = f"cannot be computed there, as {label} has no loop {level.var}"
        return f"{cause}; legal: {self._choices('compute', sites)}"

    def _storage(self, func: Func, around: list[_Site]) -> Iterator[Mismatch]:
        threaded = [at for at, site in enumerate(around, 1) if site.loop.kind not in ("serial", "unrolled")]
        lowest = max(threaded, default=0)
        for level, verbs, word in ((func.store, _STORING[:2], "store"), (func.hoist, _STORING[2:], "hoist")):
            if level == INLINE:
                continue
            depth = _depth(around, level)
            if depth is not None and depth >= lowest:
                around = around[:depth]
                continue
            cause = "must be stored in a loop around the one that computes it"
            if depth is not None:
                loop = around[lowest - 1].loop
                cause = f"would be stored outside the {loop.kind} loop {loop.name} and computed inside it, a race"
            legal = self._choices(word, around[max(0, lowest - 1) :], with_root=not lowest)
            yield from self._blame(func.name, verbs, f"{cause}; legal: {legal}", last_only=True)

    def _choices(self, word: str, sites: list[_Site], *, with_root: bool = True) -> str:
        root, at = ("hoist_storage_root", "hoist_storage") if word == "hoist" else (f"{word}_root", f"{word}_at")
        choices = [f"{root}()"] if with_root else []
        for site in sites:
            host = self._graph.funcs[site.func]
            label = stage_label(self._labels.get(site.func, site.func), site.stage if site.loop.is_rvar else 0)
            if site.loop.name != OUTERMOST:
                choices.append(f"{at}({label}, {loop_label(host, site.stage, site.loop)})")
        return listed(choices)

    def _common_sites(self, name: str) -> _Sites:
        """Returns the loops that are around every read of `name`."""
        common: _Sites = None
        for user in self._graph.consumers[name]:
            func, around = self._graph.funcs[user], self._around[user]
            if around is None or func.extern or user in self._irregular:
                return None
            has_loops = self._graph.compute_level(user) != INLINE or len(func.stages) > 1
            for number, stage in enumerate(func.stages):
                if len(func.stages) == 1 or any(node.op == "func" and node.name == name for node in stage.nodes):
                    sites = around + [_Site(user, number, loop) for loop in reversed(stage.loops) if has_loops]
                    keys = {(site.func, site.loop.name) for site in sites}
                    common = sites if common is None else [at for at in common if (at.func, at.loop.name) in keys]
        return common

    @cached_property
    def _irregular(self) -> set[str]:
        stages = [(name, stage) for name, func in self._graph.funcs.items() for stage in func.stages]
        fused = {each for name, stage in stages if stage.fused_with != INLINE for each in (name, stage.fused_with.func)}
        return fused | {name for name, stage in stages if stage.specializations}


def _depth(sites: _Sites, level: Level) -> int | None:
    """Returns how many of the loops are around `level`, or None if it is not among them."""
    if level == ROOT:
        return 0
    return max((at for at, site in enumerate(sites or (), start=1) if site.is_at(level)), default=None)
