"""Inlines at once the Funcs that lead only to one reader. Their choices and shared values may fold only all together.

for x: even[x] = ...
for x: odd[x] = ...                            =>    for x: out[2 * x] = ...
for x: out[x] = select(x % 2, odd, even)                    out[2 * x + 1] = ...
"""

from collections.abc import Iterator

from schedopt.moves.place.decisions import Decisions
from schedopt.moves.place.rules.rule import Rule
from schedopt.moves.place.space import Space
from schedopt.problem.roles import State

_DEPTHS = 2


def neighbours(space: Space, decisions: Decisions, name: str) -> Iterator[Decisions]:
    funcs, consumers, changed = space.graph.funcs, space.graph.consumers, decisions
    for _ in range(0 if name in decisions.inlined else _DEPTHS):
        inside = {name, *space.facts.bodies.inlined_in(name, changed.inlined)}
        read = sorted({at for each in inside for at in funcs[each].reads} - inside)
        before = changed
        for at in (at for at in read if len(funcs[at].stages) == 1 and inside.issuperset(consumers[at])):
            changed = next(space.if_legal(changed, {at: changed.of[at]._replace(state=State.INLINE)}), changed)
        if changed is before:
            return
        if len(changed.inlined) > len(decisions.inlined) + 1:
            yield changed


RULE = Rule(neighbours, least_gain=0.001)
