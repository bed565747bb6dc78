"""Stores the inlined reader of a Func with updates in its place, so that memory is passed over once for all of them.

for y: for x: scan[x, y] += scan[x - 1, y]          for each strip:
... = scan[y, x]                              =>        for y: for x: scan[x, y] += scan[x - 1, y]
                                                        turned[x, y] = scan[y, x]
"""

from collections.abc import Iterator

from schedopt.moves.place.decisions import Decisions
from schedopt.moves.place.rules.rule import Rule, producers_first
from schedopt.moves.place.space import Space
from schedopt.problem.roles import State


def neighbours(space: Space, decisions: Decisions, name: str) -> Iterator[Decisions]:
    reader, *others = space.graph.consumers[name] or [name]
    if (
        name in decisions.roots
        and len(space.graph.funcs[name].stages) > 1
        and reader in decisions.inlined
        and not others
    ):
        fused, stored = decisions.of[name]._replace(state=State.FUSED), decisions.of[reader]._replace(state=State.ROOT)
        yield from space.if_legal(decisions, {name: fused, reader: stored})


RULE = Rule(neighbours, producers_first, producers_adapt=True)
