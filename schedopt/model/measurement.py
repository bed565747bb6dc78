"""What a real run took."""

import statistics
from dataclasses import dataclass

from schedopt.model.units import format_bytes


@dataclass(frozen=True)
class Measurement:
    peak_bytes: int  # the measured heap, plus the stack buffers live beside it
    heap_bytes: int  # counted by Halide's profiler during the run
    stack_bytes: int  # sizes fixed at compile time, read from the lowered code
    times: tuple[float, ...]  # seconds, without the profiler
    compile_seconds: float

    @property
    def seconds(self) -> float:
        return statistics.median(self.times)

    @property
    def spread(self) -> float:
        """The standard deviation of the times."""
        return statistics.pstdev(self.times)

    def __str__(self) -> str:
        return f"measured peak {format_bytes(self.peak_bytes)}, {self.seconds * 1e3:.2f} ± {self.spread * 1e3:.2f} ms"
