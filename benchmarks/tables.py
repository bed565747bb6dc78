"""How the benchmarks report: Markdown tables on stdout, progress and misses on stderr."""

import sys
from collections.abc import Iterable, Sequence


def progress(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(map(str, row))} |")
    print(flush=True)


def finish(missed: Iterable[str]) -> None:
    if missed := list(missed):
        sys.exit(f"Missed: {'; '.join(missed)}")
