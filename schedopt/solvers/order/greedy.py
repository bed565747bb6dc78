"""Greedy orders. They are quick to find however wide the graph is, and they give the other searches a start."""

import heapq
from collections.abc import Sequence

import numpy as np

from schedopt.solvers.order.graph import LiveGraph


def greedy_orders(graph: LiveGraph, bound: int) -> list[list[int]]:
    """Returns the listed order and several greedy ones. `bound` is a peak that no order can go below."""
    listed = list(range(len(graph)))
    forward = [_lightest_first(graph, float(peak)) for peak in (0, bound, graph.base + sum(graph.need))]
    steepest = sorted(listed, key=lambda node: graph.delta[node] - graph.need[node])
    depth = [depth_first(graph, priority) for priority in (listed, forward[-1], steepest)]
    return [listed, *forward, _lightest_last(graph), *depth]


def depth_first(graph: LiveGraph, priority: Sequence[int]) -> list[int]:
    """Returns an order that runs each node only when a successor needs it. `priority` orders the siblings."""
    position = {node: index for index, node in enumerate(priority)}
    order: dict[int, None] = {}
    stack = [node for node in reversed(priority) if not graph.succs[node]]
    while stack:
        if missing := [pred for pred in graph.preds[stack[-1]] if pred not in order]:
            stack += sorted(missing, key=position.__getitem__, reverse=True)
        else:
            order.setdefault(stack.pop())
    return list(order)


def _lightest_first(graph: LiveGraph, peak: float) -> list[int]:
    """Always runs the ready node that leaves the fewest bytes live, among those that raise `peak` least."""
    change = np.array(graph.delta, float)
    waiting = [len(preds) for preds in graph.preds]
    need = np.where(waiting, np.inf, np.array(graph.need, float))  # It is infinite unless the node is ready.
    unread = [set(readers) for _, readers in graph.shared]
    order, live = [], float(graph.base)
    for _ in range(len(graph)):
        room = max(peak - live, need.min())
        node = int(np.where(need <= room, change, np.inf).argmin())
        order.append(node)
        peak, live, need[node] = live + room, live + change[node], np.inf
        for succ in graph.succs[node]:
            waiting[succ] -= 1
            if not waiting[succ]:
                need[succ] = graph.need[succ]
        for index in graph.reads[node]:
            unread[index].remove(node)
            if len(unread[index]) == 1:
                change[min(unread[index])] -= graph.shared[index][0]
    return order


def _lightest_last(graph: LiveGraph) -> list[int]:
    """Works from the end, and always places the node that has the fewest bytes live before it."""
    change = [
        sum(graph.shared[i][0] for i in reads) - delta for reads, delta in zip(graph.reads, graph.delta, strict=True)
    ]
    waiting = [len(succs) for succs in graph.succs]
    live: set[int] = set()
    ready = sorted((change[node], node) for node in range(len(graph)) if not waiting[node])
    order: dict[int, None] = {}
    while ready:
        _, node = heapq.heappop(ready)
        if node in order:
            continue
        order[node] = None
        touched = list(graph.preds[node])
        for pred in touched:
            waiting[pred] -= 1
        for index in set(graph.reads[node]) - live:
            live.add(index)
            size, readers = graph.shared[index]
            touched += readers
            for reader in readers:
                change[reader] -= size
        for other in touched:
            if not waiting[other]:
                heapq.heappush(ready, (change[other], other))
    return list(reversed(order))
