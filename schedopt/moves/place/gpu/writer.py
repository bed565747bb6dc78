"""Writes the directives of one group on a GPU."""

import math
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from schedopt.analysis.facts import PipelineFacts
from schedopt.moves.place.backend import Fusion, Written
from schedopt.moves.place.gpu.threads import StageName, ThreadAnalysis
from schedopt.schedule.directives import Directive, stage_label
from schedopt.schedule.gpu_loops import Launch, kernel_loops, partial_results, shared_loops
from schedopt.schedule.names import MadeLabels

KEPT, SHARED = "so it keeps it", "share it"  # The reason for each member ends with one of these.
_DEEPEST_GRID = 65_535 // 4  # A grid allows 65,535 blocks along y and z. This leaves room for larger sizes.


class GpuWriter:
    def __init__(self, facts: PipelineFacts, analysis: ThreadAnalysis) -> None:
        self._facts, self._analysis = facts, analysis

    def group(self, fusion: Fusion, launches: Sequence[Launch], labels: Mapping[str, str], made: MadeLabels) -> Written:
        """Returns the directives of a group, given a launch for each stage of its output."""
        func, label, written = self._facts.graph.funcs[fusion.output], labels[fusion.output], Written()
        for number, launch in enumerate(launches):
            if launch.lanes:
                partial = made.named(Directive(label, "rfactor", stage=number)).result
                written.directives += partial_results(func, number, (label, partial), launch)
                written.reasons[partial] = f"{launch.lanes} threads each reduce a share of {label}"
            else:
                self._kernel(fusion, (func.name, number), launch, labels, written)
        for name in fusion.members:
            if labels[name] not in written.reasons:  # Its every use is folded away.
                written.directives.append(Directive(labels[name], "compute_root"))
        return written

    def _kernel(
        self, fusion: Fusion, kernel: StageName, launch: Launch, labels: Mapping[str, str], out: Written
    ) -> None:
        funcs, (output, number) = self._facts.graph.funcs, kernel
        launch = replace(launch, flat_grid=self._is_too_deep(kernel, launch))
        levels = {kernel: kernel_loops(funcs[output], number, labels[output], launch)}
        out.directives += levels[kernel].directives
        middle = self._analysis.tile(kernel, launch.axes, launch.tile)
        for name, member in self._analysis.members(fusion, number, launch.axes, middle)[0].items():
            func, label = funcs[name], labels[name]
            owner, stage = member.owner or kernel
            level = levels[owner, stage].point if member.owner else levels[kernel].block
            out.directives.append(Directive(label, "compute_at", (stage_label(labels[owner], stage), level)))
            if member.owner:
                unmarked = [at for at, each in enumerate(func.stages) if at and not each.touched]
                out.directives += [Directive(label, "unscheduled", (), at) for at in unmarked]
                out.reasons[label] = f"each thread of {labels[owner]} reads only what it computes, {KEPT}"
                continue
            for at, axes in enumerate(member.axes):
                levels[name, at] = shared_loops(func, at, label, axes, (*launch.threads, 1))
                out.directives += levels[name, at].directives
            out.reasons[label] = f"the threads of each {launch} of {labels[output]} {SHARED}"

    def _is_too_deep(self, kernel: StageName, launch: Launch) -> bool:
        """Returns whether the grid would come near the limit on blocks along y or z."""
        extents, func = self._facts.extents(*kernel), self._facts.graph.funcs[kernel[0]]
        blocks = [extents[var] / size for var, size in zip(launch.axes.threads, launch.tile, strict=True)]
        spread = (*launch.axes.threads, *launch.axes.unrolled)
        rest = math.prod(extents[var] for var in func.pure_vars(func.stages[kernel[1]]) if var not in spread)
        return bool(blocks) and max([rest, *blocks[1:]]) > _DEEPEST_GRID
