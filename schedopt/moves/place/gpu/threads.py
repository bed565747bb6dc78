"""Decides which members of a kernel a thread can keep to itself, and which the block must share.

A thread keeps a member if only one stage reads it, directly or through other such members, and no two threads of that
stage need the same point of it. That saves a shared buffer and a barrier. The test compares the region that one thread
reads with the regions of its neighbours along each axis:

    out(x) = f(2x) + f(2x + 1)      thread 0 reads [0, 1] and thread 1 reads [2, 3], so each keeps its own f
    out(x) = f(x) + f(x + 1)        thread 0 reads [0, 1] and thread 1 reads [1, 2], so f is shared

Regions are taken at a huge image size, so that a block which fits there fits at every size.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from schedopt.analysis.bodies import Body
from schedopt.analysis.facts import PipelineFacts
from schedopt.analysis.intervals import End, Ranges
from schedopt.analysis.regions import Computed, Needs, Region, Regions, volume
from schedopt.analysis.terms import Term, distinct
from schedopt.ir.case import Box
from schedopt.moves.place.backend import Fusion
from schedopt.schedule.gpu_loops import Axes

StageName = tuple[str, int]
_HUGE, _HUGE_PARAM = 1 << 20, 1 << 12
_MOST_PRIVATE_BYTES = 512
_LONGEST_UNROLLED, _MOST_UNROLLED_TERMS = 4, 2000
_LONG = 8  # A shorter dimension would leave most of a warp idle.


@dataclass(frozen=True)
class Member:
    """Says how a member of a group is computed inside a kernel."""

    owner: StageName | None  # the stage whose threads each keep their own part, or None if it is shared
    computed: Computed  # for one point of the owner, or for one block
    axes: tuple[Axes, ...] = ()  # of each stage of a shared member


class ThreadAnalysis:
    def __init__(self, facts: PipelineFacts) -> None:
        self._facts, case = facts, facts.case

        def huge(boxes: Mapping[str, Box]) -> dict[str, Box]:
            return {name: tuple((low, max(n, _HUGE)) for low, n in box) for name, box in boxes.items()}

        params = {name: max(value, _HUGE_PARAM) for name, value in case.params.items()}
        with np.errstate(all="ignore"):
            self.regions = Regions(
                facts.bodies, replace(case, outputs=huge(case.outputs), inputs=huge(case.inputs), params=params)
            )
        # The search asks the same of a body in each of many groups.
        self.axes, self.sized_by_params = cache(self._axes), cache(self._sized_by_params)
        self._point_needs, self._reads_linearly = cache(self._find_point_needs), cache(_reads_linearly)

    def _sized_by_params(self, body: Body) -> frozenset[str]:
        """Returns the Funcs that a body reads at indices that depend on a scalar Param.

        No block could be sure to hold their regions.
        """
        inputs = self._facts.graph.inputs
        return frozenset(
            load.name
            for load in body.loads
            if any(term.op == "param" and term.name in inputs for term in distinct(load.args))
        )

    def _axes(self, name: str, number: int, body: Body, rvars: bool = False) -> Axes:
        """Chooses the Vars of a stage that are spread over threads, and the short ones that are unrolled.

        Threads lie along the first long dimensions, whose points are nearest together in memory. With `rvars`, the
        RVars come before the Vars.
        """
        func, extents = self._facts.graph.funcs[name], self._facts.extents(name, number)
        constant, pure = self._facts.constant[name], func.pure_vars(func.stages[number])
        unrolled: list[str] = []
        for var in pure:
            copies = math.prod(extents[other] for other in (*unrolled, var))
            if (
                var in constant
                and extents[var] <= _LONGEST_UNROLLED
                and copies * len(body.terms) <= _MOST_UNROLLED_TERMS
            ):
                unrolled.append(var)
        free = [var for var in pure if var not in unrolled]
        if rvars:
            free = [*(rvar.var for rvar in func.stages[number].rvars), *free]
        ranked = sorted(free, key=lambda var: (extents[var] < _LONG, extents[var] < _LONG and var in constant))
        long = sum(extents[var] >= _LONG for var in free)
        return Axes(tuple(ranked[: 1 if long == 1 else 2]), tuple(unrolled))

    def tile(self, stage: StageName, axes: Axes, sizes: Iterable[End]) -> Ranges:
        """Returns the ranges that one block covers. It is taken from the middle, away from any boundary."""
        func = self._facts.graph.funcs[stage[0]]
        ranges = dict(self.regions.whole[stage[0]].loops[stage[1]])
        spread: dict[str, End] = dict.fromkeys(set(func.pure_vars(func.stages[stage[1]])) - set(axes.unrolled), 1)
        for var, size in (spread | dict(zip(axes.threads, sizes, strict=True))).items():
            low, high = ranges[var]
            size = np.minimum(size, high - low + 1)
            start = low + np.floor((high - low + 1 - size) / 2)
            ranges[var] = (start, start + size - 1)
        return ranges

    def members(self, fusion: Fusion, number: int, axes: Axes, tile: Ranges) -> tuple[dict[str, Member], Needs]:
        """Returns the members that one stage of the group's output needs, with consumers first.

        It also returns the regions that one block reads from outside the group.
        """
        graph, kernel = self._facts.graph, (fusion.output, number)
        body = self._facts.stage_bodies(fusion.output, fusion.inlined[0])[number]
        needs: Needs = {}
        self.regions.read(body, tile, needs)
        points = {kernel: dict(self._point_needs(kernel, body, axes))}
        readers: dict[str, list[tuple[StageName, Body]]] = {name: [(kernel, body)] for name in body.accesses}
        members, inlined = {}, fusion.funcs
        for name in filter(needs.__contains__, fusion.members):
            func, bodies = graph.funcs[name], self._facts.stage_bodies(name, inlined[name])
            computed = self.regions.compute(func, needs[name], bodies, needs)
            del needs[name]
            if owner := self._sole_owner(name, bodies, readers[name], points):
                own = self.regions.compute(func, points[owner][name], bodies, points[owner])
                members[name], owners = Member(owner, own), [owner] * len(bodies)
            else:
                owners = [(name, index) for index in range(len(bodies))]
                spread = [self._shared_axes(*pair, computed) for pair in zip(owners, bodies, strict=True)]
                for at, each, across in zip(owners, bodies, spread, strict=True):
                    points[at] = dict(self._point_needs(at, each, across))
                members[name] = Member(None, computed, tuple(spread))
            for at, each in zip(owners, bodies, strict=True):
                for producer in each.accesses.keys() - {name}:
                    readers.setdefault(producer, []).append((at, each))
        return members, needs

    def _shared_axes(self, stage: StageName, body: Body, computed: Computed) -> Axes:
        """Returns the axes of a shared stage. A Var is unrolled only if the block covers all of it."""
        axes, whole = self.axes(*stage, body), self.regions.whole[stage[0]].loops[stage[1]]
        held = computed.loops[stage[1]]
        full = [var for var in axes.unrolled if np.all(volume([held[var]]) == volume([whole[var]]))]
        return Axes(axes.threads, tuple(full))

    def _find_point_needs(self, stage: StageName, body: Body, axes: Axes) -> Needs:
        """Returns the regions that a thread reads for one point.

        Each end is an array. Its first entry is for one thread, and the others are for that thread's neighbour along
        each axis.
        """
        if not axes.threads:
            return {}
        ranges = dict(self.tile(stage, axes, [1] * len(axes.threads)))
        for var, shift in zip(axes.threads, np.eye(len(axes.threads) + 1)[1:], strict=True):
            ranges[var] = (ranges[var][0] + shift,) * 2
        needs: Needs = {}
        self.regions.read(body, ranges, needs)
        return needs

    def _sole_owner(
        self, name: str, bodies: list[Body], readers: list[tuple[StageName, Body]], points: Mapping[StageName, Needs]
    ) -> StageName | None:
        """Returns the stage whose threads can each keep their own part of a Func, or None."""
        owner, *others = {at for at, _ in readers}
        if others or name not in points[owner] or not all(self._reads_linearly(body, name) for _, body in readers):
            return None
        func, region = self._facts.graph.funcs[name], points[owner][name]
        stored = self.regions.compute(func, region, bodies, {}).stored
        small = np.max(volume(stored)) * func.point_bytes <= _MOST_PRIVATE_BYTES
        return owner if small and _apart_from_neighbours(stored) else None


def _apart_from_neighbours(region: Region) -> bool:
    """Returns whether the first thread's region overlaps none of its neighbours' regions."""
    apart: End = False
    for low, high in (np.broadcast_arrays(*ends) for ends in region):
        if low.ndim:
            apart = apart | (low[1:] > high[0]) | (high[1:] < low[0])
    return bool(np.all(apart))


def _reads_linearly(body: Body, name: str) -> bool:
    """Returns whether each index into `name` is linear in the loop variables, which fixes a region's size."""

    def linear(term: Term) -> bool:
        return term.op in ("var", "const") or (term.op == "sum" and all(arg.op == "var" for arg in term.args))

    return all(linear(base) for dim in body.accesses.get(name, ()) for base, _, _ in dim)
