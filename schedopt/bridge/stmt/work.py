"""Estimates how much a lowered statement computes, from a few typical iterations of each loop."""

import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from schedopt.bridge.stmt.evaluate import Scope
from schedopt.bridge.stmt.nodes import Block, Let
from schedopt.bridge.stmt.printed_expr import Tree, parse, read_type
from schedopt.bridge.stmt.values import Unknown, Value, highest, maximum

_BROADCAST = re.compile(r"\bx(\d+)\(")
_RUN = np.arange(8)  # consecutive iterations, since a sliding window may advance only in some of them


@dataclass
class Work:
    """Totals over the whole run, for each Func."""

    operations: dict[str, float] = field(default_factory=lambda: defaultdict(float))  # scalar operations and loads
    points: dict[str, float] = field(default_factory=lambda: defaultdict(float))  # values stored
    realizations: dict[str, float] = field(default_factory=lambda: defaultdict(float))


def count_work(root: Block, scope: Scope, funcs: Collection[str]) -> Work:
    """Counts in the middle of each loop. A Func that stores nothing there is counted at the start of each instead."""
    work = _count(root, scope, funcs, from_middle=True)
    if missed := [func for func in funcs if func not in work.points]:
        early = _count(root, scope, funcs, from_middle=False)
        for func in missed:
            for totals, others in zip(vars(work).values(), vars(early).values(), strict=True):
                totals[func] = others[func]
    return work


def _count(root: Block, scope: Scope, funcs: Collection[str], *, from_middle: bool) -> Work:
    work = Work()

    def visit(block: Block, scope: Scope, func: str, times: Value) -> None:
        """`times` is how often the block runs, as judged from each of the sampled iterations."""
        if block.kind == "if":
            taken = highest(scope.condition(block.header))  # a branch that may go either way counts as taken
            if block.otherwise and not np.all(taken):
                visit(block.otherwise, scope, func, times * np.logical_not(taken))
            times = times * taken
        elif block.is_loop:
            try:
                first, extent = block.bounds_in(scope)
                steps = (_RUN + (extent - len(_RUN)) // 2 * from_middle) % maximum(extent, 1)
                scope, times = Scope({block.name: highest(first) + steps}, scope), times * maximum(extent, 0)
            except Unknown:
                pass  # a loop whose extent depends on pixels counts as one iteration
        mean = float(times.sum() / len(_RUN) if type(times) is np.ndarray else times)
        if not mean:
            return
        if block.kind == "produce":
            func = block.name
            work.realizations[func] += mean
        scope = Scope(parent=scope)
        for node in block.body:
            if type(node) is Let:
                scope = scope.let(*node)
            elif type(node) is Block:
                visit(node, scope, func, times)
        work.operations[func] += mean * block.operations * block.lanes
        for buffer, index in block.stores:
            owner, _, element = buffer.partition(".")
            if owner not in funcs or element in ("", "0"):
                work.points[owner if owner in funcs else func] += mean * _lanes(index, scope)

    visit(root, scope, "", 1.0)
    return work


def _lanes(index: str, scope: Scope) -> int:
    """The lanes of a store. If its index shows no vector, it may name a let that does."""
    lanes = _lanes_shown(index)
    definition = scope.definition(index) if lanes == 1 else None
    return _lanes(definition, scope) if definition and definition != index else lanes


@lru_cache(maxsize=1 << 14)
def _lanes_shown(text: str) -> int:
    return _lanes_in(parse(text)[0]) if "ramp(" in text or _BROADCAST.search(text) else 1


def _lanes_in(tree: Tree) -> int:
    if tree[0] != "call":
        return max(map(_lanes_in, tree[2:]), default=1) if tree[0] in ("let", "load") else 1
    name, inner = tree[1], [_lanes_in(operand) for operand in tree[3:]]
    if name in ("ramp", "slice_vectors"):
        return int(tree[-1][1]) * (inner[0] if name == "ramp" else 1)
    if name in ("concat_vectors", "interleave_vectors"):
        return sum(inner)
    if broadcast := _BROADCAST.fullmatch(f"{name}("):
        return int(broadcast[1]) * inner[0]
    kind = read_type(name) or tree[2]
    return max([kind.lanes if kind else 1, *inner])
