"""Measures the real peak and time of a pipeline or a plan."""

from typing import Any

from schedopt.api.arguments import problem_of
from schedopt.api.plan import Plan
from schedopt.driver.measuring import check_run_options, measured
from schedopt.problem.problem import Candidate
from schedopt.recursion import deep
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

    A Plan runs at the sizes, Params, target and threads that it was made for, apart from those that are given here.
    Of several size cases, the one with the highest predicted peak is run. An abort, or a run of more than `timeout`
    seconds, raises RunError.
    """
    check_run_options(runs, timeout)
    return measured(candidate_to_run(pipeline, sizes, params, target, threads), runs, timeout)


def candidate_to_run(pipeline: object, sizes: Any, params: Any, target: object, threads: int | None) -> Candidate:
    """A Plan keeps the sizes, Params, target and threads that it was made for, apart from those that are given."""
    if not isinstance(pipeline, Plan):
        return problem_of(pipeline, sizes, params, target, threads).given
    candidate, case = pipeline.candidate, pipeline.after.case
    if any(argument is not None for argument in (sizes, params, target, threads)):
        candidate = problem_of(
            candidate.snapshot,
            {**case.outputs, **case.inputs} if sizes is None else sizes,
            case.params if params is None else params,
            candidate.problem.target if target is None else target,
            case.threads if threads is None else threads,
        ).given
    return candidate
