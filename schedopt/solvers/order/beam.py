"""A beam search over sets of placed nodes."""

import heapq
from typing import Any

from schedopt.solvers.order.walk import Walk


def beam(walk: Walk, limit: int, free: int, budget: float) -> list[int] | None:
    """Returns an order that peaks within `limit`, or None if the search finds none.

    Each round extends every kept set by one node, and keeps the new sets with the lowest peak so far. Peaks up to
    `free` count as equal, and the bytes still live break ties. The number of sets that are kept is chosen afresh in
    each round, so that `budget` lasts to the end.
    """
    count = len(walk.graph)
    stop = walk.work + budget
    states: list[tuple[int, int, int, list[int], Any]] = [(free, walk.first_live, 0, walk.first_ready, None)]
    for left in range(count, 0, -1):
        reached: dict[int, tuple[int, int, int, int, int]] = {}
        started = walk.work
        for parent, (peak, live, done, ready, _) in enumerate(states):
            for after, hill, node in walk.moves(done, live, ready, limit, peak):
                now, highest = done | 1 << node, hill if hill > peak else peak
                if now not in reached or highest < reached[now][0]:
                    reached[now] = (highest, after, parent, node, now)
        if not reached or walk.work > stop + budget:
            return None
        width = max(1, int((stop - walk.work) / left * len(states) / (walk.work - started)))
        states = [
            (peak, live, now, walk.ready_after(now, states[parent][3], node), (node, states[parent][4]))
            for peak, live, parent, node, now in heapq.nsmallest(width, reached.values())
        ]
    placed, trail = [], states[0][4]
    while trail:
        node, trail = trail
        placed.append(node)
    return walk.order(placed[::-1])
