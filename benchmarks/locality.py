"""Whether reuse distance predicts time: one pipeline in many orders. It reports the correlation, and sets no target.

python -m benchmarks.locality
"""

import random
import statistics
from functools import partial
from typing import Any

import halide as hl
from scipy.stats import pearsonr, spearmanr

from benchmarks.tables import print_table, progress
from schedopt.api.schedule import directives_of
from schedopt.driver.comparison import compare
from schedopt.problem.problem import Candidate, Problem
from schedopt.units import format_bytes

CHAINS, LENGTH, ORDERS = 12, 6, 16
# One buffer well inside the second-level cache, and one that only the third level holds.
SIZES = ((256, 128), (512, 512))


def chains() -> Any:
    """Builds independent chains of one addition a Func, so that time is all memory traffic."""
    x, y = hl.Var("x"), hl.Var("y")
    source, ends = hl.ImageParam(hl.Float(32), 2, "input"), []
    for chain in range(CHAINS):
        value = source[x, y]
        for link in range(LENGTH):
            func = hl.Func(f"chain{chain}_link{link}")
            func[x, y] = value + (chain + link + 1)
            value = func.compute_root().vectorize(x, 16)[x, y]
        ends.append(func)
    return hl.Pipeline(ends)


def interleaving(width: int, rng: random.Random) -> str:
    """Returns a random order in which `width` chains are under way at once."""
    waiting = [[f"chain{chain}_link{link}" for link in range(LENGTH)] for chain in range(CHAINS)]
    order = []
    while waiting := [links for links in waiting if links]:
        order.append(rng.choice(waiting[:width]).pop(0))
    return f"order({', '.join(order)})"


def ordered(pipeline: Any, size: tuple[int, int], text: str) -> Candidate:
    return Problem(pipeline, size, None, None, 1, directives_of(text)).given


def main() -> None:
    pipeline, rng, lines = chains(), random.Random(0), []
    texts = [interleaving(1 + index * CHAINS // ORDERS, rng) for index in range(ORDERS)]
    for size in SIZES:
        makers = {f"order {index}": partial(ordered, pipeline, size, text) for index, text in enumerate(texts)}
        rows = compare(makers, 600, 200, progress)
        distances = [row.predicted.reuse_distance for row in rows if row.predicted]
        times = [statistics.median(row.measured.times) for row in rows if row.measured]
        lines.append(
            [
                format_bytes(4 * size[0] * size[1]),
                f"{format_bytes(min(distances))} to {format_bytes(max(distances))}",
                f"{min(times) * 1e3:.2f} to {max(times) * 1e3:.2f}",
                *(f"{test(distances, times).statistic:.2f}" for test in (pearsonr, spearmanr)),
            ]
        )
    print_table(["one buffer", "reuse distance", "median ms", "Pearson", "Spearman"], lines)


if __name__ == "__main__":
    main()
