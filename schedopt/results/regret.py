"""How one order fares over several sizes."""

from dataclasses import dataclass

from schedopt.ir.case import Case


@dataclass(frozen=True)
class CaseResult:
    case: Case
    before_bytes: int
    peak_bytes: int  # under the one order chosen
    best_bytes: int  # under the best order for this case alone

    @property
    def regret(self) -> float:
        return self.peak_bytes / self.best_bytes - 1 if self.best_bytes else 0.0


@dataclass(frozen=True)
class Flip:
    """On the straight line from one case to another, `at` is the first size where the second's order is better."""

    first: Case
    second: Case
    at: Case
