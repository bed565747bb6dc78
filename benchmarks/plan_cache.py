"""Times a hit in the cache of plans against the search, on pipelines of 30 Funcs or more.

python -m benchmarks.plan_cache [BUILT_IN ...]
"""

import sys
import tempfile
import time

import schedopt
from benchmarks.tables import finish, print_table, progress
from schedopt.bridge.serialized.snapshot import Snapshot
from schedopt_pipelines import EXAMPLES

FEWEST_FUNCS = 30
MOST_SHARE = 1 / 5
HITS = 3


def seconds_to_plan(name: str, scheduled: bool, folder: str) -> float:
    """The pipeline is built anew, so that Halide's names drift as they would in a build."""
    pipeline = EXAMPLES[name].build(scheduled=scheduled).pipeline
    started = time.perf_counter()
    schedopt.optimize_schedule(pipeline, cache=folder)
    return time.perf_counter() - started


def main() -> None:
    lines, missed = [], []
    with tempfile.TemporaryDirectory() as folder:
        seconds_to_plan("blur", True, folder)  # Imports and the first child process are not part of a search.
        for name in sys.argv[1:] or EXAMPLES:
            funcs = len(Snapshot.of(EXAMPLES[name].build().pipeline).graph.order)
            for scheduled in (True, False) if funcs >= FEWEST_FUNCS else ():
                progress(name)
                search, *hits = (seconds_to_plan(name, scheduled, folder) for _ in range(1 + HITS))
                hit, kind = sorted(hits)[HITS // 2], "order" if scheduled else "whole schedule"
                lines.append([name, funcs, kind, f"{search:.2f}", f"{hit:.3f}", f"{hit / search:.1%}"])
                missed += [f"{name}, {kind}"] * (hit > MOST_SHARE * search)
    print_table(["pipeline", "Funcs", "search", "search, s", "hit, s", "share"], lines)
    finish(missed)


if __name__ == "__main__":
    main()
