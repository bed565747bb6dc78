"""The search's own figures for any Decisions, kept for each group so that a neighbour costs one group's work."""

import contextlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from schedopt.analysis.bodies import TooLarge
from schedopt.cost.stage import InnerLoops
from schedopt.errors import PipelineError
from schedopt.moves.place.backend import Fusion, Options
from schedopt.moves.place.cpu.backend import CpuBackend
from schedopt.moves.place.decisions import Decisions, GroupDecision, Setting
from schedopt.moves.place.grouping import Grouping
from schedopt.moves.place.space import Space
from schedopt.tuning.competing import OpenMove

Loops = tuple[tuple[InnerLoops, ...], ...]


class Prices:
    """`room` is the bytes that a schedule may take."""

    def __init__(self, move: OpenMove, room: float) -> None:
        self.move, self.room = move, room
        self._prices: dict[tuple[Setting, Fusion, GroupDecision], tuple[float, float]] = {}
        self.tilings, self._held = cache(self._all_tilings), cache(self._held_bytes)

    def space(self, decisions: Decisions) -> Space:
        return self.move.searched_space(decisions.setting)

    def price(self, space: Space, fusion: Fusion, loops: GroupDecision) -> tuple[float, float]:
        """Returns the cycles and the scratch of a group, which are infinite if it cannot have these loops."""
        key = space.setting, fusion, loops
        if key not in self._prices:
            found = _ways_of(space, fusion, loops)
            cycles, scratch = sum(each[0] for each in found), max((each[1] for each in found), default=0)
            self._prices[key] = (cycles * space.facts.slices, scratch) if found else (math.inf, math.inf)
        return self._prices[key]

    def may_fit(self, decisions: Decisions) -> bool:
        """Goes by the search's own figures. The lowered code has the last word."""
        return self.peak(decisions) <= self.room

    def peak(self, decisions: Decisions) -> float:
        space, held = self.space(decisions), self._held(replace(decisions, groups=()))
        return max(
            held[output] + self.price(space, space.fusion(decisions, output), loops)[1]
            for output, loops in decisions.groups
        )

    def room_for(self, start: Decisions, output: str) -> float:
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


def _ways_of(space: Space, fusion: Fusion, loops: GroupDecision) -> list[tuple[float, float]]:
    """Returns the cycles and scratch of each stage of a group, or nothing if it cannot have these loops."""
    backend = space.backend_of(fusion)
    if isinstance(backend, CpuBackend) and not space.graph.funcs[fusion.output].extern:
        # NumPy raises ValueError where a tiling slides and the inner loops leave nothing that can.
        with contextlib.suppress(TooLarge, ValueError), np.errstate(all="ignore"):
            return [(float(each.cycles[0]), float(each.scratch[0])) for each in backend.options(fusion, loops) or ()]
        return []
    found = []  # The other backends have few tilings, and can write only those.
    for stage, tiling in zip(space.options(fusion) or (), loops.tilings, strict=False):
        if (at := next((at for at in range(len(stage.cycles)) if stage.tiling(at) == tiling), None)) is None:
            return []
        found.append((float(stage.cycles[at]), float(stage.scratch[at])))
    return found
