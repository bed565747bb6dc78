"""A few of the cases that benchmarks/random_pipelines.py runs by the thousand."""

from support.random_algorithms import INDEXINGS, KINDS, Algorithm

import schedopt
from benchmarks.random_pipelines import Trial, verdicts

SEEDS = range(2, 10)


def test_the_generator_makes_every_kind():
    made = set().union(*(Algorithm(seed).features for seed in range(100)))
    others = {"unread element", "param extent", "constraint", "output reads output", "Tuple output", "limit"}
    assert made >= {*KINDS, *INDEXINGS, *others, "1D", "2D", "3D", "4D", "partial schedule", "author's schedule"}


def test_plans_keep_the_values_the_inputs_and_the_limit():
    assert [found for found in verdicts(SEEDS) if found[1] not in ("ok", "limit not met")] == []


def test_the_oracle_tells_a_wrong_plan(monkeypatch):
    optimize = schedopt.optimize_schedule

    def with_another_offset(pipeline, **options):
        trial._given.offset.set(1)
        return optimize(pipeline, **options)

    monkeypatch.setattr("benchmarks.random_pipelines._CPU_SECONDS", 0)  # no timer, since this is not a child
    trial = Trial(next(seed for seed in range(100) if Algorithm(seed).features >= {"param", "1D"}))
    monkeypatch.setattr(schedopt, "optimize_schedule", with_another_offset)
    assert trial.verdict()[0] in ("wrong value", "larger input")
