"""Fuses all the Funcs above some size at once. In a pyramid, fusing any one level alone would only add work.

fine = ...                              coarse = down(fine, computed for each tile)
coarse = down(fine)               =>    for each tile:
out = fine - up(coarse)                     fine = ...
                                            out = fine - up(coarse)
"""

import math
from collections.abc import Iterator

from schedopt.moves.place.decisions import Decisions
from schedopt.moves.place.rules.rule import Rule
from schedopt.moves.place.space import Space
from schedopt.problem.roles import State

_SIZES_TRIED = 5


def neighbours(space: Space, decisions: Decisions, _: str) -> Iterator[Decisions]:
    sizes = {
        name: space.facts.buffer_bytes[name] for name in decisions.roots if State.FUSED in space.roles[name].states
    }
    for floor in sorted({4 ** int(math.log(size + 1, 4)) for size in sizes.values()}, reverse=True)[:_SIZES_TRIED]:
        yield space.all_fused(decisions, floor)


RULE = Rule(neighbours, sites=lambda space, _: space.graph.outputs[:1])
