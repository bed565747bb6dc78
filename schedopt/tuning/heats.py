"""What is sent to the machine that times schedules, and what comes back."""

import math
import statistics
from dataclasses import dataclass, field
from typing import NamedTuple

from schedopt.bridge.runtime.job import Job
from schedopt.bridge.runtime.rivals import ratio_of
from schedopt.bridge.serialized.parameters import Settings
from schedopt.bridge.serialized.snapshot import Snapshot
from schedopt.results.tuning import Processor

_DEVIATIONS = 1.5  # A standard deviation is about this many median deviations.


class Entrant(NamedTuple):
    """A scheduled pipeline that takes the same buffers as the yardstick."""

    data: bytes
    settings: Settings

    @classmethod
    def of(cls, snapshot: Snapshot) -> "Entrant":
        return cls(snapshot.data, Settings.of(snapshot.parameters))


@dataclass(frozen=True)
class Heat:
    """Some schedules to be timed, each in turns with the yardstick, so that a machine's ups and downs cancel."""

    yardstick: Job
    entrants: tuple[Entrant | None, ...]  # None stands for the yardstick itself.
    seconds_each: float
    seconds_in_all: float
    to_beat: float = float("inf")  # A schedule whose ratio is far above this is not timed for long.
    profiles: bool = False  # whether the yardstick is profiled too
    is_rematch: bool = False


class Timing(NamedTuple):
    times: tuple[float, ...]
    yardstick_times: tuple[float, ...]
    compile_seconds: float = 0.0
    heap_bytes: int | None = None  # These are counted in a rematch, and when the yardstick itself is entered.
    yardstick_heap_bytes: int | None = None

    @property
    def ratio(self) -> float:
        return ratio_of(self.times, self.yardstick_times)

    @property
    def error(self) -> float:
        """The standard error of the logarithm of the ratio, from how much the turns disagree."""
        turns = [math.log(mine / theirs) for mine, theirs in zip(self.times, self.yardstick_times, strict=True)]
        middle = statistics.median(turns)
        return _DEVIATIONS * statistics.median(abs(each - middle) for each in turns) / math.sqrt(len(turns))

    @property
    def yardstick_seconds(self) -> float:
        return statistics.median(self.yardstick_times)


@dataclass(frozen=True)
class HeatResult:
    processor: Processor
    host: str
    outcomes: tuple[Timing | str | None, ...]  # for each entrant: its times, why it failed, or None if time ran out
    shares: dict[str, float] = field(default_factory=dict)  # of the yardstick's time, by Func
