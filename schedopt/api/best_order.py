"""The order search on a plain networkx graph, which needs no Halide."""

from collections.abc import Hashable
from dataclasses import dataclass

import networkx as nx

from schedopt.driver.graph_order import check_effort, checked_nodes, step_problem, why_missed
from schedopt.errors import MemoryLimitError
from schedopt.solvers.order import solve
from schedopt.solvers.remat import fit
from schedopt.solvers.steps import live_bytes, peak_bytes
from schedopt.units import parse_limit


@dataclass(frozen=True)
class BestOrder:
    """The sequence that best_order found, with its peak and how far that is from a proof."""

    steps: tuple[Hashable, ...]  # the graph's own nodes; under a memory limit, one may appear again
    peak_bytes: int
    lower_bound: int  # no sequence peaks lower; once nodes are repeated, it allows for any repetition
    optimal: bool  # proved: the peak equals the bound
    added_cost: float = 0.0  # the "cost" of the repeated nodes


def best_order(dag: nx.DiGraph, memory_limit: int | str | None = None, effort: float = 1) -> BestOrder:
    """Returns the order of `dag`'s nodes with the fewest bytes live at once.

    Edges run from producer to reader. Each node has "bytes", and may have a "cost" (default 1). A result lives from
    its step to its last reader, and a sink's to the end. The listed order wins ties, if it is valid.

    If no order found meets `memory_limit`, nodes are computed again, at the least added cost found. A share such as
    "50%" is of the listed order's peak. A limit that is missed raises MemoryLimitError.
    """
    check_effort(effort)
    nodes = checked_nodes(dag)
    problem = step_problem(dag, nodes)
    if memory_limit is None:
        best = solve(problem, effort)
        return BestOrder(tuple(nodes[step] for step in best.order), best.peak, best.lower_bound, best.optimal)
    limit = parse_limit(memory_limit, peak_bytes(problem, range(len(nodes))))
    found = fit(problem, limit, effort)
    steps = tuple(nodes[step] for step in found.order)
    result = BestOrder(steps, found.peak, found.lower_bound, found.optimal, found.added_cost)
    if not found.fits:
        profile = live_bytes(problem, found.order)
        raise MemoryLimitError(why_missed(dag, steps, profile, found.lower_bound, limit), result)
    return result
