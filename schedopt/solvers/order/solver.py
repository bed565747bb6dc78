"""The order with the lowest peak: reduce the graph, split it, then work on whichever piece peaks highest."""

import heapq
import math
from dataclasses import dataclass

from schedopt.solvers.order.bounds import peak_floor
from schedopt.solvers.order.graph import LiveGraph, graph_of
from schedopt.solvers.order.improve import EXACT_NODES, Improver
from schedopt.solvers.order.reduce import pieces, reduced
from schedopt.solvers.steps import StepProblem


@dataclass(frozen=True)
class Solution:
    order: tuple[int, ...]
    peak: int
    lower_bound: int  # no order peaks lower
    optimal: bool  # proved: the peak equals the bound


def solve(problem: StepProblem, effort: float = 1) -> Solution:
    """The lowest order found; 0, 1, 2, ... unless one is strictly lower. Exact up to EXACT_NODES steps."""
    graph = graph_of(problem)
    order = list(range(len(graph)))
    peak = graph.peak(order)
    bound = peak if graph.has_one_order else peak_floor(problem)
    if peak > bound:
        small, members = reduced(graph)
        found, bound = _search(small, bound, _budget(len(graph)) * effort if len(graph) > EXACT_NODES else math.inf)
        order = min(order, [step for node in found for step in members[node]], key=graph.peak)
        peak = graph.peak(order)
    return Solution(tuple(order), peak, bound, peak == bound)


def _budget(steps: int) -> float:
    """Moves to weigh, of which a few million take a second. Past 1,000 steps each costs more, so there are fewer."""
    return min(4 * steps**3, max(4e6, 22_000 * steps), 28e6 / (1 + steps / 4000))


def _search(graph: LiveGraph, bound: int, budget: float) -> tuple[list[int], int]:
    parts = [(span, Improver(piece, bound)) for span, piece in pieces(graph)]
    highest = sorted((-part.peak, index) for index, (_, part) in enumerate(parts))
    spent = last_gain = 0.0
    while -highest[0][0] > bound and spent < budget and spent - last_gain < 0.6 * budget:
        index = highest[0][1]
        part = parts[index][1]
        before, part.bound = part.peak, bound
        spent += next(part.stages)
        bound = part.bound
        if part.peak < before:
            last_gain = spent
        heapq.heapreplace(highest, (-part.peak, index))
    return [span[node] for span, part in parts for node in part.order], bound
