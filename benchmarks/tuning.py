"""Tunes each built-in from its bare algorithm, and sets the result beside the untuned plan and the hand schedule.

python -m benchmarks.tuning [NAME ...] [--seconds S] [--runs N] [--csv FOLDER]

With no NAME, every built-in is tuned. Exits with 1 if a target is missed.
"""

import argparse
import statistics
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import psutil

import schedopt
from benchmarks.experts import built_in
from benchmarks.groups import REASSOCIATED
from benchmarks.tables import cpu_seconds, finish, print_table, progress, write_csv
from schedopt.bridge.runtime.runner import run_jobs
from schedopt.driver.measuring import job_for
from schedopt.problem.problem import Problem
from schedopt.units import format_bytes
from schedopt_pipelines import EXAMPLES

MEAN_TIME, WORST_TIME = 0.85, 1.1  # over the hand schedule's
FEWEST_CANDIDATES, MOST_FUNCS = 30, 30
TIMEOUT = 300


class Tuned(NamedTuple):
    """The times are from runs of their own, after tuning."""

    tuned_ms: float
    untuned_ms: float
    expert_ms: float
    tuned_peak_bytes: int
    expert_peak_bytes: int
    funcs: int
    candidates: int
    tuning_seconds: float
    other_load: float  # the cores that other programs kept busy meanwhile


def busy_seconds() -> float:
    times = psutil.cpu_times()
    return float(times.user + times.nice + times.system)


def tuned(name: str, seconds: float, runs: int) -> Tuned:
    (bare, by_hand, _buffers), reassociate = built_in(name), name in REASSOCIATED
    started, others = time.monotonic(), busy_seconds() - cpu_seconds()
    plan = schedopt.tune(bare, seconds=seconds, reassociate=reassociate, progress=False)
    taken = time.monotonic() - started
    if not plan.tuning:
        raise schedopt.RunError("; ".join(plan.notes))
    expert = Problem(by_hand, None, None, None, None).given
    candidates = [plan.candidate, schedopt.optimize_schedule(bare, reassociate=reassociate).candidate, expert]
    jobs = {str(number): job_for(each, each.footprints[0]) for number, each in enumerate(candidates)}
    outcomes = run_jobs(jobs, TIMEOUT, runs=runs, profile=False).values()
    if error := next((each.error for each in outcomes if each.error), None):
        raise error
    tuned_ms, untuned_ms, expert_ms = (statistics.median(each.times) * 1e3 for each in outcomes)
    load = max(0, busy_seconds() - cpu_seconds() - others) / (time.monotonic() - started)
    funcs, candidates_timed = len(plan.candidate.problem.graph.funcs), plan.tuning.candidates
    return Tuned(
        tuned_ms, untuned_ms, expert_ms, plan.after.peak_bytes, expert.peak, funcs, candidates_timed, taken, load
    )


def report(found: Mapping[str, Tuned]) -> Iterator[str]:
    """Prints the figures, and yields each target that is missed."""
    rows = []
    for name, each in found.items():
        ratios = [f"{each.tuned_ms / other:.2f}" for other in (each.expert_ms, each.untuned_ms)]
        peaks = map(format_bytes, (each.tuned_peak_bytes, each.expert_peak_bytes))
        costs = [each.funcs, each.candidates, f"{each.tuning_seconds:.0f}", f"{each.other_load:.2f}"]
        rows.append([name, f"{each.tuned_ms:.2f}", *ratios, *peaks, *costs])
        if each.tuned_ms > WORST_TIME * each.expert_ms:
            yield f"{name}: run time"
        if each.funcs <= MOST_FUNCS and each.candidates < FEWEST_CANDIDATES:
            yield f"{name}: candidates"
    mean = statistics.geometric_mean(each.tuned_ms / each.expert_ms for each in found.values())
    gain = statistics.geometric_mean(each.tuned_ms / each.untuned_ms for each in found.values())
    rows.append([f"geometric mean, {len(found)} of {len(EXAMPLES)}", "", f"{mean:.2f}", f"{gain:.2f}", *[""] * 6])
    times = ["tuned, ms", "over expert", "over untuned"]
    print_table(["pipeline", *times, "peak", "expert's peak", "Funcs", "candidates", "seconds", "other load"], rows)
    if mean > MEAN_TIME:
        yield "geometric mean of time"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", default=list(EXAMPLES))
    parser.add_argument("--seconds", type=float, default=60, help="for tuning each pipeline")
    parser.add_argument("--runs", type=int, default=41, help="how many times each schedule is timed afterwards")
    parser.add_argument("--csv", type=Path, metavar="FOLDER", help="where to write tuning.csv")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in EXAMPLES]:
        parser.error(f"there is no {unknown[0]!r}; choose among {', '.join(EXAMPLES)}")
    found, missed = {}, []
    for name in arguments.names:
        try:
            found[name] = tuned(name, arguments.seconds, arguments.runs)
            progress(f"{name}: {found[name]}")
        except schedopt.SchedoptError as error:
            progress(f"{name}: {error}")
            missed.append(f"{name}: failed")
    if arguments.csv:
        write_csv(arguments.csv / "tuning.csv", [{"pipeline": name, **each._asdict()} for name, each in found.items()])
    finish([*missed, *(report(found) if found else ())])


if __name__ == "__main__":
    main()
