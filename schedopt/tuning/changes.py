"""Proposes the schedules that are one change away from another, most often where the time goes.

A change is one of the search's own rules, another tiling of a stage, or other inner loops. Groups that it does not
touch keep their loops, so what runs have taught about them is not lost.
"""

import random
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace
from itertools import zip_longest
from typing import Any, TypeVar

import numpy as np

from schedopt.cost.stage import InnerLoops
from schedopt.moves.place.backend import Fusion, Options
from schedopt.moves.place.cpu.backend import CpuBackend
from schedopt.moves.place.cpu.inner_loops import definitions
from schedopt.moves.place.decisions import Decisions, GroupDecision, Tiling
from schedopt.moves.place.rules import ALL
from schedopt.tuning.bolder_loops import BolderChooser
from schedopt.tuning.prices import Loops, Prices

_T = TypeVar("_T")
_TILE_NOISES = (0.0, 0.05, 0.05, 0.15, 0.15, 0.15, 0.4, 0.4)  # A tiling is drawn by its price, times such a factor.
_TILE_DRAWS = 12
_CHANGE_THE_FUNCS = (
    "sliding",
    "clones",
    "helper_funcs",
    "rewinding",
)  # The groups of a schedule depend on these Restrictions.


class Changes:
    def __init__(self, prices: Prices) -> None:
        self._prices, self._random, self._noise = prices, random.Random(0), np.random.default_rng(0)
        self._ways: dict[Hashable, list[InnerLoops]] = {}

    def around(self, start: Decisions, cycles: Mapping[str, float]) -> Iterator[Decisions]:
        """Yields neighbours, taking turns among the kinds of change and drawing the groups by their `cycles`."""
        streams = {at: _in_turns(self.other_loops(start, at), self._moved(start, at)) for at in start.roots}
        yield from self._restricted(start)
        while streams:
            [output] = self._random.choices(list(streams), [cycles[name] + 1 for name in streams])
            if found := next(streams[output], None):
                yield found
            else:
                del streams[output]

    def other_loops(self, start: Decisions, output: str) -> Iterator[Decisions]:
        fusion = self._prices.space(start).fusion(start, output)
        return _in_turns(self._retiled(start, fusion), self._relooped(start, fusion))

    def crossed(self, start: Decisions, other: Decisions) -> Iterator[Decisions]:
        """Yields `start` with the loops that `other` has for one of the groups that they share."""
        space, mine = self._prices.space(start), dict(start.groups)
        for output, loops in other.groups if other.setting == start.setting else ():
            if mine.get(output, loops) != loops and space.fusion(start, output) == space.fusion(other, output):
                yield with_loops(start, {output: loops})
                if loops.inner_loops[:1] == mine[output].inner_loops[:1]:  # Then either's tiles suit either's loops.
                    yield with_loops(start, {output: GroupDecision(loops.tilings, mine[output].inner_loops)})
                    yield with_loops(start, {output: GroupDecision(mine[output].tilings, loops.inner_loops)})

    def _retiled(self, start: Decisions, fusion: Fusion) -> Iterator[Decisions]:
        old = dict(start.groups)[fusion.output]
        stages = self._prices.tilings(start.setting, fusion, old.inner_loops)
        room = self._prices.room_for(start, fusion.output)
        for spread in _TILE_NOISES * _TILE_DRAWS if stages else ():
            [number] = self._random.choices(range(len(stages)), [float(each.cycles.min()) + 1 for each in stages])
            tilings = (*old.tilings[:number], self._drawn(stages[number], room, spread), *old.tilings[number + 1 :])
            yield with_loops(start, {fusion.output: GroupDecision(tilings, old.inner_loops)})

    def _relooped(self, start: Decisions, fusion: Fusion) -> Iterator[Decisions]:
        space, old = self._prices.space(start), dict(start.groups)[fusion.output]
        if not isinstance(backend := space.backend_of(fusion), CpuBackend) or not old.inner_loops:
            return
        ways, chooser = {}, BolderChooser.beside(space, backend)
        for at, name in enumerate(fusion.funcs):
            for stage in definitions(space.facts, fusion, name):
                is_shared = not at and stage.number > 0 and space.facts.case.threads > 1
                if (key := (start.setting, stage, fusion.innermost, is_shared)) not in self._ways:
                    self._ways[key] = [cost.loops for cost in chooser.candidates(stage, dict(key[2]), is_shared)]
                ways[at, stage.number] = self._ways[key]
        now = {(at, number): old.inner_loops[at][number] for at, number in ways}
        singles = [{place: loops} for place in ways for loops in ways[place] if loops != now[place]]
        self._random.shuffle(singles)
        # The stages of a group are often alike, so a change that suits one suits them all.
        by_change: dict[Hashable, dict[tuple[int, int], InnerLoops]] = {}
        for place, way in (item for single in singles for item in single.items()):
            by_change.setdefault(_change(now[place], way), {})[place] = way
        alike = sorted((changes for changes in by_change.values() if len(changes) > 1), key=len, reverse=True)
        for changes in _in_turns(iter(alike), iter(singles)):
            loops = tuple(
                tuple(changes.get((at, number), each) for number, each in enumerate(stages))
                for at, stages in enumerate(old.inner_loops)
            )
            if all(map(_divides, loops[0], old.tilings)):
                yield with_loops(start, {fusion.output: GroupDecision(old.tilings, loops)})
            if loops[0] != old.inner_loops[0] and (best := self._best_loops(start, fusion, loops, fusion.output)):
                yield with_loops(start, {fusion.output: best})

    def _moved(self, start: Decisions, near: str) -> Iterator[Decisions]:
        space = self._prices.space(start)
        names = [near, *space.reached(start, near)]
        moves = [(rule, site) for rule in ALL for site in rule.sites(space, names)]
        self._random.shuffle(moves)
        old, kept = dict(start.groups), {space.fusion(start, output): loops for output, loops in start.groups}
        for moved in (each for rule, site in moves for each in rule.neighbours(space, start, site)):
            fusions = [space.fusion(moved, output) for output in moved.roots]
            if not all(each in kept or space.options(each) for each in fusions):
                continue
            new = {each.output: (each, self._carried(start, each)) for each in fusions if each not in kept}
            best = {at: found for at, pair in new.items() if (found := self._best_loops(start, *pair, near))}
            if best.keys() != new.keys():
                continue
            moved = replace(moved, groups=tuple((each.output, kept.get(each) or best[each.output]) for each in fusions))
            yield moved
            # With the tiles that it had, the run shows what the move itself does.
            tiled = {at: GroupDecision(old[at].tilings, best[at].inner_loops) for at in best.keys() & old.keys()}
            if tiled and all(map(_suits, tiled.values(), (best[at] for at in tiled))):
                yield with_loops(moved, tiled)

    def _carried(self, start: Decisions, fusion: Fusion) -> Loops:
        """Returns the cost model's inner loops for a new group, but for the stages that `start` already has."""
        space, loops = self._prices.space(start), self._prices.space(start).backend_of(fusion).inner_loops(fusion)
        had = {
            (name, *_stage_context(old, name)): stages
            for output, decided in start.groups
            for old in [space.fusion(start, output)]
            for name, stages in zip(old.funcs, decided.inner_loops, strict=False)
        }
        pairs = zip(fusion.funcs, loops, strict=False)
        return tuple(had.get((name, *_stage_context(fusion, name)), stages) for name, stages in pairs)

    def _restricted(self, start: Decisions) -> Iterator[Decisions]:
        """Yields the same schedule with one way of writing its loops turned on or off."""
        restrictions = start.setting.restrictions
        for name, value in vars(restrictions).items():
            if isinstance(value, bool) and name not in _CHANGE_THE_FUNCS:
                changed = replace(restrictions, **{name: not value})
                yield replace(start, setting=replace(start.setting, restrictions=changed))

    def _best_loops(self, start: Decisions, fusion: Fusion, loops: Loops, near: str) -> GroupDecision | None:
        room = self._prices.room_for(start, fusion.output if fusion.output in start.roots else near)
        stages = self._prices.tilings(start.setting, fusion, loops)
        return GroupDecision(tuple(self._drawn(stage, room, 0.0) for stage in stages), loops) if stages else None

    def _drawn(self, stage: Options, room: float, spread: float) -> Any:
        prices = stage.cycles * self._noise.lognormal(0, spread, len(stage.cycles))
        fits = stage.scratch <= max(room, stage.scratch[stage.cycles < np.inf].min())
        return stage.tiling(int(np.argmin(np.where(fits, prices, np.inf))))


def with_loops(start: Decisions, changes: Mapping[str, GroupDecision]) -> Decisions:
    return replace(start, groups=tuple((output, changes.get(output, loops)) for output, loops in start.groups))


def _change(old: InnerLoops, new: InnerLoops) -> Hashable:
    """Describes a change of inner loops in terms that other stages can share."""
    added = tuple(loop.copies for loop in new.unrolled if loop not in old.unrolled)
    return (
        new.lanes / old.lanes,
        added,
        len(new.unrolled) - len(old.unrolled),
        new.vector == old.vector,
        new.reduces_inside == old.reduces_inside,
    )


def _stage_context(fusion: Fusion, name: str) -> tuple[object, ...]:
    """Returns all that decides which inner loops a Func may have in a group."""
    return fusion.funcs[name], name in fusion.wrapped, name == fusion.output, fusion.innermost


def _suits(loops: GroupDecision, other: GroupDecision) -> bool:
    """Returns whether old tiles suit the inner loops of a group for which `other` was chosen."""
    has_same_stages = len(loops.tilings) == len(other.tilings) and bool(loops.inner_loops)
    return has_same_stages and all(map(_divides, loops.inner_loops[0], loops.tilings))


def _divides(loops: InnerLoops, tiling: object) -> bool:
    return isinstance(tiling, Tiling) and all(size % loops.block.get(var, 1) == 0 for var, size in tiling.sizes)


def _in_turns(*streams: Iterator[_T]) -> Iterator[_T]:
    return (item for items in zip_longest(*streams) for item in items if item)
