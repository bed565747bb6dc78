"""What lowering in a child process adds to the time of a plan. Exits with 1 if a target is missed.

python -m benchmarks.isolation

Each built-in is planned with the child and with the same calls made in this process, taking turns. The best of three
counts. The first plan in a process also starts the child, so that is measured by ending the child beforehand.
"""

import contextlib
import time
from collections.abc import Iterator
from types import SimpleNamespace
from unittest import mock

import schedopt
from benchmarks.tables import finish, print_table
from schedopt.bridge.runtime import lowering
from schedopt.bridge.runtime.child import close_idle
from schedopt_pipelines import EXAMPLES

NAMES = ("blur", "unsharp", "harris", "bilateral_grid")
SIZE = (1920, 1080)
MOST_SECONDS_FIRST, MOST_RATIO_LATER = 0.5, 1.1


@contextlib.contextmanager
def in_this_process() -> Iterator[None]:
    here = contextlib.nullcontext(SimpleNamespace(call=lambda function, *args: function(*args)))
    with mock.patch.multiple(lowering, borrowed=lambda *_: here, limited=lambda *_: contextlib.nullcontext()):
        yield


def seconds_to_plan(name: str) -> float:
    pipeline = EXAMPLES[name].build(SIZE, scheduled=False).pipeline
    started = time.perf_counter()
    schedopt.optimize_schedule(pipeline, threads=2)
    return time.perf_counter() - started


def main() -> None:
    rows, missed = [], []
    for name in NAMES:
        rounds = []
        for _ in range(3):
            close_idle()
            first, later = seconds_to_plan(name), seconds_to_plan(name)
            with in_this_process():
                rounds.append((first, later, seconds_to_plan(name)))
        first, later, plain = map(min, zip(*rounds, strict=True))
        rows.append([name, f"{plain:.2f} s", f"{first - plain:+.2f} s", f"{later / plain:.2f}x"])
        missed += [f"the first plan of {name}"] * (first - plain > MOST_SECONDS_FIRST)
        missed += [f"a later plan of {name}"] * (later / plain > MOST_RATIO_LATER)
    print_table(["pipeline", "with no child", "first plan", "later plans"], rows)
    finish(missed)


if __name__ == "__main__":
    main()
