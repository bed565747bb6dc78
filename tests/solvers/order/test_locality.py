import pytest
from support.graphs import all_orders, assert_valid, problem_of, random_problem

from schedopt.solvers.order import most_local, solve, trade_off
from schedopt.solvers.reuse import reuse_distance
from schedopt.solvers.steps import peak_bytes


@pytest.mark.parametrize("slack", [0, 5, 1000])
def test_small_problems_get_the_least_distance_within_the_limit(slack):
    for seed in range(40):
        problem = random_problem(seed, 7)
        start = solve(problem)
        limit = start.peak + slack
        order = most_local(problem, start.order, limit)
        assert_valid(problem, order)
        assert peak_bytes(problem, order) <= limit
        least = min(reuse_distance(problem, o) for o in all_orders(problem) if peak_bytes(problem, o) <= limit)
        assert reuse_distance(problem, order) == pytest.approx(least)


def test_the_start_wins_a_tie():
    problem = problem_of([4, 4, 1], [[], [], [0, 1]])
    assert most_local(problem, (1, 0, 2), 100) == (1, 0, 2)


def test_interleaved_chains_are_pulled_apart():
    problem = problem_of([8] * 60, [[step - 6] if step >= 6 else [] for step in range(60)])
    assert reuse_distance(problem, most_local(problem, range(60), 1000)) == 0


def test_larger_problems_improve_within_the_limit():
    for seed in range(4):
        problem = random_problem(seed, 40, density=0.06)
        listed = tuple(range(40))
        order = most_local(problem, listed, peak_bytes(problem, listed))
        assert_valid(problem, order)
        assert peak_bytes(problem, order) <= peak_bytes(problem, listed)
        assert reuse_distance(problem, order) < reuse_distance(problem, listed)


def test_the_trade_off_of_a_small_problem_is_its_whole_front():
    lengths = []
    for seed in range(30):
        problem = random_problem(seed, 7)
        points = {(peak_bytes(problem, o), round(reuse_distance(problem, o), 6)) for o in all_orders(problem)}
        front = sorted(p for p in points if not any(q != p and q[0] <= p[0] and q[1] <= p[1] for q in points))
        assert [(peak_bytes(problem, o), round(reuse_distance(problem, o), 6)) for o in trade_off(problem)] == front
        lengths.append(len(front))
    assert max(lengths) > 2


def test_a_larger_trade_off_starts_at_the_lowest_peak_and_gains_at_each_point():
    problem = random_problem(1, 24, density=0.1)
    orders = trade_off(problem)
    peaks = [peak_bytes(problem, order) for order in orders]
    distances = [reuse_distance(problem, order) for order in orders]
    assert peaks[0] == solve(problem).peak
    assert len(orders) > 1
    assert peaks == sorted(set(peaks))
    assert distances == sorted(set(distances), reverse=True)
