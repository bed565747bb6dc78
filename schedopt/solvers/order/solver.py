"""Finds the order with the lowest peak.

The graph is reduced and then split into pieces that can be ordered on their own. Each turn of work goes to the piece
that peaks highest, since no other can lower the whole. The search ends when that peak meets the lower bound, when the
budget is spent, or when much of it has passed with no gain.
"""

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
    lower_bound: int  # No order peaks lower than this.
    optimal: bool  # True if the peak equals the bound.


def solve(problem: StepProblem, effort: float = 1) -> Solution:
    """Returns the order with the lowest peak found, which is exact for up to EXACT_NODES steps.

    The listed order 0, 1, 2, ... is kept unless another is strictly lower.
    """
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
    """Returns the number of moves to weigh. A few million take a second.

    Past 1,000 steps each move costs more, so the budget shrinks again.
    """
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
