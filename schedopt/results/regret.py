"""How well one order serves several sizes."""

from dataclasses import dataclass

from schedopt.ir.case import Case


@dataclass(frozen=True)
class CaseResult:
    """A plan's peak at one of the sizes that it was made for."""

    case: Case
    before_bytes: int
    peak_bytes: int  # under the one order chosen
    best_bytes: int  # under the best order for this case alone

    @property
    def regret(self) -> float:
        """The share by which the peak exceeds that of this size's own best order."""
        return self.peak_bytes / self.best_bytes - 1 if self.best_bytes else 0.0


@dataclass(frozen=True)
class Flip:
    """On the straight line from one case to another, `at` is the first size where the second's order is better."""

    first: Case
    second: Case
    at: Case
