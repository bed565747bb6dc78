"""Changes how small the blocks of a group must be. No tile can be smaller than a block.

for each 64 columns:                        for each 8 columns:
    f[64 columns, all rows] = ...     =>        f[8 columns, all rows] = ...
"""

from collections.abc import Iterator

from schedopt.moves.place.decisions import Blocks, Decisions
from schedopt.moves.place.rules.rule import Rule
from schedopt.moves.place.space import Space

_LARGE_TILE = 32 << 10


def neighbours(space: Space, decisions: Decisions, name: str) -> Iterator[Decisions]:
    old = decisions.of[name]
    if name not in decisions.roots or space.is_on_gpu:
        return
    fusion = space.fusion(decisions, name)
    members, least = fusion.members, max((each.scratch.min() for each in space.options(fusion) or ()), default=0)
    # Each count of points needs loops priced afresh, so those are tried only where the least tile is still large.
    narrowest = max(Blocks) if least > _LARGE_TILE else max(Blocks.ONE_ROW, old.blocks) if members else Blocks.ANY
    for blocks in (each for each in Blocks if each is not old.blocks and each <= narrowest):
        yield (narrowed := decisions.changing({name: old._replace(blocks=blocks)}))
        # Vectors along a row suit the Funcs that are stored by rows.
        turned = [at for at in members if decisions.of[at].innermost and any(not dim for dim, _ in space.storages[at])]
        if turned and blocks is Blocks.ONE_ROW:
            yield narrowed.changing({at: decisions.of[at]._replace(innermost=0) for at in turned})


RULE = Rule(neighbours, least_gain=0.005)
