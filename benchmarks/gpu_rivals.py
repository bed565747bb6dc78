"""The schedules that Halide's GPU autoschedulers give a built-in. They are slow, so results can be kept."""

import argparse
import pickle
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import TypeVar

from benchmarks.tables import progress
from schedopt.bridge.runtime.autoschedulers import autoscheduled
from schedopt.bridge.serialized.snapshot import Snapshot
from schedopt.errors import SchedoptError
from schedopt.problem.problem import Candidate, Problem
from schedopt.recursion import deep
from schedopt_pipelines import EXAMPLES

RIVALS = ("anderson2021", "mullapudi2016", "li2018")
Result = TypeVar("Result")


def add_names(parser: argparse.ArgumentParser) -> None:
    def built_in(name: str) -> str:
        if name not in EXAMPLES:
            raise argparse.ArgumentTypeError(f"there is no built-in {name!r}; choose among {', '.join(EXAMPLES)}")
        return name

    parser.add_argument("names", nargs="*", type=built_in, metavar="NAME", help="default: every built-in")


def add_options(parser: argparse.ArgumentParser) -> None:
    add_names(parser)
    parser.add_argument("--timeout", type=float, default=180, help="seconds for each autoscheduler on each pipeline")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the autoschedulers' results between runs")


def rival_schedule(bare: Problem, name: str, rival: str, timeout: float, keep: Path | None) -> Candidate | str:
    """Returns a rival's schedule, or why it failed. A kept time-out counts only if it was at least as long."""
    saved = keep / f"{name}.{rival}.{bare.target}.{bare.cases[0]}.pickle" if keep else None
    made, allowed = pickle.loads(saved.read_bytes()) if saved and saved.exists() else (None, 0)
    if made is None or (isinstance(made, str) and "timed out" in made and allowed < timeout):
        progress(f"{name}: scheduling {rival}")
        try:
            made = autoscheduled(bare.snapshot, rival, bare.cases[0], bare.target, timeout).data
        except SchedoptError as error:
            made = str(error)
        if saved:
            saved.parent.mkdir(parents=True, exist_ok=True)
            saved.write_bytes(pickle.dumps((made, timeout)))
    return made if isinstance(made, str) else bare.beside(Snapshot(made, bare.snapshot.parameters)).given


def apart(run: Callable[..., Result], *arguments: object) -> Result:
    """Calls a function in a new process, so that Halide names the Funcs as it did when a result was kept."""
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        return pool.submit(deep_call, run, *arguments).result()


@deep
def deep_call(run: Callable[..., Result], *arguments: object) -> Result:
    return run(*arguments)
