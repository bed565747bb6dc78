"""Proposes the schedules that are one change away from another, most often where the time goes.

A change is one of the search's own rules, another tiling of a stage, or other inner loops. Groups that it does not
touch keep their loops, so what runs have taught about them is not lost.
"""

import contextlib
import math
import random
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import count, zip_longest
from typing import Any, TypeVar

import numpy as np

from schedopt.analysis.bodies import TooLarge
from schedopt.cost.stage import InnerLoops
from schedopt.cost.weights import CPU_WEIGHTS, disturbed
from schedopt.errors import PipelineError
from schedopt.moves.place.backend import Fusion, Options
from schedopt.moves.place.cpu.backend import CpuBackend
from schedopt.moves.place.cpu.inner_loops import definitions
from schedopt.moves.place.decisions import Decisions, GroupDecision, Restrictions, Setting, Tiling
from schedopt.moves.place.descent import Descent
from schedopt.moves.place.directives import directives
from schedopt.moves.place.grouping import Grouping
from schedopt.moves.place.rules import FOR_MEMORY, FOR_SPEED, STEP
from schedopt.moves.place.space import Space
from schedopt.problem.problem import Candidate
from schedopt.tuning.bolder_loops import BolderChooser
from schedopt.tuning.competing import OpenMove
from schedopt.tuning.traits import traits_of
from schedopt.tuning.trials import Traits, Trial

Loops = tuple[tuple[InnerLoops, ...], ...]
_T = TypeVar("_T")
_RULES = tuple(dict.fromkeys((STEP, *FOR_SPEED, *FOR_MEMORY)))
_TILE_NOISES = (0.0, 0.05, 0.05, 0.15, 0.15, 0.15, 0.4, 0.4)  # A tiling is drawn by its price, times such a factor.
_TILE_DRAWS = 12
_CHANGE_THE_FUNCS = ("sliding", "clones", "helper_funcs")  # The groups of a schedule depend on these Restrictions.


class Neighbourhood:
    """The schedules that one PlaceMove can make, within about `room` bytes."""

    def __init__(self, move: OpenMove, room: float, effort: float, *, is_bare: bool) -> None:
        self.move, self.room, self.is_bare, self._effort = move, room, is_bare, effort
        self._random, self._noise = random.Random(0), np.random.default_rng(0)
        self._shares: dict[str, float] = {}  # of the time, that the group around each Func took at first
        self._scales: dict[str, float] = {}  # of the cost model's time for that group
        self._trials: dict[Decisions, Trial | None] = {}
        self._prices: dict[tuple[Setting, Fusion, GroupDecision], tuple[float, float]] = {}
        self._ways: dict[Hashable, list[InnerLoops]] = {}
        self._tilings, self._held = cache(self._all_tilings), cache(self._held_bytes)

    def space(self, decisions: Decisions) -> Space:
        return self.move.searched_space(decisions.setting)

    def weigh(self, decisions: Decisions, measured: Mapping[str, float]) -> None:
        """Learns where the time goes from a schedule, and from the shares of its Funcs if it was profiled."""
        space, loops = self.space(decisions), dict(decisions.groups)
        fusions = [space.fusion(decisions, output) for output in loops]
        predicted = np.array([self._price(space, fusion, loops[fusion.output])[0] for fusion in fusions]) + 1
        found = np.array([sum(measured.get(name, 0.0) for name in fusion.funcs) for fusion in fusions])
        predicted /= predicted.sum()
        shares = 0.8 * found / found.sum() + 0.2 * predicted if found.any() else predicted
        for at in np.argsort(shares):
            names = [fusions[at].output, *(set(space.reached(decisions, fusions[at].output)) - decisions.roots.keys())]
            self._shares |= dict.fromkeys(names, float(shares[at]))
            self._scales |= dict.fromkeys(names, float(np.clip(shares[at] / predicted[at], 0.3, 3)))
        for known, trial in self._trials.items():
            if trial:
                trial.cycles, trial.traits = self._described(known)

    def share(self, name: str) -> float:
        return self._shares.get(name, 1.0 if not self._shares else 0.1)

    def trial(self, decisions: Decisions) -> Trial | None:
        """Returns the one Trial of these decisions, or None if no backend can write them."""
        if decisions not in self._trials:
            cycles, traits = self._described(decisions)
            made = Trial(
                cycles, traits, lambda: self._candidate(decisions), lambda: self.move.attempt(decisions), decisions
            )
            made.is_bare = self.is_bare
            self._trials[decisions] = made if math.isfinite(cycles) else None
        return self._trials[decisions]

    def recalled(self, decisions: Decisions) -> Trial | None:
        """Returns the Trial of decisions from a record, or None if this search could not have made them."""
        setting = decisions.setting
        if setting.factorings != self.move.setting(setting.restrictions).factorings:
            return None
        space = self.space(decisions)
        try:
            decisions = decisions.renamed_for(space.graph)
            is_legal = any(space.if_legal(space.plainest, decisions.of)) and [*dict(decisions.groups)] == [
                *decisions.roots
            ]
            return self.trial(decisions) if is_legal else None
        except (LookupError, ValueError, TypeError, ArithmeticError):  # A record is a file that anyone may have edited.
            return None

    def may_fit(self, decisions: Decisions) -> bool:
        """Goes by the search's own figures. The lowered code has the last word."""
        return self.peak(decisions) <= self.room

    def peak(self, decisions: Decisions) -> float:
        space, held = self.space(decisions), self._held(replace(decisions, groups=()))
        return max(
            held[output] + self._price(space, space.fusion(decisions, output), loops)[1]
            for output, loops in decisions.groups
        )

    def leaps(self) -> Iterator[Decisions]:
        """Yields whole other schedules: what the search finds if the machine is somewhat unlike the cost model's."""
        yield self.move.proposal(Restrictions(), int(self.room)).decisions
        for seed in count():
            setting = self.move.setting(Restrictions(sliding=seed % 3 != 0))
            space = self.move.space(setting, disturbed(CPU_WEIGHTS, seed, min(1.0, seed / 3)))
            yield Descent(space, self._effort).best(self.room).decisions

    def around(self, start: Decisions) -> Iterator[Decisions]:
        """Yields neighbours, taking turns among the kinds of change and drawing the groups by their time."""
        streams = {at: _in_turns(self.other_loops(start, at), self._moved(start, at)) for at in start.roots}
        cycles = self._cycles(start)
        yield from self._restricted(start)
        while streams:
            [output] = self._random.choices(list(streams), [cycles[name] + 1 for name in streams])
            if found := next(streams[output], None):
                yield found
            else:
                del streams[output]

    def other_loops(self, start: Decisions, output: str) -> Iterator[Decisions]:
        fusion = self.space(start).fusion(start, output)
        return _in_turns(self._retiled(start, fusion), self._relooped(start, fusion))

    def crossed(self, start: Decisions, other: Decisions) -> Iterator[Decisions]:
        """Yields `start` with the loops that `other` has for one of the groups that they share."""
        space, mine = self.space(start), dict(start.groups)
        for output, loops in other.groups if other.setting == start.setting else ():
            if mine.get(output, loops) != loops and space.fusion(start, output) == space.fusion(other, output):
                yield with_loops(start, {output: loops})
                if loops.inner_loops[:1] == mine[output].inner_loops[:1]:  # Then either's tiles suit either's loops.
                    yield with_loops(start, {output: GroupDecision(loops.tilings, mine[output].inner_loops)})
                    yield with_loops(start, {output: GroupDecision(mine[output].tilings, loops.inner_loops)})

    def _retiled(self, start: Decisions, fusion: Fusion) -> Iterator[Decisions]:
        old = dict(start.groups)[fusion.output]
        stages, room = self._tilings(start.setting, fusion, old.inner_loops), self._room(start, fusion.output)
        for spread in _TILE_NOISES * _TILE_DRAWS if stages else ():
            [number] = self._random.choices(range(len(stages)), [float(each.cycles.min()) + 1 for each in stages])
            tilings = (*old.tilings[:number], self._drawn(stages[number], room, spread), *old.tilings[number + 1 :])
            yield with_loops(start, {fusion.output: GroupDecision(tilings, old.inner_loops)})

    def _relooped(self, start: Decisions, fusion: Fusion) -> Iterator[Decisions]:
        space, old = self.space(start), dict(start.groups)[fusion.output]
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
        for at, way in (item for single in singles for item in single.items()):
            by_change.setdefault(_change(now[at], way), {})[at] = way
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
        space = self.space(start)
        names = [near, *space.reached(start, near)]
        moves = [(rule, site) for rule in _RULES for site in rule.sites(space, names)]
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
        space, loops = self.space(start), self.space(start).backend_of(fusion).inner_loops(fusion)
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
                changed = replace(restrictions, **{name: not value})  # type: ignore[arg-type]
                yield replace(start, setting=replace(start.setting, restrictions=changed))

    def _best_loops(self, start: Decisions, fusion: Fusion, loops: Loops, near: str) -> GroupDecision | None:
        room = self._room(start, fusion.output if fusion.output in start.roots else near)
        stages = self._tilings(start.setting, fusion, loops)
        return GroupDecision(tuple(self._drawn(stage, room, 0.0) for stage in stages), loops) if stages else None

    def _drawn(self, stage: Options, room: float, spread: float) -> Any:
        prices = stage.cycles * self._noise.lognormal(0, spread, len(stage.cycles))
        fits = stage.scratch <= max(room, stage.scratch[stage.cycles < np.inf].min())
        return stage.tiling(int(np.argmin(np.where(fits, prices, np.inf))))

    def _room(self, start: Decisions, output: str) -> float:
        return self.room - self._held(replace(start, groups=()))[output]

    def _held_bytes(self, placed: Decisions) -> Mapping[str, float]:
        with contextlib.suppress(PipelineError):
            return Grouping(self.space(placed), placed, 0.0).held
        return dict.fromkeys(placed.roots, math.inf)

    def _all_tilings(self, setting: Setting, fusion: Fusion, loops: Loops) -> Sequence[Options]:
        space = self.move.searched_space(setting)
        backend, stages = space.backend_of(fusion), space.options(fusion)
        if stages and isinstance(backend, CpuBackend) and loops and loops != backend.inner_loops(fusion):
            with np.errstate(all="ignore"):
                stages = backend.options(fusion, GroupDecision((None,) * len(stages), loops))  # type: ignore[arg-type]
        return stages if stages and all(np.isfinite(stage.cycles).any() for stage in stages) else ()

    def _price(self, space: Space, fusion: Fusion, loops: GroupDecision) -> tuple[float, float]:
        """Returns the cycles and the scratch of a group, which are infinite if it cannot have these loops."""
        key = space.setting, fusion, loops
        if key not in self._prices:
            self._prices[key] = (0.0, 0.0) if space.graph.funcs[fusion.output].extern else (math.inf, math.inf)
            # NumPy raises ValueError where a tiling slides and the inner loops leave nothing that can.
            with contextlib.suppress(TooLarge, ValueError), np.errstate(all="ignore"):
                if self._prices[key][0] and (stages := space.backend_of(fusion).options(fusion, loops)):
                    cycles = sum(float(stage.cycles.min()) for stage in stages) * space.facts.slices
                    self._prices[key] = cycles, max(float(stage.scratch.min()) for stage in stages)
        return self._prices[key]

    def _cycles(self, decisions: Decisions) -> dict[str, float]:
        """Returns the time of each group, by the cost model and the profile."""
        space = self.space(decisions)
        return {
            output: self._scales.get(output, 1.0) * self._price(space, space.fusion(decisions, output), loops)[0]
            for output, loops in decisions.groups
        }

    def _described(self, decisions: Decisions) -> tuple[float, Traits]:
        cycles = self._cycles(decisions)
        total = sum(cycles.values())
        if not math.isfinite(total):
            return total, {}
        shares = {output: each / (total or 1) for output, each in cycles.items()}
        traits = traits_of(self.space(decisions), decisions, shares, self.share) | {"bare": 1.0 * self.is_bare}
        return total, {(self.is_bare, trait): size for trait, size in traits.items()}

    def _candidate(self, decisions: Decisions) -> Candidate:
        space = self.space(decisions)
        return space.start.extended(directives(space, decisions).directives)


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
