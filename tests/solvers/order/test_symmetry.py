import random

from support.graphs import assert_valid, lowest_peak, problem_of

from schedopt.solvers.order import solve
from schedopt.solvers.order.graph import graph_of
from schedopt.solvers.order.symmetry import symmetry_edges


def copies_of_a_branch(seed, length, copies):
    """source -> one random branch, copied -> join"""
    rng = random.Random(seed)
    branch = [rng.sample(range(-1, step), min(step + 1, rng.randint(1, 2))) for step in range(length)]
    branch_sizes = [rng.randint(1, 9) for _ in branch]
    joined = [step for step in range(length) if rng.random() < 0.3 or not any(step in read for read in branch)]
    firsts = range(1, 1 + copies * length, length)
    inputs = [[first + step if step >= 0 else 0 for step in read] for first in firsts for read in branch]
    join = [first + step for first in firsts for step in joined]
    return problem_of([rng.randint(1, 20), *branch_sizes * copies, 1], [[], *inputs, join])


def test_breaking_symmetry_keeps_the_optimum():
    for seed in range(120):
        problem = copies_of_a_branch(seed, *[(2, 4), (3, 3), (5, 2)][seed % 3])
        assert symmetry_edges(graph_of(problem))
        found = solve(problem)
        assert_valid(problem, found.order, found.peak)
        assert found.peak == lowest_peak(problem)


def test_many_identical_branches_are_proved():
    assert all(solve(copies_of_a_branch(seed, 4, 15)).optimal for seed in range(20))
