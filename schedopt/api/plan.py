"""A scheduled pipeline, what it saves, and why."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

from schedopt.api.schedule import Schedule
from schedopt.arena.layout import arena_or_obstacle
from schedopt.driver.competition import Competition
from schedopt.driver.dispatch import Dispatcher, find_flips
from schedopt.driver.record import record_of
from schedopt.errors import UsageError
from schedopt.ir.arena import Arena
from schedopt.moves.attempt import Attempt
from schedopt.moves.order.move import Ordered
from schedopt.problem.problem import Candidate, Problem
from schedopt.recursion import deep
from schedopt.report.account import arena_notes, plan_account
from schedopt.results.footprint import Footprint
from schedopt.results.measurement import Measurement
from schedopt.results.placement import Placement
from schedopt.results.plan_record import PlanRecord
from schedopt.results.regret import Flip
from schedopt.results.tuning import Tuning
from schedopt.schedule.made_for import MadeFor
from schedopt.verify import verify
from schedopt.wording import few


class Plan:
    """A schedule for a pipeline, with its predicted memory and time, and the reason for each Func's place.

    With several size cases, `before` and `after` describe the one with the highest peak, and `cases` describes all.
    A pickled Plan keeps its figures and its schedule, but not its pipeline.
    """

    def __init__(
        self, record: PlanRecord, schedule: Schedule, candidate: Callable[[], Candidate], ordered: Callable[[], Ordered]
    ) -> None:
        """`candidate` and `ordered` are called only when needed, so that a plan from the cache lowers nothing."""
        self.record, self.schedule = record, schedule
        self._make_candidate, self._ordered = candidate, ordered
        self.before, self.after, self.cases = record.before, record.after, record.cases
        self.notes, self.memory_limit = record.notes, record.memory_limit
        self.before_is_root = record.before_is_root
        self.moves = record.moves  # those that the search was allowed
        self.replaces_schedule = record.replaces_schedule  # whether the author's schedule was dropped for this one
        self.lower_bound = record.lower_bound  # over the orders of these buffers; other placements may go lower
        self.optimal = self.lower_bound == self.after.peak_bytes  # this too speaks only of the order
        self.time = record.time
        self.time_ratio = record.time.ratio  # the predicted time, over that of the pipeline as written
        self.measured: Measurement | None = None  # Only tune sets these two.
        self.tuning: Tuning | None = None

    @classmethod
    def of(cls, competition: Competition, attempt: Attempt, arena: Arena | None = None) -> "Plan":
        """Returns the plan for one of a competition's attempts. `arena` is given if the plan was made for one."""
        result = attempt.result
        problem = result.candidate.problem
        in_place = result.candidate.overwriting.safe
        made_for = MadeFor.of(problem.graph, problem.cases, problem.target, competition.limit, attempt.peak, in_place)
        schedule = Schedule(result.candidate.directives, made_for)
        record = record_of(competition, attempt)
        if arena:
            record = replace(record, arena=arena, notes=(*record.notes, *arena_notes(arena)))
        return cls(record, schedule, lambda: result.candidate, lambda: result)

    @property
    def in_place(self) -> tuple[tuple[str, str], ...]:
        """The pairs of an input and an output that may be one buffer. No others may overlap."""
        return (self.schedule.made_for and self.schedule.made_for.in_place) or ()

    @property
    def stored(self) -> tuple[Placement, ...]:
        """The Funcs that have a buffer, apart from the outputs and the recomputed ones."""
        return self.record.stored

    @property
    def recomputed(self) -> tuple[Placement, ...]:
        """The second and later computations of a Func."""
        return self.record.recomputed

    @property
    def inlined(self) -> tuple[Placement, ...]:
        """The Funcs that have no buffer, and are computed wherever they are read."""
        return self.record.inlined

    @cached_property
    @deep
    def candidate(self) -> Candidate:
        """The scheduled pipeline in the form that the rest of schedopt works on."""
        return self._make_candidate()

    @cached_property
    def pipeline(self) -> Any:
        """A scheduled hl.Pipeline of its own, fed by the ImageParams and Params of the original."""
        return self.candidate.snapshot.pipeline()

    @cached_property
    @deep
    def flips(self) -> tuple[Flip, ...]:
        """The sizes, between each size case and the next, at which the best order changes."""
        if self.record.flips is not None:
            return self.record.flips
        return tuple(find_flips(self._ordered())) if len(self.cases) > 1 else ()

    @cached_property
    @deep
    def arena_or_obstacle(self) -> Arena | str:
        """The arena, or a sentence that says why this plan can have none."""
        return self.record.arena or arena_or_obstacle(self.candidate)

    @property
    def arena(self) -> Arena | None:
        """Where each heap buffer lies in one block. It is None on a GPU, or if a Func is memoized."""
        return self.arena_or_obstacle if isinstance(self.arena_or_obstacle, Arena) else None

    @property
    def arena_bytes(self) -> int | None:
        """The size of the block that holds all heap buffers, at every size up to the planned one."""
        return self.arena.bytes if self.arena else None

    @deep
    def verify(self) -> tuple[str, ...]:
        """Runs the plan beside the pipeline as written, on seeded and bound inputs, at small, odd and offset sizes.

        Raises RunError, which says where, if they differ. Returns notes on anything that could not be run here.
        """
        return verify(self.candidate)

    @deep
    def dispatcher(self) -> Dispatcher:
        """Compiles one variant for each order that is best in some size case, and returns a callable that picks one."""
        return Dispatcher.of(self._ordered())

    @deep
    def footprint_at(self, sizes: Any = None, params: Any = None) -> Footprint:
        """Predicts this plan's memory at another size, from the same lowered code."""
        return self.candidate.footprint_at(self.candidate.problem.case(sizes, params))

    def __getstate__(self) -> dict[str, Any]:
        kept = {name: value for name, value in vars(self).items() if name not in ("candidate", "pipeline")}
        kept |= {"flips": self.flips, "arena_or_obstacle": self.arena_or_obstacle}
        return kept | {"_make_candidate": _left_behind, "_ordered": _left_behind}

    def __str__(self) -> str:
        return plan_account(self)

    def _repr_html_(self) -> str:
        from schedopt.report.page import notebook_html

        return notebook_html(self)

    def __repr__(self) -> str:
        return f"<Plan: {str(self).splitlines()[0]}>"


def noting_copies(plan: Plan, problem: Problem) -> Plan:
    """Returns `plan`, with a note if its pipeline holds copies of Buffers whose originals the caller may change."""
    if names := sorted(problem.graph.embedded):
        note = (
            f"plan.pipeline holds a copy of the Buffer {few(names)} as it is now; if its pixels will change, "
            "use plan.schedule.apply(pipeline), or make it an ImageParam"
        )
        plan.notes = (*plan.notes, note)
    return plan


def _left_behind() -> Any:
    raise UsageError("a Plan that was pickled or copied has no pipeline; build one, and call plan.schedule.apply on it")
