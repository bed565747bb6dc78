"""Turns a user's networkx graph into a problem for the solvers, and explains a limit that they miss."""

from collections.abc import Hashable, Sequence
from numbers import Real
from typing import Any

import networkx as nx

from schedopt.errors import UsageError
from schedopt.solvers.steps import Buffer, Step, StepProblem
from schedopt.wording import few

MAX_NODES = 20_000
MAX_EDGES = 200_000
MAX_EFFORT = 10_000
_MAX_AMOUNT = 1e30
_NAMES_SHOWN = 8


def check_effort(effort: float) -> None:
    if not _is_amount(effort) or not 0 < effort <= MAX_EFFORT:
        raise UsageError(
            f"effort must be a number above 0 and at most {MAX_EFFORT:,}, not {effort!r}; 1 is the default"
        )


def why_missed(dag: nx.DiGraph, steps: Sequence[Hashable], profile: list[int], lower_bound: int, limit: int) -> str:
    """Returns the message for a missed limit. `profile` holds the live bytes at each of the smallest plan's steps."""
    top = profile.index(max(profile))
    live = {node for node in dag if not dag[node]}
    for node in reversed(steps[top + 1 :]):
        live = (live - {node}).union(dag.pred[node])
    live.update((steps[top], *dag.pred[steps[top]]))
    largest = sorted((node for node in dag if node in live), key=lambda node: -int(dag.nodes[node]["bytes"]))
    if limit < lower_bound:
        verdict = f"a limit of {limit:,} bytes is impossible: any sequence holds at least {lower_bound:,}"
    else:
        verdict = f"found no sequence within {limit:,} bytes, though a higher effort may find one"
    return (
        f"{verdict}. The smallest found, in this error's .plan, peaks at {profile[top]:,} bytes "
        f"in {steps[top]!r}, with these live: {_names(largest)}"
    )


def checked_nodes(dag: nx.DiGraph) -> list[Hashable]:
    """Returns the nodes in a valid order, which is the listed one if that is valid."""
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
            f'"bytes" must be a whole number, not negative and under 1e30; node: value is {_values(wrong)}'
        )
    if wrong := {node: cost for node, cost in dag.nodes(data="cost", default=1) if not _is_amount(cost)}:
        raise UsageError(f'"cost" must be a number, not negative and under 1e30; node: value is {_values(wrong)}')


def _is_amount(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and not value < 0 and value < _MAX_AMOUNT


def _names(nodes: list[Hashable], separator: str = ", ") -> str:
    return few([repr(node) for node in nodes], _NAMES_SHOWN, separator)


def _values(values: dict[Hashable, Any]) -> str:
    return few([f"{node!r}: {value!r}" for node, value in values.items()], _NAMES_SHOWN)


def step_problem(dag: nx.DiGraph, nodes: list[Hashable]) -> StepProblem:
    """Returns one step and one buffer for each node, numbered as in `nodes`."""
    number = {node: index for index, node in enumerate(nodes)}
    steps = tuple(Step(cost=float(dag.nodes[node].get("cost", 1))) for node in nodes)
    buffers = tuple(
        Buffer(int(dag.nodes[node]["bytes"]), index, tuple(sorted(number[r] for r in dag[node])), kept=not dag[node])
        for index, node in enumerate(nodes)
    )
    return StepProblem(steps, buffers)
