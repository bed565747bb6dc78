"""Runs candidates in child processes, and turns what the runs report into Measurements."""

import numbers

from schedopt.bridge.runtime.job import Job
from schedopt.bridge.runtime.runner import RunResult, run_jobs
from schedopt.errors import UsageError
from schedopt.problem.problem import Candidate
from schedopt.results.footprint import Footprint
from schedopt.results.measurement import Measurement


def check_count(name: str, count: object) -> None:
    if isinstance(count, bool) or not isinstance(count, numbers.Integral) or int(count) < 1:
        raise UsageError(f"{name} should be a whole number of at least 1, not {count!r}")


def check_seconds(name: str, seconds: object) -> None:
    if isinstance(seconds, bool) or not isinstance(seconds, numbers.Real) or not 0 < float(seconds) <= 1e6:
        raise UsageError(f"{name} should be a number of seconds above 0 and at most a million, not {seconds!r}")


def check_run_options(runs: int | None, timeout: float) -> None:
    if runs is not None:
        check_count("runs", runs)
    check_seconds("the timeout", timeout)


def largest_footprint(candidate: Candidate) -> Footprint:
    """Returns the footprint of the size case with the highest predicted peak."""
    return max(candidate.footprints, key=lambda footprint: footprint.peak_bytes)


def job_for(candidate: Candidate, predicted: Footprint) -> Job:
    """Returns the job that runs `candidate` at the size that `predicted` describes."""
    return Job.of(candidate.lowered, candidate.problem.target, predicted.case)


def measurement(outcome: RunResult, predicted: Footprint) -> Measurement:
    """Combines a run's counts with the stack bytes, which only the lowered code shows."""
    device = outcome.device_bytes if predicted.gpu else 0
    host = max(outcome.heap_bytes + predicted.peak_bytes - predicted.heap_bytes, predicted.stack_bytes)
    return Measurement(
        peak_bytes=device if predicted.gpu else host,
        heap_bytes=outcome.heap_bytes,
        stack_bytes=predicted.stack_bytes,
        times=tuple(outcome.times),
        compile_seconds=outcome.compile_seconds,
        device_bytes=device,
    )


def measured(candidate: Candidate, runs: int | None, timeout: float, predicted: Footprint | None = None) -> Measurement:
    """Runs `candidate` at the size of `predicted`, or else of its highest peak. Raises RunError if that fails."""
    predicted = predicted or largest_footprint(candidate)
    outcome = run_jobs({"": job_for(candidate, predicted)}, timeout, runs=runs)[""]
    if outcome.error:
        raise outcome.error
    return measurement(outcome, predicted)
