"""Writes the directives of a tiled group on a CPU."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from schedopt.language.directives import Directive
from schedopt.language.names import arg_label
from schedopt.model.graph import Func
from schedopt.search.place.context import Context
from schedopt.search.place.kernels import Kernel, Kernels
from schedopt.search.place.style import Fusion, Written

GUARD = "GuardWithIf"  # the one tail that is right at every size and never reads more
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


class StageLoops:
    """The loops of one stage, by their labels, and the directives that have made them."""

    def __init__(self, func: Func, number: int, label: str) -> None:
        self._func, self._number, self._label = func, number, label
        stage = func.stages[number]
        self.rvars = [rvar.var for rvar in stage.rvars]
        self.pure = func.pure_vars(stage)
        self.names = {var: f"r[{index}]" for index, var in enumerate(self.rvars)}
        self.names |= {var: arg_label(func, var) for var in self.pure}
        self.directives: list[Directive] = []
        self.is_update = number > 0

    def add(self, name: str, *args: str | int) -> None:
        self.directives.append(Directive(self._label, name, args, self._number))

    def fresh(self, var: str, role: str) -> str:
        """A label for a loop made from `var`; `role` alone if `var` is empty."""
        stem = (
            var if re.fullmatch(r"[A-Za-z]\w*", self.names.get(var, "")) else re.sub(r"\W", "", self.names.get(var, ""))
        )
        name = f"{stem}_{role}" if var else role
        while name in self._func.args:
            name += "_"
        return name

    def split(self, var: str, outer: str, inner: str, factor: int, tail: str = GUARD) -> tuple[str, str]:
        outer, inner = (f"r.{name}" if var in self.rvars else name for name in (outer, inner))
        self.add("split", self.names[var], outer, inner, factor, tail)
        return outer, inner


class LoopWriter:
    def __init__(self, context: Context, kernels: Kernels, rounding_up: bool) -> None:
        self._context, self._kernels, self._rounding_up = context, kernels, rounding_up

    def group(self, fusion: Fusion, tilings: Sequence[Tiling], labels: Mapping[str, str]) -> Written:
        host, funcs = self._context.graph.funcs[fusion.host], fusion.funcs
        directives = [Directive(labels[host.name], "compute_root"), *self._storage(host, labels[host.name])]
        reasons: dict[str, str] = {}
        level = row_loop = ""
        for number, (kernel, tiling) in enumerate(
            zip(self._kernels.of(host.name, funcs[host.name]), tilings, strict=True)
        ):
            loops = StageLoops(host, number, labels[host.name])
            tile_loop = self._tiled(loops, kernel, tiling, self._context.extents(host.name, number))
            directives += loops.directives
            if tiling.members:
                level, row_loop = level or tile_loop, loops.names.get(tiling.row or "", "")
                reasons |= {labels[name]: _reason(name, labels[host.name], tiling) for name in tiling.members}
        for name in fusion.members:
            if labels[name] not in reasons:  # its every use is folded away
                directives.append(Directive(labels[name], "compute_root"))
            elif name in tilings[0].windows:
                directives.append(Directive(labels[name], "store_at", (labels[host.name], level)))
                directives.append(Directive(labels[name], "compute_at", (labels[host.name], row_loop)))
            else:
                directives.append(Directive(labels[name], "compute_at", (labels[host.name], level)))
            directives += self.member(name, funcs[name], labels[name])
        return Written(directives, reasons)

    def member(self, name: str, inlined: frozenset[str], label: str, parallel: bool = False) -> list[Directive]:
        func = self._context.graph.funcs[name]
        directives = self._storage(func, label)
        for number, kernel in enumerate(self._kernels.of(name, inlined)):
            loops = StageLoops(func, number, label)
            along = [kernel.vector] if kernel.vector and not kernel.folds else []
            rounds = self._rounding_up and along and self._context.may_overrun(kernel.body, along)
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

    def _tiled(self, loops: StageLoops, kernel: Kernel, tiling: Tiling, extents: Mapping[str, int]) -> str:
        """Returns the innermost loop over tiles, which has the same name in every stage."""
        sizes = dict(tiling.sizes)
        if tiling.members and not sizes:
            last = [var for var in (*loops.rvars, *loops.pure) if var not in kernel.unrolled] or list(loops.names)
            sizes[last[-1]] = -(-extents[last[-1]] // kernel.lanes) * kernel.lanes
        split = sorted(sizes, key=lambda var: (var not in loops.rvars, var != kernel.vector, var != tiling.row))
        shared: list[str] = []  # outermost first
        for var in reversed(split) if tiling.parallel else ():
            tasks = math.prod(-(-extents[other] // sizes[other]) for other in shared)
            if var in loops.pure and tasks < _TASKS_PER_THREAD * self._context.case.threads:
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
    def _inner(loops: StageLoops, kernel: Kernel, tail: str, outermost: str | None) -> list[str]:
        """Splits off the vector, and returns the loops of one tile, innermost first."""
        lanes = []
        if kernel.vector:
            loops.names[kernel.vector], lane = loops.split(
                kernel.vector, loops.fresh(kernel.vector, "vector"), loops.fresh("", "lane"), kernel.lanes, tail
            )
            lanes.append(lane)
        unrolled = [var for var in loops.pure if var in kernel.unrolled]
        vector = [kernel.vector] if kernel.vector and not kernel.folds else []
        rest = sorted((var for var in loops.pure if var not in (*unrolled, *vector)), key=lambda var: var == outermost)
        middle = [*loops.rvars, *vector] if kernel.reduces_inside else [*vector, *loops.rvars]
        return [*lanes, *(loops.names[var] for var in (*unrolled, *middle, *rest))]

    @staticmethod
    def _finish(loops: StageLoops, kernel: Kernel, inner: Sequence[str], outer: Sequence[str] = ()) -> None:
        if len(inner) + len(outer) > 1:
            loops.add("reorder", *inner, *outer)
        if kernel.folds:
            loops.add("atomic")
        if kernel.vector:
            loops.add("vectorize", inner[0])
        for var in kernel.unrolled:
            loops.add("unroll", loops.names[var])
        # Partitioning copies all that a loop holds, and pays only in the loop over vectors.
        first = kernel.vector or next(iter(loops.names), None)
        free = [first, *kernel.unrolled, *loops.pure[: kernel.folds]]
        if rows := [loops.names[var] for var in loops.names if var not in free]:
            loops.add("never_partition", *rows)
        if not loops.directives and loops.is_update:
            loops.add("unscheduled")


def _reason(name: str, host: str, tiling: Tiling) -> str:
    if name in tiling.windows:
        rows = tiling.windows[name][1]
        return f"a window of {rows} row{'s' * (rows > 1)} slides down each {tiling} of {host}"
    return f"computed for each {tiling} of {host}, which costs less than storing it whole"
