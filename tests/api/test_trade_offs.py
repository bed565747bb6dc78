"""Locality, predicted time and the frontier."""

import itertools
import re

import pytest
from support.halide_runs import assert_identical, image, noise, realize
from support.random_pipelines import branching

import schedopt
from schedopt_pipelines import EXAMPLES

SIZE = (200, 160)


def costs(plan):
    return plan.after.peak_bytes, plan.time_ratio, plan.after.reuse_distance


@pytest.mark.parametrize("seed", [1, 3, 6, 9])
def test_locality_gives_up_no_more_peak_than_it_is_allowed(seed):
    pipeline = branching(seed, count=8)[0]
    lowest, strict, local = (schedopt.optimize_schedule(pipeline, SIZE, locality=at).after for at in (0, 0.01, 0.1))
    assert strict.peak_bytes <= 1.01 * lowest.peak_bytes < local.peak_bytes <= 1.1 * lowest.peak_bytes
    assert local.reuse_distance < 0.95 * lowest.reuse_distance


def test_no_plan_of_the_frontier_beats_another_and_all_give_the_result():
    source = image(noise(*SIZE))
    built = EXAMPLES["skip_chain"].build(SIZE, skips=3)
    built.inputs["input"].set(source.get())
    plans = schedopt.frontier(built.pipeline)
    assert plans[0].after.peak_bytes * 5 < plans[-1].after.peak_bytes
    assert [costs(plan) for plan in plans] == sorted(map(costs, plans))
    for first, second in itertools.permutations(plans, 2):
        assert any(mine > theirs for mine, theirs in zip(costs(first), costs(second), strict=True))
    expected = realize(built.pipeline, SIZE, "host-strict_float")
    for plan in (plans[0], plans[len(plans) // 2], plans[-1]):
        assert_identical(expected, realize(plan.pipeline, SIZE, "host-strict_float"))


def blur():
    return EXAMPLES["blur"].build((640, 480), scheduled=False).pipeline


def test_the_time_ratio_follows_what_plainly_changes_the_time():
    placed = schedopt.optimize_schedule(blur(), threads=2)
    assert placed.time_ratio < 0.5  # Scalar loops on one thread became vectors on two.
    assert "faster than the pipeline as written" in str(placed).splitlines()[1]
    kept = schedopt.optimize_schedule(placed.pipeline, threads=2)
    assert kept.time_ratio == 1
    assert "about the same" in str(kept)


def test_a_limit_that_costs_much_speed_names_one_that_does_not():
    def plan(limit):
        pipeline = EXAMPLES["harris"].build((640, 480), scheduled=False).pipeline
        return schedopt.optimize_schedule(pipeline, threads=2, memory_limit=limit)

    tight = plan("1KiB")
    roomy = plan(re.search(r"the speed comes back at a limit of (\w+)", str(tight))[1])
    assert tight.time_ratio > 1.25 * roomy.time_ratio
    assert "comes back" not in str(roomy)
