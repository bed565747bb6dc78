"""The order search, on a networkx graph."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import networkx as nx

from schedopt.errors import UsageError
from schedopt.model.steps import Buffer, Problem, Step
from schedopt.search.order import solve

MAX_NODES = 20_000
MAX_EDGES = 200_000
_MAX_AMOUNT = 2**100
_NAMES_SHOWN = 8


@dataclass(frozen=True)
class BestOrder:
    steps: tuple[Hashable, ...]  # the graph's own nodes; under a memory limit, one may appear again
    peak_bytes: int
    lower_bound: int  # no sequence peaks lower; once nodes are repeated, it allows for any repetition
    optimal: bool  # proved: the peak equals the bound
    added_cost: float = 0.0  # the "cost" of the repeated nodes


def best_order(dag: nx.DiGraph, memory_limit: int | str | None = None, effort: float = 1) -> BestOrder:
    """The order of `dag`'s nodes with the fewest bytes live at once."""
    nodes = _checked_nodes(dag)
    found = solve(_problem_of(dag, nodes), effort)
    return BestOrder(tuple(nodes[step] for step in found.order), found.peak, found.lower_bound, found.optimal)


def _checked_nodes(dag: nx.DiGraph) -> list[Hashable]:
    """The nodes in a valid order, which is the listed one if that is valid."""
    if not isinstance(dag, nx.DiGraph):
        raise UsageError(f"dag must be a networkx.DiGraph with edges from producer to reader, not {type(dag).__name__}")
    if len(dag) > MAX_NODES or dag.number_of_edges() > MAX_EDGES:
        raise UsageError(
            f"the graph has {len(dag):,} nodes and {dag.number_of_edges():,} edges, and the limit is {MAX_NODES:,} "
            f"nodes and {MAX_EDGES:,} edges; order its parts separately"
        )
    _check_attributes(dag)
    listed = {node: index for index, node in enumerate(dag)}
    try:
        return list(nx.lexicographical_topological_sort(dag, key=listed.__getitem__))
    except nx.NetworkXUnfeasible:
        cycle = [edge[0] for edge in nx.find_cycle(dag)]
        path = _names([*cycle, cycle[0]], " -> ")
        raise UsageError(f"the graph has a cycle, so no order exists: {path}; remove one of these edges") from None


def _check_attributes(dag: nx.DiGraph) -> None:
    if missing := [node for node, size in dag.nodes(data="bytes") if size is None]:
        raise UsageError(f'these nodes have no "bytes" attribute: {_names(missing)}; give each the size of its result')
    if wrong := {node: size for node, size in dag.nodes(data="bytes") if not _is_amount(size) or size != int(size)}:
        raise UsageError(
            f'"bytes" must be a whole number, not negative and under 2**100; node: value is {_values(wrong)}'
        )
    if wrong := {node: cost for node, cost in dag.nodes(data="cost", default=1) if not _is_amount(cost)}:
        raise UsageError(f'"cost" must be a number, not negative and under 2**100; node: value is {_values(wrong)}')


def _is_amount(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and 0 <= math.prod([value], start=1.0) < _MAX_AMOUNT


def _names(nodes: list[Hashable], separator: str = ", ") -> str:
    return _shortened([repr(node) for node in nodes], separator)


def _values(values: dict[Hashable, Any]) -> str:
    return _shortened([f"{node!r}: {value!r}" for node, value in values.items()], ", ")


def _shortened(items: list[str], separator: str) -> str:
    rest = len(items) - _NAMES_SHOWN
    return separator.join(items[:_NAMES_SHOWN]) + (f" and {rest:,} more" if rest > 0 else "")


def _problem_of(dag: nx.DiGraph, nodes: list[Hashable]) -> Problem:
    number = {node: index for index, node in enumerate(nodes)}
    steps = tuple(Step(cost=float(dag.nodes[node].get("cost", 1))) for node in nodes)
    buffers = tuple(
        Buffer(int(dag.nodes[node]["bytes"]), index, tuple(sorted(number[r] for r in dag[node])), kept=not dag[node])
        for index, node in enumerate(nodes)
    )
    return Problem(steps, buffers)
