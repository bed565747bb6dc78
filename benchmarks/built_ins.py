"""Runs every built-in under six schedules, which take turns. Exits with 1 if a target is missed.

python -m benchmarks.built_ins [NAME ...] [--keep FOLDER] [--csv FOLDER]
"""

import argparse
import pickle
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any, NamedTuple

from benchmarks.tables import cpu_seconds, finish, peak_ratio, print_table, progress, write_csv
from schedopt.bridge.runtime.autoschedulers import autoscheduled
from schedopt.bridge.serialized.snapshot import Snapshot
from schedopt.cli.named_schedules import makers
from schedopt.cli.source import Source
from schedopt.driver.comparison import compare
from schedopt.errors import RunError, SchedoptError
from schedopt.problem.options import Options
from schedopt.problem.problem import Candidate
from schedopt.results.comparison import Row
from schedopt_pipelines import EXAMPLES

RIVALS = ("adams2019", "mullapudi2016")
SCHEDULES = ("given", "root", *RIVALS, "reordered", "auto")
STENCILS = ("blur", "unsharp", "harris", "features", "stencil_chain")
STENCIL_BARS = {"time / the faster's": 0.75, "peak / the faster's": 0.7}  # when only those are run
SCHEDULING_TIMEOUT, RUNNING_TIMEOUT = 600, 90
RUNS = 15


class Result(NamedTuple):
    funcs: int
    rows: dict[str, Row]

    def rivals(self) -> list[Row]:
        """Returns the autoschedulers that ran and gave the right outputs."""
        return [self.rows[name] for name in RIVALS if is_right(self.rows[name])]


def is_right(row: Row) -> bool:
    return row.match is not None and row.match.verdict != "different"


def seconds(row: Row) -> float:
    return row.measured.seconds if row.measured else float("inf")


def peak(row: Row) -> int:
    assert row.measured_peak is not None
    return row.measured_peak


def rival_schedule(source: Source, name: str, keep: Path | None, spent: dict[str, float]) -> Candidate:
    bare = source.problem(source.snapshot.unscheduled())
    saved = keep / f"{source.name}.{name}.{bare.threads}.pickle" if keep else None
    if saved and saved.exists():
        made, spent[name] = pickle.loads(saved.read_bytes())
    else:
        started = cpu_seconds()
        try:
            made = autoscheduled(bare.snapshot, name, bare.cases[0], bare.target, SCHEDULING_TIMEOUT).data
        except SchedoptError as error:
            made = str(error)
        spent[name] = cpu_seconds() - started
        if saved:
            saved.write_bytes(pickle.dumps((made, spent[name])))
    if isinstance(made, str):
        raise RunError(made)
    return bare.beside(Snapshot(made, bare.snapshot.parameters)).given


def run(name: str, keep: Path | None) -> Result:
    source = Source(name, None, None, None, None)
    spent: dict[str, float] = {}

    def timed(schedule: str, make: Callable[[], Any]) -> Any:
        started = cpu_seconds()
        made = make()
        spent[schedule] = cpu_seconds() - started
        return made

    ours = makers(source, SCHEDULES, Options(), SCHEDULING_TIMEOUT)
    named = {schedule: partial(timed, schedule, make) for schedule, make in ours.items()}
    named |= {rival: partial(rival_schedule, source, rival, keep, spent) for rival in RIVALS}
    source.bind_photo()
    rows = compare(named, RUNNING_TIMEOUT, RUNS, lambda step: progress(f"{name}: {step}"))
    return Result(
        len(source.snapshot.graph.order),
        {row.name: replace(row, plan=None, predicted=None, schedule_seconds=spent.get(row.name, 0)) for row in rows},
    )


def raw_figures(results: Mapping[str, Result]) -> list[dict[str, object]]:
    return [
        {
            "pipeline": name,
            "funcs": result.funcs,
            "schedule": row.name,
            "peak_kib": f"{peak(row) / 1024:.1f}" if row.measured else "",
            "median_ms": seconds(row) * 1e3 if row.measured else "",
            "schedule_cpu_seconds": row.schedule_seconds,
            "error": row.error or ("" if is_right(row) else row.match),
        }
        for name, result in results.items()
        for row in result.rows.values()
    ]


def against_rivals(results: Mapping[str, Result]) -> Iterator[str]:
    """Prints the ratios of `auto` to the autoschedulers, and yields each target that is missed."""
    lines: list[list[object]] = []
    ratios: dict[str, list[float]] = {"time / the faster's": [], "peak / the faster's": [], "peak / the smaller's": []}
    for name, result in results.items():
        ours, rivals, mullapudi = result.rows["auto"], result.rivals(), result.rows["mullapudi2016"].measured
        if not ours.measured or not is_right(ours):
            yield f"{name}: {ours.error or ours.match}"
            continue
        compiling = ours.measured.compile_seconds / mullapudi.compile_seconds if mullapudi else 0
        cells, time = ["both failed", "-", "-", "-"], 0.0
        if rivals:
            faster = min(rivals, key=seconds)
            time = seconds(ours) / seconds(faster)
            found = [time, *(peak_ratio(peak(ours), peak(rival)) for rival in (faster, min(rivals, key=peak)))]
            cells = [faster.name, *(f"{ratio:.2f}" for ratio in found)]
            for column, ratio in zip(ratios.values(), found, strict=True):
                column.append(ratio)
        lines.append([name, *cells, f"{ours.schedule_seconds:.1f}", f"{compiling:.2f}" if mullapudi else "-"])
        root = result.rows["root"]
        misses = {
            "run time": time > 1.3,
            "search time": result.funcs <= 150 and ours.schedule_seconds > 10,
            "compile time": compiling > 2,
            "a tenth of root's peak": name in STENCILS and (not root.measured or 10 * peak(ours) > peak(root)),
        }
        yield from (f"{name}: {what}" for what, missed in misses.items() if missed)
    if all(ratios.values()):
        means = {what: geometric_mean(column) for what, column in ratios.items()}
        lines.append(["**geometric mean**", "", *(f"**{mean:.2f}**" for mean in means.values()), "", ""])
        lines.append(["losses", "", *(sum(ratio > 1 for ratio in column) for column in ratios.values()), "", ""])
        bars = STENCIL_BARS if set(results) <= set(STENCILS) else {}
        yield from (f"geometric mean of {what}" for what, mean in means.items() if mean > bars.get(what, 1))
    print_table(["auto", "faster rival", *ratios, "search, s", "compile / Mullapudi2016's"], lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(EXAMPLES))
    parser.add_argument("--keep", type=Path, help="a folder that keeps the autoschedulers' results between runs")
    parser.add_argument("--csv", type=Path, metavar="FOLDER", help="where to write built_ins.csv")
    arguments = parser.parse_args()
    if arguments.keep:
        arguments.keep.mkdir(parents=True, exist_ok=True)
    # Each pipeline gets a new process, so that Halide gives the Funcs the names that they had when a result was kept.
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        results = {name: pool.submit(run, name, arguments.keep).result() for name in arguments.names}
    missed = list(against_rivals(results))
    if arguments.csv:
        write_csv(arguments.csv / "built_ins.csv", raw_figures(results))
    for name, result in results.items():
        print(*(f"{name}, {row.name}: {row.error}\n" for row in result.rows.values() if row.error), sep="", end="")
    finish(missed)


if __name__ == "__main__":
    main()
