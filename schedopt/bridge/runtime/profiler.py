"""Runs a job under Halide's sampling profiler, and adds up the report that it prints after each run."""

import re
from collections import defaultdict
from dataclasses import dataclass, replace

from schedopt.bridge.runtime.child import Child
from schedopt.bridge.runtime.job import Job, Run
from schedopt.errors import RunError

# The rows of the report that are not Funcs, with our names for them.
OVERHEADS = {
    "overhead": "checks and bounds",
    "waiting for parallel tasks to finish": "waiting for threads",
    "halide_malloc": "malloc and free",
    "halide_free": "malloc and free",
}
_ROW = re.compile(r"^    (\S.*?): +(\d+\.\d+)ms +\( *\d+\.\d%\)(?:.*? peak: (\d+) +num: (\d+))?", re.MULTILINE)
_RUNS_AT_ONCE = 500


@dataclass
class Sampled:
    """One row of the report, over all the runs."""

    share: float = 0.0  # of the time
    heap_bytes: int = 0
    allocations: int = 0  # in one run


def compile_for_profiling(child: Child, job: Job) -> None:
    """The child must have nothing else to do, since a run that fails under the profiler aborts it."""
    child.start(Run, replace(job, target=f"{job.target}-profile"))


def sampled(child: Child, seconds: float) -> dict[str, Sampled]:
    """Returns the rows by the name of each Func or overhead, after running for about `seconds`. Raises RunError."""
    each = child.method(Run.once)
    child.take_output()
    rows, spent = defaultdict[str, Sampled](Sampled), 0.0
    while spent < seconds:
        runs = max(1, min(_RUNS_AT_ONCE, round(seconds / 4 / each)))
        each = child.method(_repeat, runs) / runs
        spent += each * runs
        for name, milliseconds, heap_bytes, allocations in _ROW.findall(child.take_output()):
            row = rows[OVERHEADS.get(name, name)]
            row.share += float(milliseconds)
            row.heap_bytes = max(row.heap_bytes, int(heap_bytes or 0))
            row.allocations = max(row.allocations, int(allocations or 0))
    if not rows:
        raise RunError("Halide's profiler printed no report")
    total = sum(row.share for row in rows.values()) or 1.0
    return {name: replace(row, share=row.share / total) for name, row in rows.items()}


def _repeat(run: Run, count: int) -> float:
    return sum(run.once() for _ in range(count))
