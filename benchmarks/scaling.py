"""Measures the optimizer's own time and memory as pipelines and images grow. Exits with 1 if a target is missed.

python -m benchmarks.scaling [--csv FOLDER]
"""

import argparse
import multiprocessing
import random
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.tables import cpu_seconds, finish, print_table, progress, write_csv
from schedopt.bridge.runtime.resident import peak_resident_bytes

SIZE = (1920, 1080)
GIB = 1 << 30


class Trial(NamedTuple):
    funcs: int
    size: tuple[int, int] = SIZE
    scheduled: bool = True
    vectorized: bool = True  # and parallel; Halide takes far longer to lower that


class Cost(NamedTuple):
    seconds: float
    lowering_seconds: float
    resident: int
    saved: float


TRIALS = (
    Trial(15),
    Trial(150),
    Trial(150, (6072, 3415)),
    Trial(150, (30_000, 30_000)),
    Trial(100),
    Trial(1000),
    Trial(100, vectorized=False),
    Trial(1000, vectorized=False),
    Trial(15, scheduled=False),
    Trial(150, scheduled=False),
    Trial(150, (6072, 3415), scheduled=False),
)


def random_pipeline(trial: Trial) -> Any:
    """Builds stencils of mixed types. Each Func reads up to two of the ten before it, and one that nothing has read."""
    import halide as hl

    rng, x, y = random.Random(0), hl.Var("x"), hl.Var("y")
    funcs = [hl.BoundaryConditions.repeat_edge(hl.ImageParam(hl.UInt(8), 2, "input"))]
    unread: list[int] = []
    for index in range(1, trial.funcs + 1):
        reads = {*rng.choices(range(max(0, index - 10), index), k=2), *unread[: -3 if index < trial.funcs else None]}
        unread = [*(other for other in unread if other not in reads), index]
        value = sum(hl.i32(funcs[other][x + rng.randint(-1, 1), y + rng.randint(-1, 1)]) for other in sorted(reads))
        funcs.append(hl.Func(f"stage_{index}"))
        funcs[-1][x, y] = hl.cast(rng.choice([hl.UInt(8), hl.UInt(8), hl.UInt(16)]), value / len(reads))
        if trial.scheduled:
            funcs[-1].compute_root()
        if trial.scheduled and trial.vectorized:
            funcs[-1].vectorize(x, 16, hl.TailStrategy.GuardWithIf).parallel(y)
    return hl.Pipeline(funcs[-1])


def run(trial: Trial) -> Cost:
    import halide as hl

    import schedopt

    pipeline, optimize = random_pipeline(trial), schedopt.optimize_schedule
    started = cpu_seconds()
    plan = optimize(pipeline, trial.size)
    seconds = cpu_seconds() - started
    resident = peak_resident_bytes()
    lowered = pipeline if trial.scheduled else plan.pipeline
    started = time.process_time()
    lowered.compile_to_module(lowered.infer_arguments(), "lowered", hl.get_host_target())
    return Cost(seconds, time.process_time() - started, resident, 1 - plan.after.peak_bytes / plan.before.peak_bytes)


def missed_by(trial: Trial, cost: Cost) -> Iterator[str]:
    most_seconds = 3 * cost.lowering_seconds + 2 if trial.scheduled else 10
    if cost.seconds > most_seconds or cost.resident > GIB:
        yield str(trial)


def help_seconds() -> float:
    def once() -> float:
        started = time.perf_counter()
        subprocess.run([sys.executable, "-m", "schedopt", "--help"], capture_output=True, check=True)
        return time.perf_counter() - started

    return sorted(once() for _ in range(5))[2]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--csv", type=Path, metavar="FOLDER", help="where to write scaling.csv")
    folder, lines = parser.parse_args().csv, []
    missed: list[str] = []
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for trial in TRIALS:
            progress(str(trial))
            cost = pool.submit(run, trial).result()
            missed += missed_by(trial, cost)
            lines.append(
                [
                    ("order" + ", plain loops" * (not trial.vectorized)) if trial.scheduled else "whole schedule",
                    trial.funcs,
                    "x".join(map(str, trial.size)),
                    *(f"{seconds:.1f}" for seconds in cost[:2]),
                    cost.resident >> 20,
                    f"{cost.saved:.0%}",
                ]
            )
    print_table(["search", "Funcs", "size", "CPU s", "one Halide lowering, s", "resident MiB", "peak saved"], lines)
    if folder:
        columns = ("search", "funcs", "size", "cpu_seconds", "lowering_seconds", "resident_mib", "peak_saved")
        write_csv(folder / "scaling.csv", [dict(zip(columns, line, strict=True)) for line in lines])
    print(f"`schedopt --help` answers in {(seconds := help_seconds()):.2f} s.\n")
    finish(missed + ["--help"] * (seconds > 0.5))


if __name__ == "__main__":
    main()
