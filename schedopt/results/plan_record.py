"""Everything that a plan says, as plain data that can be saved or sent to another process."""

from dataclasses import dataclass

from schedopt.ir.arena import Arena
from schedopt.results.footprint import Footprint
from schedopt.results.placement import Placement
from schedopt.results.predicted_time import PredictedTime
from schedopt.results.regret import CaseResult, Flip


@dataclass(frozen=True)
class PlanRecord:
    """The figures and reasons of a plan. The fields that Plan also has are described there."""

    before: Footprint
    after: Footprint
    lower_bound: int
    memory_limit: int | None
    moves: tuple[str, ...]
    replaces_schedule: bool
    notes: tuple[str, ...]
    cases: tuple[CaseResult, ...]
    stored: tuple[Placement, ...]
    recomputed: tuple[Placement, ...]
    inlined: tuple[Placement, ...]
    assumptions: tuple[str, ...]
    before_is_root: bool  # The pipeline came with no schedule, so `before` is with every Func stored whole.
    time: PredictedTime
    flips: tuple[Flip, ...] | None = None  # None until they have been searched for
    arena: Arena | str | None = None  # or why there can be none; None until it has been laid out
