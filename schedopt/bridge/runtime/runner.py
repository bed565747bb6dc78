"""Measures jobs, each in a child process of its own, taking turns so that noise falls on all alike."""

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from schedopt.bridge.device import logged_peak, logs_device_memory, prepare_to_run
from schedopt.bridge.runtime.child import Child
from schedopt.bridge.runtime.job import Job, Run
from schedopt.errors import RunError

_COUNTED_RUNS = 2
_FEWEST_RUNS, _MOST_RUNS, _SECONDS_EACH = 5, 200, 1.0


@dataclass
class RunResult:
    heap_bytes: int = 0
    device_bytes: int | None = None  # where the runtime can tell
    times: list[float] = field(default_factory=list)
    compile_seconds: float = 0.0
    outputs: list[np.ndarray] = field(default_factory=list)
    error: RunError | None = None


def run_jobs(
    jobs: Mapping[str, Job],
    timeout: float,
    *,
    runs: int | None = None,
    keep_outputs: bool = False,
    profile: bool = True,
    progress: Callable[[str], None] = lambda _: None,
) -> dict[str, RunResult]:
    """Times the jobs, and if `profile` is set, counts their allocations.

    With no count of `runs`, each job is timed for about a second. A job that fails has its `error` set.
    """
    for job in jobs.values():
        prepare_to_run(job.target)
    outcomes = {name: RunResult() for name in jobs}
    with contextlib.ExitStack() as stack:
        children: dict[str, Child] = {}

        def attempt(name: str, step: Callable[[Child, RunResult], object]) -> None:
            try:
                step(children[name], outcomes[name])
            except RunError as error:
                outcomes[name].error = error

        def working() -> list[str]:
            return [name for name in jobs if outcomes[name].error is None]

        for name, job in jobs.items():
            progress(f"compiling {name}")
            children[name] = stack.enter_context(Child("the run", timeout, job.case.threads))
            attempt(name, lambda child, outcome, job=job: _prepare(child, outcome, job, keep_outputs))  # type: ignore[misc]
        progress("timing")
        for done in range(runs or _MOST_RUNS):
            spent = sum(sum(outcome.times) for outcome in outcomes.values())
            if not runs and done >= _FEWEST_RUNS and spent >= _SECONDS_EACH * len(jobs):
                break
            for name in working():
                attempt(name, lambda child, outcome: outcome.times.append(child.method(Run.once)))
        for name in working() if profile else []:
            progress(f"counting the allocations of {name}")
            attempt(name, _count_heap)
            if logs_device_memory(jobs[name].target) and outcomes[name].error is None:
                attempt(name, _count_device)
    return outcomes


def _prepare(child: Child, outcome: RunResult, job: Job, keep_outputs: bool) -> None:
    child.start(Run, job)
    outcome.compile_seconds = child.method(Run.compile_seconds)
    child.method(Run.once)
    if keep_outputs:
        outcome.outputs = child.method(Run.outputs)


def _count_heap(child: Child, outcome: RunResult) -> None:
    outcome.heap_bytes = child.method(Run.heap_peak, _COUNTED_RUNS)


def _count_device(child: Child, outcome: RunResult) -> None:
    """Reads the device peak from the log of a second run, when the inputs and outputs are already on the device."""
    child.method(Run.run_with_log)
    child.take_output()
    child.method(Run.report_again)
    log = child.take_output()
    if "Entering Pipeline" not in log:
        raise RunError("Halide's debug runtime printed no log")
    outcome.device_bytes = logged_peak(log)
