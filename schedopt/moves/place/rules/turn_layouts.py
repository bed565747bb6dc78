"""Gives all the Funcs that can have it the same innermost Var. Turning one alone would make its neighbours gather.

for y: vectorized x: f[x, y] = ...               for x: vectorized y: f[y, x] = ...
for y: vectorized x: g[x, y] = f[x, y]     =>    for x: vectorized y: g[y, x] = f[y, x]
"""

from collections.abc import Iterator

from schedopt.moves.place.decisions import Decisions
from schedopt.moves.place.rules.rule import Rule
from schedopt.moves.place.space import Space


def _layouts(space: Space) -> list[tuple[str, int, str]]:
    """Returns each Func with a dimension that may be its innermost, and the Var of that dimension."""
    args = {name: func.args for name, func in space.graph.funcs.items()}
    return [(name, dim, args[name][dim]) for name, ways in space.storages.items() for dim, _ in ways if args[name]]


def neighbours(space: Space, decisions: Decisions, var: str) -> Iterator[Decisions]:
    turned = {
        name: decisions.of[name]._replace(innermost=dim)
        for name, dim, other in _layouts(space)
        if other == var and dim != decisions.of[name].innermost
    }
    if len(turned.keys() - decisions.inlined) > 1:
        yield from space.if_legal(decisions, turned)


RULE = Rule(neighbours, lambda space, _: dict.fromkeys(var for *_, var in _layouts(space)), producers_adapt=True)
