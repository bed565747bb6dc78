"""The loop of tuning: propose, pick, time, learn. It starts from the plan that the cost model chose."""

import hashlib
import math
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice

from schedopt.driver.measuring import job_for
from schedopt.errors import PipelineError, ScheduleError
from schedopt.moves.attempt import Attempt
from schedopt.results.tuning import Processor
from schedopt.tuning.bench import lane_count
from schedopt.tuning.competing import OpenCompetition
from schedopt.tuning.entries import Entries
from schedopt.tuning.heats import Entrant, Heat, HeatResult, Timing
from schedopt.tuning.judge import Judge
from schedopt.tuning.progress import Display
from schedopt.tuning.proposals import Proposals
from schedopt.tuning.records import FORMAT, Record, RecordFile
from schedopt.tuning.shortcuts import Shortcuts, WholeRatios
from schedopt.tuning.trials import Trial

_SECONDS_EACH, _SHARE_EACH = 0.2, 0.01  # for timing one trial: at most so long, and at most this share of the time
_PROPOSING_SHARE = 0.06  # of the time that the last heat took
_RECALLED, _RETIMED = 300, 2  # records that the model learns from, and the best of them that are run again
_RECALLING_SHARE = 0.1  # of the time
_MOST_FAILURES_IN_A_ROW = 24
_MANY_STORED = 12  # Funcs
_PART_SECONDS, _ROUNDS_WORTH_STARTING = 1.0, 4
_LARGEST_RESERVE = 0.45  # of the time


class Tuner:
    """`favourite` is the untuned plan. Every trial is timed in turns with it, and known by the ratio."""

    def __init__(
        self,
        competition: OpenCompetition,
        favourite: Attempt,
        judge: Judge,
        file: RecordFile | None,
        deadline: float,
        seconds: float,
    ) -> None:
        self.entries, self.judge, self.deadline, self.seconds = (
            Entries(competition, favourite),
            judge,
            deadline,
            seconds,
        )
        self.proposals, self.untuned = Proposals(self.entries.neighbourhoods), self.entries.untuned
        candidate = favourite.result.candidate
        self.footprint = candidate.footprints[candidate.problem.largest_case]
        self.yardstick = job_for(candidate, self.footprint)
        self._file, self._records = file, file.read() if file else []
        self._untuned_name = hashlib.sha256(repr(candidate.directives).encode()).hexdigest()[:16]
        self._seen = {each.directives: self.untuned for each in (candidate, favourite.result.unordered)}
        self._waiting: list[Trial] = [self.untuned, *self.entries.others()]  # These are run before any that is picked.
        self._shortcuts = Shortcuts(self.yardstick, self.proposals)
        self.first_timing: Timing | None = None  # of the untuned plan
        self.processor: Processor | None = None
        self.timed = self.resumed = self.unlike = self._started = self._failures_in_a_row = 0
        self.failures: list[str] = []
        self._compiles: list[float] = []
        self._heat_seconds = 0.0

    @property
    def left(self) -> float:
        return self.deadline - time.monotonic()

    @property
    def compile_seconds(self) -> float:
        return statistics.median(self._compiles or [0.0])

    @property
    def run_seconds(self) -> float:
        return self.first_timing.yardstick_seconds if self.first_timing else 0.0

    def run(self, most: int | None, needed_to_finish: Callable[[], float], display: Display) -> None:
        """Times up to `most` trials, and stops when only the seconds that are `needed_to_finish` are left."""

        def spare() -> float:
            return self.left - min(_LARGEST_RESERVE * self.seconds, needed_to_finish() if self.first_timing else 0)

        while spare() > 0 and self._failures_in_a_row < _MOST_FAILURES_IN_A_ROW:
            while self.judge.has_room and self._start_heat((most or math.inf) - self._started, spare()):
                if self._failures_in_a_row >= _MOST_FAILURES_IN_A_ROW:
                    break
            if not self.judge.is_busy:
                return
            running = True
            while running and self.left > 0:
                running = not self.judge.collect(min(0.25, self.left))
                display.standing(
                    self.timed, min((each.ratio for each in self.proposals.fastest()), default=1), self.run_seconds
                )

    def _start_heat(self, allowed: float, spare: float) -> bool:
        each, lanes = min(_SECONDS_EACH, _SHARE_EACH * self.seconds), lane_count()
        round_seconds = self.compile_seconds + lanes * max(each, 7 * self.run_seconds * self._shortcuts.crop_share)
        if allowed < 1 or spare <= 0:
            return False
        self.proposals.refill(min(spare, _PROPOSING_SHARE * self._heat_seconds), [self.untuned])
        heat = Heat(self.yardstick, (), each, self.left)
        if self.first_timing and not self._waiting and self._start_shortcut(heat, allowed, spare, round_seconds):
            return True
        if spare < round_seconds / 2:
            return False
        is_quick = self.first_timing and 2 * round_seconds < min(spare, self.seconds / 12)
        count = int(min(allowed, lanes * (2 if is_quick or not self.judge.is_local else 1)))
        if not self._started and len(self.footprint.steps) > _MANY_STORED:
            count = 1  # This may be slow to compile, so the other cores are left to the profiler's build.
        if not (entrants := dict(islice(self._entrants(), count))):
            return False
        best = self.proposals.fastest()
        heat = replace(
            heat,
            yardstick=self.yardstick if self.untuned in entrants else self._shortcuts.yardstick,
            entrants=tuple(entrants.values()),
            to_beat=best[0].ratio if best else 1.0,
            profiles=self.untuned in entrants and self.entries.has_groups and allowed > count,
        )
        self._submit(heat, list(entrants), self._whole_ended)
        return True

    def _start_shortcut(self, heat: Heat, allowed: float, spare: float, round_seconds: float) -> bool:
        if crop := self._shortcuts.crop_heat(heat, self.run_seconds):
            self.judge.start(*crop)
            return True
        if spare < _PART_SECONDS or allowed < 2:
            return False
        # Whole runs confirm what parts show. When there is no time for them, the rematch does.
        is_hurried = spare < _ROUNDS_WORTH_STARTING * round_seconds
        part = self._shortcuts.part_heat(heat, allowed - 1, self.compile_seconds, self.run_seconds, is_hurried)
        if part:
            self._submit(part.heat, part.trials, partial(self._part_ended, part.whole_ratios))
        return bool(part)

    def _entrants(self) -> Iterator[tuple[Trial, Entrant | None]]:
        def waiting() -> Iterator[Trial]:
            while self._waiting:
                yield self._waiting.pop(0)

        combined = [self.proposals.combined(best) for best in self.proposals.fastest()[:1]]
        for trial in chain(waiting(), filter(None, combined), self.proposals.picks()):
            self.proposals.take(trial)
            if trial is self.untuned:
                yield trial, None
                continue
            try:
                candidate = trial.candidate()
            except (PipelineError, ScheduleError):  # Halide has rules that the search does not know.
                self.proposals.reject(trial)
                continue
            if candidate.directives not in self._seen:  # Other decisions may come to the same schedule.
                self._seen[candidate.directives] = trial
                yield trial, Entrant.of(candidate.snapshot)
            elif not (twin := self._seen[candidate.directives]).decisions and (twin.ratios or twin is self.untuned):
                self.proposals.observe(trial, twin.ratio if twin.ratios else 1.0)  # Now it can have neighbours.

    def _submit(self, heat: Heat, trials: Sequence[Trial], learn: Callable[[dict[Trial, Timing]], None]) -> None:
        started = time.monotonic()

        def ended(result: HeatResult | str) -> None:
            self._heat_seconds = time.monotonic() - started
            outcomes = [result] * len(trials) if isinstance(result, str) else result.outcomes
            pairs = list(zip(trials, outcomes, strict=False))
            timings = {trial: outcome for trial, outcome in pairs if isinstance(outcome, Timing)}
            is_whole = learn == self._whole_ended  # A part that fails only shows that it could not be cut out.
            self.failures += (reasons := [outcome for _, outcome in pairs if is_whole and isinstance(outcome, str)])
            self._failures_in_a_row = 0 if timings else self._failures_in_a_row + len(reasons)
            if isinstance(result, str) or not timings:
                return
            if self.processor is None:
                self.processor = result.processor
                self.first_timing = timings.get(self.untuned) or _of_the_yardstick(next(iter(timings.values())))
                self.entries.weigh(result.shares)
                self.proposals.observe(self.untuned, 1.0)
                self._recall()
            if is_whole:
                self.keep(timings, result.processor, heat.yardstick is self.yardstick)
            if result.processor != self.processor:
                self.unlike += len(timings)
                return
            self.timed += len(timings)
            learn(timings)

        self._started += len(trials)
        self.judge.start(heat, ended)

    def _whole_ended(self, timings: dict[Trial, Timing]) -> None:
        for trial, timing in timings.items():
            self._compiles.append(timing.compile_seconds)
            if trial is self.untuned:
                continue
            leads = timing.ratio < self.proposals.fastest()[0].ratio
            # The search goes on from the leader, so under a limit that must really fit.
            if leads and self.entries.has_limit and not self.entries.checked(trial):
                self.proposals.reject(trial)
            else:
                self.proposals.observe(trial, timing.ratio, timing.error)

    def _part_ended(self, whole_ratios: WholeRatios, timings: dict[Trial, Timing]) -> None:
        for trial, (ratio, error) in whole_ratios(timings).items():
            self.proposals.observe(trial, ratio, error, is_guess=True)

    def _recall(self) -> None:
        """Learns from the records of this kind of machine. Their best are run again before they are believed."""

        def ratio(record: Record) -> float:
            return record.seconds / (
                record.untuned_seconds if record.untuned == self._untuned_name else self.run_seconds
            )

        recalled, end = dict[Trial, None](), time.monotonic() + _RECALLING_SHARE * self.seconds
        for record in sorted((each for each in self._records if each.machine == self.processor), key=ratio)[:_RECALLED]:
            trial = self.entries.recalled(record.decisions, record.is_bare) if time.monotonic() < end else None
            if trial and trial is not self.untuned:
                self.proposals.observe(trial, ratio(record), is_guess=True)
                recalled[trial] = None
        self.resumed = len(recalled)
        hopeful = (trial for trial in sorted(recalled, key=lambda each: each.ratio) if trial.ratio < 1)
        self._waiting += islice(filter(self.entries.may_fit, hopeful), _RETIMED)

    def keep(self, timings: dict[Trial, Timing], processor: Processor, is_whole: bool) -> None:
        if not self._file or not (is_whole or processor == self.processor):
            return
        records = []
        for trial, timing in timings.items():
            if trial.decisions:
                untuned = timing.yardstick_seconds if is_whole else self.run_seconds
                counts = self.entries.around(trial).counts(trial.decisions)
                seconds = untuned * (1 if trial is self.untuned else timing.ratio)
                facts = (seconds, self._untuned_name, untuned, trial.is_bare, trial.decisions, counts)
                records.append(Record(FORMAT, self._file.problem, processor, *facts))
        self._file.append(records)


def _of_the_yardstick(timing: Timing) -> Timing:
    return Timing(timing.yardstick_times, timing.yardstick_times, timing.compile_seconds)
