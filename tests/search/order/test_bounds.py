import math

from support.graphs import all_orders, lowest_peak, random_problem

from schedopt.search.order.bounds import cut_bound, lightest_set, peak_floor
from schedopt.search.order.graph import graph_of


def test_the_cut_finds_the_fewest_bytes_that_a_step_can_run_on():
    for seed in range(15):
        problem = random_problem(seed, 6)
        graph, orders = graph_of(problem), all_orders(problem)
        for step in range(6):
            live, _ = lightest_set(graph, graph.ancestors[step], graph.descendants[step] | 1 << step)
            assert live == min(graph.levels(order)[order.index(step)] for order in orders)


def test_no_bound_exceeds_the_optimum():
    for seed in range(60):
        problem = random_problem(seed, 8)
        assert cut_bound(graph_of(problem), list(range(8)), peak_floor(problem), math.inf) <= lowest_peak(problem)
