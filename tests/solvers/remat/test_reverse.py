from collections import Counter

from support.graphs import assert_valid, gradient_chain, problem_of, random_problem

from schedopt.solvers.remat.reverse import checkpoints, minimum_cuts
from schedopt.solvers.remat.timeline import Flow


def plans_of(strategy, problem):
    flow = Flow(problem)
    return list(strategy(flow, flow.plan(range(len(problem.steps)))))


def test_the_cut_keeps_one_source_in_place_of_three_values_made_from_it():
    """1, 2 and 3 are each smaller than their source 0, so dropping any one of them alone saves nothing."""
    inputs = [[], [0], [0], [0], [1, 2, 3], [4], [5], [6, 1], [7, 2], [8, 3]]
    problem = problem_of([5, 4, 4, 4, 1, 30, 1, 1, 1, 1], inputs, [1000, 1, 1, 1, 1, 1, 1, 1, 1, 1])
    assert (36, 3) in [(plan.peak, plan.added_cost) for plan in plans_of(minimum_cuts, problem)]


def test_checkpoints_reach_the_square_root_in_one_replay():
    plan = min(plans_of(checkpoints, gradient_chain(400)), key=lambda plan: plan.peak)
    assert plan.peak <= (2 * 400) ** 0.5 + 5
    assert max(Counter(plan.order).values()) == 2


def test_both_give_valid_sequences_on_any_problem():
    repeating = 0
    for seed in range(30):
        problem = random_problem(seed, 16, 0.2)
        for plan in plans_of(minimum_cuts, problem) + plans_of(checkpoints, problem):
            assert_valid(problem, plan.order, plan.peak, repeats=True)
            repeating += len(plan.order) > 16
    assert repeating > 20
