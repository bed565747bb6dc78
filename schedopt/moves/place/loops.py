"""Writes the directives of a tiled group on a CPU."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from schedopt.ir.graph import Func
from schedopt.moves.place.backend import Fusion, Written
from schedopt.moves.place.facts import PipelineFacts
from schedopt.moves.place.inner_loops import InnerLoopChooser, InnerLoops
from schedopt.schedule.directives import Directive
from schedopt.schedule.names import arg_label
from schedopt.schedule.stage_loops import GUARD, StageLoops

_TASKS_PER_THREAD = 8


@dataclass(frozen=True)
class Tiling:
    sizes: Mapping[str, int]  # of the Vars that are split into tiles
    row: str | None
    parallel: bool
    windows: Mapping[str, tuple[int, int]]  # of the members, if they slide: the dimension, and the rows held
    members: frozenset[str]  # those that this stage reads

    def __str__(self) -> str:
        sizes = [size for size in self.sizes.values() if size > 1]
        if self.row and self.row in self.sizes and len(sizes) < 2:
            return f"strip of {self.sizes[self.row]} rows"
        return f"tile of {'x'.join(map(str, sizes))}" if sizes else "slice"


class LoopWriter:
    def __init__(self, facts: PipelineFacts, kernels: InnerLoopChooser, rounding_up: bool) -> None:
        self._facts, self._kernels, self._rounding_up = facts, kernels, rounding_up

    def group(self, fusion: Fusion, tilings: Sequence[Tiling], labels: Mapping[str, str]) -> Written:
        group_output, funcs = self._facts.graph.funcs[fusion.group_output], fusion.funcs
        directives = [
            Directive(labels[group_output.name], "compute_root"),
            *self._storage(group_output, labels[group_output.name]),
        ]
        reasons: dict[str, str] = {}
        level = row_loop = ""
        for number, (kernel, tiling) in enumerate(
            zip(self._kernels.of(group_output.name, funcs[group_output.name]), tilings, strict=True)
        ):
            loops = StageLoops(group_output, number, labels[group_output.name])
            tile_loop = self._tiled(loops, kernel, tiling, self._facts.extents(group_output.name, number))
            directives += loops.directives
            if tiling.members:
                level, row_loop = level or tile_loop, loops.names.get(tiling.row or "", "")
                reasons |= {labels[name]: _reason(name, labels[group_output.name], tiling) for name in tiling.members}
        for name in fusion.members:
            if labels[name] not in reasons:  # its every use is folded away
                directives.append(Directive(labels[name], "compute_root"))
            elif name in tilings[0].windows:
                directives.append(Directive(labels[name], "store_at", (labels[group_output.name], level)))
                directives.append(Directive(labels[name], "compute_at", (labels[group_output.name], row_loop)))
            else:
                directives.append(Directive(labels[name], "compute_at", (labels[group_output.name], level)))
            directives += self.member(name, funcs[name], labels[name])
        return Written(directives, reasons)

    def member(self, name: str, inlined: frozenset[str], label: str, parallel: bool = False) -> list[Directive]:
        func = self._facts.graph.funcs[name]
        directives = self._storage(func, label)
        for number, kernel in enumerate(self._kernels.of(name, inlined)):
            loops = StageLoops(func, number, label)
            along = [kernel.vector] if kernel.vector and not kernel.reduces_across_lanes else []
            rounds = self._rounding_up and along and self._facts.can_round_up(kernel.body, along)
            order = self._inner(loops, kernel, "RoundUp" if rounds else GUARD, None)
            self._finish(loops, kernel, order)
            if parallel and len(order) > 2 and order[-1] in map(loops.names.get, loops.pure):
                loops.add("parallel", order[-1])
            directives += loops.directives
        return directives

    def _storage(self, func: Func, label: str) -> list[Directive]:
        if dim := self._kernels.layouts.get(func.name):
            order = [func.args[dim], *func.args[:dim], *func.args[dim + 1 :]]
            return [Directive(label, "reorder_storage", tuple(arg_label(func, var) for var in order))]
        return []

    def _tiled(self, loops: StageLoops, kernel: InnerLoops, tiling: Tiling, extents: Mapping[str, int]) -> str:
        """Returns the innermost loop over tiles, which has the same name in every stage."""
        sizes = dict(tiling.sizes)
        if tiling.members and not sizes:
            last = [var for var in (*loops.rvars, *loops.pure) if var not in kernel.unrolled] or list(loops.names)
            sizes[last[-1]] = -(-extents[last[-1]] // kernel.lanes) * kernel.lanes
        split = sorted(sizes, key=lambda var: (var not in loops.rvars, var != kernel.vector, var != tiling.row))
        shared: list[str] = []  # outermost first
        for var in reversed(split) if tiling.parallel else ():
            tasks = math.prod(-(-extents[other] // sizes[other]) for other in shared)
            if var in loops.pure and tasks < _TASKS_PER_THREAD * self._facts.case.threads:
                shared.append(var)
        fuses_all = len(shared) == len(split) > 1
        outer: list[str] = []
        for var in split:
            name = loops.fresh("", "tile") if not outer and not fuses_all else loops.fresh(var, "tile")
            tile, loops.names[var] = loops.split(var, name, loops.fresh(var, "in"), sizes[var])
            outer.append(tile)
        self._finish(loops, kernel, self._inner(loops, kernel, GUARD, tiling.row if tiling.windows else None), outer)
        for left in range(len(shared) - 1, 0, -1):
            fused = loops.fresh("", "tile" if fuses_all and left == 1 else f"tasks{left}")
            loops.add("fuse", outer[-2], outer[-1], fused)
            outer[-2:] = [fused]
        if shared:
            loops.add("parallel", outer[-1])
        if outer:
            loops.add("never_partition", *outer)
        return outer[0] if outer else ""

    @staticmethod
    def _inner(loops: StageLoops, kernel: InnerLoops, tail: str, outermost: str | None) -> list[str]:
        """Splits off the vector, and returns the loops of one tile, innermost first."""
        lanes = []
        if kernel.vector:
            loops.names[kernel.vector], lane = loops.split(
                kernel.vector, loops.fresh(kernel.vector, "vector"), loops.fresh("", "lane"), kernel.lanes, tail
            )
            lanes.append(lane)
        unrolled = [var for var in loops.pure if var in kernel.unrolled]
        vector = [kernel.vector] if kernel.vector and not kernel.reduces_across_lanes else []
        rest = sorted((var for var in loops.pure if var not in (*unrolled, *vector)), key=lambda var: var == outermost)
        middle = [*loops.rvars, *vector] if kernel.reduces_inside else [*vector, *loops.rvars]
        return [*lanes, *(loops.names[var] for var in (*unrolled, *middle, *rest))]

    @staticmethod
    def _finish(loops: StageLoops, kernel: InnerLoops, inner: Sequence[str], outer: Sequence[str] = ()) -> None:
        if len(inner) + len(outer) > 1:
            loops.add("reorder", *inner, *outer)
        if kernel.reduces_across_lanes:
            loops.add("atomic")
        if kernel.vector:
            loops.add("vectorize", inner[0])
        for var in kernel.unrolled:
            loops.add("unroll", loops.names[var])
        # Partitioning copies all that a loop holds, and pays only in the loop over vectors.
        first = kernel.vector or next(iter(loops.names), None)
        free = [first, *kernel.unrolled, *loops.pure[: kernel.reduces_across_lanes]]
        if rows := [loops.names[var] for var in loops.names if var not in free]:
            loops.add("never_partition", *rows)
        if not loops.directives and loops.is_update:
            loops.add("unscheduled")


def _reason(name: str, group_output: str, tiling: Tiling) -> str:
    if name in tiling.windows:
        rows = tiling.windows[name][1]
        return f"a window of {rows} row{'s' * (rows > 1)} slides down each {tiling} of {group_output}"
    return f"computed for each {tiling} of {group_output}, which costs less than storing it whole"
