"""What a move returns: a candidate that has been ordered and checked, with the reasons for what was done."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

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
        """The estimated time. Order changes none of its features."""
        return sum(self.result.unordered.cycles.values())

    def noting(self, *notes: str) -> "Attempt":
        return replace(self, notes=tuple(dict.fromkeys((*self.notes, *notes))))
