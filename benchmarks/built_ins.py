"""Every built-in under six schedules, taking turns. Exits with 1 if a target is missed.

python -m benchmarks.built_ins [NAME ...] [--keep FOLDER]
"""

import argparse
import pickle
import resource
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any, NamedTuple

from benchmarks.tables import finish, print_table, progress
from schedopt.api.comparison import compare
from schedopt.api.named_schedules import SearchOptions, makers
from schedopt.api.source import Source
from schedopt.bridge.runtime.autoschedulers import autoscheduled
from schedopt.bridge.serialized.snapshot import Snapshot
from schedopt.errors import RunError, SchedoptError
from schedopt.problem.problem import Candidate
from schedopt.results.comparison import Row
from schedopt.units import format_bytes
from schedopt_pipelines import EXAMPLES

RIVALS = ("adams2019", "mullapudi2016")
SCHEDULES = ("given", "root", *RIVALS, "reordered", "auto")
STENCILS = ("blur", "unsharp", "harris", "features", "stencil_chain")
SCHEDULING_TIMEOUT, RUNNING_TIMEOUT = 600, 90
RUNS = 15
PAGE = 4096  # the least that a peak counts for in a ratio, since one may be zero


class Result(NamedTuple):
    funcs: int
    rows: dict[str, Row]

    def rival(self) -> Row | None:
        """The faster autoscheduler, among those whose outputs are right."""
        rows = [row for row in map(self.rows.__getitem__, RIVALS) if row.match and row.match.verdict != "different"]
        return min(rows, key=seconds, default=None)


def seconds(row: Row) -> float:
    return row.measured.seconds if row.measured else float("inf")


def peak(row: Row) -> float:
    return max(PAGE, row.measured.peak_bytes) if row.measured else float("inf")


def cpu_seconds() -> float:
    return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))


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

    ours = makers(source, SCHEDULES, SearchOptions(None, None, 0.0, 1, SCHEDULING_TIMEOUT))
    named = {schedule: partial(timed, schedule, make) for schedule, make in ours.items()}
    named |= {rival: partial(rival_schedule, source, rival, keep, spent) for rival in RIVALS}
    source.bind_photo()
    rows = compare(named, RUNNING_TIMEOUT, RUNS, lambda step: progress(f"{name}: {step}"))
    return Result(
        len(source.snapshot.graph.order),
        {row.name: replace(row, plan=None, predicted=None, schedule_seconds=spent.get(row.name, 0)) for row in rows},
    )


def print_columns(title: str, results: Mapping[str, Result], cell: Callable[[Row], str]) -> None:
    def shown(row: Row) -> str:
        return "failed" if row.error else cell(row) + " (wrong)" * bool(row.match and row.match.verdict == "different")

    print_table([title, *SCHEDULES], [[name, *map(shown, result.rows.values())] for name, result in results.items()])


def against_rivals(results: Mapping[str, Result]) -> Iterator[str]:
    """Prints the ratios, and yields each target that is missed."""
    lines, times, peaks = [], [], []
    for name, result in results.items():
        ours, rival, mullapudi = result.rows["auto"], result.rival(), result.rows["mullapudi2016"].measured
        if not ours.measured or not ours.match or ours.match.verdict == "different":
            yield f"{name}: {ours.error or ours.match}"
            continue
        compiling = ours.measured.compile_seconds / mullapudi.compile_seconds if mullapudi else 0
        if rival:
            times.append(seconds(ours) / seconds(rival))
            peaks.append(peak(ours) / peak(rival))
        ratios = [rival.name, f"{times[-1]:.2f}", f"{peaks[-1]:.2f}"] if rival else ["both failed", "-", "-"]
        searched = f"{ours.schedule_seconds:.1f}"
        lines.append([name, result.funcs, *ratios, searched, f"{compiling:.2f}" if mullapudi else "-"])
        misses = {
            "run time": rival and times[-1] > 1.3,
            "search time": result.funcs <= 150 and ours.schedule_seconds > (10 if result.funcs <= 50 else 30),
            "compile time": compiling > 2,
            "a tenth of root's peak": name in STENCILS and 10 * peak(ours) > peak(result.rows["root"]),
        }
        yield from (f"{name}: {what}" for what, missed in misses.items() if missed)
    means = [geometric_mean(times), geometric_mean(peaks)]
    lines.append(["**geometric mean**", "", "", *(f"**{mean:.2f}**" for mean in means), "", ""])
    print_table(["auto", "Funcs", "faster rival", "time", "peak", "search, s", "compile / Mullapudi2016's"], lines)
    yield from (f"geometric mean of {what}" for what, mean in zip(("time", "peak"), means, strict=True) if mean > 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(EXAMPLES))
    parser.add_argument("--keep", type=Path, help="a folder that keeps the autoschedulers' results between runs")
    arguments = parser.parse_args()
    if arguments.keep:
        arguments.keep.mkdir(parents=True, exist_ok=True)
    # A process each, so that Halide gives the Funcs the names that they had when a result was kept.
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        results = {name: pool.submit(run, name, arguments.keep).result() for name in arguments.names}
    missed = list(against_rivals(results))
    print_columns("measured peak", results, lambda row: format_bytes(row.measured.peak_bytes) if row.measured else "")
    print_columns("median ms", results, lambda row: f"{seconds(row) * 1e3:,.{int(seconds(row) < 0.1)}f}")
    print_columns("CPU s to schedule", results, lambda row: f"{row.schedule_seconds:.1f}")
    for name, result in results.items():
        print(*(f"{name}, {row.name}: {row.error}\n" for row in result.rows.values() if row.error), sep="", end="")
    finish(missed)


if __name__ == "__main__":
    main()
