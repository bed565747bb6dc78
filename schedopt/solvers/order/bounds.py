"""Lower bounds on the peak."""

from collections.abc import Sequence
from dataclasses import replace

import networkx as nx

from schedopt.solvers.order.graph import LiveGraph, mask_of, nodes_of
from schedopt.solvers.steps import StepProblem


def peak_floor(problem: StepProblem) -> int:
    """Bytes that any sequence holds at some point, whatever it repeats: one step's buffers, or all the kept ones."""
    held = [step.scratch for step in problem.steps]
    for buffer in problem.buffers:
        for step in {buffer.writer, *buffer.readers}:
            held[step] += buffer.size
    return max([*held, sum(buffer.size for buffer in problem.buffers if buffer.kept)])


def lightest_set(graph: LiveGraph, inside: int, outside: int) -> tuple[int, int]:
    """The fewest bytes live once a set of nodes is done that holds `inside` and none of `outside`, and that set.

    `inside` includes its ancestors and `outside` its descendants. This is a minimum cut: the source's side is done.
    """
    free = ((1 << len(graph)) - 1) & ~inside & ~outside
    live = graph.base + sum(graph.delta[node] for node in nodes_of(inside))
    network = nx.DiGraph()
    source, sink = -1, -2
    network.add_nodes_from((source, sink))
    for node in nodes_of(free):
        network.add_edges_from((node, pred) for pred in graph.preds[node] if free >> pred & 1)
        if graph.delta[node] > 0:
            network.add_edge(node, sink, capacity=graph.delta[node])
        else:
            live += graph.delta[node]
            network.add_edge(source, node, capacity=-graph.delta[node])
    for freed, (size, readers) in enumerate(graph.shared, len(graph)):
        if not mask_of(readers) & outside:
            live -= size
            network.add_edge(source, freed, capacity=size)
            network.add_edges_from((freed, reader) for reader in readers if free >> reader & 1)
    cut, (done, _) = nx.minimum_cut(network, source, sink)
    return live + cut, inside | mask_of(node for node in done if 0 <= node < len(graph))


def cut_bound(graph: LiveGraph, order: list[int], known: int, budget: float) -> int:
    """A node runs after its ancestors and before its descendants, so on top of the lightest set between the two.

    `budget` counts the nodes of the cuts. The result is at least `known`.
    """
    # Every set met on the way is one that a node might run on, so it caps what that node's cut can give.
    caps = dict(zip(order, graph.hills(order), strict=True))
    while caps and budget > 0:
        node = max(caps, key=caps.__getitem__)
        if caps.pop(node) <= known:
            break
        inside, outside = graph.ancestors[node], graph.descendants[node] | 1 << node
        budget -= len(graph) - (inside | outside).bit_count() + len(graph) / 10
        live, done = lightest_set(graph, inside, outside)
        known = max(known, live + graph.need[node])
        regrouped = sorted(order, key=lambda other: (not done >> other & 1, other != node))
        for other, hill in zip(regrouped, graph.hills(regrouped), strict=True):
            if other in caps:
                caps[other] = min(caps[other], hill)
    return known


def core(graph: LiveGraph, nodes: Sequence[int]) -> LiveGraph:
    """A smaller problem about `nodes`, whose lowest peak is no higher than the graph's.

    While one of them runs, their common ancestors are done and their common descendants are not. Adding to such a set
    the lightest one that stops short of `nodes`, or cutting it down to the lightest that holds them, makes it no
    heavier. So only what lies between those two needs ordering.
    """
    done = waiting = -1
    upstream = downstream = mask_of(nodes)
    for node in nodes:
        done &= graph.ancestors[node]
        waiting &= graph.descendants[node]
        upstream |= graph.ancestors[node]
        downstream |= graph.descendants[node]
    base, start = lightest_set(graph, done, downstream)
    _, end = lightest_set(graph, start | upstream, waiting)
    between = list(nodes_of(end & ~start))
    window = graph.window(between, base, ~end)
    # A node that might run outside that time is left free to peak as it likes.
    unbounded = -graph.base - sum(graph.need)
    is_bound = [not (done & ~graph.ancestors[node] or waiting & ~graph.descendants[node]) for node in between]
    return replace(
        window, need=[need if bound else unbounded for need, bound in zip(window.need, is_bound, strict=True)]
    )
