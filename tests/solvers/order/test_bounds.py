import math
import random

from support.graphs import all_orders, lowest_peak, random_problem

from schedopt.solvers.order.bounds import core, cut_bound, lightest_set, peak_floor
from schedopt.solvers.order.exact import ExactSearch
from schedopt.solvers.order.graph import graph_of
from schedopt.solvers.order.reduce import reduced
from schedopt.solvers.order.walk import Walk


def test_the_cut_finds_the_fewest_bytes_that_a_step_can_run_on():
    for seed in range(15):
        problem = random_problem(seed, 6)
        graph, orders = graph_of(problem), all_orders(problem)
        for step in range(6):
            live, _ = lightest_set(graph, graph.ancestors[step], graph.descendants[step] | 1 << step)
            assert live == min(graph.levels(order)[order.index(step)] for order in orders)


def test_no_bound_exceeds_the_optimum():
    above_the_floor = 0
    for seed in range(60):
        problem = random_problem(seed, 8)
        bound = cut_bound(graph_of(problem), list(range(8)), peak_floor(problem), math.inf)
        assert bound <= lowest_peak(problem)
        above_the_floor += bound > peak_floor(problem)
    assert above_the_floor > 10


def test_a_core_never_peaks_higher_than_its_graph():
    smaller_and_tight = 0
    for seed in range(200):
        rng = random.Random(seed)
        problem = random_problem(seed, 10, rng.choice([0.2, 0.4]))
        part, members = reduced(core(graph_of(problem), rng.sample(range(10), rng.randint(1, 3))))
        search, order = ExactSearch(Walk(part)), list(range(len(part)))
        while lower := search.within(part.peak(order) - 1, math.inf):
            order = lower
        optimum = lowest_peak(problem)
        assert part.peak(order) <= optimum
        smaller_and_tight += sum(map(len, members)) < 10 and part.peak(order) == optimum
    assert smaller_and_tight > 20
