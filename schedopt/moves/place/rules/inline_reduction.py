"""Keeps a stored reduction in its reader's registers. That may pay only once its operands are packed for it.

for k: for x: sum[x] += a[k] * b[x, k]          for x:
for x: out[x] = max(sum[x], 0)            =>        for k: sum += a[k] * packed_b[x, k]
                                                    out[x] = max(sum, 0)
"""

from collections.abc import Iterator

from schedopt.moves.place.decisions import Decisions
from schedopt.moves.place.rules.rule import Rule
from schedopt.moves.place.space import Space
from schedopt.problem.roles import State


def neighbours(space: Space, decisions: Decisions, name: str) -> Iterator[Decisions]:
    if name not in decisions.inlined and space.may_wrap(name) and not decisions.of[name].wrapped:
        yield from space.if_legal(decisions, {name: decisions.of[name]._replace(state=State.INLINE)})


RULE = Rule(neighbours, producers_adapt=True)
