"""What tuning found."""

from dataclasses import dataclass

from schedopt.results.measurement import Measurement


@dataclass(frozen=True)
class Processor:
    """Times are compared only between machines whose Processors are equal."""

    name: str
    cores: int
    target: str  # what Halide calls the host

    def __str__(self) -> str:
        return f"{self.name} with {self.cores} core{'' if self.cores == 1 else 's'}"


@dataclass(frozen=True)
class Tuning:
    """The untuned and the tuned plan, as they were timed in turns. They are one plan if nothing was clearly faster."""

    before: Measurement
    after: Measurement
    candidates: int  # timed in this call, the untuned plan among them
    resumed: int  # taken from the records of earlier calls
    processor: Processor

    @property
    def speedup(self) -> float:
        return self.before.seconds / self.after.seconds
