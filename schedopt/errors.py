"""The errors and the warning that schedopt raises. All of them can be pickled, so they cross between processes."""

from typing import Any


class SchedoptError(Exception):
    """The base class of every error that schedopt raises."""


class UsageError(SchedoptError, ValueError):
    """An argument has a value that cannot be used."""


class PipelineError(SchedoptError):
    """The pipeline cannot be read, or Halide rejects it."""


class ScheduleError(SchedoptError):
    """A schedule cannot be parsed, or does not fit the pipeline."""


class RunError(SchedoptError):
    """A pipeline failed, crashed, hung or gave a different result when it was run."""


class MemoryLimitError(SchedoptError):
    """No plan was found that fits the memory limit. `plan` holds the smallest one that was found."""

    def __init__(self, message: str, plan: Any = None) -> None:
        super().__init__(message)
        self.plan = plan


class SchedoptWarning(UserWarning):
    """Something was assumed that the caller may want to state."""
