"""Recomputing on real pipelines: measured peak and time beside the given schedule. Exits with 1 if a target is missed.

python -m benchmarks.recompute
"""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from benchmarks.tables import finish, print_table, progress
from schedopt import optimize_schedule
from schedopt.api.schedule import directives_of
from schedopt.driver.comparison import Maker, compare
from schedopt.problem.problem import Candidate, Problem
from schedopt.results.comparison import Match, Row
from schedopt_pipelines import DEFAULT_SIZE, EXAMPLES

PLANE = 4 * math.prod(DEFAULT_SIZE)
MOVES = ("order", "recompute")


class Trial(NamedTuple):
    name: str
    options: dict[str, int]
    planes: float  # the limit
    slowdown: float  # the most allowed
    margin: int = 0  # the pixels by which the stencils make each stored plane wider and higher than the image


def gradient(steps: int) -> Trial:
    """Returns a trial whose limit is ten planes at 16 steps, and grows with the square root of the steps."""
    return Trial("deconvolution", {"steps": steps, "channels": 1}, 2.5 * math.sqrt(steps), 1.6, margin=4 * steps)


TRIALS = (Trial("skip_chain", {"skips": 8}, 3.3, 1.4), *map(gradient, (16, 36, 64)))


def matches_under_strict_float(pipeline: Any, rows: Sequence[Row]) -> list[Match | None]:
    """Compares outputs under strict_float, without which LLVM may group a float sum differently in each schedule."""

    def scheduled(text: str | None) -> Candidate:
        return Problem(pipeline, None, None, "host-strict_float", None, directives_of(text)).given

    texts = {"given": None} | {row.name: str(row.plan.schedule) for row in rows}
    return [row.match for row in compare({name: partial(scheduled, text) for name, text in texts.items()}, 600, 1)[1:]]


def run(trial: Trial, lines: list[list[object]]) -> Iterator[str]:
    title = f"{trial.name}, {' '.join(f'{count} {word}' for word, count in list(trial.options.items())[:1])}"
    pipeline = EXAMPLES[trial.name].build(**trial.options).pipeline
    limit = int(trial.planes * 4 * math.prod(extent + trial.margin for extent in DEFAULT_SIZE))
    makers: dict[str, Maker] = {
        "given": lambda: Problem(pipeline, None, None, None, None).given,
        "recomputed": lambda: optimize_schedule(pipeline, memory_limit=limit, moves=MOVES),
        "any move": lambda: optimize_schedule(pipeline, memory_limit=limit),
    }
    given, *others = compare(makers, 600, 15, lambda step: progress(f"{title}: {step}"))
    assert given.measured and given.measured.peak_bytes is not None
    for row, strict in zip(others, matches_under_strict_float(pipeline, others), strict=True):
        assert row.measured and row.measured.peak_bytes is not None and row.match
        slowdown = row.measured.seconds / given.measured.seconds
        planes = f"{given.measured.peak_bytes / PLANE:.1f} to {row.measured.peak_bytes / PLANE:.1f}"
        work = row.plan.after.work / row.plan.before.work
        ratios = f"{work:.2f}", f"{slowdown:.2f}"
        lines.append([title, row.name, planes, *ratios, row.match, strict, f"{row.schedule_seconds:.0f}"])
        right = row.match.verdict != "different" and strict and strict.verdict == "identical"
        if row.measured.peak_bytes > limit or slowdown > trial.slowdown or not right:
            yield f"{title}, {row.name}"


def main() -> None:
    lines: list[list[object]] = []
    missed = [miss for trial in TRIALS for miss in run(trial, lines)]
    figures = ["measured planes", "predicted work", "measured time"]
    print_table(["pipeline", "plan", *figures, "outputs", "under `strict_float`", "search, s"], lines)
    finish(missed)


if __name__ == "__main__":
    main()
