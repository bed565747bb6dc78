"""The backend for loops that an author wrote. They stay, and serial strips are put around them.

parallel y:                        for strip:
    f[y] = ...                         parallel y in the strip and its halo:
parallel y:               =>               f[y] = ...
    out[y] = f[y] + f[y + 1]           parallel y in the strip:
                                           out[y] = f[y] + f[y + 1]
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from schedopt.analysis.facts import PipelineFacts
from schedopt.cost.tile import centred
from schedopt.ir.graph import INLINE, OUTERMOST, Func, Loop, Stage
from schedopt.moves.place.backend import Fusion, Options, Written
from schedopt.moves.place.cpu.backend import CpuBackend
from schedopt.moves.place.cpu.writer import GroupWriter
from schedopt.problem.roles import Role
from schedopt.schedule.directives import Directive
from schedopt.schedule.names import MadeLabels, loop_label
from schedopt.schedule.stage_loops import GUARD

_STEPS = (1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024)


class Strips(NamedTuple):
    loop: Loop  # the author's outermost loop over the rows
    steps: int  # of that loop, in one strip
    rows: int
    members: frozenset[str]


class StripBackend:
    def __init__(
        self, facts: PipelineFacts, cpu: CpuBackend, roles: Mapping[str, Role], inner_bytes: Mapping[str, int]
    ) -> None:
        """`inner_bytes` is what each Func already allocates inside its own loops."""
        self._facts, self._cpu, self._costs, self._roles, self._inner_bytes = facts, cpu, cpu.costs, roles, inner_bytes

    def options(self, fusion: Fusion) -> Sequence[Options] | None:
        if fusion.group_output in fusion.wrapped:
            return None
        func = self._facts.graph.funcs[fusion.group_output]
        stages = [self._stage_options(fusion, number) for number in range(len(func.stages))]
        return None if None in stages else [stage for stage in stages if stage]

    def _stage_options(self, fusion: Fusion, number: int) -> Options | None:
        facts, graph = self._facts, self._facts.graph
        func, whole = graph.funcs[fusion.group_output], facts.regions.whole[fusion.group_output].loops[number]
        attached = [name for name in fusion.members if self._roles[name].attached]
        group = self._cpu.chooser.of(fusion)
        tile = self._costs.tile(group, number, whole, attached)
        moved = frozenset(tile.computed).difference(attached)
        inner = max(self._inner_bytes.get(name, 0) for name in (func.name, *moved))
        fixed = self._costs.fresh_buffer(facts.buffer_bytes[func.name]) * (
            number == 0 and func.name not in graph.outputs
        )
        speedup = facts.case.threads if _is_parallel(func) else 1
        if not moved:
            return Options(np.array([(tile.cycles + fixed) / speedup], float), np.array([inner], float), lambda _: None)
        extents = facts.extents(func.name, number)
        found = _row_loop(func, number, extents)
        if found is None or any(graph.funcs[name].store.func or graph.funcs[name].hoist != INLINE for name in moved):
            return None
        row, loop, rows_per_step = found
        on_gpu = any(each.kind.startswith("gpu") for each in func.stages[number].loops)
        if on_gpu and not all(self._roles[name].authored for name in moved):
            return None  # the loops that we would write for them are a CPU's
        steps = [count for count in _STEPS if count == 1 or count * rows_per_step < extents[row]]
        rows = np.minimum(np.array(steps, float) * rows_per_step, extents[row])
        tile = self._costs.tile(group, number, centred(whole, {row: rows}), attached)
        launches = sum(
            _is_parallel(graph.funcs[name]) or not self._roles[name].authored for name in (func.name, *moved)
        )
        busy = np.minimum(speedup, steps)
        each = (
            tile.cycles + self._costs.scratch(tile.stored.values(), tile.live / busy)
        ) / busy + launches * self._costs.weights.launch
        return Options(
            each * extents[row] / rows + fixed / speedup,
            tile.live + inner + 0 * rows,
            lambda index: Strips(loop, steps[index], int(rows[index]), moved),
        )

    def write(self, fusion: Fusion, tilings: Sequence[object], labels: Mapping[str, str], made: MadeLabels) -> Written:
        graph, func = self._facts.graph, self._facts.graph.funcs[fusion.group_output]
        label = labels[func.name]
        directives = [Directive(label, "compute_root")] * (graph.compute_level(func.name) == INLINE)
        taken = {loop.name for stage in func.stages for loop in stage.loops}
        strip = next(name for n in range(len(taken) + 1) if (name := "strip" + "_" * n) not in taken)
        level = strip
        writer = GroupWriter(self._facts, self._cpu.chooser, self._costs, fusion, labels, made)
        written, labels = writer.written, writer.stored_as
        written.directives += directives
        for number, strips in enumerate(tilings):
            if isinstance(strips, Strips):
                level = f"r.{strip}" if strips.loop.is_rvar else strip
                written.directives += _split(func, number, label, strips, level)
                reason = f"computed for each strip of {strips.rows} rows of {label}, and no longer stored whole"
                written.reasons |= dict.fromkeys(map(labels.__getitem__, strips.members), reason)
        for name in fusion.members:
            if labels[name] in written.reasons:
                verbs = ["compute_at", *["store_at"] * (graph.funcs[name].store != INLINE)]
                written.directives += [Directive(labels[name], verb, (label, level)) for verb in verbs]
                if not self._roles[name].authored:
                    writer.member(name, None, _is_parallel(func))
        return written


def _is_parallel(func: Func) -> bool:
    return any(loop.kind == "parallel" for stage in func.stages for loop in stage.loops)


def _split(func: Func, number: int, label: str, strips: Strips, strip: str) -> list[Directive]:
    loops = func.stages[number].loops
    outside = [loop_label(func, number, loop) for loop in loops[loops.index(strips.loop) + 1 : -1]]
    rows = loop_label(func, number, strips.loop)  # it keeps its name, since other Funcs may be computed at it
    calls: list[tuple[str, tuple[str | int, ...]]] = [
        ("split", (rows, strip, rows, strips.steps, GUARD)),
        # Both halves of a loop over blocks are on the device, and only gpu_blocks can say otherwise.
        *([("gpu_blocks", (strip, "Host"))] if strips.loop.kind == "gpu_block" else []),
        ("serial", (strip,)),
        *([("reorder", (*outside, strip))] if outside else []),
        ("never_partition", (strip,)),
    ]
    return [Directive(label, name, args, number) for name, args in calls]


def _row_loop(func: Func, number: int, extents: Mapping[str, int]) -> tuple[str, Loop, int] | None:
    """The outermost long dimension, the loop that its splits have led to, and the rows in one step of that loop."""
    stage = func.stages[number]
    if stage.specializations or stage.fused_with != INLINE:
        return None
    candidates = [*(rvar.var for rvar in stage.rvars[-1:]), *func.pure_vars(stage)]
    long = [var for var in candidates if extents[var] >= 16] or candidates
    for var in reversed(long):
        name, rows = _outermost_part(stage, var)
        index = next((index for index, loop in enumerate(stage.loops) if loop.var == name), None)
        if index is None or rows is None or stage.loops[index].kind not in ("serial", "parallel", "gpu_block"):
            continue
        # RVars cannot change their order.
        if not (stage.loops[index].is_rvar and any(loop.is_rvar for loop in stage.loops[index + 1 : -1])):
            return var, stage.loops[index], math.ceil(rows)
    return None


def _outermost_part(stage: Stage, var: str) -> tuple[str, float | None]:
    rows: float | None = 1
    for split in stage.splits:
        if split.kind == "fuse" and var in (split.outer, split.inner):
            # Tiles fused into one loop run row by row, so a run of them is a strip of whole rows of tiles.
            var, rows = (split.old, rows) if var == split.outer else (OUTERMOST, None)
        elif split.kind != "fuse" and var == split.old:
            factor = (
                1
                if split.kind == "rename"
                else split.factor.value
                if split.factor and split.factor.op == "const"
                else None
            )
            var, rows = split.outer, rows * factor if rows and factor else None
    return var, rows
