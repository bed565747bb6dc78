"""Runs candidates in child processes, and turns what the runs report into Measurements."""

import numbers
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future, wait

from schedopt.bridge.runtime.job import Job
from schedopt.bridge.runtime.runner import RunResult, run_jobs
from schedopt.errors import RunError, SchedoptError, UsageError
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


def measured(candidate: Candidate, runs: int | None, timeout: float) -> Measurement:
    """Runs `candidate` at its largest size. Raises RunError if the run fails."""
    predicted = largest_footprint(candidate)
    outcome = run_jobs({"": job_for(candidate, predicted)}, timeout, runs=runs)[""]
    if outcome.error:
        raise outcome.error
    return measurement(outcome, predicted)


def measured_on(
    executor: Executor, heats: Sequence[Sequence[Candidate]], seconds: float, advance: Callable[[], None]
) -> dict[Candidate, Measurement | RunError]:
    """Runs each heat on one of `executor`'s workers, and returns how each run ended that did so within `seconds`.

    The candidates of a heat take turns, so that noise falls on all alike. A lost worker or a broken executor costs
    only the runs that had not finished.
    """
    deadline = time.monotonic() + seconds
    until = time.time() + seconds  # Workers on other machines have their own monotonic clocks.
    futures: dict[Future[list[RunResult]], Sequence[Candidate]] = {}
    ended: dict[Candidate, Measurement | RunError] = {}
    for heat in heats:
        jobs = [job_for(candidate, largest_footprint(candidate)) for candidate in heat]
        try:
            futures[executor.submit(run_until, jobs, until)] = heat
        except Exception as error:  # Each kind of executor has its own errors.
            ended |= dict.fromkeys(heat, _lost(error))
    while futures and (left := deadline - time.monotonic()) > 0:
        for future in wait(futures, left, "FIRST_COMPLETED").done:
            heat = futures.pop(future)
            try:
                outcomes = future.result()
            except Exception as error:
                outcomes = [RunResult(error=_lost(error))] * len(heat)
            for candidate, outcome in zip(heat, outcomes, strict=True):
                ended[candidate] = outcome.error or measurement(outcome, largest_footprint(candidate))
            advance()
    for future in futures:
        future.cancel()
    return ended


def run_until(jobs: Sequence[Job], until: float) -> list[RunResult]:
    """Runs jobs on a worker, and gives up when the wall clock reaches `until`."""
    named = {str(number): job for number, job in enumerate(jobs)}
    return list(run_jobs(named, max(0.0, until - time.time()) / len(jobs)).values())


def _lost(error: Exception) -> RunError:
    if isinstance(error, SchedoptError):
        return RunError(str(error))
    return RunError(f"the executor lost the run ({': '.join(filter(None, [type(error).__name__, str(error)]))})")
