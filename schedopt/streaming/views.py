"""Finds the reads whose bounding box is far larger than what they read, and gives each a view of its own.

Halide needs one box of each buffer. That fails a tile in two ways:

- An index that folds, as in a mirrored or wrapped boundary, may be anywhere, so the box spans the whole dimension.
  `f[fold(x - 1)]` becomes `view[x - 1]`, where `view[u] = f[fold(u)]`.
- Two reads that lie far apart, as in `f[x, y] + f[y, x]`, have a box that holds all between them. One of them becomes
  a read of `view[u, v] = f[u, v]`.

A view is an ordinary Func. When what it shows is an array, though, its tiles are gathered as they are read, and the
pass sees only the small box of the view. So where `f` is a short way from the inputs, as a conversion to float is, the
view moves down to them, under a copy of `f`.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from schedopt.analysis.bodies import Bodies
from schedopt.analysis.intervals import Interval, Ranges
from schedopt.analysis.regions import Regions
from schedopt.ir.case import Case
from schedopt.ir.expr import INT32, Expr, postorder
from schedopt.ir.graph import Func, Graph, Stage, depth_first
from schedopt.streaming.index_maps import POSITION, is_exact, straight_runs
from schedopt.streaming.rewriting import calls, defined, edited, edited_stage, fresh, pure_func, variables

_FOLDING = {"mod", "select", "abs", "absd", "bitwise_and"}
_NEAR = 16  # a gap of this many points is not worth a view
_FAR_SHARE = 1 / 8  # nor is a gap of less than this share of the array
_MOST_VIEWS = 16  # of one Func in one stage
_MOST_COPIED_NODES = 300  # in the Funcs between a view and the inputs, if it is to move past them
_PROBES = 12  # points of a stage's domain at which its reads are compared

Maps = tuple[Expr | None, ...]  # an expression of POSITION for each dimension, or None for the position itself


@dataclass(frozen=True)
class View:
    """A Func whose value at each point is that of the Func `shown`, at the indices that `maps` give."""

    shown: str
    maps: Maps


class _Read(NamedTuple):
    node: Expr
    args: tuple[Expr, ...]  # of the view
    maps: Maps


def with_views(graph: Graph, case: Case) -> tuple[Graph, dict[str, View]]:
    finder = _ViewFinder(graph, case)
    for name in graph.order:
        func = graph.funcs[name]
        if func.stages and name not in finder.regions.unbounded:
            stages = zip(func.stages, finder.regions.whole[name].loops, strict=True)
            finder.funcs[name] = defined(name, func.args, [finder.viewing(func, *pair) for pair in stages])
    return replace(graph, funcs=finder.funcs), finder.views


class _ViewFinder:
    def __init__(self, graph: Graph, case: Case) -> None:
        self.regions = Regions(Bodies(graph), case)
        self.funcs: dict[str, Func] = dict(graph.funcs)
        self.views: dict[str, View] = {}

    def viewing(self, func: Func, stage: Stage, ranges: Ranges) -> Stage:
        """Returns the stage with its awkward reads redirected to views."""
        shares = np.random.default_rng(0).random((len(ranges), _PROBES))
        probes = {
            var: (np.floor(low + (high - low) * share),) * 2
            for (var, (low, high)), share in zip(ranges.items(), shares, strict=True)
        }
        groups: dict[tuple[Any, ...], list[_Read]] = {}
        for node in stage.nodes:
            if node.op == "func" and node.args and node.name not in (func.name, *self.regions.unbounded):
                args, maps = zip(*(self._unfolded(index, node, ranges, probes) for index in node.args), strict=True)
                groups.setdefault((node.name, *map(_signature, maps)), []).append(_Read(node, args, maps))
        redirected: dict[Expr, tuple[str, _Read]] = {}
        for reads in groups.values():
            for number, cluster in enumerate(self._clusters(reads, probes)):
                if number or any(cluster[0].maps):
                    view = self._viewed(cluster[0].node.name, cluster[0].maps, {})
                    redirected |= {read.node: (view, read) for read in cluster}
        made: dict[Expr, Expr] = {}

        def edit(node: Expr, args: tuple[Expr, ...]) -> Expr:
            made[node] = replace(node, args=args)
            if node in redirected:
                view, read = redirected[node]
                made[node] = replace(node, name=view, args=tuple(made[arg] for arg in read.args))
            return made[node]

        return edited_stage(stage, edit) if redirected else stage

    def _viewed(self, shown: str, maps: Maps, made: dict[tuple[Any, ...], str]) -> str:
        """Returns a new Func that is `shown` seen through the maps. `made` holds those that one view has led to."""
        key, func = (shown, *map(_signature, maps)), self.funcs[shown]
        if key in made:
            return made[key]
        name = made[key] = fresh(f"{shown}_view", self.funcs)
        self.funcs[name], mapped = func, dict(zip(func.args, maps, strict=True))  # the name is now taken

        def moved(node: Expr, args: tuple[Expr, ...]) -> Expr | None:
            if node.op == "var" and (index := mapped[node.name]):
                return _replaced(index, None, node)
            if node.op != "func" or not node.args:
                return None
            inner = tuple(mapped[arg.name] if arg.op == "var" else None for arg in node.args)
            place = tuple(old if index else new for old, new, index in zip(node.args, args, inner, strict=True))
            return replace(node, name=self._viewed(node.name, inner, made), args=place)

        def shown_at(place: tuple[Expr, ...]) -> list[Expr]:
            pairs = zip(maps, place, strict=True)
            return calls(func, tuple(_replaced(index, None, var) if index else var for index, var in pairs))

        if self._can_move_past(func, {var for var, index in mapped.items() if index}):
            values = func.stages[0].values
            self.funcs[name] = pure_func(
                name, func.args, lambda _: list(map(edited(values, moved).__getitem__, values))
            )
        else:
            self.funcs[name], self.views[name] = pure_func(name, func.args, shown_at), View(shown, maps)
        return name

    def _can_move_past(self, func: Func, mapped: set[str]) -> bool:
        """Returns whether a Func is small and pure down to the inputs, and passes the mapped Vars on as they are."""
        if not func.stages or func.name in self.views:
            return False
        size = 0
        for name in depth_first([func.name], lambda name: self.funcs[name].reads):
            size += sum(len(stage.nodes) for stage in self.funcs[name].stages)
            if size > _MOST_COPIED_NODES or len(self.funcs[name].stages) > 1 or name in self.regions.unbounded:
                return False
        indices = (index for node in func.stages[0].nodes if node.op == "func" for index in node.args)
        return not func.has_effects and all(index.op == "var" or not mapped & _vars_in(index) for index in indices)

    def _interval(self, expr: Expr, ranges: Ranges) -> Interval:
        return self.regions.intervals.of(self.regions.bodies.term(expr), ranges, {})

    def _unfolded(self, index: Expr, load: Expr, ranges: Ranges, probes: Ranges) -> tuple[Expr, Expr | None]:
        """Splits an index that folds into a position that does not, and the map from that position to the index."""
        if not any(node.operation in _FOLDING for node in postorder([index])):
            return index, None
        position, fold, most_folds = index, None, 1
        for candidate in _dominators(index):  # the outermost that leaves every fold to the map
            rest = _replaced(index, candidate, variables([POSITION])[0])
            folds = sum(node.operation in _FOLDING and bool(_vars_in(node)) for node in postorder([rest]))
            if candidate.type == INT32 and is_exact(rest) and folds >= most_folds:
                position, fold, most_folds = candidate, rest, folds
        others = [arg for arg in load.args if arg is not index]
        if fold is None or any(_vars_in(position) & _vars_in(other) and other.op == "div" for other in others):
            return index, None  # as in f[i % width, i / width], the other index keeps the box small
        low, high = self._interval(position, ranges)
        widths = [np.max(np.subtract(*self._interval(expr, probes)[::-1])) for expr in (index, position)]
        if not math.isfinite(high - low) or widths[0] <= widths[1] + _NEAR:
            return index, None
        runs = straight_runs(fold, self.regions.case.params, int(low), int(high - low + 1))
        return (position, fold) if runs else (index, None)

    def _clusters(self, reads: list[_Read], probes: Ranges) -> list[list[_Read]]:
        """Groups reads of one Func so that those in different groups are far apart at one of the probes."""
        if len(reads) == 1:
            return [reads]
        whole = self.regions.whole[reads[0].node.name].stored
        gaps = [max(_NEAR, (high - low) * _FAR_SHARE) for low, high in whole]
        ends = {arg: self._interval(arg, probes) for arg in {arg for read in reads for arg in read.args}}

        def is_near(first: _Read, second: _Read) -> bool:
            return all(
                a is b or np.all(np.maximum(ends[a][0] - ends[b][1], ends[b][0] - ends[a][1]) <= gap)
                for a, b, gap in zip(first.args, second.args, gaps, strict=True)
            )

        clusters: list[list[_Read]] = []
        for read in reads:
            near = next((found for found in clusters if any(is_near(read, other) for other in reversed(found))), None)
            if near is None:
                clusters.append(near := [])
            near.append(read)
        return clusters if len(clusters) <= _MOST_VIEWS else [reads]


def _dominators(index: Expr) -> list[Expr]:
    """Returns the nodes through which all of an index's Vars and loads reach it, innermost first."""
    chains: dict[Expr, list[Expr]] = {}
    for node in postorder([index]):
        below = [] if node.op == "func" else [chains[arg] for arg in node.args if arg in chains]
        if below or node.op in ("var", "func"):
            shared = [found for found in below[0] if all(found in chain for chain in below[1:])] if below else []
            chains[node] = [*shared, node]
    return chains.get(index, [])


def _replaced(expr: Expr, old: Expr | None, new: Expr) -> Expr:
    """Replaces the node `old`, or if that is None, every Var."""
    return edited([expr], lambda node, _: new if node is old or (old is None and node.op == "var") else None)[expr]


def _vars_in(expr: Expr) -> set[str]:
    return {node.name for node in postorder([expr]) if node.op == "var"}


def _signature(expr: Expr | None) -> tuple[Any, ...]:
    """Returns a value that is equal for expressions of the same structure."""
    numbers: Mapping[Expr, int] = {node: number for number, node in enumerate(postorder(filter(None, [expr])))}
    return tuple((node.op, node.type, node.name, node.value, *map(numbers.get, node.args)) for node in numbers)
