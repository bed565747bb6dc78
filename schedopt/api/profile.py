"""Measures the time and the memory of each Func."""

from typing import Any

from schedopt.api.measure import DEFAULT_TIMEOUT, candidate_to_run
from schedopt.driver.measuring import check_run_options
from schedopt.profiling.profiled import profiled
from schedopt.recursion import deep
from schedopt.report.profile import Profile


@deep
def profile(
    pipeline: object,
    sizes: Any = None,
    params: Any = None,
    target: object = None,
    threads: int | None = None,
    timeout: float = DEFAULT_TIMEOUT,
) -> Profile:
    """Runs a pipeline or a Plan under Halide's profiler, and says what is plainly wrong with its slowest Funcs.

    The arguments are those of `measure`. Of several size cases, the one with the most points is run.
    """
    check_run_options(None, timeout)
    return profiled(candidate_to_run(pipeline, sizes, params, target, threads), timeout)
