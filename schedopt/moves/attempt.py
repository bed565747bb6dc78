"""A candidate that has been ordered and checked, with the reasons for what was done."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from schedopt.moves.judge import estimated_cycles
from schedopt.moves.order.move import Ordered


@dataclass(frozen=True)
class Attempt:
    result: Ordered
    reasons: Mapping[str, str] = field(default_factory=dict)  # by label
    notes: tuple[str, ...] = ()

    @property
    def peak(self) -> int:
        return self.result.candidate.peak

    @property
    def cycles(self) -> float:
        candidate = self.result.candidate
        return sum(estimated_cycles(candidate.nest, trace) for trace in candidate.traces)
