"""One schedule's line in a comparison."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from schedopt.results.footprint import Footprint
from schedopt.results.measurement import Measurement


class Match(NamedTuple):
    """How a schedule's outputs compare with those of the first schedule."""

    verdict: str  # identical, close or different
    largest_difference: float
    relative_difference: float = 0.0  # the largest, as a share of the largest value in its output

    def __str__(self) -> str:
        if self.verdict == "identical":
            return self.verdict
        words = "within" if self.verdict == "close" else "DIFFER by"
        if not 0 < self.relative_difference < math.inf:
            return f"{words} {self.largest_difference:.2g}"
        return f"{words} {float(f'{100 * self.relative_difference:.2g}'):g}% of the largest value"


@dataclass(frozen=True)
class Row:
    """What one schedule was predicted to take at one size, and what it took or why it failed."""

    name: str
    predicted: Footprint | None = None
    measured: Measurement | None = None
    match: Match | None = None
    schedule_seconds: float = 0.0
    error: str | None = None
    plan: Any = None  # the Plan, for a schedule of ours

    @property
    def measured_peak(self) -> int | None:
        """The peak that the run showed, or None if it failed or its GPU runtime cannot tell."""
        return self.measured.peak_bytes if self.measured else None

    @property
    def judged_peak(self) -> int:
        """The higher of the two peaks. A machine with few cores never holds every thread's buffers at once."""
        return max(self.measured_peak or 0, self.predicted.peak_bytes if self.predicted else 0)
