"""Two strategies for graphs like a gradient's, in which a reverse pass reads what a forward pass wrote.

Dropping one buffer at a time does badly there, so both choose all at once what to keep across the peak. The forward
pass is taken to be whatever precedes the peak, so no step needs a label. Both start from a plan with no repetitions.
"""

from collections.abc import Iterator
from itertools import accumulate

import networkx as nx

from schedopt.solvers.remat.timeline import Flow, Rerun, Timeline

_CUT_WORK = 150  # for each edge of the network
_CUT_RESOLUTION = 1 << 16
_SEGMENT_BUDGETS = 40


def minimum_cuts(flow: Flow, plan: Rerun) -> Iterator[Rerun]:
    """Yields the cheapest mix of keeping buffers and repeating steps, at several prices of work in bytes."""
    idle = [buffer for buffer, _, _ in Timeline(flow, plan).idle_at(plan.top)]
    typical = sum(flow.size) / (sum(flow.cost) or 1)
    for factor in (0.7, 0.2, 2, 0.05, 6, 20, 0.01, 100):
        again = _cut(flow, plan, idle, typical * factor)
        yield _replayed(flow, plan, again)


def _cut(flow: Flow, plan: Rerun, idle: list[int], bytes_per_cost: float) -> set[int]:
    """Returns the steps to run again after the peak, as chosen by a minimum cut.

    The source's side holds the buffers that are needed after the peak, and the steps that run again. Cutting the edge
    from a buffer to its writer keeps the buffer, and costs its bytes. Cutting the edge from a step to the sink repeats
    the step, which costs its work and makes its inputs needed too.
    """
    source, sink, first_buffer = -1, -2, len(flow.cost)
    network = nx.DiGraph()
    network.add_nodes_from((source, sink))
    network.add_edges_from((source, first_buffer + buffer) for buffer in idle)
    held_anyway = set(flow.reads[plan.order[plan.top]])
    for step in plan.order[: plan.top]:
        for buffer in flow.writes[step]:
            network.add_edge(first_buffer + buffer, step, capacity=flow.size[buffer] * _CUT_RESOLUTION)
        if flow.repeatable[step]:
            network.add_edge(step, sink, capacity=1 + int(flow.cost[step] * bytes_per_cost * _CUT_RESOLUTION))
            network.add_edges_from((step, first_buffer + read) for read in flow.reads[step] if read not in held_anyway)
        else:
            network.add_edge(step, sink)
    flow.work += _CUT_WORK * network.number_of_edges()
    _, (again, _) = nx.minimum_cut(network, source, sink)
    return {step for step in again if 0 <= step < first_buffer}


def checkpoints(flow: Flow, plan: Rerun) -> Iterator[Rerun]:
    """Yields plans that cut the forward pass into segments, and keep only what crosses their borders.

    The reverse pass runs each segment once more when it gets there:

        forward:  1 2 3 [4] 5 6 [7] 8 9         4 and 7 are kept
        reverse:  9' 8' 7'   5 6 6' 5' 4'   1 2 3 3' 2' 1'

    A later segment is replayed while more checkpoints are held, so it is made shorter. With n equal steps, the peak is
    about the square root of 2n.
    """
    uses, top = Timeline(flow, plan).uses, plan.top
    forward = plan.order[:top]
    lasts_until = [
        max((use for buffer in flow.writes[step] for use in uses[buffer] if use <= top), default=position)
        for position, step in enumerate(forward)
    ]
    stored = [sum(flow.size[b] for b in flow.writes[step] if uses[b] and uses[b][-1] > top) for step in forward]
    change = [0] * (top + 1)
    for position, step in enumerate(forward):
        size = sum(flow.size[buffer] for buffer in flow.writes[step])
        change[position] += size
        change[lasts_until[position]] -= size
    crossing = list(accumulate(change))  # the bytes that the forward pass itself holds after each position
    total, smallest = sum(stored), max(stored, default=0)
    if not total:
        return
    budgets = {total * (smallest / total) ** (part / _SEGMENT_BUDGETS) for part in range(_SEGMENT_BUDGETS)}
    for borders in dict.fromkeys(_borders(stored, crossing, budget) for budget in sorted(budgets)):
        segments = zip((-1, *borders), borders, strict=False)
        inner = [forward[at] for start, end in segments for at in range(start + 1, end + 1) if lasts_until[at] <= end]
        yield _replayed(flow, plan, {step for step in inner if flow.repeatable[step]})


def _borders(stored: list[int], crossing: list[int], budget: float) -> tuple[int, ...]:
    """Returns the last position of each segment except the final one, which stays in memory.

    A segment may store `budget` bytes, less the checkpoints before it. It ends where the fewest bytes cross the border
    for the bytes that it stores.
    """
    borders: list[int] = []
    position = held = 0
    best: tuple[float, int] | None = None
    while position < len(stored):
        held += stored[position]
        if held > budget and best:
            position = best[1]
            borders.append(position)
            budget, held, best = budget - crossing[position], 0, None
        elif held and (best is None or crossing[position] / held <= best[0]):
            best = (crossing[position] / held, position)
        position += 1
    return tuple(borders)


def _replayed(flow: Flow, plan: Rerun, again: set[int]) -> Rerun:
    """Returns the plan in which each step of `again` runs once more after the peak, just before it is needed."""
    stale = set(again)
    sequence = list(plan.order[: plan.top + 1])
    for step in plan.order[plan.top + 1 :]:
        stack = [step]
        while stack:
            if missing := [flow.writer[buffer] for buffer in flow.reads[stack[-1]] if flow.writer[buffer] in stale]:
                stale.remove(missing[0])
                stack.append(missing[0])
            else:
                sequence.append(stack.pop())
    flow.work += 2 * len(sequence) * flow.step_work
    return flow.plan(sequence)
