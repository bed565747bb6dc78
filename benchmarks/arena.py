"""Measures the arena: its size against the predicted heap peak, the packer's speed, and calls with and without it.

python -m benchmarks.arena [--parts sizes,random,packer,calls] [--seeds 200] [BUILT_IN ...]

The part "calls" needs a C compiler. It also compares pixels, behind guard pages, at the planned size and smaller ones.
"""

import argparse
import functools
import random
import statistics
import tempfile
import time
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import schedopt
from benchmarks.arena_program import ArenaProgram
from benchmarks.tables import finish, print_table, progress
from schedopt.api.plan import Plan
from schedopt.ir.case import Case
from schedopt.solvers.packing import Item, pack
from schedopt.units import format_bytes
from schedopt_pipelines import EXAMPLES
from tests.support.random_algorithms import Algorithm

MOST_SIZE, LEAST_SHARE, MOST_PACKING_SECONDS, MOST_TIME = 1.05, 0.95, 5, 1.05
TIMED = ("blur", "harris", "local_laplacian", "exposure_fusion")
THREADS, ROUNDS, ROUND_SECONDS = 2, 5, 0.15
SCHEDULES = {"given": True, "whole": False}


@functools.cache
def plan_of(name: str, schedule: str, threads: int) -> Plan:
    progress(f"{name}, {schedule}")
    return schedopt.optimize_schedule(EXAMPLES[name].build(scheduled=SCHEDULES[schedule]).pipeline, threads=threads)


def size_ratio(plan: Plan) -> float:
    assert plan.arena_bytes is not None
    return plan.arena_bytes / max(1, plan.after.heap_bytes) if plan.arena_bytes else 1.0


def sizes(names: Sequence[str]) -> Iterator[str]:
    rows = []
    for name in names:
        plans = {schedule: plan_of(name, schedule, 8) for schedule in SCHEDULES}
        cells = [(format_bytes(plan.arena_bytes or 0), f"{size_ratio(plan):.3f}") for plan in plans.values()]
        rows.append([name, *cells[0], *cells[1]])
        yield from (f"the size of {name}, {kind}" for kind, plan in plans.items() if size_ratio(plan) > MOST_SIZE)
    print_table(["pipeline", "arena, given", "over the heap peak", "arena, whole", "over the heap peak"], rows)


def random_sizes(seeds: int) -> Iterator[str]:
    ratios = {}
    for seed in range(seeds):
        algorithm = Algorithm(seed)
        try:
            plan = schedopt.optimize_schedule(algorithm.pipeline, **algorithm.options)
        except schedopt.SchedoptError:  # It misses its limit, or Halide refuses it as written.
            continue
        if plan.arena_bytes or (plan.arena and plan.after.heap_bytes):
            ratios[seed] = size_ratio(plan)
    over = {seed: round(ratio, 2) for seed, ratio in ratios.items() if ratio > MOST_SIZE}
    print_table(
        ["random pipelines with a heap", f"at most {MOST_SIZE}x", "median", "the others, by seed"],
        [[len(ratios), len(ratios) - len(over), f"{statistics.median(ratios.values()):.3f}", over]],
    )
    if len(over) > (1 - LEAST_SHARE) * len(ratios):
        yield "the sizes of random pipelines"


def packer() -> Iterator[str]:
    rows, chance = [], random.Random(0)
    for longest in (5, 30, 1000):
        items = [Item(at, at + chance.randint(2, longest), chance.randint(1, 100) * 64, 64) for at in range(1000)]
        started = time.process_time()
        packing = pack(items)
        seconds = time.process_time() - started
        rows.append([longest, f"{seconds:.2f}", f"{packing.size / packing.lower_bound:.3f}"])
        yield from ["the packer's time"] * (seconds > MOST_PACKING_SECONDS)
    print_table(["longest lifetime of 1,000 buffers", "CPU seconds", "size over the lower bound"], rows)


def narrower(case: Case, by: int) -> Case:
    outputs = {name: ((box[0][0], max(1, box[0][1] // by)), *box[1:]) for name, box in case.outputs.items()}
    return replace(case, outputs=outputs)


def calls(names: Sequence[str]) -> Iterator[str]:
    rows = []
    for name, schedule in ((name, schedule) for name in names for schedule in SCHEDULES):
        plan = plan_of(name, schedule, THREADS)
        case = plan.after.case
        with tempfile.TemporaryDirectory() as folder:
            program = ArenaProgram(plan, Path(folder))
            smaller = [narrower(case, by) for by in (3, 7)]
            if any(usual == 0 and (code or not is_same) for usual, code, is_same in program.check([case, *smaller], 8)):
                yield f"the pixels of {name}, {schedule}"
            runs = max(3, int(ROUND_SECONDS / program.time(case, 2, with_arena=False).least_seconds))
            rounds = [[program.time(case, runs, with_arena=each) for each in (False, True)] for _ in range(ROUNDS)]
        usual, placed = (min(timings) for timings in zip(*rounds, strict=True))
        ratio = placed.least_seconds / usual.least_seconds
        rows.append(
            [
                *(name, schedule, format_bytes(plan.arena_bytes or 0)),
                *(f"{usual.least_seconds * 1e3:.2f}", f"{placed.least_seconds * 1e3:.2f}", f"{ratio:.2f}"),
                f"{usual.page_faults:.0f} / {placed.page_faults:.0f}",
                f"{usual.resident_kib / 1024:.1f} / {placed.resident_kib / 1024:.1f}",
            ]
        )
        yield from [f"the time of {name}, {schedule}"] * (ratio > MOST_TIME)
    headings = ["pipeline", "schedule", "arena", "malloc, ms", "arena, ms", "ratio"]
    print_table([*headings, "page faults a call, malloc / arena", "resident MiB, malloc / arena"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="BUILT_IN")
    parser.add_argument("--parts", default="sizes,random,packer,calls")
    parser.add_argument("--seeds", type=int, default=200)
    asked = parser.parse_args()
    parts = {
        "sizes": sizes(asked.names or list(EXAMPLES)),
        "random": random_sizes(asked.seeds),
        "packer": packer(),
        "calls": calls(asked.names or TIMED),
    }
    with warnings.catch_warnings(action="ignore"):
        finish(missed for part in asked.parts.split(",") for missed in parts[part])


if __name__ == "__main__":
    main()
