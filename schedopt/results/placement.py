"""What a plan does with each Func, and why."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Placement:
    """Where one Func is computed, how many bytes it holds, and why."""

    name: str
    bytes: int  # all threads' copies together; 0 for an inlined Func
    reason: str
    level: str  # "root", "inline", or the loop in which it is computed
    work: float = 0.0

    def __str__(self) -> str:
        return f"{self.name} ({self.level}): {self.reason}"
