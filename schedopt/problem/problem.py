"""One pipeline at its sizes, and the candidate schedules that are lowered for it."""

import contextlib
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from schedopt.analysis.facts import PipelineFacts
from schedopt.analysis.fast_paths import fast_paths
from schedopt.analysis.hazards import Hazards, hazards
from schedopt.analysis.inlined_size import oversized
from schedopt.analysis.level_problem import LevelSteps
from schedopt.analysis.nest_problem import level_steps
from schedopt.analysis.overwriting import InPlace, Overwriting
from schedopt.analysis.regions import must_inline
from schedopt.bridge.environment import MAX_THREADS, default_threads, target_name
from schedopt.bridge.scheduling.apply import scheduled
from schedopt.bridge.serialized.snapshot import Snapshot
from schedopt.bridge.stmt.lowered import Lowered
from schedopt.cost.estimate import estimate_cycles
from schedopt.errors import PipelineError, ScheduleError
from schedopt.ir.case import Case, contains, extents
from schedopt.ir.graph import INLINE, Graph, Level
from schedopt.ir.loop_nest import LoopNest
from schedopt.ir.trace import Trace
from schedopt.problem.reference import harmful_to_store, root_directives
from schedopt.problem.roles import Decided
from schedopt.replay.fitting import replayed
from schedopt.results.footprint import Footprint, footprint
from schedopt.schedule.directives import ORDERING, Directive
from schedopt.sizing.cases import CaseMaker
from schedopt.sizing.obstacles import obstacles
from schedopt.sizing.sizes import read_cases, read_threads

_UNBOUNDED = "nothing bounds the indices at which it is read"
_IN_PLACE = "it may overwrite an input, so a point that is computed twice would be wrong"
_QUICKLY_LOWERED = 12_000  # Halide lowers a stage of this many operations in a fraction of a second.


class Problem:
    """What every move starts from. It is never changed."""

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
        self.original = self  # the problem as the caller gave it, before any author's schedule was dropped
        self.hints = self.snapshot.hints()
        self.asked = read_cases(self.graph, sizes, params)
        self._maker = CaseMaker(self.graph, self.hints)

    @property
    def is_author_scheduled(self) -> bool:
        """Whether the pipeline came with a schedule of its own."""
        return self.graph.is_scheduled

    @property
    def is_bare(self) -> bool:
        """Whether an author's schedule was dropped to make this problem."""
        return self.original is not self

    @cached_property
    def given(self) -> "Candidate":
        return Candidate(self, self.pinned)

    @cached_property
    def reference(self) -> "Candidate":
        """What plans are set against: the schedule given, or with none, every Func at root."""
        return self.given if self.is_author_scheduled else self._at_root(self.decided)

    @cached_property
    def as_written(self) -> "Candidate":
        """The candidate whose required input regions no plan may exceed.

        It is the pipeline as given, unless that inlines so much that Halide would be slow to lower it.
        """
        if self.is_author_scheduled:
            return self.given
        if not oversized(self.given.graph, _QUICKLY_LOWERED):
            with contextlib.suppress(PipelineError):
                self.given.lowered  # noqa: B018
                return self.given
        return self._at_root(self._decided_by_rule)

    @cached_property
    def priced_as_written(self) -> "Candidate":
        """The same, or the reference if only a run would tell its sizes, as for an inlined sum behind a lookup."""
        with contextlib.suppress(PipelineError):
            self.as_written.traces  # noqa: B018
            return self.as_written
        return self.reference

    @cached_property
    def bare(self) -> "Problem":
        """The same problem without its author's schedule."""
        problem = self.beside(self.snapshot.unscheduled())
        problem.original = self
        return problem

    def beside(self, snapshot: Snapshot) -> "Problem":
        """Returns the same algorithm under another schedule, at exactly these sizes."""
        problem = Problem(snapshot, None, None, self.target, self.threads)
        problem.cases = self.cases
        return problem

    @cached_property
    def hazards(self) -> Hazards:
        return hazards(self.given.graph)

    @cached_property
    def overwriting(self) -> Overwriting:
        """Which inputs the outputs may overwrite in the pipeline as written."""
        if self.is_bare:
            return self.original.overwriting
        return Overwriting(self.given.graph, self.as_written.nest.stored, self.cases[self.largest_case])

    @cached_property
    def pointwise_in_place(self) -> frozenset[InPlace]:
        """The pointwise pairs that are right in one buffer as written. Every move aims to keep them so."""
        return frozenset(filter(self.overwriting.is_pointwise, self.overwriting.safe))

    @cached_property
    def _hazards_in_place(self) -> Hazards:
        written = self.overwriting
        pairs = [pair for pair in written.safe if pair in self.pointwise_in_place or written.reads_while_storing(pair)]
        return replace(self.hazards, computed_once={pair.output: _IN_PLACE for pair in pairs})

    @cached_property
    def decided(self) -> Decided:
        """What the placement search must leave as it is."""
        decided = self._decided_by_rule
        if self.is_author_scheduled:
            shields = [name for pair in self.pointwise_in_place for name in self.overwriting.shields(pair)]
            return replace(decided, never_inline={*decided.never_inline, *shields})
        if self.as_written is not self.given:
            return decided
        graph = self.given.graph
        names = [name for name in graph.order if graph.compute_level(name) == INLINE]

        def leaving_inline(inline: Collection[str]) -> Decided:
            return replace(
                decided,
                inline_only=dict.fromkeys(inline, "storing it would need a larger input") | dict(decided.inline_only),
            )

        def needs_no_more(stored: Collection[str]) -> bool:
            try:
                return not self._at_root(leaving_inline(set(names).difference(stored))).inputs_grown_from(self.given)
            except PipelineError:
                return False

        return leaving_inline(harmful_to_store(names, needs_no_more))

    @cached_property
    def _decided_by_rule(self) -> Decided:
        fixing = [item for item in self.pinned if item.name in ORDERING or item.name.startswith("compute_")]
        labels = {label for item in fixing for label in (item.funcs() if item.name in ORDERING else [item.func])}
        return Decided(
            placed={name for name, label in self.given.labels.of.items() if label in labels},
            inline_only=dict.fromkeys(must_inline(self.given.graph), _UNBOUNDED) | self.hazards.stays_inline,
            never_inline=self.hazards.stays_stored,
        )

    def _at_root(self, decided: Decided) -> "Candidate":
        directives = tuple(root_directives(self.given.graph, self.given.labels, decided, self.target))
        if directives not in self._roots:
            self._roots[directives] = self.given.extended(directives)
        return self._roots[directives]

    @cached_property
    def _roots(self) -> dict[tuple[Directive, ...], "Candidate"]:
        return {}

    @cached_property
    def cases(self) -> list[Case]:
        return [self._maker.make(asked, self.threads, self.as_written.lowered.required) for asked in self.asked]

    @property
    def assumptions(self) -> tuple[str, ...]:
        """The warnings about sizes and Params that nothing gave."""
        return tuple(dict.fromkeys(self._maker.warned))

    def case(self, sizes: Any, params: Any) -> Case:
        return self._maker.make(
            read_cases(self.graph, sizes, params)[0], self.threads, self.as_written.lowered.required
        )

    @cached_property
    def largest_case(self) -> int:
        """The index of the case with the most output points. Loops are chosen for that one."""
        points = [sum(math.prod(extents(box)) for box in case.outputs.values()) for case in self.cases]
        return points.index(max(points))

    def facts(self, graph: Graph) -> PipelineFacts:
        """Returns the facts about a scheduled form of this pipeline, in its largest case."""
        case, paths = self.cases[self.largest_case], fast_paths(self.original.graph) if self.is_bare else ()
        return PipelineFacts(graph, case, self.target, self.hints.constraints, self._hazards_in_place, paths)

    @cached_property
    def nearby_probes(self) -> list[Case]:
        """The sizes asked for, an odd one beside them, and some small and shifted ones, with the least inputs."""
        odd = self._resized(lambda extent: extent + 1 if extent > 16 else extent)
        small = [self._resized(partial(min, most)) for most in (37, 9, 1)]
        shifted = [self._resized(partial(min, 37), shift) for shift in (-3, 5)]
        return self._with_least_inputs([*self.cases, odd, *small, *shifted])

    @cached_property
    def probes(self) -> list[Case]:
        """The nearby probes, and one with no short dimension, since a clamped index may hide a stencil's reach."""
        return [*self.nearby_probes, *self._with_least_inputs([self._resized(partial(max, 131))])]

    def _resized(self, resize: Callable[[int], int], shift: int = 0) -> Case:
        first = self.cases[0]
        outputs = {
            name: tuple((low + shift if n > 4 else low, resize(n)) for low, n in box)
            for name, box in first.outputs.items()
        }
        allowed = self.hints.constraints.settled({**first.inputs, **outputs}, first.params)
        return replace(first, outputs={name: allowed[name] for name in outputs})

    def _with_least_inputs(self, cases: Sequence[Case]) -> list[Case]:
        needed = [(case, self.as_written.lowered.required(case)) for case in cases]
        return [
            replace(case, inputs={name: need.get(name, box) for name, box in case.inputs.items()})
            for case, need in needed
            # A size at which the pipeline as written would write outside its output cannot be run, and proves nothing.
            if case in self.cases or all(contains(box, need.get(name, box)) for name, box in case.outputs.items())
        ]


class Candidate:
    """The pipeline under some further directives. Its memory comes from Halide's lowered code."""

    def __init__(self, problem: Problem, directives: Sequence[Directive]) -> None:
        self.problem = problem
        self.directives = tuple(directives)
        self.snapshot, self.labels = scheduled(problem.snapshot, self.directives)
        self.graph = self.snapshot.graph

    def extended(self, directives: Sequence[Directive]) -> "Candidate":
        return Candidate(self.problem, self.labels.defined([*self.directives, *directives])) if directives else self

    def trial(self, directives: Sequence[Directive]) -> "Candidate":
        """Returns this with further directives, lowered with little patience for a schedule that stalls Halide."""
        candidate = self.extended(directives)
        candidate.lowered = Lowered(candidate.snapshot, self.problem.target, is_trial=True)
        return candidate

    @cached_property
    def lowered(self) -> Lowered:
        return Lowered(self.snapshot, self.problem.target)

    @cached_property
    def traces(self) -> list[Trace]:
        return [self.lowered.trace(case) for case in self.problem.cases]

    @property
    def peak(self) -> int:
        """The highest peak over the size cases."""
        return max(trace.peak_bytes for trace in self.traces)

    @cached_property
    def obstacles(self) -> list[str]:
        """The reasons why it cannot run, such as a buffer of more than 2 GiB."""
        pairs = zip(self.problem.cases, self.traces, strict=True)
        return [why for case, trace in pairs for why in obstacles(self.graph, case, trace, self.problem.target)]

    @cached_property
    def cycles(self) -> dict[str, float]:
        """The estimated time of each stored Func, in the largest case."""
        return estimate_cycles(self.problem.facts(self.graph), self.traces[self.problem.largest_case])

    @cached_property
    def nest(self) -> LoopNest:
        return LoopNest(self.graph, list(self.lowered.statement.produced))

    @cached_property
    def levels(self) -> dict[Level, LevelSteps]:
        pairs = self.problem.pointwise_in_place
        return level_steps(
            self.nest, [(at, pair.output) for pair in pairs for at in self.overwriting.readers(pair.input)]
        )

    @cached_property
    def overwriting(self) -> Overwriting:
        return Overwriting(self.graph, self.nest.stored, self.problem.cases[self.problem.largest_case])

    @property
    def lost_in_place(self) -> frozenset[InPlace]:
        """The pairs that are right in one buffer as written, and may not be under these directives."""
        written = self.problem.overwriting.safe
        return written and written - self.overwriting.safe

    @cached_property
    def footprints(self) -> list[Footprint]:
        pairs = zip(self.traces, self.problem.cases, strict=True)
        return [footprint(self.levels, trace, case, self.labels.of) for trace, case in pairs]

    def footprint_at(self, case: Case) -> Footprint:
        return footprint(self.levels, self.lowered.trace(case), case, self.labels.of)

    def inputs_grown_from(self, other: "Candidate") -> list[str]:
        """Returns the inputs and outputs of which this needs a region that `other` does not."""
        grown = self.lowered.queried - other.lowered.queried
        for case in self.problem.probes:
            before, after = other.lowered.required(case), self.lowered.required(case)
            have = {**before, **case.inputs}
            grown |= {
                name
                for name in before.keys() & after.keys()
                if not contains(before[name], after[name]) and not contains(have[name], after[name])
            }
        return sorted(grown)

    def check_inputs(self) -> None:
        """Raises ScheduleError if this needs a larger input than the pipeline as written."""
        if grown := self.inputs_grown_from(self.problem.as_written):
            raise ScheduleError(f"it would need a larger region of {', '.join(grown)}")
