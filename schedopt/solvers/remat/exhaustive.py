"""Tries every sequence of a small problem, cheapest first."""

import heapq
from collections.abc import Iterator
from functools import cache
from typing import Any

from schedopt.solvers.order.graph import graph_of, mask_of, nodes_of
from schedopt.solvers.remat.timeline import Flow, Rerun


def ever_lower(flow: Flow, floor: int, below: int, budget: float) -> Iterator[Rerun]:
    """Yields the cheapest plan that peaks under `below`, then the cheapest under that one, while `budget` lasts.

    This is a shortest-path search in which sequences grow backwards from their end. All that matters about an ending is
    what it still needs from the steps before it. That is a set with one bit for each buffer, and one for each step that
    must merely have run. A sequence is complete when the set is empty.
    """
    steps, graph, ran = flow.problem.steps, graph_of(flow.problem), len(flow.size)
    maker = [*flow.writer, *range(len(steps))]
    size = [*flow.size, *[0] * len(steps)]
    gives = [mask_of(writes) | 1 << ran + step for step, writes in enumerate(flow.writes)]
    asks = [mask_of(reads) | mask_of(step.after) << ran for step, reads in zip(steps, flow.reads, strict=True)]

    @cache
    def weight(wanted: int) -> int:
        return sum(size[item] for item in nodes_of(wanted))

    last_steps = mask_of(step for step, succs in enumerate(graph.succs) if not succs)
    # An entry holds the added cost, the added runs, the peak, what is still needed, a tie-breaker, and the ending as a
    # linked list.
    queue: list[tuple[float, int, int, int, int, Any]] = [
        (0.0, 0, floor, mask_of(flow.kept) | last_steps << ran, 0, None)
    ]
    lowest: dict[int, int] = {}
    stop, pushed = flow.work + budget, 0
    while queue and flow.work < stop:
        cost, repeats, peak, wanted, _, ending = heapq.heappop(queue)
        if peak >= min(below, lowest.get(wanted, below)):
            continue  # An ending that cost no more has reached this point with no higher peak.
        lowest[wanted] = peak
        if not wanted:
            below = peak
            yield flow.plan(list(_unlinked(ending)))
        options = {maker[item] for item in nodes_of(wanted)}
        asked_again = 0
        for step in options:
            asked_again |= graph.ancestors[step]
        for step in options:
            flow.work += 15
            again = asked_again >> step & 1
            hill = max(peak, weight(wanted | asks[step] | gives[step]) + steps[step].scratch)
            if hill < below and (flow.repeatable[step] or not again):
                pushed += 1
                rest = (wanted | asks[step]) & ~gives[step]
                heapq.heappush(
                    queue, (cost + again * flow.cost[step], repeats + again, hill, rest, pushed, (step, ending))
                )


def _unlinked(ending: Any) -> Iterator[int]:
    while ending:
        step, ending = ending
        yield step
