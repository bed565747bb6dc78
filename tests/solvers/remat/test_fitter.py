import random
from collections import Counter
from dataclasses import replace

import networkx as nx
import pytest
from support.graphs import assert_valid, gradient_chain, problem_of, random_problem

from schedopt.solvers.order import solve
from schedopt.solvers.remat import fit, peak_floor
from schedopt.solvers.steps import StepProblem, peak_bytes


def least_added_cost(sizes, inputs, costs, limit):
    """Plays the pebble game in full: a shortest path over every set of buffers that fits."""
    count, game = len(sizes), nx.DiGraph()
    sinks = sum(1 << step for step in range(count) if not any(step in read for read in inputs))
    game.add_nodes_from((0, "end"))
    for held in range(1 << count):
        if sum(size for step, size in enumerate(sizes) if held >> step & 1) > limit:
            continue
        if held & sinks == sinks:
            game.add_edge(held, "end", weight=0)
        for step in (step for step in range(count) if held >> step & 1):
            game.add_edge(held, held ^ 1 << step, weight=0)
            if all(held >> source & 1 for source in inputs[step]):
                game.add_edge(held ^ 1 << step, held, weight=costs[step])
    total = nx.single_source_dijkstra_path_length(game, 0).get("end")
    return total and total - sum(costs)


def test_small_problems_get_the_least_cost_and_the_floor_holds():
    recomputed = 0
    for seed in range(25):
        rng = random.Random(seed)
        sizes, costs = ([rng.randint(1, 9) for _ in range(8)] for _ in range(2))
        inputs = [[step - 1, rng.randrange(step)] if step and rng.random() < 0.9 else [] for step in range(8)]
        problem = problem_of(sizes, inputs, costs)
        assert least_added_cost(sizes, inputs, costs, peak_floor(problem) - 1) is None
        for limit in range(peak_floor(problem), solve(problem).peak + 1):
            found = fit(problem, limit, effort=0.2)
            assert (found.added_cost if found.fits else None) == least_added_cost(sizes, inputs, costs, limit)
            recomputed += found.fits and found.added_cost > 0
    assert recomputed > 20


@pytest.mark.parametrize(("steps", "density", "seeds"), [(9, 0.3, 30), (20, 0.15, 10), (50, 0.06, 4)])
def test_every_limit_gets_a_valid_sequence_and_a_looser_one_never_costs_more(steps, density, seeds):
    recomputed = 0
    for seed in range(seeds):
        problem = random_problem(seed, steps, density)
        costs = []
        for limit in range(peak_floor(problem) - 1, solve(problem, 0.1).peak + 1):
            found = fit(problem, limit, effort=0.1)
            assert_valid(problem, found.order, found.peak, repeats=True)
            assert found.fits == (found.peak <= limit)
            assert found.lower_bound <= found.peak
            assert found.added_cost == sum(problem.steps[s].cost * (n - 1) for s, n in Counter(found.order).items())
            costs.append(found.added_cost)
        assert costs == sorted(costs, reverse=True)
        recomputed += costs[0] > 0
    assert recomputed


def test_a_limit_already_met_changes_nothing():
    problem = random_problem(0, 12)
    best = solve(problem)
    assert fit(problem, best.peak).order == fit(problem, 10**9).order == best.order
    assert fit(StepProblem((), ()), 0).fits


@pytest.mark.parametrize(("length", "planes"), [(16, 10), (64, 18)])
def test_a_gradient_chain_repeats_each_step_at_most_once(length, planes):
    problem = gradient_chain(length)
    assert solve(problem).peak == length + 2
    found = fit(problem, planes)
    assert peak_bytes(problem, found.order) == planes
    assert max(Counter(found.order).values()) == 2
    assert found.added_cost == length + 2 - planes  # each plane saved takes one repetition


def test_a_chain_of_producers_is_repeated():
    """0 -> 1 -> 2 -> 3 -> 4 -> 5, and 5 reads 1 too. Holding 0 is no better than holding 1."""
    problem = problem_of([4, 4, 8, 8, 1, 1], [[], [0], [1], [2], [3], [4, 1]])
    assert fit(problem, 16).order == (0, 1, 2, 3, 4, 0, 1, 5)


def test_a_copy_is_not_repeated_to_keep_its_source_alive():
    """The same graph, but 0 cannot run twice, and 1 is its copy, which costs nothing."""
    problem = problem_of([4, 4, 8, 8, 1, 1], [[], [0], [1], [2], [3], [4, 1]], [1, 0, 1, 1, 1, 1])
    problem = replace(problem, steps=(replace(problem.steps[0], repeatable=False), *problem.steps[1:]))
    found = fit(problem, 16)
    assert (found.fits, found.order, found.peak) == (False, (0, 1, 2, 3, 4, 5), 20)
