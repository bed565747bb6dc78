"""What a reverse pass keeps of the forward one, chosen all at once: by a minimum cut, or by checkpoints.

The forward pass is whatever precedes the peak, so no step needs a label. These start from a plan without repetitions.
"""

from collections.abc import Iterator
from itertools import accumulate

import networkx as nx

from schedopt.solvers.remat.timeline import Flow, Rerun, Timeline

_CUT_WORK = 150  # for each edge of the network
_CUT_RESOLUTION = 1 << 16
_SEGMENT_BUDGETS = 40


def minimum_cuts(flow: Flow, plan: Rerun) -> Iterator[Rerun]:
    """For several prices of work in bytes, the cheapest mix of keeping buffers and running steps again."""
    idle = [buffer for buffer, _, _ in Timeline(flow, plan).idle_at(plan.top)]
    typical = sum(flow.size) / (sum(flow.cost) or 1)
    for factor in (0.7, 0.2, 2, 0.05, 6, 20, 0.01, 100):
        again = _cut(flow, plan, idle, typical * factor)
        yield _replayed(flow, plan, again)


def _cut(flow: Flow, plan: Rerun, idle: list[int], bytes_per_cost: float) -> set[int]:
    """The source's side holds the buffers needed after the peak, and the steps that run again."""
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
    """Cuts the forward pass into segments, keeps what crosses their borders, and runs each segment once more.

    A later segment is replayed while more checkpoints are held, so it is shorter. With n equal steps the peak is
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
    """The last position of each segment but the final one, which stays in memory."""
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
    """After the peak, each step of `again` runs once more, when its result is first asked for."""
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
