"""Inlines a Func that reads only one value. This comes first, so that fusing looks past such Funcs.

for x: f[x] = 2 * g[x]
for x: out[x] = f[x] + 1    =>    for x: out[x] = 2 * g[x] + 1
"""

from collections.abc import Iterator

from schedopt.moves.place.decisions import Decisions
from schedopt.moves.place.rules.rule import Rule, producers_first
from schedopt.moves.place.space import Space
from schedopt.problem.roles import State


def neighbours(space: Space, decisions: Decisions, name: str) -> Iterator[Decisions]:
    stages = space.graph.funcs[name].stages
    if len(stages) == 1 and sum(node.op in ("func", "image") for node in stages[0].nodes) <= 1:
        yield from space.if_legal(decisions, {name: decisions.of[name]._replace(state=State.INLINE)})


RULE = Rule(neighbours, producers_first, least_gain=0.001)
