"""What a real run took."""

import statistics
from dataclasses import dataclass

from schedopt.units import format_bytes


@dataclass(frozen=True)
class Measurement:
    """On a GPU target the peak is the device's. It is None where the GPU's runtime does not report allocations."""

    peak_bytes: int | None  # the measured heap, plus the stack buffers live beside it
    heap_bytes: int  # the most that a run held from halide_malloc at once
    stack_bytes: int  # read from the lowered code, not measured
    times: tuple[float, ...]  # the seconds that each run took, with no counting
    compile_seconds: float
    device_bytes: int | None = 0

    @property
    def peak_is_measured(self) -> bool:
        return self.peak_bytes is not None

    @property
    def seconds(self) -> float:
        return statistics.median(self.times)

    @property
    def spread(self) -> float:
        """The standard deviation of the times."""
        return statistics.pstdev(self.times)

    def __str__(self) -> str:
        time = f"{self.seconds * 1e3:.2f} ± {self.spread * 1e3:.2f} ms"
        return (
            f"{time}, peak not measured"
            if self.peak_bytes is None
            else f"measured peak {format_bytes(self.peak_bytes)}, {time}"
        )
