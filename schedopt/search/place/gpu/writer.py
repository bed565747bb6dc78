"""Writes the directives of one group on a GPU."""

from collections.abc import Mapping, Sequence

from schedopt.language.directives import Directive, stage_label
from schedopt.language.names import Labels, made_label
from schedopt.search.place.context import Context
from schedopt.search.place.gpu.loops import Launch, kernel_loops, partial_results, shared_loops
from schedopt.search.place.gpu.threads import ThreadAnalysis
from schedopt.search.place.style import Fusion, Written

KEPT, SHARED = "so it keeps it", "share it"  # how the reason for a member ends


class GpuWriter:
    def __init__(self, context: Context, analysis: ThreadAnalysis, labels: Labels) -> None:
        self._context, self._analysis, self._labels = context, analysis, labels

    def group(self, fusion: Fusion, launches: Sequence[Launch], labels: Mapping[str, str]) -> Written:
        host, written = self._context.graph.funcs[fusion.host], Written([], {})
        for number, launch in enumerate(launches):
            if launch.lanes:
                partial = self._labels.unused(made_label(labels[host.name], "rfactor") + f"_{number}" * (number > 1))
                written.directives.extend(partial_results(host, number, (labels[host.name], partial), launch))
                written.reasons[partial] = f"{launch.lanes} threads each reduce a share of {labels[host.name]}"
            else:
                self._kernel(fusion, number, launch, labels, written)
        for name in fusion.members:
            if labels[name] not in written.reasons:  # its every use is folded away
                written.directives.append(Directive(labels[name], "compute_root"))
        return written

    def _kernel(self, fusion: Fusion, number: int, launch: Launch, labels: Mapping[str, str], out: Written) -> None:
        funcs, host = self._context.graph.funcs, (fusion.host, number)
        levels = {host: kernel_loops(funcs[fusion.host], number, labels[fusion.host], launch)}
        out.directives.extend(levels[host].directives)
        middle = self._analysis.tile(host, launch.axes, launch.tile)
        members = self._analysis.members(fusion, number, launch.axes, middle)[0]
        for name, member in members.items():
            func, label = funcs[name], labels[name]
            owner, stage = member.owner or host
            level = levels[owner, stage].point if member.owner else levels[host].block
            out.directives.append(Directive(label, "compute_at", (stage_label(labels[owner], stage), level)))
            if member.owner:
                out.directives.extend(Directive(label, "unscheduled", (), at) for at in range(1, len(func.stages)))
                out.reasons[label] = f"each thread of {labels[owner]} reads only what it computes, {KEPT}"
                continue
            for at, axes in enumerate(member.axes):
                levels[name, at] = shared_loops(func, at, label, axes, (*launch.threads, 1))
                out.directives.extend(levels[name, at].directives)
            out.reasons[label] = f"the threads of each {launch} of {labels[fusion.host]} {SHARED}"
