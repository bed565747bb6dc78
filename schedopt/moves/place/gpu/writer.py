"""Writes the directives of one group on a GPU."""

from collections.abc import Mapping, Sequence

from schedopt.moves.place.backend import Fusion, Written
from schedopt.moves.place.facts import PipelineFacts
from schedopt.moves.place.gpu.threads import ThreadAnalysis
from schedopt.schedule.directives import Directive, stage_label
from schedopt.schedule.gpu_loops import Launch, kernel_loops, partial_results, shared_loops
from schedopt.schedule.names import Labels, made_label

KEPT, SHARED = "so it keeps it", "share it"  # how the reason for a member ends


class GpuWriter:
    def __init__(self, facts: PipelineFacts, analysis: ThreadAnalysis, labels: Labels) -> None:
        self._facts, self._analysis, self._labels = facts, analysis, labels

    def group(self, fusion: Fusion, launches: Sequence[Launch], labels: Mapping[str, str]) -> Written:
        group_output, written = self._facts.graph.funcs[fusion.group_output], Written([], {})
        for number, launch in enumerate(launches):
            if launch.lanes:
                partial = self._labels.unused(
                    made_label(labels[group_output.name], "rfactor") + f"_{number}" * (number > 1)
                )
                written.directives.extend(
                    partial_results(group_output, number, (labels[group_output.name], partial), launch)
                )
                written.reasons[partial] = f"{launch.lanes} threads each reduce a share of {labels[group_output.name]}"
            else:
                self._kernel(fusion, number, launch, labels, written)
        for name in fusion.members:
            if labels[name] not in written.reasons:  # its every use is folded away
                written.directives.append(Directive(labels[name], "compute_root"))
        return written

    def _kernel(self, fusion: Fusion, number: int, launch: Launch, labels: Mapping[str, str], out: Written) -> None:
        funcs, group_output = self._facts.graph.funcs, (fusion.group_output, number)
        levels = {group_output: kernel_loops(funcs[fusion.group_output], number, labels[fusion.group_output], launch)}
        out.directives.extend(levels[group_output].directives)
        middle = self._analysis.tile(group_output, launch.axes, launch.tile)
        members = self._analysis.members(fusion, number, launch.axes, middle)[0]
        for name, member in members.items():
            func, label = funcs[name], labels[name]
            owner, stage = member.owner or group_output
            level = levels[owner, stage].point if member.owner else levels[group_output].block
            out.directives.append(Directive(label, "compute_at", (stage_label(labels[owner], stage), level)))
            if member.owner:
                out.directives.extend(Directive(label, "unscheduled", (), at) for at in range(1, len(func.stages)))
                out.reasons[label] = f"each thread of {labels[owner]} reads only what it computes, {KEPT}"
                continue
            for at, axes in enumerate(member.axes):
                levels[name, at] = shared_loops(func, at, label, axes, (*launch.threads, 1))
                out.directives.extend(levels[name, at].directives)
            out.reasons[label] = f"the threads of each {launch} of {labels[fusion.group_output]} {SHARED}"
