"""Chooses the Funcs that are stored whole between passes.

Most pipelines need one pass, and get it at once. Otherwise the search starts from the plan that needs least memory, in
which every Func is stored. It then takes the Funcs from the largest down, and stops storing each whose readers can
compute it at less cost. What stays is what is small or reaches far: a histogram, a pyramid's coarse levels, the
result of a scan.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from schedopt.analysis.bodies import Bodies
from schedopt.analysis.regions import Regions
from schedopt.ir.graph import Func, depth_first
from schedopt.streaming.rewriting import index_nodes
from schedopt.streaming.tilings import Estimator, Members, PassWork

_PASS_NANOSECONDS = 3e8  # scheduling and compiling one more pipeline
_FUNC_NANOSECONDS = 2e7
_NO_FIT = 1e18
_TOLERATED_WASTE = 1.25  # one pass is taken without a search if its halos add no more than this
_TOLERATED_TRAFFIC = 2  # and if reading thin tiles multiplies the time by no more than this again


class Passes(NamedTuple):
    stored: frozenset[str]
    works: tuple[PassWork, ...]  # in the order in which they run


class _PricedPasses(NamedTuple):
    nanoseconds: float
    works: tuple[PassWork, ...]
    arrays: frozenset[str]  # that they read


def choose_passes(estimator: Estimator) -> Passes:
    return _CutSearch(estimator).best()


def feeds_an_index(funcs: Collection[Func]) -> set[str]:
    """Returns the Funcs whose values reach an index, directly or through pure Funcs."""
    pure = {func.name: func.reads for func in funcs if len(func.stages) == 1}
    first = (node.name for func in funcs for node in index_nodes(func) if node.op == "func")
    return set(depth_first(first, lambda name: pure.get(name, ())))


class _CutSearch:
    def __init__(self, estimator: Estimator) -> None:
        self._estimator, self._graph = estimator, estimator.graph
        self._prices: dict[tuple[PassWork, frozenset[str]], tuple[float, float]] = {}
        # An output that keeps some of its earlier contents is finished before any of them is overwritten.
        self._forced = frozenset(estimator.request.flow.earlier.values())

    def best(self) -> Passes:
        groupings = self._groupings()
        plans = [self._plan(groups, self._forced) for groups in groupings]
        if not any(cost < _NO_FIT and self._is_thrifty(passes) for cost, passes in plans):
            storable = self._storable()
            plans += [self._plan(groups, self._thinned(groups, storable)) for groups in groupings]
        return min(plans, key=lambda plan: plan[0])[1]

    def _groupings(self) -> list[list[tuple[str, ...]]]:
        """Returns the ways to group the outputs into passes: those of one shape together, and each one alone."""
        alike: dict[object, list[str]] = {}
        for name in self._graph.outputs:
            key = (self._estimator.box_of(name), dict(self._estimator.request.chunks).get(name))
            alike.setdefault(key, []).append(name)
        together = list(map(tuple, alike.values()))
        return [together] if len(together) == len(self._graph.outputs) else [together, list(zip(self._graph.outputs))]

    def _plan(self, groups: Sequence[tuple[str, ...]], stored: frozenset[str]) -> tuple[float, Passes]:
        roots = [*((name,) for name in self._graph.order if name in stored), *groups]
        priced = [self._priced(funcs, stored) for funcs in roots]
        works = tuple(work for item in priced for work in item.works)
        return sum(item.nanoseconds for item in priced), Passes(stored, works)

    def _is_thrifty(self, passes: Passes) -> bool:
        return all(
            self._price(work, self._estimator.members(work, passes.stored))[1] <= _TOLERATED_WASTE
            for work in passes.works
        )

    def _thinned(self, groups: Sequence[tuple[str, ...]], storable: Sequence[str]) -> frozenset[str]:
        stored = self._forced.union(storable)
        current = {funcs: self._priced(funcs, stored) for funcs in (*((name,) for name in stored), *groups)}
        while True:
            before = stored
            for name in (name for name in storable if name in before):
                fewer = stored - {name}
                readers = {funcs: self._priced(funcs, fewer) for funcs, item in current.items() if name in item.arrays}
                old = sum(current[funcs].nanoseconds for funcs in ((name,), *readers))
                if sum(item.nanoseconds for item in readers.values()) <= old:
                    stored = fewer
                    del current[name,]
                    current |= readers
            if stored == before:
                return stored

    def _storable(self) -> list[str]:
        """Returns the Funcs that can be stored, largest first."""
        estimator, graph = self._estimator, self._graph
        barred = {*graph.outputs, *estimator.views, *estimator.regions.unbounded, *self._forced}
        names = [
            name
            for name in graph.order
            if name not in barred
            and graph.funcs[name].stages
            and all(kind.code in ("int", "uint", "float") for kind in graph.funcs[name].types)
        ]
        bounding = self._bounding(names)
        return sorted((name for name in names if name not in bounding), key=lambda name: -estimator.bytes_of(name))

    def _bounding(self, names: Sequence[str]) -> set[str]:
        """Returns the Funcs that cannot be stored, since an index is bounded only by their definitions."""
        graph, regions = self._graph, self._estimator.regions
        feeding = feeds_an_index([graph.funcs[name] for name in graph.order])
        suspects = [name for name in names if name in feeding and len(graph.funcs[name].stages) == 1]

        def reach(hidden: Sequence[str]) -> list[object]:
            funcs = {**graph.funcs, **{name: replace(graph.funcs[name], stages=()) for name in hidden}}
            blind = Regions(Bodies(replace(graph, funcs=funcs)), regions.case).intervals
            found: list[object] = []
            for name in graph.order:
                for number, loops in enumerate(regions.whole[name].loops):
                    middle = {var: (np.floor(np.nan_to_num((a + b) / 2)),) * 2 for var, (a, b) in loops.items()}
                    body = regions.bodies.of(name, number)
                    indices = [
                        index for place in (*body.places, *(load.args for load in body.loads)) for index in place
                    ]
                    found += [repr(blind.of(index, middle, {})) for index in indices if index.reads]
            return found

        if not suspects or (usual := reach([])) == reach(suspects):
            return set()
        harmless: list[str] = []
        for name in suspects:
            harmless += [name] if reach([*harmless, name]) == usual else []
        return set(suspects) - set(harmless)

    def _priced(self, funcs: tuple[str, ...], stored: frozenset[str]) -> _PricedPasses:
        """Prices the passes that make some Funcs. A Func with updates is made in one pass, or stage by stage."""
        func = self._graph.funcs[funcs[0]]
        ways: list[tuple[PassWork, ...]] = [(PassWork(funcs),)]
        if len(func.stages) > 1:
            # A store starts as zeros, so a pure stage of zeros or undef needs no pass.
            is_blank = all(
                value.name == "undef" or (value.op == "const" and not value.value) for value in func.stages[0].values
            )
            ways.append(tuple(PassWork(funcs, number) for number in range(is_blank, len(func.stages))))
        priced = []
        for works in ways:
            members = [self._estimator.members(work, stored) for work in works]
            arrays = {self._estimator.array_under(name, stored) or "" for item in members for name in item.read}
            cost = sum(self._price(*pair)[0] for pair in zip(works, members, strict=True))
            priced.append(_PricedPasses(cost, works, frozenset(arrays)))
        return min(priced, key=lambda item: item.nanoseconds)

    def _price(self, work: PassWork, members: Members) -> tuple[float, float]:
        """Returns the time of the best tiling that fits, and its cost over that of the best with no limit."""
        key = (work, frozenset(members.read))
        if key not in self._prices:
            estimator = self._estimator
            domain = estimator.domain(work, estimator.box_of(work.funcs[0]))
            tilings = estimator.tilings(work, members, tuple((low, max(1, extent)) for low, extent in domain))
            excess = float(tilings.peaks.min()) / max(1, estimator.limit)
            if excess > 1:  # the high power makes a sum of such prices follow the largest
                self._prices[key] = (_NO_FIT * excess**8, np.inf)
            else:
                best = np.argmin(np.where(tilings.peaks <= estimator.limit, tilings.nanoseconds, np.inf))
                fixed = _PASS_NANOSECONDS + _FUNC_NANOSECONDS * len(members.computed)
                waste = max(
                    tilings.operations[best] / tilings.operations.min(),
                    tilings.nanoseconds[best] / tilings.nanoseconds.min() / _TOLERATED_TRAFFIC,
                )
                self._prices[key] = (fixed + float(tilings.nanoseconds[best]), float(waste))
        return self._prices[key]
