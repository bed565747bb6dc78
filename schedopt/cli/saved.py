"""Applies a saved schedule to the pipeline that a command line names."""

from dataclasses import replace

from schedopt.api.schedule import Schedule
from schedopt.cli.source import Source
from schedopt.problem.problem import Candidate
from schedopt.replay.fitting import replayed
from schedopt.units import parse_limit


class AppliedSchedule:
    """A pipeline under exactly one saved schedule. One that was made for the bare algorithm replaces the author's.

    With `strict`, a directive that no longer fits raises ScheduleError. Without it, it is listed in `skipped`.
    """

    def __init__(self, source: Source, saved: Schedule, *, strict: bool = True) -> None:
        base = saved.base_of(source.base)
        saved.check_base(base, strict=strict)
        self._problem = source.problem(base)
        replay = replayed(base, saved.directives, strict=strict, target=self._problem.target)
        self.schedule, self.skipped = Schedule(replay.applied, saved.made_for), replay.skipped
        self.candidate: Candidate = self._problem.given.extended(replay.applied)

    def limit(self, memory_limit: str | None) -> int | None:
        """Returns `memory_limit` in bytes, or else the limit that the schedule was made for.

        As in a search, a share is of the peak without this schedule.
        """
        if memory_limit is None:
            return self.schedule.made_for.limit if self.schedule.made_for else None
        return parse_limit(memory_limit, self._problem.reference.peak if "%" in memory_limit else 0)


def for_generator(schedule: Schedule, source: Source) -> Schedule:
    """Returns a plan's schedule, marked with the generator parameters that its pipeline was built with."""
    if schedule.made_for is None or not source.settings:
        return schedule
    return Schedule(schedule.directives, replace(schedule.made_for, generator_params=dict(source.settings)))
