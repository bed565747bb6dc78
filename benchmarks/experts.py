"""Sets schedopt's whole schedule beside each built-in's hand schedule, and its matrix product beside NumPy's BLAS.

python -m benchmarks.experts [NAME ...] [--runs N] [--csv FOLDER]

A NAME is a built-in, or one of the groups tuned, held_out, families and blas. Exits with 1 if a target is missed.
"""

import argparse
import multiprocessing
import os
import statistics
import timeit
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

import schedopt
from benchmarks.groups import FAMILIES, HELD_OUT
from benchmarks.tables import cpu_seconds, finish, peak_ratio, print_table, progress, write_csv
from schedopt.bridge.runtime.runner import run_jobs
from schedopt.driver.comparison import match
from schedopt.driver.measuring import job_for
from schedopt.images import read_image, resized
from schedopt.problem.problem import Problem
from schedopt.units import format_bytes
from schedopt_pipelines import EXAMPLES, PHOTO
from schedopt_pipelines.example import Size

GROUPS = {
    "tuned": [name for name in EXAMPLES if name not in HELD_OUT],
    "held_out": list(HELD_OUT),
    "families": [name for names in FAMILIES.values() for name in names],
    "blas": [],
}
MATRIX_SIDES = (512, 777, 1024, 1531, 2048)
WORST_TIME, MOST_SEARCH_SECONDS, LEAST_SHARE_OF_BLAS = 1.3, 10, 0.75
TIMEOUT = 300
# Added in the order written, convnet's two million float terms drift by 0.15% of the largest gradient. Its hand
# schedule adds them by rows and does not drift, so the two may differ by this share.
LONG_SUM_ERROR = {"convnet": 0.01}


class Duel(NamedTuple):
    """The figures of `auto` and `expert` on one pipeline. Peaks are read from Halide's lowered code."""

    auto_ms: float
    expert_ms: float
    auto_peak_bytes: int
    expert_peak_bytes: int
    auto_compile_seconds: float
    expert_compile_seconds: float
    search_cpu_seconds: float
    threads: int

    @property
    def time_ratio(self) -> float:
        return self.auto_ms / self.expert_ms

    @property
    def peak_ratio(self) -> float:
        return peak_ratio(self.auto_peak_bytes, self.expert_peak_bytes)


def duel(name: str, size: Size, runs: int) -> Duel:
    """Times both schedules in turns, each in a process of its own. Raises a SchedoptError if either goes wrong."""
    example = EXAMPLES[name]
    bare, by_hand = example.build(size, scheduled=False), example.expert(size)
    buffers = bare.input_buffers(example.make_inputs(resized(read_image(PHOTO).pixels, size)))
    for key, buffer in buffers.items():
        bare.inputs[key].set(buffer)
        by_hand.inputs[key].set(buffer)
    started = cpu_seconds()
    plan = schedopt.optimize_schedule(bare.pipeline)
    searched = cpu_seconds() - started
    candidates = {"auto": plan.candidate, "expert": Problem(by_hand.pipeline, None, None, None, None).given}
    jobs = {key: job_for(each, each.footprints[0]) for key, each in candidates.items()}
    # Profiling would compile each schedule a second time, to measure a peak that the lowered code already gives.
    auto, expert = run_jobs(jobs, TIMEOUT, runs=runs, keep_outputs=True, profile=False).values()
    if error := auto.error or expert.error:
        raise error
    found, scale = match(expert.outputs, auto.outputs), min(np.abs(each).max() for each in expert.outputs)
    if found.verdict == "different" and not found.largest_difference <= LONG_SUM_ERROR.get(name, 0) * scale:
        raise schedopt.RunError(f"the outputs {found}")
    return Duel(
        auto_ms=statistics.median(auto.times) * 1e3,
        expert_ms=statistics.median(expert.times) * 1e3,
        auto_peak_bytes=plan.after.peak_bytes,
        expert_peak_bytes=candidates["expert"].footprints[0].peak_bytes,
        auto_compile_seconds=auto.compile_seconds,
        expert_compile_seconds=expert.compile_seconds,
        search_cpu_seconds=searched,
        threads=plan.after.case.threads,
    )


def blas_ms(side: int, runs: int) -> float:
    left, right, product = np.random.default_rng(0).random((3, side, side), np.float32)
    return (
        statistics.median(timeit.repeat(lambda: np.matmul(left, right, product), number=1, repeat=runs + 1)[1:]) * 1e3
    )


def blas_ms_on(threads: int, side: int, runs: int) -> float:
    """Times BLAS in a new process, since it reads its count of threads only as it loads."""
    os.environ.update(
        dict.fromkeys(("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), str(threads))
    )
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(blas_ms, side, runs).result()


def report(duels: Mapping[str, Duel]) -> Iterator[str]:
    """Prints each pipeline's figures and each group's means, and yields each target that is missed."""
    rows = []
    for name, each in duels.items():
        times = [f"{each.auto_ms:.1f}", f"{each.expert_ms:.1f}", f"{each.time_ratio:.2f}"]
        peaks = map(format_bytes, (each.auto_peak_bytes, each.expert_peak_bytes))
        costs = [f"{each.search_cpu_seconds:.1f}", f"{each.auto_compile_seconds / each.expert_compile_seconds:.2f}"]
        rows.append([name + " (held out)" * (name in HELD_OUT), *times, *peaks, *costs])
        if each.search_cpu_seconds > MOST_SEARCH_SECONDS:
            yield f"{name}: search time"
        if each.time_ratio > WORST_TIME and (name in HELD_OUT or name in GROUPS["families"]):
            yield f"{name}: run time"
    header = ["pipeline", "auto, ms", "expert, ms", "time", "auto's peak", "expert's peak", "search, CPU s", "compile"]
    print_table(header, rows)

    rows = []
    for group, names in (GROUPS | FAMILIES).items():
        if not (found := [duels[name] for name in names if name in duels]):
            continue
        ratios = [each.time_ratio for each in found]
        time, peak = statistics.geometric_mean(ratios), statistics.geometric_mean(each.peak_ratio for each in found)
        rows.append([group, f"{len(found)} of {len(names)}", f"{time:.2f}", f"{max(ratios):.2f}", f"{peak:.2f}"])
        if time > 1 and group != "tuned" and len(found) == len(names):
            yield f"{group}: geometric mean of time"
    print_table(["auto / expert", "pipelines", "time, geometric mean", "worst time", "peak, geometric mean"], rows)


def against_blas(runs: int, folder: Path | None) -> Iterator[str]:
    rows, raw = [], []
    for side in MATRIX_SIDES:
        progress(f"matmul at {side}")
        each = duel("matmul", (side, side), runs)
        blas = blas_ms_on(each.threads, side, runs)
        rows.append(
            [side, f"{2e-6 * side**3 / blas:.0f}", f"{blas / each.auto_ms:.0%}", f"{blas / each.expert_ms:.0%}"]
        )
        raw.append({"side": side, "blas_ms": blas, **each._asdict()})
        if blas / each.auto_ms < LEAST_SHARE_OF_BLAS:
            yield f"matmul at {side}: share of BLAS"
    print_table(["matrix side", "BLAS, GFLOP/s", "auto's speed / BLAS's", "expert's speed / BLAS's"], rows)
    if folder:
        write_csv(folder / "blas.csv", raw)


def against_experts(names: Sequence[str], runs: int, folder: Path | None) -> Iterator[str]:
    duels = {}
    for name in names:
        try:
            duels[name] = duel(name, EXAMPLES[name].default_size, runs)
            progress(f"{name}: {duels[name].time_ratio:.2f} times the expert's time")
        except schedopt.SchedoptError as error:
            progress(f"{name}: {error}")
            yield f"{name}: failed"
    yield from report(duels)
    if folder:
        rows = [{"pipeline": name, "held_out": name in HELD_OUT, **each._asdict()} for name, each in duels.items()]
        write_csv(folder / "experts.csv", rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", default=[*EXAMPLES, "blas"])
    parser.add_argument("--runs", type=int, default=15, help="how many times each schedule is timed")
    parser.add_argument("--csv", type=Path, metavar="FOLDER", help="where to write experts.csv and blas.csv")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in EXAMPLES | GROUPS]:
        parser.error(f"there is no {unknown[0]!r}; choose among {', '.join(GROUPS | EXAMPLES)}")
    if arguments.runs < 1:
        parser.error("--runs should be at least 1")
    missed: list[str] = []
    if names := list(dict.fromkeys(each for name in arguments.names for each in GROUPS.get(name, [name]))):
        missed += against_experts(names, arguments.runs, arguments.csv)
    if "blas" in arguments.names:
        missed += against_blas(arguments.runs, arguments.csv)
    finish(missed)


if __name__ == "__main__":
    main()
