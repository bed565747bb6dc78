"""Butterflies: members with many small updates at constant places. Each is computed where its reader uses it.

    for each tile:                                  for each tile:
        for s, x: work[x, 0, s] = ...                   for vectors of x, s:
        for s, x: work[x, 1, s] = ...       =>              work[x, 0, s] = ...      # These stay in registers.
        for s, r, x: f[x, r, s] = work[x, r, s]             work[x, 1, s] = ...
                                                            unrolled r: f[x, r, s] = work[x, r, s]

No point is computed twice, and the buffer only shrinks, so this needs no price.
"""

import math
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from schedopt.analysis.facts import PipelineFacts
from schedopt.analysis.terms import Term
from schedopt.cost.stage import StageCost
from schedopt.cost.tile import GroupLoops
from schedopt.moves.place.backend import Fusion

_FEWEST_UPDATES = 4
_MOST_UNROLLED_STEPS, _MOST_POINTS = 32, 256  # for each lane


class Butterfly(NamedTuple):
    reader: str
    stage: int
    unrolled: tuple[str, ...]  # the reader's innermost RVars, which pick among the constant places
    vector: str  # the member's own Var along the reader's vectors


def butterflies(
    facts: PipelineFacts, fusion: Fusion, group: GroupLoops, excluded: Collection[str]
) -> dict[str, Butterfly]:
    found = {name: _butterfly(facts, fusion, group, name) for name in fusion.members if name not in excluded}
    return {name: each for name, each in found.items() if each and each.reader not in excluded}


def with_butterflies(group: GroupLoops, found: dict[str, Butterfly]) -> GroupLoops:
    """Returns the group with each reader's RVars inside its vectors, and each butterfly one such vector wide."""
    stages = {name: list(costs) for name, costs in group.stages.items()}
    for name, (reader, number, *_) in found.items():
        loops = stages[reader][number].loops
        stages[reader][number] = replace(stages[reader][number], loops=loops._replace(reduces_inside=True))
        stages[name] = [
            replace(cost, loops=cost.loops._replace(lanes=loops.lanes)) if cost.loops.vector else cost
            for cost in stages[name]
        ]
    return replace(group, stages=stages)


def _butterfly(facts: PipelineFacts, fusion: Fusion, group: GroupLoops, name: str) -> Butterfly | None:
    func = facts.graph.funcs[name]
    if len(func.stages) <= _FEWEST_UPDATES or any(stage.rvars or stage.specializations for stage in func.stages):
        return None
    readers = [
        (reader, number, cost)
        for reader, costs in group.stages.items()
        for number, cost in enumerate(costs)
        if reader != name and name in cost.body.accesses
    ]
    if len(readers) != 1 or name in fusion.wrapped or func.bounds or func.has_storage_directives:
        return None
    [(reader, number, cost)] = readers
    stage, extents = facts.graph.funcs[reader].stages[number], facts.extents(reader, number)
    if cost.loops.vector not in facts.graph.funcs[reader].args or name in cost.body.masks:
        return None
    if not stage.rvars or not _has_plain_vectors(cost) or not facts.may_unroll(reader, fusion.funcs[reader]):
        return None
    follows, picking, points = {}, set[str](), 1.0
    for dim, (var, indices) in enumerate(zip(func.args, cost.body.accesses[name], strict=True)):
        if all(var in func.pure_vars(each) for each in func.stages):
            (base, low, high), *others = indices
            if others or low != high or base.op != "var":
                return None
            follows[base.name] = var
        elif all(place[dim].op == "const" for place in _updated(group, name)):
            picking |= {each for base, _, _ in indices for each in base.vars}
            points *= facts.whole_extents[name][dim]
            if any(base.reads or base.op not in ("var", "const") for base, _, _ in indices):
                return None
        else:
            return None
    unrolled = tuple(rvar.var for rvar in stage.rvars[: len(picking)])
    vector = follows.get(cost.loops.vector or "")
    is_once = follows.keys() == extents.keys() - picking and picking == set(unrolled) <= set(facts.constant[reader])
    is_small = points <= _MOST_POINTS and math.prod(extents[var] for var in unrolled) <= _MOST_UNROLLED_STEPS
    is_alike = all(
        _has_plain_vectors(each) and each.loops.vector == vector for each in group.stages[name] if each.per_point
    )
    return Butterfly(reader, number, unrolled, vector) if vector and is_once and is_small and is_alike else None


def _updated(group: GroupLoops, name: str) -> list[tuple[Term, ...]]:
    """Returns the places that the updates of a member write, and read of the member itself."""
    bodies = [cost.body for cost in group.stages[name][1:]]
    return [
        *(body.places[0] for body in bodies),
        *(load.args for body in bodies for load in body.loads if load.name == name),
    ]


def _has_plain_vectors(cost: StageCost) -> bool:
    loops = cost.loops
    is_plain = not (loops.unrolled or loops.aligned or loops.reduces_across_lanes or loops.piece)
    return bool(loops.vector) and is_plain and all(term.op != "reduce" for term in cost.body.terms)
