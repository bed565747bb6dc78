"""measure: the real peak and time."""

import numbers
from typing import Any

from schedopt.api.plan import Plan
from schedopt.bridge.runtime.job import Job
from schedopt.bridge.runtime.runner import RunResult, run_jobs
from schedopt.errors import UsageError
from schedopt.problem.problem import Candidate, Problem
from schedopt.recursion import deep
from schedopt.results.footprint import Footprint
from schedopt.results.measurement import Measurement

DEFAULT_TIMEOUT = 300.0


@deep
def measure(
    pipeline: object,
    sizes: Any = None,
    params: Any = None,
    target: object = None,
    threads: int | None = None,
    runs: int | None = None,
    timeout: float = DEFAULT_TIMEOUT,
) -> Measurement:
    """Runs a pipeline or a Plan in a child process, on its bound inputs or else on seeded noise.

    An abort, or more than `timeout` seconds, raises RunError. Of several size cases, it runs the one with the highest
    predicted peak.
    """
    check_run_options(runs, timeout)
    if isinstance(pipeline, Plan) and (sizes, params, target, threads) == (None,) * 4:
        candidate = pipeline.candidate
    else:
        candidate = Problem(
            pipeline.pipeline if isinstance(pipeline, Plan) else pipeline, sizes, params, target, threads
        ).given
    predicted = max(candidate.footprints, key=lambda footprint: footprint.peak_bytes)
    outcome = run_jobs({"": job_for(candidate, predicted)}, timeout, runs=runs)[""]
    if outcome.error:
        raise outcome.error
    return measurement(outcome, predicted)


def check_run_options(runs: int | None, timeout: float) -> None:
    if runs is not None and (not isinstance(runs, numbers.Integral) or runs < 1):
        raise UsageError(f"runs should be a whole number of at least 1, not {runs!r}")
    if not isinstance(timeout, numbers.Real) or not 0 < timeout <= 1e6:
        raise UsageError(f"the timeout should be a number of seconds above 0 and at most a million, not {timeout!r}")


def job_for(candidate: Candidate, predicted: Footprint) -> Job:
    return Job.of(candidate.lowered, candidate.problem.target, predicted.case)


def measurement(outcome: RunResult, predicted: Footprint) -> Measurement:
    device = predicted.device_bytes if outcome.device_bytes is None else outcome.device_bytes
    host = max(outcome.heap_bytes + predicted.peak_bytes - predicted.heap_bytes, predicted.stack_bytes)
    return Measurement(
        peak_bytes=device if predicted.gpu else host,
        heap_bytes=outcome.heap_bytes,
        stack_bytes=predicted.stack_bytes,
        times=tuple(outcome.times),
        compile_seconds=outcome.compile_seconds,
        device_bytes=device,
        peak_is_measured=not predicted.gpu or outcome.device_bytes is not None,
    )
