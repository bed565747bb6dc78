"""What a real run took."""

import statistics
from dataclasses import dataclass

from schedopt.units import format_bytes


@dataclass(frozen=True)
class Measurement:
    peak_bytes: int  # the measured heap, plus the stack buffers live beside it; on a GPU target, the device's
    heap_bytes: int  # the most that a run held from halide_malloc at once
    stack_bytes: int  # read from the lowered code, not measured
    times: tuple[float, ...]  # the seconds that each run took, with no counting
    compile_seconds: float
    device_bytes: int = 0
    peak_is_measured: bool = True  # False where a GPU's runtime cannot tell, so that the peak is the prediction

    @property
    def peak_label(self) -> str:
        return "measured" if self.peak_is_measured else "predicted"

    @property
    def seconds(self) -> float:
        return statistics.median(self.times)

    @property
    def spread(self) -> float:
        """The standard deviation of the times."""
        return statistics.pstdev(self.times)

    def __str__(self) -> str:
        time = f"{self.seconds * 1e3:.2f} ± {self.spread * 1e3:.2f} ms"
        return f"{self.peak_label} peak {format_bytes(self.peak_bytes)}, {time}"
