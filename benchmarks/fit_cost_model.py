"""Fits the CPU's weights to the timings that benchmarks.cost_samples recorded. It times nothing itself.

python -m benchmarks.fit_cost_model [--samples FILE] [--records FOLDER] [--write]

A third of the pipelines stay out of the fit. Weights are judged on those, by the time of their pick over the best.
"""

import argparse
import json
import re
import zlib
from concurrent.futures import ProcessPoolExecutor
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import optimize, stats

from benchmarks.cost_samples import SAMPLES, Timings, move_for, read_timings
from benchmarks.tables import finish, print_table
from schedopt.cost.weights import CPU_WEIGHTS, CYCLES_PER_SECOND
from schedopt.moves.place.features import features
from schedopt.recursion import deep
from schedopt.tuning.bench import this_processor
from schedopt.tuning.records import SUFFIX, read_records

OUTLIER = 0.15  # in the logarithm of time
PRIOR = 0.5  # This keeps a weight that few samples bear on near its present value.
BETWEEN_PIPELINES = 0.3  # An error that all schedules of a pipeline share counts for less, as it changes no choice.
WORST_PICK = 1.1
NOT_TIMES = ("code", "device_cycle")
# The schedules of a pipeline share a process, in which malloc soon stops giving memory back.
NOT_SEEN = ("trim", "trimmed_byte", "large_tile.0")


class Sample(NamedTuple):
    pipeline: str
    seconds: float
    features: dict[str, float]
    target: str = ""


def is_left_out(pipeline: str) -> bool:
    return zlib.crc32(pipeline.encode()) % 3 == 0


@deep
def counted(timings: Timings) -> list[Sample]:
    move = move_for(timings.pipeline, timings.target)
    return [
        Sample(timings.pipeline, seconds, features(move.searched_space(decisions.setting), decisions), timings.target)
        for decisions, seconds in timings.schedules
    ]


def recorded(folder: Path) -> list[Sample]:
    """Returns the runs that `tune` kept in a cache folder, on machines like this one. Each problem is a pipeline."""
    records = [record for path in sorted(folder.glob(f"*{SUFFIX}")) for record in read_records(path)]
    return [
        Sample(record.problem, record.seconds, record.features)
        for record in records
        if record.machine == this_processor() and record.features and "device_cycle" not in record.features
    ]


def fit(samples: list[Sample]) -> np.ndarray:
    """Minimizes the error of log time. Weights are fitted as logarithms too, which keeps them positive."""
    counts, measured = matrix(samples), np.log([sample.seconds * CYCLES_PER_SECOND for sample in samples])
    pipelines = races(samples)
    weights, is_seen = np.array(list(CPU_WEIGHTS.flattened().values())), counts.any(0)
    counts, present = counts[:, is_seen], np.log(weights[is_seen])

    def residuals(logs: np.ndarray) -> np.ndarray:
        errors = np.log(counts @ np.exp(logs)) - measured
        shared = np.bincount(pipelines, errors) / np.bincount(pipelines)
        errors -= (1 - BETWEEN_PIPELINES) * shared[pipelines]
        moved = logs - present
        # A sample far off the model counts for less. The weights may all move together, as with a faster clock.
        return np.concatenate([errors / (1 + (errors / OUTLIER) ** 2) ** 0.25, PRIOR * (moved - moved.mean())])

    weights[is_seen] = np.exp(optimize.least_squares(residuals, present).x)
    return weights


def races(samples: list[Sample]) -> np.ndarray:
    """Numbers the samples by pipeline and target, since only the times that share both can be compared."""
    return np.unique([f"{sample.pipeline} {sample.target}" for sample in samples], return_inverse=True)[1]


def matrix(samples: list[Sample]) -> np.ndarray:
    names = [None if name in NOT_TIMES + NOT_SEEN else name for name in CPU_WEIGHTS.flattened()]
    return np.array([[sample.features.get(name, 0) if name else 0 for name in names] for sample in samples])


def scores(samples: list[Sample], weights: np.ndarray) -> tuple[float, float, float]:
    """Returns the rank correlation within a pipeline, and the times of the pick and of any schedule over the best."""
    predicted, measured = matrix(samples) @ weights, np.array([sample.seconds for sample in samples])
    pipelines = races(samples)
    groups = [pipelines == name for name in np.unique(pipelines) if np.sum(pipelines == name) > 3]
    within = [stats.spearmanr(predicted[own], measured[own]).statistic for own in groups]
    picks = [measured[own][predicted[own].argmin()] / measured[own].min() for own in groups]
    chance = [stats.gmean(measured[own]) / measured[own].min() for own in groups]
    return float(np.nanmean(within)), float(stats.gmean(picks)), float(stats.gmean(chance))


def write(weights: np.ndarray) -> None:
    path = Path(str(files("schedopt.cost").joinpath("weights.toml")))
    fitted = vars(CPU_WEIGHTS.replaced([float(f"{weight:.3g}") for weight in weights]))
    table = "".join(f"{name} = {json.dumps(value)}\n" for name, value in fitted.items() if name not in NOT_TIMES)
    path.write_text(re.sub(r"(?s)(?<=\[cpu\]\n).*", table, path.read_text()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--samples", type=Path, default=SAMPLES, help="default: those that come with the source")
    parser.add_argument("--records", type=Path, help="a cache folder of `tune`, whose runs are samples too")
    parser.add_argument("--write", action="store_true", help="put the fitted weights in schedopt/cost/weights.toml")
    arguments = parser.parse_args()
    with ProcessPoolExecutor() as pool:
        samples = [sample for some in pool.map(counted, read_timings(arguments.samples)) for sample in some]
    samples += recorded(arguments.records) if arguments.records else []
    parts = {
        part: [each for each in samples if is_left_out(each.pipeline) == (part == "left out")]
        for part in ("fitted", "left out")
    }
    tables = {"present": np.array(list(CPU_WEIGHTS.flattened().values())), "new": fit(parts["fitted"])}
    found = {(table, part): scores(some, weights) for table, weights in tables.items() for part, some in parts.items()}
    print_table(
        ["weights", "pipelines", "samples", "rank correlation", "pick / best", "any / best"],
        [[*key, len(parts[key[1]]), *(f"{score:.3f}" for score in row)] for key, row in found.items()],
    )
    if arguments.write:
        write(tables["new"])
    finish(["the time of the pick"] * (found["new", "left out"][1] > WORST_PICK))


if __name__ == "__main__":
    main()
