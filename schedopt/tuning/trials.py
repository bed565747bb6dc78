"""A schedule that tuning may time, with what the model knows of it."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field

from schedopt.moves.attempt import Attempt
from schedopt.moves.place.decisions import Decisions
from schedopt.problem.problem import Candidate

# What a schedule has, such as a kind of tile, and how much that may change the logarithm of its time.
Traits = Mapping[Hashable, float]


@dataclass(eq=False)
class Trial:
    cycles: float  # by the cost model
    traits: Traits
    candidate: Callable[[], Candidate]  # which is not lowered, since most trials lose
    attempt: Callable[[], Attempt]  # This lowers, checks and orders it, or raises RejectedPlan.
    decisions: Decisions | None = None
    is_bare: bool = False  # whether it takes the place of an author's schedule
    ratios: list[float] = field(default_factory=list)  # its measured times, each over that of the untuned plan
    error: float = 0.0  # of the logarithm of `ratio`
    is_guess: bool = False  # whether they come from an earlier call or from one group, and not from a whole run now

    @classmethod
    def of(cls, attempt: Attempt) -> "Trial":
        """Returns the trial of a plan that no Decisions describe, so that its time says nothing of another's."""
        return cls(attempt.cycles, {object(): 1.0}, lambda: attempt.result.candidate, lambda: attempt)

    @property
    def ratio(self) -> float:
        return sum(self.ratios) / len(self.ratios)
