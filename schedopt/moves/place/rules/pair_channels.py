"""Stores the channels of a table side by side, and those of the Func that looks them up.

for c: vectorized x: f[x, c] = table[level(x), c]    =>    for x: vectorized c: f[c, x] = table[c, level(x)]
"""

from collections.abc import Iterator

from schedopt.moves.place.cpu.channels import looked_up_channels
from schedopt.moves.place.decisions import Decisions
from schedopt.moves.place.rules.rule import Rule
from schedopt.moves.place.space import Space
from schedopt.problem.roles import State


def neighbours(space: Space, decisions: Decisions, name: str) -> Iterator[Decisions]:
    func = space.graph.funcs[name]
    found = looked_up_channels(space.facts, name, space.facts.bodies.of(name, 0)) if func.stages else {}
    for var, tables in found.items():
        changes = {
            at: (old := decisions.of[at])._replace(
                innermost=dim, state=State.FUSED if at in decisions.inlined else old.state
            )
            for at, dim in {name: func.args.index(var), **tables}.items()
            if any(dim == way for way, _ in space.storages.get(at, ()))
        }
        if changes:
            yield from space.if_legal(decisions, changes)


RULE = Rule(neighbours, producers_adapt=True)
