"""Sets schedules of one pipeline side by side: predicted and measured peak, time, and whether the outputs match."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np

from schedopt.bridge.runtime.job import Job
from schedopt.bridge.runtime.runner import RunResult, run_jobs
from schedopt.driver.measuring import check_run_options, job_for, measurement
from schedopt.errors import MemoryLimitError, SchedoptError, UsageError
from schedopt.problem.problem import Candidate
from schedopt.recursion import deep
from schedopt.results.comparison import Match, Row
from schedopt.results.footprint import Footprint

_CLOSE = 1e-3  # of the largest value; integers made from floats may also be one step apart


class Planned(Protocol):
    """A Plan, as far as a comparison needs it."""

    @property
    def candidate(self) -> Candidate: ...


Maker = Callable[[], Candidate | Planned]


@deep
def compare(
    makers: Mapping[str, Maker],
    timeout: float,
    runs: int | None = None,
    progress: Callable[[str], None] = lambda _: None,
) -> list[Row]:
    """Makes and runs each schedule, and returns one row for each at each size.

    The first schedule that runs gives the outputs that the others must match. One that fails gets a row that says why.
    """
    check_run_options(runs, timeout)
    made: dict[str, Candidate] = {}
    unmeasured: dict[str, Row] = {}
    errors = []
    for name, make in makers.items():
        progress(f"scheduling {name}")
        started = time.perf_counter()
        try:
            result = make()
            plan, candidate = (None, result) if isinstance(result, Candidate) else (result, result.candidate)
            unmeasured[name] = Row(name, schedule_seconds=time.perf_counter() - started, plan=plan)
            if candidate.footprints:
                made[name] = candidate
        except (MemoryLimitError, UsageError):
            raise
        except SchedoptError as error:
            errors.append(error)
            unmeasured[name] = Row(name, error=str(error))
    if not made:
        raise errors[0]
    rows: list[Row] = []
    for index in range(len(next(iter(made.values())).footprints)):
        predicted = {name: candidate.footprints[index] for name, candidate in made.items()}
        jobs = {name: job_for(made[name], footprint) for name, footprint in predicted.items()}
        outcomes = run_jobs(jobs, timeout, runs=runs, keep_outputs=True, progress=progress)
        reference = next((outcome.outputs for outcome in outcomes.values() if not outcome.error), [])
        measured = {name: _measured(unmeasured[name], predicted[name], outcomes[name], reference) for name in made}
        rows += (unmeasured | _with_rounding_told_apart(measured, jobs, timeout)).values()
    return rows


def _with_rounding_told_apart(rows: dict[str, Row], jobs: Mapping[str, Job], timeout: float) -> dict[str, Row]:
    """Runs the schedules that differ again under strict_float, and calls them close if they then match.

    A threshold or a table lookup can turn a change in a float's last bit into a large difference.
    """
    matches = {name: row.match for name, row in rows.items() if row.match}
    differing = [name for name, found in matches.items() if found.verdict == "different"]
    if not differing or "strict_float" in jobs[differing[0]].target.split("-"):
        return rows
    first = next(iter(matches))
    strict = {name: replace(jobs[name], target=f"{jobs[name].target}-strict_float") for name in (first, *differing)}
    outcomes = run_jobs(strict, timeout, runs=1, keep_outputs=True, profile=False)
    return rows | {
        name: replace(rows[name], match=matches[name]._replace(verdict="close"))
        for name in differing
        if not outcomes[name].error and match(outcomes[first].outputs, outcomes[name].outputs).verdict == "identical"
    }


def _measured(row: Row, predicted: Footprint, outcome: RunResult, reference: Sequence[np.ndarray]) -> Row:
    if outcome.error:
        return replace(row, predicted=predicted, error=str(outcome.error))
    measured = measurement(outcome, predicted)
    return replace(row, predicted=predicted, measured=measured, match=match(reference, outcome.outputs))


def match(expected: Sequence[np.ndarray], actual: Sequence[np.ndarray]) -> Match:
    """Returns whether two lists of outputs are identical, close or different, and their largest difference."""
    if [array.shape for array in expected] != [array.shape for array in actual]:
        return Match("different", math.inf, math.inf)
    pairs = [(a, b) for a, b in zip(expected, actual, strict=True) if a.tobytes() != b.tobytes()]
    if not pairs:
        return Match("identical", 0.0)
    close, largest, relative = True, 0.0, 0.0
    for first, second in pairs:
        a, b = first.astype(np.float64), second.astype(np.float64)
        same = (a == b) | (np.isnan(a) & np.isnan(b))
        with np.errstate(invalid="ignore"):
            difference = float(np.nan_to_num(np.where(same, 0, np.abs(a - b)), nan=math.inf, posinf=math.inf).max())
        scale = float(np.abs(a[np.isfinite(a)]).max(initial=0))
        close &= difference <= (_CLOSE * scale if first.dtype.kind == "f" else float(first.dtype.kind != "b"))
        largest, relative = max(largest, difference), max(relative, difference / scale if scale else math.inf)
    return Match("close" if close else "different", largest, relative)
