"""Orders that take next to no time, however wide the graph."""

import heapq
from collections.abc import Sequence

from schedopt.search.order.graph import Graph


def greedy_orders(graph: Graph) -> list[list[int]]:
    listed = list(range(len(graph)))
    forward, backward = _lightest_first(graph), _lightest_last(graph)
    steepest = sorted(listed, key=lambda node: graph.delta[node] - graph.need[node])
    return [listed, forward, backward, *(depth_first(graph, priority) for priority in (listed, forward, steepest))]


def depth_first(graph: Graph, priority: Sequence[int]) -> list[int]:
    """Puts each node off until a reader asks for it. Among siblings, the order `priority` decides."""
    position = {node: index for index, node in enumerate(priority)}
    order: dict[int, None] = {}
    stack = [node for node in reversed(priority) if not graph.succs[node]]
    while stack:
        if missing := [pred for pred in graph.preds[stack[-1]] if pred not in order]:
            stack += sorted(missing, key=position.__getitem__, reverse=True)
        else:
            order.setdefault(stack.pop())
    return list(order)


def _lightest_first(graph: Graph) -> list[int]:
    """Always runs the ready node that leaves the fewest bytes live."""
    change = list(graph.delta)
    waiting = [len(preds) for preds in graph.preds]
    unread = [set(readers) for _, readers in graph.shared]
    ready = sorted((change[node], node) for node in range(len(graph)) if not waiting[node])
    order: dict[int, None] = {}
    while ready:
        _, node = heapq.heappop(ready)
        if node in order:
            continue
        order[node] = None
        touched = list(graph.succs[node])
        for succ in touched:
            waiting[succ] -= 1
        for index in graph.reads[node]:
            unread[index].remove(node)
            if len(unread[index]) == 1:
                (last,) = unread[index]
                change[last] -= graph.shared[index][0]
                touched.append(last)
        for other in touched:
            if not waiting[other]:
                heapq.heappush(ready, (change[other], other))
    return list(order)


def _lightest_last(graph: Graph) -> list[int]:
    """From the end, always places the node that has the fewest bytes live before it."""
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
