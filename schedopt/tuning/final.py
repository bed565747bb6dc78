"""Chooses the winner. The fastest of many noisy timings looks better than it is, so it must win a rematch."""

import math
import statistics
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from schedopt.bridge.runtime.runner import RunResult
from schedopt.driver.measuring import measurement
from schedopt.errors import RunError
from schedopt.moves.attempt import Attempt
from schedopt.results.measurement import Measurement
from schedopt.results.tuning import Tuning
from schedopt.tuning.heats import Entrant, Heat, HeatResult, Timing
from schedopt.tuning.trials import Trial
from schedopt.tuning.tuner import Tuner
from schedopt.units import format_seconds
from schedopt.verify import verify

_CLEAR_GAIN = 0.97  # A smaller gain may be noise, and the untuned plan stands.
_HOPEFUL = 0.99
_FINALISTS, _MOST_CHECKED = 3, 8
_REMATCH_SHARE = 0.012  # of the time, for each finalist
_SHORTEST_REMATCH, _LONGEST_REMATCH = 0.2, 3.0  # seconds
_FINALISTS_SHARE = 0.15  # of the time, beyond what the first takes
_LOWERING, _VERIFYING, _VERIFYING_SECONDS = 0.6, 2.0, 1.5  # The first two are multiples of the time to compile.
_RUNS_IN_A_REMATCH = 14
_GRACE_SECONDS = 30.0  # A rematch that is late is worth more than none.


class Outcome(NamedTuple):
    winner: Attempt
    tuning: Tuning | None  # None if no run succeeded
    notes: list[str]


class Final:
    def __init__(self, tuner: Tuner, verifies: bool) -> None:
        self._tuner, self._verifies, self._notes = tuner, verifies, list[str]()
        self._seconds_each = min(_LONGEST_REMATCH, _REMATCH_SHARE * tuner.seconds)

    def seconds_needed(self) -> float:
        verifying = _VERIFYING * self._tuner.compile_seconds + _VERIFYING_SECONDS if self._verifies else 0.0
        return self._finalist_count * self._finalist_seconds + verifying

    def outcome(self) -> Outcome:
        tuner, favourite = self._tuner, self._tuner.entries.favourite
        # After Ctrl-C, or a few candidates, the rematch is as short as the search was.
        self._seconds_each = min(
            self._seconds_each, max(_SHORTEST_REMATCH, _REMATCH_SHARE * (tuner.seconds - tuner.left))
        )
        timings = self._rematch(dict(islice(self._finalists(), self._finalist_count)))
        winner, timing = favourite, None
        for attempt, found in sorted(timings, key=lambda pair: pair[1].ratio):
            if attempt is not favourite and _is_clearly_faster(found) and (sound := self._sound(attempt, found)):
                winner, timing = sound, found
                break
        if winner is favourite and self._verifies:
            winner = tuner.entries.competition.verified(favourite)
        before = self._untuned(timing or (timings[0][1] if timings else tuner.first_timing))
        if not before or not tuner.processor or (not timing and winner.result is not favourite.result):
            why = "no run succeeded" if tuner.failures else "no run finished in time"
            why = "the plan that was timed was taken back" if before else why
            return Outcome(winner, None, [f"{why}, so this is the cost model's choice", *self._troubles()])
        after = _measurement(winner, timing.times, timing.heap_bytes, timing.compile_seconds) if timing else before
        tuning = Tuning(before, after, tuner.timed, tuner.resumed, tuner.processor)
        return Outcome(winner, tuning, [_summary(tuning), *self._troubles()])

    @property
    def _finalist_seconds(self) -> float:
        timing = max(self._seconds_each, _RUNS_IN_A_REMATCH * self._tuner.run_seconds)
        return (_LOWERING + 0.7) * self._tuner.compile_seconds + timing

    @property
    def _finalist_count(self) -> int:
        return min(_FINALISTS, 1 + int(_FINALISTS_SHARE * self._tuner.seconds / self._finalist_seconds))

    def _finalists(self) -> Iterator[tuple[Trial, Attempt]]:
        """The first is the leader with the gains of other runs added, if there are any."""
        proposals = self._tuner.proposals
        hopeful = [combined for leader in proposals.fastest()[:1] if (combined := proposals.combined(leader))]
        hopeful += [trial for trial in proposals.fastest(with_guesses=True) if trial.ratio < _HOPEFUL]
        checked = (
            (trial, self._tuner.entries.checked(trial)) for trial in list(dict.fromkeys(hopeful))[:_MOST_CHECKED]
        )
        return ((trial, attempt) for trial, attempt in checked if attempt)

    def _rematch(self, finalists: dict[Trial, Attempt]) -> list[tuple[Attempt, Timing]]:
        """Times each finalist in turns with the untuned plan. With none, that plan is timed for its own figures."""
        tuner, results = self._tuner, list[HeatResult | str]()
        if tuner.judge.is_busy:
            tuner.judge.abandon()
        if not tuner.first_timing or (not finalists and tuner.first_timing.yardstick_heap_bytes is not None):
            return []
        entrants = tuple(Entrant.of(each.result.candidate.snapshot) for each in finalists.values()) or (None,)
        seconds = _GRACE_SECONDS + 4 * self.seconds_needed()
        tuner.judge.start(Heat(tuner.yardstick, entrants, self._seconds_each, seconds, is_rematch=True), results.append)
        if tuner.judge.is_busy:
            tuner.judge.collect(seconds)
        result = results[0] if results else "it did not end in time"
        outcomes = [result] if isinstance(result, str) else result.outcomes
        self._notes += [f"a rematch could not be run: {why}" for why in dict.fromkeys(outcomes) if isinstance(why, str)]
        if not isinstance(result, str):
            timed = zip(finalists, outcomes, strict=False)
            tuner.keep({trial: each for trial, each in timed if isinstance(each, Timing)}, result.processor, True)
        pairs = zip(finalists.values() or [tuner.entries.favourite], outcomes, strict=False)
        return [(attempt, outcome) for attempt, outcome in pairs if isinstance(outcome, Timing)]

    def _sound(self, attempt: Attempt, timing: Timing) -> Attempt | None:
        """Returns the finalist with its notes, unless it takes too much memory or gives another result."""
        competition = self._tuner.entries.competition
        peak = _measurement(attempt, timing.times, timing.heap_bytes, 0).peak_bytes
        try:
            if competition.limit is not None and (peak or 0) > competition.limit:
                raise RunError("its measured peak was above the limit")
            return competition.noted(attempt.noting(*(verify(attempt.result.candidate) if self._verifies else ())))
        except RunError as error:
            self._notes.append(f"a faster plan was taken back: {error}")
            return None

    def _untuned(self, timing: Timing | None) -> Measurement | None:
        first = self._tuner.first_timing
        if not timing or not first or timing.yardstick_heap_bytes is None:
            return None
        favourite = self._tuner.entries.favourite
        return _measurement(favourite, timing.yardstick_times, timing.yardstick_heap_bytes, first.compile_seconds)

    def _troubles(self) -> Iterator[str]:
        tuner, reasons = self._tuner, self._tuner.failures
        for reason in list(dict.fromkeys(reasons))[:_FINALISTS]:
            yield f"{reasons.count(reason)} of {tuner.timed + tuner.unlike + len(reasons)} runs failed: {reason}"
        if tuner.unlike:
            yield f"{tuner.unlike} runs were left out, since their machine is not a {tuner.processor}"
        yield from self._notes


def _is_clearly_faster(timing: Timing) -> bool:
    """It must also win so many of the turns that chance would do so only about one time in twenty."""
    wins = sum(mine < theirs for mine, theirs in zip(timing.times, timing.yardstick_times, strict=True))
    turns = len(timing.times)
    is_typical = statistics.median(timing.times) < timing.yardstick_seconds
    return timing.ratio < _CLEAR_GAIN and is_typical and wins >= turns / 2 + 0.83 * math.sqrt(turns)


def _measurement(attempt: Attempt, times: tuple[float, ...], heap_bytes: int | None, compiling: float) -> Measurement:
    candidate = attempt.result.candidate
    run = RunResult(heap_bytes or 0, times=list(times), compile_seconds=compiling)
    return measurement(run, candidate.footprints[candidate.problem.largest_case])


def _summary(tuning: Tuning) -> str:
    before, after = (f"{format_seconds(m.seconds)} ± {format_seconds(m.spread)}" for m in (tuning.before, tuning.after))
    plans = f"{tuning.candidates} plan{'' if tuning.candidates == 1 else 's'}"
    plans += f", after {tuning.resumed} from earlier calls" if tuning.resumed else ""
    if tuning.after is tuning.before:
        return f"tuning timed {plans}, and none was clearly faster than the untuned one, which takes {before}"
    return f"tuning timed {plans}, and took the time from {before} to {after} ({tuning.speedup:.2f}x faster)"
