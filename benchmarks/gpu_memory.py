"""The device peak of every built-in, against Halide's GPU autoschedulers. Exits with 1 if a target is missed.

python -m benchmarks.gpu_memory [NAME ...] [--timeout SECONDS] [--keep FOLDER] [--csv FOLDER]

Peaks are predicted from Halide's lowered code, so no device is needed. benchmarks.gpu_targets checks the predictions
and the pixels of our schedules. An autoscheduler's schedule counts whether or not a device could run it.
"""

import argparse
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

from benchmarks.gpu_rivals import RIVALS, add_options, apart, rival_schedule
from benchmarks.tables import cpu_seconds, finish, print_table, progress, write_csv
from schedopt.api.optimize import plan_for
from schedopt.cli.source import Source
from schedopt.errors import SchedoptError
from schedopt.problem.options import Options
from schedopt.problem.problem import Candidate
from schedopt.results.footprint import Footprint
from schedopt.units import format_bytes
from schedopt_pipelines import DEFAULT_SIZE, EXAMPLES

TARGET = "host-opencl"
STENCILS = ("three_outputs", "features", "blur", "unsharp", "harris", "stencil_chain")
PAGE = 4096  # the least that a peak counts for in a ratio, since one may be zero


class Result(NamedTuple):
    root: int
    ours: int
    kernels: int
    full_size: int
    seconds: float
    rivals: dict[str, int | str]  # the peak, or why there is none

    @property
    def ratio(self) -> float | None:
        peaks = [peak for peak in self.rivals.values() if isinstance(peak, int)]
        return max(PAGE, self.ours) / max(PAGE, min(peaks)) if peaks else None


def full_size_buffers(footprint: Footprint) -> int:
    """Returns the most buffers live at once that have half a byte or more for each pixel of a 1920x1080 image."""
    large = [life for life in footprint.lifetimes if 2 * life.bytes >= math.prod(DEFAULT_SIZE)]
    return max((sum(other.start <= life.start <= other.end for other in large) for life in large), default=0)


def device_peak(made: Candidate | str) -> int | str:
    if isinstance(made, str):
        return made
    try:
        gpu = made.traces[0].gpu
    except SchedoptError as error:
        return str(error)
    return made.peak if gpu and gpu.kernels else "its schedule has no kernel"


def run(name: str, timeout: float, keep: Path | None) -> Result:
    source = Source(name, None, None, TARGET, None)
    bare = source.problem(source.snapshot.unscheduled())
    rivals = {rival: device_peak(rival_schedule(bare, name, rival, timeout, keep)) for rival in RIVALS}
    progress(f"{name}: scheduling auto")
    started = cpu_seconds()
    plan = plan_for(bare, Options(reassociate=True))
    seconds, after = cpu_seconds() - started, plan.after
    assert after.gpu
    return Result(
        plan.before.device_bytes, after.device_bytes, len(after.gpu.kernels), full_size_buffers(after), seconds, rivals
    )


def raw_figures(name: str, result: Result) -> dict[str, object]:
    peaks = {"root": result.root, **result.rivals, "auto": result.ours}
    kib = {f"{key}_kib": f"{peak / 1024:.1f}" if isinstance(peak, int) else shown(peak) for key, peak in peaks.items()}
    counts = {"kernels": result.kernels, "full_size_buffers": result.full_size}
    return {"pipeline": name, **kib, **counts, "search_cpu_seconds": result.seconds}


def shown(peak: int | str) -> str:
    return format_bytes(peak) if isinstance(peak, int) else "timed out" if "timed out" in peak else "failed"


def report(results: Mapping[str, Result]) -> Iterator[str]:
    """Prints the table, and yields each target that is missed."""
    rows = []
    for name, result in results.items():
        peaks = map(shown, [result.root, *result.rivals.values(), result.ours])
        ratio = "-" if result.ratio is None else f"{result.ratio:.2g}"
        rows.append([name, *peaks, ratio, result.kernels, result.full_size, f"{result.seconds:.1f}"])
        if name in STENCILS and result.full_size > 2:
            yield f"{name} keeps {result.full_size} full-size intermediates"
    header = ["predicted device peak", "root", *RIVALS, "auto", "auto / lowest rival", "kernels", "full-size", "CPU s"]
    print_table(header, rows)
    for name, result in results.items():
        for rival, peak in result.rivals.items():
            if shown(peak) == "failed":
                print(f"{name}, {rival}: {' '.join(str(peak).split())[:200]}")
    if ratios := [result.ratio for result in results.values() if result.ratio is not None]:
        print(f"Geometric mean of auto / lowest rival: {geometric_mean(ratios):.2g}")
    if not ratios or geometric_mean(ratios) > 1:
        yield "the geometric mean of the device peak"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add_options(parser)
    parser.add_argument("--csv", type=Path, metavar="FOLDER", help="where to write gpu_memory.csv")
    arguments = parser.parse_args()
    results = {name: apart(run, name, arguments.timeout, arguments.keep) for name in arguments.names or EXAMPLES}
    if arguments.csv:
        write_csv(arguments.csv / "gpu_memory.csv", [raw_figures(name, result) for name, result in results.items()])
    finish(report(results))


if __name__ == "__main__":
    main()
