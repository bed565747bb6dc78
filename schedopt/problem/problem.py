"""One pipeline at its sizes, and the candidate schedules that are lowered for it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from schedopt.analysis.level_problem import LevelSteps
from schedopt.analysis.nest_problem import level_steps
from schedopt.bridge.environment import MAX_THREADS, default_threads, target_name
from schedopt.bridge.scheduling.apply import scheduled
from schedopt.bridge.serialized.snapshot import Snapshot
from schedopt.bridge.stmt.lowered import Lowered
from schedopt.errors import ScheduleError
from schedopt.ir.case import Case, contains
from schedopt.ir.graph import Level
from schedopt.ir.loop_nest import LoopNest
from schedopt.ir.trace import Trace
from schedopt.problem.reference import check_inlining, root_directives
from schedopt.replay.fitting import replayed
from schedopt.results.footprint import Footprint, footprint
from schedopt.schedule.directives import ORDERING, Directive
from schedopt.sizing.cases import CaseMaker
from schedopt.sizing.sizes import read_cases, read_threads


class Problem:
    def __init__(
        self,
        pipeline: object,
        sizes: Any,
        params: Any,
        target: object,
        threads: Any,
        schedule: Sequence[Directive] = (),
    ) -> None:
        """`schedule` is a partial schedule that every candidate keeps."""
        self.snapshot = pipeline if isinstance(pipeline, Snapshot) else Snapshot.of(pipeline)
        self.graph = self.snapshot.graph
        self.target = target_name(target)
        self.threads = read_threads(threads, default_threads(), MAX_THREADS)
        self.pinned = (
            replayed(self.snapshot, schedule, strict=True, partial=True, target=self.target).applied if schedule else ()
        )
        self._asked = read_cases(self.graph, sizes, params)
        self._maker = CaseMaker(self.graph, self.snapshot.hints())

    @cached_property
    def given(self) -> "Candidate":
        return Candidate(self, self.pinned)

    @property
    def is_author_scheduled(self) -> bool:
        """Whether the pipeline came with a schedule of its own."""
        return self.graph.is_scheduled

    @cached_property
    def placed(self) -> frozenset[str]:
        """The Funcs whose place a partial schedule fixes."""
        fixing = [item for item in self.pinned if item.name in ORDERING or item.name.startswith("compute_")]
        labels = {label for item in fixing for label in (item.funcs() if item.name in ORDERING else [item.func])}
        return frozenset(name for name, label in self.given.labels.of.items() if label in labels)

    @cached_property
    def reference(self) -> "Candidate":
        """What plans are set against: the schedule given, or with none, every Func at root."""
        if self.is_author_scheduled:
            return self.given
        return self.given.extended(root_directives(self.given.graph, self.given.labels, self.placed, self.target))

    @cached_property
    def cases(self) -> list[Case]:
        return [self._maker.make(asked, self.threads, self.reference.lowered.required) for asked in self._asked]

    def beside(self, snapshot: Snapshot) -> "Problem":
        """The same algorithm under another schedule, at exactly these sizes."""
        problem = Problem(snapshot, None, None, self.target, self.threads)
        problem.cases = self.cases
        return problem

    def case(self, sizes: Any, params: Any) -> Case:
        return self._maker.make(read_cases(self.graph, sizes, params)[0], self.threads, self.reference.lowered.required)

    @cached_property
    def probes(self) -> list[Case]:
        """The sizes asked for, then an odd one beside them and two small ones, with inputs only just large enough."""
        first = self.cases[0]
        resizes = (lambda extent: extent + 1 if extent > 16 else extent, lambda extent: min(extent, 37), lambda _: 1)
        others = [
            replace(
                first, outputs={name: tuple((low, resize(n)) for low, n in box) for name, box in first.outputs.items()}
            )
            for resize in resizes
        ]
        needed = [(case, self.reference.lowered.required(case)) for case in (*self.cases, *others)]
        return [
            replace(case, inputs={name: need.get(name, box) for name, box in case.inputs.items()})
            for case, need in needed
        ]


class Candidate:
    """The pipeline under some further directives. Every figure comes from Halide's lowered code."""

    def __init__(self, problem: Problem, directives: Sequence[Directive]) -> None:
        self.problem = problem
        self.directives = tuple(directives)
        self.snapshot, self.labels = scheduled(problem.snapshot, self.directives)
        self.graph = self.snapshot.graph

    def extended(self, directives: Sequence[Directive]) -> "Candidate":
        return Candidate(self.problem, self.labels.defined([*self.directives, *directives])) if directives else self

    @cached_property
    def lowered(self) -> Lowered:
        if not self.problem.is_author_scheduled and self is self.problem.given:
            check_inlining(self.graph)
        return Lowered(self.snapshot, self.problem.target)

    @cached_property
    def traces(self) -> list[Trace]:
        return [self.lowered.trace(case) for case in self.problem.cases]

    @property
    def peak(self) -> int:
        """The highest over the size cases."""
        return max(trace.peak_bytes for trace in self.traces)

    @cached_property
    def nest(self) -> LoopNest:
        return LoopNest(self.graph, list(self.lowered.statement.produced))

    @cached_property
    def levels(self) -> dict[Level, LevelSteps]:
        return level_steps(self.nest)

    @cached_property
    def footprints(self) -> list[Footprint]:
        pairs = zip(self.traces, self.problem.cases, strict=True)
        return [footprint(self.levels, trace, case, self.labels.of) for trace, case in pairs]

    def footprint_at(self, case: Case) -> Footprint:
        return footprint(self.levels, self.lowered.trace(case), case, self.labels.of)

    def inputs_grown_from(self, other: "Candidate", cases: Sequence[Case] | None = None) -> list[str]:
        """The inputs and outputs of which this needs a region that `other` does not."""
        grown = set()
        for case in self.problem.probes if cases is None else cases:
            before, after = other.lowered.required(case), self.lowered.required(case)
            have = {**before, **case.inputs}
            grown |= {
                name
                for name in before.keys() & after.keys()
                if not contains(before[name], after[name]) and not contains(have[name], after[name])
            }
        return sorted(grown)

    def checked_against(self, other: "Candidate") -> tuple[str, ...]:
        """Refuses to need larger inputs than `other`, and returns notes.

        An author's tail strategy may overhang a region that has become smaller. That is only noted, if it happens
        only on tiny images.
        """
        grown = self.inputs_grown_from(other)
        if grown and (not self.problem.is_author_scheduled or self.inputs_grown_from(other, self.problem.probes[:-2])):
            raise ScheduleError(f"it would need a larger region of {', '.join(grown)}")
        note = f"on images of a few dozen pixels, the author's splits now need a larger region of {', '.join(grown)}"
        return (note,) if grown else ()
