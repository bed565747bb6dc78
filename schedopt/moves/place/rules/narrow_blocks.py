"""Gives a group blocks that are one vector wide, or frees it of that. No tile can be narrower than a block.

for each 64 columns:                        for each 8 columns:
    f[64 columns, all rows] = ...     =>        f[8 columns, all rows] = ...
"""

from collections.abc import Iterator

from schedopt.ir.gpu import gpu_api
from schedopt.moves.place.decisions import Decisions
from schedopt.moves.place.rules.rule import Rule
from schedopt.moves.place.space import Space


def neighbours(space: Space, decisions: Decisions, name: str) -> Iterator[Decisions]:
    old = decisions.of[name]
    if (
        name in decisions.roots
        and not gpu_api(space.facts.target)
        and (old.is_narrow or space.fusion(decisions, name).members)
    ):
        yield decisions.changing({name: old._replace(is_narrow=not old.is_narrow)})


RULE = Rule(neighbours, sites=lambda space, _: space.graph.order, least_gain=0.01)
