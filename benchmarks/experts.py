"""Sets schedopt's whole schedules beside hand schedules, and its matrix product beside NumPy's BLAS.

python -m benchmarks.experts [NAME ...] [--runs N] [--csv FOLDER]

Each pipeline is planned with no limit, and then with its hand schedule's peak as the limit. A NAME is a pipeline, or
one of the groups built_ins, tuned, held_out, unseen and blas. Exits with 1 if a target is missed.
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

import halide as hl
import numpy as np

import schedopt
from benchmarks.groups import HELD_OUT, REASSOCIATED
from benchmarks.tables import SMALL_PEAK, cpu_seconds, finish, peak_ratio, print_table, progress, write_csv
from benchmarks.unseen import CASES
from schedopt.bridge.runtime.runner import run_jobs
from schedopt.driver.comparison import match
from schedopt.driver.measuring import job_for
from schedopt.images import read_image, resized
from schedopt.problem.problem import Problem
from schedopt.units import format_bytes
from schedopt_pipelines import EXAMPLES, PHOTO
from schedopt_pipelines.example import Size

GROUPS = {
    "built_ins": list(EXAMPLES),
    "tuned": [name for name in EXAMPLES if name not in HELD_OUT],
    "held_out": list(HELD_OUT),
    "unseen": list(CASES),
    "blas": [],
}
MATRIX_SIDES = (512, 777, 1024, 1531, 2048)
MEAN_TIME, WORST_TIME, MEAN_LIMITED_TIME, WORST_LIMITED_TIME = 0.95, 1.3, 1.0, 1.4
MOST_SEARCH_SECONDS, LEAST_SHARE_OF_BLAS = 10, 0.75
TIMEOUT = 300
# Sums of two million floats in different orders may differ by this share of convnet's largest gradient.
LONG_SUM_ERROR = {"convnet": 0.01}


class Duel(NamedTuple):
    """The figures of `auto` and `expert` on one pipeline. Peaks are read from Halide's lowered code."""

    auto_ms: float
    limited_ms: float  # of the plan that fits in the expert's peak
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
    def limited_ratio(self) -> float:
        return self.limited_ms / self.expert_ms

    @property
    def peak_ratio(self) -> float:
        return peak_ratio(self.auto_peak_bytes, self.expert_peak_bytes)


def built_in(name: str, size: Size | None = None) -> tuple[hl.Pipeline, hl.Pipeline, object]:
    """Returns the bare pipeline and the expert's, with a photograph bound, and the buffers that must outlive them."""
    example = EXAMPLES[name]
    size = size or example.default_size
    bare, by_hand = example.build(size, scheduled=False), example.expert(size)
    buffers = bare.input_buffers(example.make_inputs(resized(read_image(PHOTO).pixels, size)))
    for key, buffer in buffers.items():
        bare.inputs[key].set(buffer)
        by_hand.inputs[key].set(buffer)
    return bare.pipeline, by_hand.pipeline, buffers


def duel(name: str, runs: int, size: Size | None = None) -> Duel:
    """Times the schedules in turns, each in a process of its own. Raises a SchedoptError if one goes wrong."""
    case = CASES.get(name)
    bare, by_hand, _buffers = (case.pipeline(False), case.pipeline(True), None) if case else built_in(name, size)
    reassociate, started = case.reassociate if case else name in REASSOCIATED, cpu_seconds()
    plan = schedopt.optimize_schedule(bare, reassociate=reassociate)
    searched = cpu_seconds() - started
    candidates = {"auto": plan.candidate, "expert": Problem(by_hand, None, None, None, None).given}
    if plan.after.peak_bytes > (room := max(SMALL_PEAK, candidates["expert"].peak)):
        candidates["limited"] = schedopt.optimize_schedule(bare, reassociate=reassociate, memory_limit=room).candidate
    jobs = {key: job_for(each, each.footprints[0]) for key, each in candidates.items()}
    # Profiling would compile each schedule a second time, to measure a peak that the lowered code already gives.
    auto, expert, *limited = run_jobs(jobs, TIMEOUT, runs=runs, keep_outputs=True, profile=False).values()
    for run in (auto, *limited):
        if error := run.error or expert.error:
            raise error
        found, scale = match(expert.outputs, run.outputs), min(np.abs(each).max() for each in expert.outputs)
        if found.verdict == "different" and not found.largest_difference <= LONG_SUM_ERROR.get(name, 0) * scale:
            raise schedopt.RunError(f"the outputs {found}")
    return Duel(
        auto_ms=statistics.median(auto.times) * 1e3,
        limited_ms=statistics.median([auto, *limited][-1].times) * 1e3,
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
        times = [f"{each.auto_ms:.1f}", f"{each.expert_ms:.1f}", f"{each.time_ratio:.2f}", f"{each.limited_ratio:.2f}"]
        peaks = map(format_bytes, (each.auto_peak_bytes, each.expert_peak_bytes))
        costs = [f"{each.search_cpu_seconds:.1f}", f"{each.auto_compile_seconds / each.expert_compile_seconds:.2f}"]
        rows.append([name + " (held out)" * (name in HELD_OUT), *times, *peaks, *costs])
        if each.search_cpu_seconds > MOST_SEARCH_SECONDS:
            yield f"{name}: search time"
        if each.time_ratio > WORST_TIME or each.limited_ratio > WORST_LIMITED_TIME:
            yield f"{name}: run time"
    times = ["auto, ms", "expert, ms", "time", "time in the expert's peak"]
    print_table(["pipeline", *times, "auto's peak", "expert's peak", "search, CPU s", "compile"], rows)

    rows = []
    for group, names in GROUPS.items():
        if not (found := [duels[name] for name in names if name in duels]):
            continue
        free, limited = [each.time_ratio for each in found], [each.limited_ratio for each in found]
        time, limited_time, peak = map(statistics.geometric_mean, (free, limited, [each.peak_ratio for each in found]))
        figures = (time, max(free), peak, limited_time, max(limited))
        rows.append([group, f"{len(found)} of {len(names)}", *(f"{each:.2f}" for each in figures)])
        if group == "built_ins" and len(found) == len(names):
            means = {"time": time / MEAN_TIME, "peak": peak, "time under a limit": limited_time / MEAN_LIMITED_TIME}
            yield from (f"the geometric mean of {what}" for what, ratio in means.items() if ratio > 1)
    print_table(["auto / expert", "pipelines", "time", "worst", "peak", "time in the expert's peak", "worst"], rows)


def against_blas(runs: int, folder: Path | None) -> Iterator[str]:
    rows, raw = [], []
    for side in MATRIX_SIDES:
        progress(f"matmul at {side}")
        each = duel("matmul", runs, (side, side))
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
            duels[name] = duel(name, runs)
            progress(f"{name}: {duels[name].time_ratio:.2f} times the expert's time")
        except schedopt.SchedoptError as error:
            progress(f"{name}: {error}")
            yield f"{name}: failed"
    yield from report(duels)
    if folder:
        rows = [
            {
                "pipeline": name,
                "group": next(key for key in ("unseen", "held_out", "tuned") if name in GROUPS[key]),
                **each._asdict(),
            }
            for name, each in duels.items()
        ]
        write_csv(folder / "experts.csv", rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", default=["built_ins", "unseen", "blas"])
    parser.add_argument("--runs", type=int, default=15, help="how many times each schedule is timed")
    parser.add_argument("--csv", type=Path, metavar="FOLDER", help="where to write experts.csv and blas.csv")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in {*EXAMPLES, *CASES, *GROUPS}]:
        parser.error(f"there is no {unknown[0]!r}; choose among {', '.join([*GROUPS, *EXAMPLES, *CASES])}")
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
