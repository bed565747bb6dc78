"""Computes a Func for a few steps of the reduction that reads it. The sums then leave the registers for memory.

for k: for x: f[x, k] = ...             for k:
for x: for k: sum += f[x, k]      =>        for x: f[x] = ...
                                            for x: sum[x] += f[x]
"""

from collections.abc import Iterator

from schedopt.moves.place.decisions import Decisions, FuncDecision
from schedopt.moves.place.rules.rule import Rule, producers_first
from schedopt.moves.place.space import Space
from schedopt.problem.roles import State


def neighbours(space: Space, decisions: Decisions, name: str) -> Iterator[Decisions]:
    reader, *others = space.graph.consumers[name] or [name]
    is_in_registers = decisions.of[reader].wrapped or reader in decisions.inlined
    if name in decisions.roots and not others and is_in_registers and space.may_wrap(reader):
        fused = FuncDecision(State.FUSED, decisions.of[name].innermost)
        stored = FuncDecision(State.ROOT, decisions.of[reader].innermost)
        yield from space.if_legal(decisions, {name: fused, reader: stored})


RULE = Rule(neighbours, producers_first, producers_adapt=True)
