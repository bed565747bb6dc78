"""The backend for loops that an author wrote. They stay, and serial strips are put around them.

parallel y:                        for strip:
    f[y] = ...                         parallel y in the strip and its halo:
parallel y:               =>               f[y] = ...
    out[y] = f[y] + f[y + 1]           parallel y in the strip:
                                           out[y] = f[y] + f[y + 1]
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from schedopt.analysis.facts import PipelineFacts
from schedopt.analysis.intervals import End
from schedopt.cost.stage import InnerLoops
from schedopt.cost.tile import GroupLoops, Tile, centred
from schedopt.ir.graph import INLINE, OUTERMOST, Func, Loop, Stage
from schedopt.moves.place.backend import Fusion, Options, Written
from schedopt.moves.place.cpu.backend import CpuBackend
from schedopt.moves.place.cpu.writer import GroupWriter
from schedopt.moves.place.decisions import GroupDecision, Tiling
from schedopt.problem.roles import Role
from schedopt.schedule.directives import Directive
from schedopt.schedule.names import MadeLabels, loop_label
from schedopt.schedule.stage_loops import GUARD

_STEPS = (1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024)


class StripBackend:
    def __init__(
        self, facts: PipelineFacts, cpu: CpuBackend, roles: Mapping[str, Role], inner_bytes: Mapping[str, int]
    ) -> None:
        """`inner_bytes` is what each Func already allocates inside its own loops."""
        self._facts, self._cpu, self._costs, self._roles, self._inner_bytes = facts, cpu, cpu.costs, roles, inner_bytes

    def options(self, fusion: Fusion, decided: GroupDecision | None = None) -> Sequence[Options] | None:
        if fusion.output in fusion.wrapped:
            return None
        group = self._cpu.chooser.of(fusion, decided)
        tilings = decided.tilings if decided else [None] * len(group.stages[fusion.output])
        stages = [self._stage_options(group, number, tiling) for number, tiling in enumerate(tilings)]
        return None if None in stages else [stage for stage in stages if stage]

    def inner_loops(self, fusion: Fusion) -> tuple[tuple[InnerLoops, ...], ...]:
        return self._cpu.inner_loops(fusion)

    def _tile(self, group: GroupLoops, number: int, rows: Mapping[str, End]) -> tuple[Tile, list[str]]:
        """Returns one strip of a stage, and the members that move into the strips."""
        output, *members = group.stages
        attached = [name for name in members if self._roles[name].attached]
        tile = self._costs.tile(group, number, centred(self._facts.regions.whole[output].loops[number], rows), attached)
        return tile, [name for name in tile.computed if name not in attached]

    def _stage_options(self, group: GroupLoops, number: int, decided: object) -> Options | None:
        facts, graph, costs = self._facts, self._facts.graph, self._costs
        func, (tile, moved) = graph.funcs[next(iter(group.stages))], self._tile(group, number, {})
        inner = max(self._inner_bytes.get(name, 0) for name in (func.name, *moved))
        fixed = 0 if number else costs.whole_buffer(func.name)
        speedup = facts.case.threads if _is_parallel(func) else 1
        if not moved:
            return Options(np.atleast_1d(tile.cycles / speedup + fixed), np.array([inner], float), lambda _: Tiling())
        extents = facts.extents(func.name, number)
        found = _row_loop(func, number, extents)
        if found is None or any(graph.funcs[name].store.func or graph.funcs[name].hoist != INLINE for name in moved):
            return None
        row, _, rows_per_step = found
        on_gpu = any(each.kind.startswith("gpu") for each in func.stages[number].loops)
        if on_gpu and not all(self._roles[name].authored for name in moved):
            return None  # the loops that we would write for them are a CPU's
        steps = [count for count in _STEPS if count == 1 or count * rows_per_step < extents[row]]
        if isinstance(decided, Tiling):
            steps = [-(-dict(decided.sizes).get(row, extents[row]) // rows_per_step)]
        rows = np.minimum(np.array(steps, float) * rows_per_step, extents[row])
        tile, busy = self._tile(group, number, {row: rows})[0], np.minimum(speedup, steps)
        launches = sum(
            _is_parallel(graph.funcs[name]) or not self._roles[name].authored for name in (func.name, *moved)
        )
        memory = costs.scratch(tile, tile.live / busy) + costs.page_faults(tile, tile.stored.values(), tile.live)
        each = (tile.cycles + memory) / busy + launches * costs.weights.launch
        return Options(
            each * extents[row] / rows + fixed,
            tile.live + inner + 0 * rows,
            lambda at: Tiling(((row, steps[at] * rows_per_step),), row),
        )

    def write(self, fusion: Fusion, decided: GroupDecision, labels: Mapping[str, str], made: MadeLabels) -> Written:
        graph, func, label = self._facts.graph, self._facts.graph.funcs[fusion.output], labels[fusion.output]
        taken = {loop.name for stage in func.stages for loop in stage.loops}
        strip = next(name for n in range(len(taken) + 1) if (name := "strip" + "_" * n) not in taken)
        level = strip
        writer = GroupWriter(self._facts, self._cpu.chooser, self._costs, fusion, decided, labels, made)
        written, labels = writer.written, writer.stored_as
        if graph.compute_level(func.name) == INLINE:
            written.directives.append(Directive(label, "compute_root"))
        for number, tiling in enumerate(decided.tilings):
            extents = self._facts.extents(func.name, number)
            if isinstance(tiling, Tiling) and tiling.sizes and (found := _row_loop(func, number, extents)):
                (row, loop, rows_per_step), rows = found, tiling.sizes[0][1]
                level = f"r.{strip}" if loop.is_rvar else strip
                written.directives += _split(func, number, label, loop, rows // rows_per_step, level)
                reason = (
                    f"computed for each strip of {min(rows, extents[row])} rows of {label}, and no longer stored whole"
                )
                written.reasons |= {labels[name]: reason for name in self._tile(writer.loops, number, {})[1]}
        for name in fusion.members:
            if labels[name] in written.reasons:
                verbs = ["compute_at"] if graph.funcs[name].store == INLINE else ["compute_at", "store_at"]
                written.directives += [Directive(labels[name], verb, (label, level)) for verb in verbs]
                if not self._roles[name].authored:
                    writer.stage_writer().member(name, None, _is_parallel(func))
        return written


def _is_parallel(func: Func) -> bool:
    return any(loop.kind == "parallel" for stage in func.stages for loop in stage.loops)


def _split(func: Func, number: int, label: str, row_loop: Loop, steps: int, strip: str) -> list[Directive]:
    loops = func.stages[number].loops
    outside = [loop_label(func, number, loop) for loop in loops[loops.index(row_loop) + 1 : -1]]
    rows = loop_label(func, number, row_loop)  # it keeps its name, since other Funcs may be computed at it
    calls: list[tuple[str, tuple[str | int, ...]]] = [
        ("split", (rows, strip, rows, steps, GUARD)),
        # Both halves of a loop over blocks are on the device, and only gpu_blocks can say otherwise.
        *([("gpu_blocks", (strip, "Host"))] if row_loop.kind == "gpu_block" else []),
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
