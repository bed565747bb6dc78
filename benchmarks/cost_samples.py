"""Times many schedules of many pipelines, as samples for the cost model's fit.

python -m benchmarks.cost_samples [--generated N] [--file FILE]

Most schedules lie a few changes from the search's choice, since that is where it must tell plans apart. The rest are
its choices under much disturbed weights, with random tiles, and the schedule that stores everything. Each core
times its own pipeline on one thread. A sample keeps its Decisions, so its features can be counted again.
"""

import argparse
import gzip
import os
import random
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from pathlib import Path

import msgspec
import numpy as np

from benchmarks.generated_pipelines import generate
from benchmarks.groups import HELD_OUT
from benchmarks.tables import progress
from schedopt.bridge.environment import target_name
from schedopt.bridge.runtime.job import Job
from schedopt.bridge.runtime.rivals import Rivals
from schedopt.cost.weights import CPU_WEIGHTS, disturbed
from schedopt.moves.place.decisions import Decisions, Restrictions
from schedopt.moves.place.grouping import Grouping
from schedopt.moves.place.search import Search
from schedopt.problem.options import Options
from schedopt.problem.problem import Problem
from schedopt.recursion import deep
from schedopt.tuning.competing import OpenMove
from schedopt.tuning.heats import Entrant
from schedopt.tuning.neighbours import Neighbourhood
from schedopt_pipelines import EXAMPLES

SAMPLES = Path(__file__).parents[1] / "docs" / "data" / "cost_samples.jsonl.gz"
SLOW_TO_COMPILE = ("convnet", "exposure_fusion", "local_laplacian")
NEAR, FAR = 10, 3
TILE_NOISE = 4  # Every tiling's price is multiplied by a random factor up to this, and the cheapest is taken.
SLOWEST = 12  # times the search's choice, by the model; a slower schedule would only take long to run
ROUNDS = 5


class Timings(msgspec.Struct, frozen=True):
    """The schedules of one pipeline, with the seconds that each took."""

    pipeline: str  # a built-in, or the seed of a generated one
    target: str
    schedules: list[tuple[Decisions, float]]


def read_timings(path: Path = SAMPLES) -> list[Timings]:
    return msgspec.json.Decoder(Timings).decode_lines(gzip.decompress(path.read_bytes()))


def move_for(pipeline: str, target: str) -> OpenMove:
    built, sizes = (
        (EXAMPLES[pipeline].build(scheduled=False).pipeline, None) if pipeline in EXAMPLES else generate(int(pipeline))
    )
    return OpenMove(Problem(built, sizes, None, target, 1).given, Options())


def varied(around: Neighbourhood, rng: random.Random) -> Iterator[Decisions]:
    move, noise = around.move, np.random.default_rng(rng.getrandbits(32))
    yield (best := move.proposal(Restrictions(), None).decisions)
    space = move.searched_space(best.setting)
    yield Grouping(space, space.plainest, 0.0).within(np.inf).decisions
    for number in range(1, 1 + FAR):
        other = move.space(best.setting, disturbed(CPU_WEIGHTS, rng.getrandbits(32), 0.5 * number))
        grouping = next(Search(other, effort=1).descent())
        yield grouping.choosing(
            lambda _, at: np.argmin(at.cycles * noise.uniform(1, TILE_NOISE, len(at.cycles)))
        ).decisions
    for _ in range(3 * NEAR):
        walked = best
        for _ in range(rng.choice((1, 1, 2, 3))):
            steps = [
                each
                for each in islice(around.around(walked), 20)
                if each.setting == best.setting and around.trial(each)
            ]
            walked = rng.choice(steps or [walked])
        yield walked


@deep
def measure(pipeline: str) -> Timings:
    target = target_name("host")
    around = Neighbourhood(move_for(pipeline, target), np.inf, 1.0, is_bare=False)
    entered: dict[object, Decisions] = {}
    rivals, first = None, 0.0
    for decisions in varied(around, random.Random(pipeline)):
        trial = around.trial(decisions)
        if not trial or trial.cycles > SLOWEST * (first := first or trial.cycles):
            continue
        if (candidate := trial.candidate()).directives in entered:
            continue
        if rivals:
            rivals.enter(len(entered), *Entrant.of(candidate.snapshot))
        rivals = rivals or Rivals(Job.of(candidate.lowered, target, candidate.problem.cases[0]))
        entered[candidate.directives] = decisions
        if len(entered) > NEAR + FAR:
            break
    assert rivals
    rounds = [[rivals.turn(number) for number in range(len(entered))] for _ in range(ROUNDS)]
    return Timings(pipeline, target, list(zip(entered.values(), np.min(rounds, 0).tolist(), strict=True)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--generated", type=int, default=88, help="how many generated pipelines join the built-ins")
    parser.add_argument("--file", type=Path, default=SAMPLES, help="the timings that it already holds are kept")
    arguments = parser.parse_args()
    found = read_timings(arguments.file) if arguments.file.exists() else []
    names = [
        *(name for name in EXAMPLES if name not in HELD_OUT + SLOW_TO_COMPILE),
        *map(str, range(arguments.generated)),
    ]
    os.environ["HL_NUM_THREADS"] = "1"
    # Each pipeline gets a fresh process, since what malloc has seen before decides when it faults pages in.
    with ProcessPoolExecutor(max_tasks_per_child=1) as pool:
        held = {each.pipeline for each in found if each.target == target_name("host")}
        runs = {name: pool.submit(measure, name) for name in names if name not in held}
        for name, run in runs.items():
            progress(f"{name}: {run.exception() or len(run.result().schedules)}")
            found += [] if run.exception() else [run.result()]
            arguments.file.write_bytes(gzip.compress(msgspec.json.Encoder().encode_lines(found), mtime=0))


if __name__ == "__main__":
    main()
