"""A few of the cases that benchmarks/random_pipelines.py runs by the thousand."""

import halide as hl
import pytest
from support.halide_runs import x
from support.random_algorithms import INDEXINGS, KINDS, Algorithm

import schedopt
from benchmarks.random_pipelines import Trial, verdicts

# Most of these stand for a fault of Halide's or of ours.
SEEDS = {
    "assorted": (2, 3, 5, 6, 20, 31, 57),
    "casts that meet": (344, 760, 2013),
    "scaled doubles": (493, 605, 2497),
    "a predicate at an offset": (2573,),
    "a lost temporary": (139,),
    "reads that are multiplied by zero": (386, 571, 1996, 16060),
    "an unread element under a partial schedule": (63,),
    "a stream whose stored Funcs reach past an input": (3175,),
}


def test_the_generator_makes_every_kind():
    made = set().union(*(Algorithm(seed).features for seed in range(3000, 3100)))
    others = {"unread element", "param extent", "constraint", "output reads output", "Tuple output", "limit"}
    others |= {"in place", "streamed", "compiled", "64-bit Params", "colliding names"}
    assert made >= {*KINDS, *INDEXINGS, *others, "1D", "2D", "3D", "4D", "partial schedule", "author's schedule"}


def test_plans_keep_the_values_the_inputs_and_the_limit():
    """The kinds share one run, since each child process must first compile Halide's runtime."""
    kinds = {seed: kind for kind, seeds in SEEDS.items() for seed in seeds}
    assert [(kinds[found[0]], *found) for found in verdicts(kinds) if found[1] not in ("ok", "limit not met")] == []


@pytest.mark.parametrize(
    ("spoil", "verdict"), [(lambda out: out[x] + (x == 3), "wrong value"), (lambda out: out[x + 9], "larger input")]
)
def test_the_oracle_tells_a_wrong_plan(spoil, verdict, monkeypatch):
    def is_plain(made):
        return made.rank == len(made.outputs) == len(made.inputs) == 1 and not made.inputs[0][1] and made.work < 60

    def spoilt(pipeline, sizes, **_):
        wrong = hl.Func("wrong")
        wrong[x] = spoil(pipeline.outputs()[0])
        return optimize(wrong, sizes, moves=())

    optimize = schedopt.optimize_schedule
    monkeypatch.setattr(schedopt, "optimize_schedule", spoilt)
    monkeypatch.setattr("benchmarks.random_pipelines._CPU_SECONDS", 0)  # no timer, since this is not a child
    assert Trial(next(seed for seed in range(500) if is_plain(Algorithm(seed)))).verdict()[0] == verdict
