"""What a profile says of one Func."""

from dataclasses import dataclass


@dataclass(frozen=True)
class FuncProfile:
    """One stored Func. Its time includes what is inlined into it, and not what is computed inside its loops."""

    name: str
    seconds: float  # in one run, on the clock
    peak_bytes: int  # The heap is measured. The stack and a GPU's memory are read from the lowered code.
    predicted_seconds: float
    predicted_bytes: int
    allocations: int  # from the heap, in one run


@dataclass(frozen=True)
class Finding:
    """Something that is plainly wrong with a Func that takes a fair share of the time."""

    func: str
    kind: str  # "scalar", "one thread", "recomputed" or "malloc"
    text: str

    def __str__(self) -> str:
        return f"{self.func} {self.text}."
