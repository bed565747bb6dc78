import os
import subprocess
import sys

import networkx as nx
import numpy as np
import pytest

from schedopt.api.best_order import BestOrder, best_order
from schedopt.driver.graph_order import MAX_NODES
from schedopt.errors import MemoryLimitError, UsageError


def dag_of(sizes, edges, **attributes):
    dag = nx.DiGraph()
    dag.add_nodes_from((node, {"bytes": size, **attributes}) for node, size in sizes.items())
    dag.add_edges_from(edges)
    return dag


def skip_connection():
    """a -> b -> c -> d -> e, and e reads a too."""
    return dag_of({"a": 100, "b": 100, "c": 100, "d": 1, "e": 1}, ["ab", "bc", "cd", "de", "ae"], cost=2.5)


@pytest.mark.parametrize("listing", ["ABabz", "zbaBA"])
def test_each_large_buffer_is_used_up_before_the_next(listing):
    found = best_order(dag_of({node: 100 if node.isupper() else 1 for node in listing}, ["Aa", "Bb", "az", "bz"]))
    assert (found.peak_bytes, found.lower_bound, found.optimal, found.added_cost) == (102, 102, True, 0)
    assert "".join(found.steps) in ("AaBbz", "BbAaz")


def test_sinks_live_to_the_end_any_hashable_is_a_node_and_the_listing_wins_ties():
    nodes = (("x", 1), 7, frozenset("ab"), "name")
    found = best_order(dag_of(dict(zip(nodes, (np.int32(2**30), np.int32(2**30), np.uint8(3), 4.0), strict=True)), []))
    assert found == BestOrder(nodes, 2**31 + 7, 2**31 + 7, True)
    assert type(found.peak_bytes) is int


def test_an_empty_graph():
    assert best_order(nx.DiGraph()) == best_order(nx.DiGraph(), memory_limit=0) == BestOrder((), 0, 0, True)


def test_the_graph_is_left_alone_and_parallel_edges_count_once():
    dag = nx.MultiDiGraph(skip_connection())
    dag.add_edge("a", "e")
    before = dag.copy()
    assert best_order(dag, memory_limit=250) == best_order(skip_connection(), memory_limit=250)
    assert nx.utils.graphs_equal(dag, before)


@pytest.mark.parametrize("limit", [201, np.int64(299), "250", "0.25 kB", "70%"])
def test_a_limit_is_met_by_repeating_a_node(limit):
    found = best_order(skip_connection(), memory_limit=limit)
    assert ("".join(found.steps), found.peak_bytes, found.added_cost) == ("abcdae", 200, 2.5)


def test_a_limit_under_the_floor_is_impossible():
    with pytest.raises(MemoryLimitError, match=r"impossible.*200 bytes in 'b', with these live: 'a', 'b'$") as caught:
        best_order(skip_connection(), memory_limit=199)
    assert caught.value.plan == best_order(skip_connection(), memory_limit=200)


def test_a_limit_that_no_bound_rules_out_is_not_called_impossible():
    tree = dag_of(dict.fromkeys("abcdxyz", 1), ["ax", "bx", "cy", "dy", "xz", "yz"])
    with pytest.raises(MemoryLimitError, match="found no sequence within 3 bytes") as caught:
        best_order(tree, memory_limit=3)
    assert (caught.value.plan.peak_bytes, caught.value.plan.optimal) == (4, False)


@pytest.mark.parametrize(("edges", "path"), [(["ab", "bc", "cb"], "'b' -> 'c' -> 'b'"), (["aa"], "'a' -> 'a'")])
def test_a_cycle_is_named(edges, path):
    with pytest.raises(UsageError, match=path):
        best_order(dag_of(dict.fromkeys("abc", 1), edges))


@pytest.mark.parametrize("attribute", ["bytes", "cost"])
@pytest.mark.parametrize(
    "value", [-1, float("nan"), float("inf"), 10**400, "12", True, None, [1]], ids=lambda v: str(v)[:9]
)
def test_a_wrong_amount_names_its_node(attribute, value):
    dag = skip_connection()
    dag.nodes["c"][attribute] = value
    with pytest.raises(UsageError, match=f"\"{attribute}\".*'c'"):
        best_order(dag)


def test_other_wrong_arguments():
    with pytest.raises(UsageError, match=r"'a': 1\.5"):
        best_order(dag_of({"a": 1.5}, []))
    with pytest.raises(UsageError, match=r'no "bytes" attribute: 0, 1, .* and 92 more'):
        best_order(nx.path_graph(100, nx.DiGraph))
    with pytest.raises(UsageError, match="DiGraph"):
        best_order(nx.Graph())
    with pytest.raises(UsageError, match="20,001 nodes"):
        best_order(nx.empty_graph(MAX_NODES + 1, nx.DiGraph))
    for effort in (0, -1, "high", float("inf")):
        with pytest.raises(UsageError, match="effort"):
            best_order(skip_connection(), effort=effort)


def test_every_process_gives_the_same_answer():
    script = """
import random, networkx as nx
from schedopt.api.best_order import best_order
rng, dag = random.Random(0), nx.DiGraph()
for node in range(50):
    dag.add_node(f"n{node}", bytes=rng.randint(1, 4))
    dag.add_edges_from({(f"n{rng.randrange(node)}", f"n{node}") for _ in range(min(node, 2))})
dag.add_node("end", bytes=1)
dag.add_edges_from((f"n{node}", "end") for node in range(45, 50))
best = best_order(dag, effort=0.1)
print(best, best_order(dag, memory_limit=best.peak_bytes - 1, effort=0.1))
"""
    answers = {
        subprocess.check_output([sys.executable, "-c", script], env={**os.environ, "PYTHONHASHSEED": seed})
        for seed in ("1", "2")
    }
    assert len(answers) == 1
