"""How the benchmarks report: Markdown tables on stdout, progress and misses on stderr, and raw figures as CSV."""

import csv
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import psutil

SMALL_PEAK = 64 << 10


def progress(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(map(str, row))} |")
    print(flush=True)


def finish(missed: Iterable[str]) -> None:
    if missed := list(missed):
        sys.exit(f"Missed: {'; '.join(missed)}")


def write_csv(path: Path, rows: Sequence[Mapping[str, object]]) -> None:
    """Writes raw figures, with floats rounded to four significant digits."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(key for row in rows for key in row)), lineterminator="\n")
        writer.writeheader()
        writer.writerows({k: f"{v:.4g}" if isinstance(v, float) else v for k, v in row.items()} for row in rows)


def cpu_seconds() -> float:
    """Returns the CPU time of this process and of its children. The child that lowers outlives a search."""
    this = psutil.Process()
    return sum(sum(each.cpu_times()[:4]) for each in (this, *this.children(recursive=True)))


def peak_ratio(peak: int, other: int) -> float:
    """Divides one peak by another. Each counts for at least SMALL_PEAK, below which nobody minds."""
    return max(peak, SMALL_PEAK) / max(other, SMALL_PEAK)
