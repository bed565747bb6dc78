"""Sliding windows: members that keep only the rows their consumers still need."""

from collections.abc import Collection, Mapping, Sequence

from schedopt.analysis.bodies import Body
from schedopt.ir.graph import Graph

# Strips end in a guard, under which Halide warms a window up with a select; behind two of those it stops sliding.
_LONGEST_CHAIN = 2


def windows(
    graph: Graph, bodies: Mapping[str, Sequence[Body]], vectors: Mapping[str, Collection[str | None]], row: str
) -> dict[str, tuple[int, int]] | None:
    """For each member that can slide, the dimension and the rows held. The rest are computed for the whole tile.

    `bodies` has the host first, then the members, consumers first. `row` is the host's Var.
    """
    group_output, *members = bodies
    sliding_var, lead, chain = {group_output: row}, {group_output: 0}, {group_output: 0}
    oldest: dict[str, int] = {}
    dims: dict[str, int] = {}
    whole: set[str] = set()
    for name, stages in bodies.items():
        func, var = graph.funcs[name], sliding_var.get(name)
        # One new row at a time cannot fill a vector that runs down the rows.
        if var in vectors[name] or any(var not in func.pure_vars(stage) for stage in func.stages):
            whole.add(name)
        for body in stages:
            for producer in body.accesses.keys() & set(members) - {name}:
                found = None if name in whole else _rows_read(body, producer, sliding_var[name])
                if found is None or dims.setdefault(producer, found[0]) != found[0]:
                    whole.add(producer)
                    continue
                dim, low, high = found
                sliding_var[producer] = graph.funcs[producer].args[dim]
                lead[producer] = max(lead.get(producer, lead[name] + high), lead[name] + high)
                chain[producer] = max(chain.get(producer, 0), chain[name] + (high > low))
                oldest[producer] = min(oldest.get(producer, lead[name] + low), lead[name] + low)
    held = {name: (dims[name], lead[name] - oldest[name] + 1) for name in members if name not in whole}
    return held if 0 < max(map(chain.__getitem__, held), default=0) <= _LONGEST_CHAIN else None


def _rows_read(body: Body, producer: str, row: str) -> tuple[int, int, int] | None:
    """The one dimension that moves with `row`, a row at a time, and the offsets read in it."""
    moving = [
        (dim, indices) for dim, indices in enumerate(body.accesses[producer]) if any(row in i[0].vars for i in indices)
    ]
    if len(moving) != 1 or len(moving[0][1]) != 1:
        return None
    dim, ((base, low, high),) = moving[0]
    return (dim, low, high) if base.op == "var" else None
