import pytest

from schedopt.solvers.reuse import CACHE_BYTES, reuse_distance, seen_by_caches
from schedopt.solvers.steps import Buffer, Step, StepProblem


def with_bystander(bystander):
    """Step 2 reads step 0; step 1 has nothing to do with either."""
    return StepProblem((Step(), bystander, Step()), (Buffer(8, 0, (2,)),))


def test_only_what_runs_in_between_counts():
    problem = with_bystander(Step(traffic=60, scratch=40))
    assert reuse_distance(problem, [0, 1, 2]) == pytest.approx(100, rel=0.01)
    assert reuse_distance(problem, [1, 0, 2]) == reuse_distance(problem, [0, 2, 1]) == 0


def test_a_repeated_step_makes_a_fresh_copy():
    assert reuse_distance(with_bystander(Step(traffic=100)), [0, 1, 0, 2]) == 0


def test_readings_are_weighted_by_their_bytes():
    problem = StepProblem((Step(),) * 3, (Buffer(10, 0, (2,)), Buffer(30, 1, (2,))))
    assert reuse_distance(problem, [0, 1, 2]) == pytest.approx(10 * 30 / 40, rel=0.01)


def test_distances_rise_but_saturate_beyond_the_last_cache():
    seen = [seen_by_caches(2**power) for power in range(45)]
    assert seen == sorted(set(seen))
    assert seen_by_caches(100 * CACHE_BYTES[-1]) == pytest.approx(seen[-1], rel=0.02)


def test_nothing_read():
    assert reuse_distance(StepProblem((Step(),), (Buffer(4, 0),)), [0]) == 0
