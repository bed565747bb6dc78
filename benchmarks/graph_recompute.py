"""Meeting memory limits on abstract graphs, beside a plain strategy. Exits with 1 if a target is missed.

python -m benchmarks.graph_recompute [FOLDER_OF_GRAPHS]
"""

import argparse
import sys
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import networkx as nx

from benchmarks.graph_families import gradient_chain, read_graph
from benchmarks.order_baselines import Dag
from schedopt.api.best_order import BestOrder, best_order
from schedopt.errors import MemoryLimitError

# Percent of added cost at each percent of the listed order's peak, from Bartan et al., "Moccasin", ICML 2023.
MOCCASIN = {
    "layered_250": {90: 0.9, 80: 4.9},
    "layered_1000": {90: 0.7, 80: 3.4},
    "fcn8_training": {90: 0.0, 80: 0.1},
    "resnet50_training": {90: 0.2, 80: 0.3},
}
SECONDS = 60


def first_over_limit(dag: nx.DiGraph, order: list[int], limit: int) -> list[int] | None:
    """The plain strategy: at the first point over the limit, drops the idle buffer that saves most for its cost."""
    graph, costs = Dag(dag), [cost for _, cost in dag.nodes(data="cost", default=1)]
    for _ in range(len(dag) + 1000):  # past this it only chases its own repetitions
        over = next((position for position, live in enumerate(graph.profile(order)) if live > limit), None)
        if over is None:
            return order
        next_read: dict[int, int] = {}
        for position in reversed(range(over, len(order))):
            next_read.pop(order[position], None)
            next_read.update(dict.fromkeys(graph.inputs[order[position]], position))
        held = {*next_read, *order[over:]}
        saved = {
            node: graph.size[node] - sum(graph.size[source] for source in graph.inputs[node] if source not in held)
            for node, position in next_read.items()
            if position > over
        }
        node = max(saved, key=lambda node: saved[node] / (costs[node] + 1e-9), default=None)
        if node is None or saved[node] <= 0:
            break
        order = [*order[: next_read[node]], node, *order[next_read[node] :]]
    return None


def added_percent(dag: nx.DiGraph, order: list[int] | None) -> float | None:
    costs = [cost for _, cost in dag.nodes(data="cost", default=1)]
    return 100 * (sum(costs[node] for node in order) / sum(costs) - 1) if order else None


def _fit(dag: nx.DiGraph, limit: int) -> tuple[BestOrder, BestOrder, float]:
    started = time.process_time()
    try:
        found = best_order(dag, memory_limit=limit)
    except MemoryLimitError as error:
        found = error.plan
    seconds = time.process_time() - started
    return found, best_order(dag), seconds


def compare(name: str, dag: nx.DiGraph, limit: int, label: str) -> tuple[list[int] | None, float]:
    """Prints a row. Returns our sequence, if it fits, and its seconds."""
    with ProcessPoolExecutor(1) as fresh:  # so that no limit profits from the search for the last one
        found, unlimited, seconds = fresh.submit(_fit, dag, limit).result()
    graph = Dag(dag)
    steps = [graph.number[step] for step in found.steps]
    ours = steps if graph.peak(steps) <= limit else None
    starts = (list(graph.nodes), [graph.number[step] for step in unlimited.steps])
    percents = [added_percent(dag, order) for order in (*(first_over_limit(dag, s, limit) for s in starts), ours)]
    cells = " | ".join("missed" if percent is None else f"{percent:.2f}%" for percent in percents)
    print(f"| {name} | {label} | {cells} | {seconds:.1f} |", flush=True)
    return ours, seconds


def public_graphs(folder: Path) -> Iterator[str]:
    for name, limits in MOCCASIN.items():
        dag = read_graph(folder / f"{name}.json")
        listed = Dag(dag).peak(range(len(dag)))
        for share, published in limits.items():
            order, seconds = compare(name, dag, listed * share // 100, f"{share}% | {published}%")
            added = added_percent(dag, order)
            if added is None or round(added, 1) > published or seconds > SECONDS:  # published to one decimal
                yield f"{name} at {share}%"


def gradients() -> Iterator[str]:
    for length, planes in ((16, 10), (36, 14), (64, 18)):
        name = f"gradient of {length} steps"
        order, _ = compare(name, gradient_chain(length), planes, f"{planes} of {length + 2} planes | -")
        if order is None or max(Counter(order).values()) > 2:
            yield name


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="holds the public graphs, as NAME.json")
    folder = parser.parse_args().folder
    print("| graph | limit | Moccasin | plain | plain, from our order | ours | seconds |\n" + "|---" * 7 + "|")
    if missed := [*(public_graphs(folder) if folder else ()), *gradients()]:
        sys.exit(f"Missed: {', '.join(missed)}")


if __name__ == "__main__":
    main()
