"""The order with the lowest peak."""

import math
from dataclasses import dataclass

from schedopt.model.steps import Problem
from schedopt.search.order.exact import ExactSearch
from schedopt.search.order.graph import graph_of
from schedopt.search.order.walk import BackwardWalk, Walk


@dataclass(frozen=True)
class Solution:
    order: tuple[int, ...]
    peak: int
    lower_bound: int
    optimal: bool


def solve(problem: Problem, effort: float = 1) -> Solution:
    graph = graph_of(problem)
    order = list(range(len(graph)))
    if not order:
        return Solution((), 0, 0, True)
    for walk in (BackwardWalk(graph), Walk(graph)):
        search = ExactSearch(walk)
        while better := search.within(graph.peak(order) - 1, math.inf if len(graph) <= 20 else 2e5 * effort):
            order = better
        if search.exhausted:
            return Solution(tuple(order), graph.peak(order), graph.peak(order), True)
    return Solution(tuple(order), graph.peak(order), max(graph.need), False)
