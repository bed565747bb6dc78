"""Several schedules of one pipeline in one child process, which share their buffers and take turns."""

import math
import statistics
import time
from collections.abc import Sequence

from schedopt.bridge.runtime.calling import Compiled
from schedopt.bridge.runtime.job import Job, Run
from schedopt.bridge.serialized.parameters import Settings
from schedopt.bridge.serialized.snapshot import Snapshot

_HOPELESS, _UNLIKELY = 1.5, 1.08  # times the ratio to beat, after one turn and after a third of the time
_LEADER = 2  # A schedule that is about to lead gets this many times as long, since the search goes on from it.
_TURN_SECONDS = 0.004  # Shorter runs are repeated within a turn, so that the caches are as in a loop of calls.


def ratio_of(times: Sequence[float], others: Sequence[float]) -> float:
    """Compares the faster half of each list, since noise only ever adds time."""
    mine, theirs = (statistics.fmean(sorted(each)[: (len(each) + 1) // 2]) for each in (times, others))
    return mine / theirs


class Rivals(Run):
    """The job's own schedule is the yardstick, and has the number 0."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._calls = {0: self._call}
        self._given = dict(zip(self._compiled.argument_names, self._arguments, strict=False))
        self.once()

    def enter(self, number: int, data: bytes, settings: Settings) -> float:
        """Compiles another schedule, and returns the seconds that this took."""
        started = time.perf_counter()
        compiled = Compiled(Snapshot.load(data, settings), self._job.target)
        self._given |= {name: self._input(name) for name in compiled.argument_names if name not in self._given}
        self._calls[number] = compiled.bound(*map(self._given.get, compiled.argument_names), *self._outputs)
        return time.perf_counter() - started

    def race(self, number: int, seconds: float, to_beat: float, fewest_turns: int) -> tuple[list[float], list[float]]:
        """Returns the times of a schedule and of the yardstick. It stops early if their ratio is far from `to_beat`."""
        longest = _LEADER if math.isfinite(to_beat) else 1
        times, others, started = list[float](), list[float](), time.perf_counter()
        self.turn(number)
        while True:
            others.append(self.turn(0))
            times.append(self.turn(number))
            spent, behind = (time.perf_counter() - started) / seconds, ratio_of(times, others) / to_beat
            has_enough = len(times) >= fewest_turns and spent >= (
                1 / 3 if behind > _UNLIKELY else 1 if behind > 1 else longest
            )
            if has_enough or (behind > _HOPELESS and (len(times) > 1 or spent >= 1)):
                return times, others

    def heap_of(self, number: int) -> int:
        self._call = self._calls[number]
        return self.heap_peak(1)

    def leave(self, number: int) -> None:
        self._call = self._calls[0]
        self._calls.pop(number or -1, None)

    def turn(self, number: int) -> float:
        """Returns the seconds of one run of a schedule."""
        self._call = self._calls[number]
        times = [self.once()]
        while sum(times) < _TURN_SECONDS:
            times.append(self.once())
        return statistics.median(times)
