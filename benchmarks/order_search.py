"""The order search beside Inductor-style heuristics and a beam search. Exits with 1 if a target is missed.

python -m benchmarks.order_search [FOLDER_OF_GRAPHS] [--seeds N]
"""

import argparse
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import geometric_mean

import networkx as nx

from benchmarks.graph_families import FAMILIES, read_graph
from benchmarks.order_baselines import Dag, beam, inductor
from schedopt.api.best_order import BestOrder, best_order
from schedopt.bridge.runtime.resident import peak_resident_bytes

# For each public graph: the peak under PyTorch 2.13's own reordering, the a simple search, and if a proof is due.
PUBLIC = {
    "layered_100": (45_659, 36_790, True),
    "layered_250": (136_730, 124_490, False),
    "layered_500": (276_399, 253_700, False),
    "layered_1000": (572_290, 566_430, False),
    "fcn8_training": (13_484_795_520, 13_484_795_520, True),
    "resnet50_training": (38_059_356_160, 38_059_356_160, True),
}
PROOF_DUE = [("in_tree", 300), ("local_random", 100)]
SECONDS, SECONDS_AT_30_NODES, MEBIBYTES = 30, 0.1, 1024


def timed(dag: nx.DiGraph) -> tuple[BestOrder, float]:
    started = time.process_time()
    found = best_order(dag)
    seconds = time.process_time() - started
    position = {node: index for index, node in enumerate(found.steps)}
    assert len(found.steps) == len(dag) and all(position[first] < position[then] for first, then in dag.edges)
    assert found.lower_bound <= found.peak_bytes == Dag(dag).peak_of_steps(found.steps)
    return found, seconds


def public_graphs(folder: Path) -> Iterator[str]:
    print("| graph | Inductor | a simple search | ours | lower bound | seconds |\n|---|---|---|---|---|---|")
    for name, (published, known, proof_due) in PUBLIC.items():
        found, seconds = timed(read_graph(folder / f"{name}.json"))
        bound = "proved" if found.optimal else f"{found.lower_bound:,}"
        print(f"| {name} | {published:,} | {known:,} | {found.peak_bytes:,} | {bound} | {seconds:.2f} |")
        if found.peak_bytes > known or seconds > SECONDS or (proof_due and not found.optimal):
            yield name


def families(seeds: int) -> Iterator[str]:
    print(
        "\n| family | nodes | proved | / Inductor-style | / beam 300 | / bound | slowest, s |" + "\n" + "|---" * 7 + "|"
    )
    cases = [(name, count) for count in (30, 150) for name in FAMILIES] + PROOF_DUE
    for name, count in [*cases, *((name, 10_000) for name in FAMILIES)]:
        is_large = count > 1000  # one graph, and no beam search, which would take hours
        dags = [FAMILIES[name](count, seed) for seed in ([1] if is_large else range(seeds))]
        runs = [timed(dag) for dag in dags]
        peaks = [found.peak_bytes for found, _ in runs]
        ratios = [
            [peak / inductor(Dag(dag)) for peak, dag in zip(peaks, dags, strict=True)],
            [peak / beam(Dag(dag)) for peak, dag in zip(peaks, dags, strict=True) if not is_large],
            [found.peak_bytes / found.lower_bound for found, _ in runs],
        ]
        proved, slowest = sum(found.optimal for found, _ in runs), max(seconds for _, seconds in runs)
        cells = " | ".join(f"{geometric_mean(each):.2f} ({max(each):.2f})" if each else "-" for each in ratios)
        print(f"| {name} | {count:,} | {proved}/{len(dags)} | {cells} | {slowest:.2f} |", flush=True)
        if (
            max(ratios[0] + ratios[1]) > 1
            or slowest > (SECONDS_AT_30_NODES if count == 30 else SECONDS)
            or ((name, count) in PROOF_DUE and proved < len(dags))
        ):
            yield f"{name} of {count} nodes"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="holds the public graphs, as NAME.json")
    parser.add_argument("--seeds", type=int, default=8, help="graphs of each family and size")
    arguments = parser.parse_args()
    missed = [*(public_graphs(arguments.folder) if arguments.folder else ()), *families(arguments.seeds)]
    mebibytes = peak_resident_bytes() >> 20
    print(f"\nRatios: geometric mean (worst). Most memory in use, baselines included: {mebibytes} MiB.")
    if mebibytes > MEBIBYTES:
        missed.append("memory")
    if missed:
        sys.exit(f"Missed: {', '.join(missed)}")


if __name__ == "__main__":
    main()
