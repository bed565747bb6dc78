"""Lower bounds on the peak, which let the search prove that an order is the best."""

from collections.abc import Sequence
from dataclasses import replace

import networkx as nx

from schedopt.solvers.order.graph import LiveGraph, mask_of, nodes_of
from schedopt.solvers.steps import StepProblem


def peak_floor(problem: StepProblem) -> int:
    """Returns a peak that no sequence can go below, even if it repeats steps.

    Each step needs all of its buffers at once, and the end needs all the kept ones.
    """
    held = [step.scratch for step in problem.steps]
    for buffer in problem.buffers:
        for step in {buffer.writer, *buffer.readers}:
            held[step] += buffer.size
    return max([*held, sum(buffer.size for buffer in problem.buffers if buffer.kept)])


def lightest_set(graph: LiveGraph, inside: int, outside: int) -> tuple[int, int]:
    """Finds the set of finished nodes that leaves the fewest bytes live, and returns those bytes and the set.

    The set must contain `inside` and nothing of `outside`. `inside` must include its own ancestors, and `outside` its
    own descendants.

    This is a minimum cut in which the source's side is finished. A node that adds bytes has an edge to the sink, which
    is paid if the node is finished. A node or a shared buffer that frees bytes has an edge from the source, which is
    paid if it is not. Edges of unlimited capacity keep a node from finishing before its predecessors, and a buffer from
    being freed before its readers finish.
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
    """Returns a lower bound on the peak that is at least `known`.

    Every order runs a node after its ancestors and before its descendants. So the node's hill is at least its own need
    on top of the lightest set that lies between the two. The nodes with the highest hills in `order` are tried first,
    until the cuts have covered `budget` nodes in all.
    """
    # A node's hill in any valid order caps the bound that its cut can give, so most cuts can be skipped.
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
    """Returns a smaller problem around `nodes`, whose lowest peak is a lower bound for the whole graph.

    While one of `nodes` runs, their common ancestors are finished and their common descendants are not. Let `start` be
    the lightest set that stops short of `nodes`, and `end` the lightest that contains them. Adding `start` to such a
    set of finished nodes, or cutting it down to `end`, leaves no more bytes live. So only the nodes between `start` and
    `end` need to be ordered.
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
    # The argument does not cover a node that may run earlier or later than that, so its hill is ignored.
    unbounded = -graph.base - sum(graph.need)
    is_bound = [not (done & ~graph.ancestors[node] or waiting & ~graph.descendants[node]) for node in between]
    return replace(
        window, need=[need if bound else unbounded for need, bound in zip(window.need, is_bound, strict=True)]
    )
