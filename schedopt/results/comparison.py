"""One schedule's line in a comparison."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from schedopt.results.footprint import Footprint
from schedopt.results.measurement import Measurement


class Match(NamedTuple):
    verdict: str  # identical, close or different
    largest_difference: float

    def __str__(self) -> str:
        if self.verdict == "identical":
            return self.verdict
        return f"{'within' if self.verdict == 'close' else 'DIFFER by'} {self.largest_difference:.2g}"


@dataclass(frozen=True)
class Row:
    name: str
    predicted: Footprint | None = None
    measured: Measurement | None = None
    match: Match | None = None
    schedule_seconds: float = 0.0
    error: str | None = None
    plan: Any = None  # the Plan, for a schedule of ours
