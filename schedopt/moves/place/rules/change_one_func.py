"""Inlines one Func, fuses it into the tiles of its readers or stores it whole, in any of its layouts.

for y: f[y] = ...                        for each tile:
for y: out[y] = f[y] + f[y + 1]    =>        for y in the tile and its halo: f[y] = ...
                                             for y in the tile: out[y] = f[y] + f[y + 1]
"""

from collections.abc import Iterator

from schedopt.moves.place.decisions import Decisions, FuncDecision
from schedopt.moves.place.rules.rule import Rule
from schedopt.moves.place.space import Space
from schedopt.problem.roles import State


def neighbours(space: Space, decisions: Decisions, name: str) -> Iterator[Decisions]:
    old = decisions.of[name]
    for state in space.roles[name].states:
        for storage in [(old.innermost, old.wrapped)] if state is State.INLINE else space.storages[name]:
            kept = (old.blocks, old.hosts_along) if state is old.state else ()
            if (new := FuncDecision(state, *storage, *kept)) != old:
                yield from space.if_legal(decisions, {name: new})


RULE = Rule(neighbours, least_gain=0.001)
