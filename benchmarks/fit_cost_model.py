"""Measures generated pipelines under varied schedules, and fits the CPU's weights to the times.

python -m benchmarks.fit_cost_model [--pipelines N] [--samples FILE] [--records FOLDER] [--write]

Each schedule is the search's choice under randomly disturbed weights, with random tiles, so the samples lie where the
search has to tell plans apart. A third of the pipelines stay out of the fit, and the rank correlation is taken on them.
"""

import argparse
import json
import random
import re
from concurrent.futures import ProcessPoolExecutor
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import optimize, stats

from benchmarks.generated_pipelines import generate
from benchmarks.tables import finish, print_table, progress
from schedopt.bridge.runtime.job import Job, Run
from schedopt.cost.weights import CPU_WEIGHTS, CYCLES_PER_SECOND, disturbed
from schedopt.moves.place.decisions import Restrictions
from schedopt.moves.place.descent import Descent
from schedopt.moves.place.features import features
from schedopt.moves.place.grouping import Grouping, Proposal
from schedopt.moves.place.move import PlaceMove, RejectedPlan
from schedopt.problem.options import Options
from schedopt.problem.problem import Problem
from schedopt.recursion import deep
from schedopt.tuning.bench import this_processor
from schedopt.tuning.records import SUFFIX, read_records

SCHEDULES = 8
RUNS = 7
TILE_NOISE = 30  # Every tiling's price is multiplied by a random factor up to this, and the cheapest is taken.
PRIOR = 0.25  # This keeps a weight that few samples bear on near its present value.
BETWEEN_PIPELINES = 0.35  # An error that all schedules of a pipeline share counts for less, as it changes no choice.
LEAST_CORRELATION = 0.6
NOT_FITTED = ("code", "device_cycle")


class Sample(NamedTuple):
    seed: int
    seconds: float
    features: dict[str, float]


@deep
def measure(seed: int) -> list[Sample]:
    generated, rng = generate(seed), random.Random(seed)
    problem = Problem(generated.output, generated.sizes, None, "host", None)
    move, samples, seen = PlaceMove(problem.given, Options()), [], set()
    for number in range(SCHEDULES):
        restrictions = Restrictions(sliding=number % 3 != 1, helper_funcs=number != SCHEDULES - 1)
        space = move.space(move.setting(restrictions), disturbed(CPU_WEIGHTS, rng.getrandbits(32), 0.25 * number))
        noise = np.random.default_rng(rng.getrandbits(32))
        decisions = with_random_tiles(
            next(Descent(space, effort=1).groupings()), noise, TILE_NOISE if number % 2 else 1
        ).decisions
        try:
            candidate = move.attempt(decisions).result.candidate
        except RejectedPlan as rejection:
            progress(f"pipeline {seed}: {rejection}")
            continue
        if candidate.directives not in seen:
            seen.add(candidate.directives)
            run = Run(Job.of(candidate.lowered, problem.target, problem.cases[0]))
            samples.append(Sample(seed, min(run.once() for _ in range(RUNS)), features(space, decisions)))
    return samples


def recorded(folder: Path) -> list[Sample]:
    """Returns the runs that `tune` kept in a cache folder, on machines like this one. Each problem is a pipeline."""
    records = [record for path in sorted(folder.glob(f"*{SUFFIX}")) for record in read_records(path)]
    nothing = dict.fromkeys(CPU_WEIGHTS.flattened(), 0.0)
    return [
        Sample(int(record.problem[:12], 16), record.seconds, nothing | record.features)
        for record in records
        if record.machine == this_processor() and record.features and "device_cycle" not in record.features
    ]


def with_random_tiles(grouping: Grouping, noise: np.random.Generator, most: float) -> Proposal:
    return grouping.choosing(lambda _, stage: np.argmin(stage.cycles * noise.uniform(1, most, len(stage.cycles))))


def fit(samples: list[Sample]) -> np.ndarray:
    """Minimizes the squared error of log time. Weights are fitted as logarithms too, which keeps them positive."""
    counts, measured = matrix(samples), np.log([sample.seconds * CYCLES_PER_SECOND for sample in samples])
    pipelines = np.unique([sample.seed for sample in samples], return_inverse=True)[1]
    present = np.log(list(CPU_WEIGHTS.flattened().values()))

    def residuals(logs: np.ndarray) -> np.ndarray:
        errors = np.log(counts @ np.exp(logs)) - measured
        shared = np.bincount(pipelines, errors) / np.bincount(pipelines)
        return np.concatenate([errors - (1 - BETWEEN_PIPELINES) * shared[pipelines], PRIOR * (logs - present)])

    return np.exp(optimize.least_squares(residuals, present, loss="soft_l1", f_scale=0.2).x)


def matrix(samples: list[Sample]) -> np.ndarray:
    return np.array(
        [
            [0 if name in NOT_FITTED else sample.features.get(name, 0) for name in CPU_WEIGHTS.flattened()]
            for sample in samples
        ]
    )


def scores(samples: list[Sample], weights: np.ndarray) -> tuple[float, float, float]:
    """Returns the rank correlation over all samples and within a pipeline, and the time of the pick over the best."""
    predicted, measured = matrix(samples) @ weights, np.array([sample.seconds for sample in samples])
    seeds = np.array([sample.seed for sample in samples])
    groups = [seeds == seed for seed in np.unique(seeds) if np.sum(seeds == seed) > 3]
    within = [stats.spearmanr(predicted[own], measured[own]).statistic for own in groups]
    picks = [measured[own][predicted[own].argmin()] / measured[own].min() for own in groups]
    return stats.spearmanr(predicted, measured).statistic, float(np.nanmean(within)), stats.gmean(picks)


def write(weights: np.ndarray) -> None:
    path = Path(str(files("schedopt.cost").joinpath("weights.toml")))
    fitted = vars(CPU_WEIGHTS.replaced([float(f"{weight:.3g}") for weight in weights]))
    table = "".join(f"{name} = {json.dumps(value)}\n" for name, value in fitted.items() if name not in NOT_FITTED)
    path.write_text(re.sub(r"(?s)(?<=\[cpu\]\n).*", table, path.read_text()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pipelines", type=int, default=120)
    parser.add_argument("--samples", type=Path, help="a file that keeps the samples, so that a run can be resumed")
    parser.add_argument("--records", type=Path, help="a cache folder of `tune`, whose runs are samples too")
    parser.add_argument("--write", action="store_true", help="put the fitted weights in schedopt/cost/weights.toml")
    arguments = parser.parse_args()
    kept = arguments.samples.read_text() if arguments.samples and arguments.samples.exists() else ""
    samples = [Sample(*json.loads(line)) for line in kept.splitlines()]
    # Each pipeline gets a fresh process, since what malloc has seen before decides when it faults pages in.
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for seed in sorted(set(range(arguments.pipelines)) - {sample.seed for sample in samples}):
            progress(f"pipeline {seed}")
            samples += pool.submit(measure, seed).result()
            if arguments.samples:
                arguments.samples.write_text("".join(json.dumps(sample) + "\n" for sample in samples))
    samples += recorded(arguments.records) if arguments.records else []
    parts = {"fitted": [s for s in samples if s.seed % 3], "left out": [s for s in samples if not s.seed % 3]}
    tables = {"present": np.array(list(CPU_WEIGHTS.flattened().values())), "new": fit(parts["fitted"])}
    found = {(table, part): scores(some, weights) for table, weights in tables.items() for part, some in parts.items()}
    print_table(
        ["weights", "pipelines", "samples", "rank correlation", "within a pipeline", "pick / best"],
        [[*key, len(parts[key[1]]), *(f"{score:.2f}" for score in row)] for key, row in found.items()],
    )
    if arguments.write:
        write(tables["new"])
    finish(["rank correlation within a pipeline"] * (found["new", "left out"][1] < LEAST_CORRELATION))


if __name__ == "__main__":
    main()
