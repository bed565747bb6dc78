"""Sets schedules of one pipeline side by side: predicted and measured peak, time, and whether the outputs match."""

import math
import time
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from schedopt.api.measure import check_run_options, job_for, measurement
from schedopt.api.recursion import deep
from schedopt.api.study import Candidate
from schedopt.bridge.runner import run_jobs
from schedopt.errors import MemoryLimitError, SchedoptError, UsageError
from schedopt.model.comparison import Match, Row
from schedopt.model.footprint import Footprint

_CLOSE = 1e-3  # of the largest value; integers made from floats may also be one step apart


@deep
def compare(
    makers: Mapping[str, Callable[[], Candidate]],
    timeout: float,
    runs: int | None = None,
    progress: Callable[[str], None] = lambda _: None,
) -> list[Row]:
    """One row for each schedule at each size. The first that runs gives the outputs that the others must match."""
    check_run_options(runs, timeout)
    made: dict[str, Candidate] = {}
    seconds: dict[str, float] = {}
    failed: dict[str, SchedoptError] = {}
    for name, make in makers.items():
        progress(f"scheduling {name}")
        started = time.perf_counter()
        try:
            candidate = make()
            seconds[name] = time.perf_counter() - started
            if candidate.footprints:
                made[name] = candidate
        except (MemoryLimitError, UsageError):
            raise
        except SchedoptError as error:
            failed[name] = error
    if not made:
        raise next(iter(failed.values()))
    rows = []
    for index in range(len(next(iter(made.values())).footprints)):
        predicted = {name: candidate.footprints[index] for name, candidate in made.items()}
        measured = _measured(made, predicted, seconds, timeout, runs, progress)
        rows += [measured.get(name) or Row(name, error=str(failed[name])) for name in makers]
    return rows


def _measured(
    made: Mapping[str, Candidate],
    predicted: Mapping[str, Footprint],
    seconds: Mapping[str, float],
    timeout: float,
    runs: int | None,
    progress: Callable[[str], None],
) -> dict[str, Row]:
    jobs = {name: job_for(made[name], footprint) for name, footprint in predicted.items()}
    outcomes = run_jobs(jobs, timeout, runs=runs, keep_outputs=True, progress=progress)
    reference = next((outcome.outputs for outcome in outcomes.values() if not outcome.error), [])
    return {
        name: Row(name, predicted[name], schedule_seconds=seconds[name], error=str(outcome.error))
        if outcome.error
        else Row(
            name,
            predicted[name],
            measurement(outcome, predicted[name]),
            match(reference, outcome.outputs),
            seconds[name],
        )
        for name, outcome in outcomes.items()
    }


def match(expected: Sequence[np.ndarray], actual: Sequence[np.ndarray]) -> Match:
    if [array.shape for array in expected] != [array.shape for array in actual]:
        return Match("different", math.inf)
    pairs = [(a, b) for a, b in zip(expected, actual, strict=True) if a.tobytes() != b.tobytes()]
    if not pairs:
        return Match("identical", 0.0)
    close, largest = True, 0.0
    for first, second in pairs:
        a, b = first.astype(np.float64), second.astype(np.float64)
        same = (a == b) | (np.isnan(a) & np.isnan(b))
        with np.errstate(invalid="ignore"):
            difference = float(np.nan_to_num(np.where(same, 0, np.abs(a - b)), nan=math.inf, posinf=math.inf).max())
        scale = np.abs(a[np.isfinite(a)]).max(initial=0)
        close &= difference <= (_CLOSE * scale if first.dtype.kind == "f" else float(first.dtype.kind != "b"))
        largest = max(largest, difference)
    return Match("close" if close else "different", largest)
