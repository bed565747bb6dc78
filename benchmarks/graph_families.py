"""Seeded families of graphs, and the reader of graph files. Nodes are listed in a valid order."""

import json
import random
from collections.abc import Callable, Hashable, Iterable
from pathlib import Path

import networkx as nx


def read_graph(path: Path) -> nx.DiGraph:
    """Reads a JSON object whose "nodes" each have a name, bytes, cost and inputs."""
    dag = nx.DiGraph()
    for node in json.loads(path.read_text())["nodes"]:
        dag.add_node(node["name"], bytes=node["bytes"], cost=node["cost"])
        dag.add_edges_from((source, node["name"]) for source in node["inputs"])
    return dag


def _add(dag: nx.DiGraph, size: int, inputs: Iterable[Hashable] = ()) -> int:
    node = len(dag)
    dag.add_node(node, bytes=size)
    dag.add_edges_from((source, node) for source in inputs)
    return node


def in_tree(count: int, seed: int) -> nx.DiGraph:
    rng, dag = random.Random(seed), nx.DiGraph()
    reach = rng.choice([5, 30, count])
    for _ in range(count):
        _add(dag, rng.randint(1, 1000))
    dag.add_edges_from((node, rng.randint(node + 1, min(node + reach, count - 1))) for node in range(count - 1))
    return dag


def local_random(count: int, seed: int) -> nx.DiGraph:
    """Each node reads up to 3 of the 10 before it; with an odd seed, at least one."""
    rng, dag = random.Random(seed), nx.DiGraph()
    for node in range(count):
        before = range(max(0, node - 10), node)
        _add(dag, rng.randint(1, 1000), rng.sample(before, min(node, rng.randint(seed % 2, 3))))
    return dag


def wide_random(count: int, seed: int) -> nx.DiGraph:
    """Each node reads 1 to 3 of all before it."""
    rng, dag = random.Random(seed), nx.DiGraph()
    for node in range(count):
        _add(dag, rng.randint(1, 1000), rng.sample(range(node), min(node, rng.randint(1, 3))))
    return dag


def layered(count: int, seed: int) -> nx.DiGraph:
    """Each node reads a few neighbours in the layer before, and sometimes an earlier node."""
    rng, dag = random.Random(seed), nx.DiGraph()
    width = round(count**0.5)
    for node in range(count - 1):
        row = node // width * width
        near = [other for other in range(max(0, row - width), row) if abs(other + width - node) <= 2]
        inputs = rng.sample(near, min(len(near), rng.randint(1, 3)))
        _add(dag, rng.randint(1, 1000), inputs + ([rng.randrange(row)] if row and rng.random() < 0.15 else []))
    _add(dag, 1, [node for node in dag if not dag[node]])
    return dag


def branches(count: int, seed: int) -> nx.DiGraph:
    """Builds identical chains from one source to one join."""
    rng, dag = random.Random(seed), nx.DiGraph()
    sizes = [rng.randint(1, 1000) for _ in range(rng.randint(3, 6))]
    source, ends = _add(dag, rng.randint(1, 3000)), []
    for _ in range((count - 2) // len(sizes)):
        node = source
        for size in sizes:
            node = _add(dag, size, [node])
        ends.append(node)
    _add(dag, 1, ends)
    return dag


def pyramids(count: int, seed: int) -> nx.DiGraph:
    """Builds exposure fusion: two pyramids for each frame, which are blended level by level and collapsed."""
    rng, dag = random.Random(seed), nx.DiGraph()
    levels = rng.randint(3, 6) if count > 60 else 2
    running_sum, shared_source = seed % 2, seed % 4 > 1
    sizes = [4 ** (8 - level) for level in range(levels)]
    source = [_add(dag, sizes[0])] if shared_source else []
    blended: list[list[int]] = [[] for _ in sizes]
    for _ in range(max(2, round(count / ((5 + running_sum) * levels)))):
        channels = rng.choice([1, 3]) if seed % 8 > 3 else 3
        image = [_add(dag, channels * sizes[0], source)]
        weight = [_add(dag, sizes[0], image)]
        for size in sizes[1:]:
            image.append(_add(dag, channels * size, [_add(dag, 2 * channels * size, image[-1:])]))
            weight.append(_add(dag, size, weight[-1:]))
        for level, size in enumerate(sizes):
            band = _add(dag, channels * size, image[level : level + 2])
            blended[level].append(_add(dag, channels * size, [band, weight[level]]))
            if running_sum and len(blended[level]) == 2:
                blended[level] = [_add(dag, 3 * size, blended[level])]
    result: list[int] = []
    for size, parts in zip(sizes[::-1], blended[::-1], strict=True):
        result = [_add(dag, 3 * size, parts + result)]
    return dag


def gradient_chain(length: int) -> nx.DiGraph:
    """Builds a forward chain, a seed, and a reverse step for each forward value. Each result is one plane."""
    dag = nx.DiGraph()
    for step in range(length + 1):
        _add(dag, 1, [step - 1] if step else [])
    for back in range(length):
        _add(dag, 1, [length + back, length - 1 - back])
    return dag


FAMILIES: dict[str, Callable[[int, int], nx.DiGraph]] = {
    family.__name__: family for family in (in_tree, local_random, wide_random, layered, branches, pyramids)
}
