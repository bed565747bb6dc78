"""Finds interchangeable branches, so that the search tries only one of their arrangements.

With n identical branches, every order has n! copies that differ only in which branch is which. Edges that make the
branches start in a fixed sequence remove the copies. The branches are found by color refinement: nodes start with one
color for each size, and a color is split until all its nodes have neighbours of the same colors.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable
from itertools import pairwise

import networkx as nx

from schedopt.solvers.order.graph import LiveGraph

_MAX_SWEEPS = 8


def symmetry_edges(graph: LiveGraph) -> list[tuple[int, int]]:
    """Returns edges that can be added to the graph without raising its lowest peak."""
    if len(set(zip(graph.need, graph.delta, strict=True))) == len(graph):
        return []
    return _twin_edges(graph) or _branch_edges(graph)


def _twin_edges(graph: LiveGraph) -> list[tuple[int, int]]:
    """Chains together the nodes that have the same bytes, the same neighbours and the same shared buffers."""
    twins = defaultdict(list)
    for node in range(len(graph)):
        surroundings = (graph.preds[node], graph.succs[node], graph.reads[node])
        twins[graph.need[node], graph.delta[node], *map(frozenset, surroundings)].append(node)
    # Swapping two twins changes nothing, so they may as well run in the order of their numbers.
    return [edge for nodes in twins.values() for edge in pairwise(nodes)]


def _branch_edges(graph: LiveGraph) -> list[tuple[int, int]]:
    edges: list[tuple[int, int]] = []
    for branches in _interchangeable(graph):
        is_chain = all(graph.ancestors[then] >> first & 1 for first, then in pairwise(branches[0]))
        for ahead, behind in pairwise(branches):
            # Any branch may be taken to start first. If the branches are chains, they can also swap roles whenever one
            # would overtake another, so every node can be ordered with its counterpart.
            edges += zip(ahead, behind, strict=True) if is_chain else [(ahead[0], behind[0])]
    return edges


def _interchangeable(graph: LiveGraph) -> list[list[list[int]]]:
    """Returns families of identical branches. The branches of a family list matching nodes in one order."""
    colors = _stable_colors(graph)
    counts = Counter(colors)
    links = nx.Graph()
    links.add_nodes_from(item for item, color in enumerate(colors) if counts[color] > 1)
    for node in range(len(graph)):
        if node in links:
            near = (*graph.preds[node], *(len(graph) + index for index in graph.reads[node]))
            links.add_edges_from((node, item) for item in near if item in links)
    families = defaultdict(list)
    for part in nx.connected_components(links):
        by_color = {colors[item]: item for item in part}
        # With no color twice in a part, matching by color maps it onto another part, edges and buffers included.
        if len(by_color) == len(part):
            families[frozenset(by_color)].append(by_color)
    found = []
    for family in families.values():
        sequence = [colors[item] for item in sorted(family[0].values()) if item < len(graph)]
        if sequence:
            found.append([[by_color[color] for color in sequence] for by_color in family])
    return found


def _stable_colors(graph: LiveGraph) -> list[int]:
    """Returns a color for each node and then each shared buffer. Items of one color have like neighbours.

    If the colors do not settle in a few sweeps, every item gets a color of its own.
    """
    count = len(graph)
    names: dict[Hashable, int] = {}
    colors = [names.setdefault(pair, len(names)) for pair in zip(graph.need, graph.delta, strict=True)]
    colors += [names.setdefault(size, len(names)) for size, _ in graph.shared]
    sweep = [(count + index, list(readers)) for index, (_, readers) in enumerate(graph.shared)]
    sweep += [(node, [*graph.preds[node], *(count + index for index in graph.reads[node])]) for node in range(count)]
    sweep += [(node, graph.succs[node]) for node in reversed(range(count))]
    for _ in range(_MAX_SWEEPS):
        before = len(set(colors))
        for item, near in sweep:
            signature = (colors[item], tuple(sorted(colors[other] for other in near)))
            colors[item] = names.setdefault(signature, len(names))
        if len(set(colors)) == before:
            return colors
    return list(range(len(colors)))
