"""Turns the arguments that the public functions share into a Problem."""

from typing import Any

from schedopt.api.schedule import as_schedule
from schedopt.bridge.environment import threads_for
from schedopt.bridge.serialized.snapshot import Snapshot
from schedopt.problem.problem import Problem


def problem_of(
    pipeline: object, sizes: Any, params: Any, target: object, threads: int | None, schedule: object = None
) -> Problem:
    """Reads and checks the arguments. Nothing is searched yet."""
    snapshot = pipeline if isinstance(pipeline, Snapshot) else Snapshot.of(pipeline)
    partial = as_schedule("" if schedule is None else schedule)
    partial.check_base(snapshot)
    return Problem(snapshot, sizes, params, target, threads_for(target, threads), partial.directives)
