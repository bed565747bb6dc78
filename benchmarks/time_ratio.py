"""Sets each plan's predicted `time_ratio` beside the measured one.

python -m benchmarks.time_ratio [NAME ...] [--runs N] [--csv FOLDER]

Each built-in gives up to four plans: from its bare algorithm, from its own schedule with every move, and from its own
and its hand schedule under a limit. Exits with 1 if a target is missed.
"""

import argparse
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import schedopt
from benchmarks.tables import finish, print_table, progress, write_csv
from schedopt.bridge.runtime.runner import run_jobs
from schedopt.driver.measuring import job_for
from schedopt_pipelines import EXAMPLES

CLEAR, RIGHT_SIDE, FACTOR, WITHIN_FACTOR = 1.3, 0.9, 2, 0.8
TIMEOUT = 60


class Ratios(NamedTuple):
    pipeline: str
    plan: str
    predicted: float
    measured: float


def ratios_of(name: str, runs: int) -> Iterator[Ratios]:
    example, size = EXAMPLES[name], EXAMPLES[name].default_size
    asked: dict[str, tuple[Any, dict[str, Any]]] = {
        "bare": (example.build(size, scheduled=False), {}),
        "given, every move": (example.build(size), {"moves": "order,recompute,place"}),
        "given, 30%": (example.build(size), {"memory_limit": "30%"}),
        "expert, 10%": (example.expert(size), {"memory_limit": "10%"}),
    }
    for kind, (built, options) in asked.items():
        try:
            plan = schedopt.optimize_schedule(built.pipeline, **options)
        except schedopt.MemoryLimitError:
            progress(f"{name}, {kind}: no plan fits")
            continue
        if not plan.schedule.directives:
            continue  # It is the pipeline as written, so it would be right for nothing.
        pair = {"plan": plan.candidate, "written": plan.candidate.problem.original.as_written}
        jobs = {key: job_for(each, each.footprints[0]) for key, each in pair.items()}
        after, before = run_jobs(jobs, TIMEOUT, runs=runs, profile=False).values()
        if error := after.error or before.error:
            progress(f"{name}, {kind}: {error}")
            continue
        found = Ratios(name, kind, plan.time_ratio, statistics.median(after.times) / statistics.median(before.times))
        progress(str(found))
        yield found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", default=list(EXAMPLES))
    parser.add_argument("--runs", type=int, default=5, help="how many times each schedule is timed")
    parser.add_argument("--csv", type=Path, metavar="FOLDER", help="where to write time_ratio.csv")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in EXAMPLES]:
        parser.error(f"there is no {unknown[0]!r}; choose among {', '.join(EXAMPLES)}")
    found = [each for name in arguments.names for each in ratios_of(name, arguments.runs)]
    print_table(Ratios._fields, [[*each[:2], f"{each.predicted:.3g}", f"{each.measured:.3g}"] for each in found])
    if arguments.csv:
        write_csv(arguments.csv / "time_ratio.csv", [each._asdict() for each in found])
    clear = [each for each in found if not 1 / CLEAR <= each.measured <= CLEAR]
    right = sum((each.predicted - 1) * (each.measured - 1) > 0 for each in clear)
    near = sum(1 / FACTOR <= each.predicted / each.measured <= FACTOR for each in found)
    scores = {"on the right side of 1": (right, len(clear), RIGHT_SIDE), "within 2x": (near, len(found), WITHIN_FACTOR)}
    print_table(["time_ratio is", "plans", "of"], [[name, *score[:2]] for name, score in scores.items()])
    finish(name for name, (count, total, share) in scores.items() if count < share * total)


if __name__ == "__main__":
    main()
