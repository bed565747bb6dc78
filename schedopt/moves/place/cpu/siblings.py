"""Finds members that can share their loops through compute_with, so that what they both read is loaded once.

    for x: slope_x[x] = grey[x + 1] - grey[x - 1]          for x:
    for x: mean[x] = grey[x + 1] + grey[x - 1]       =>        slope_x[x] = grey[x + 1] - grey[x - 1]
                                                               mean[x] = grey[x + 1] + grey[x - 1]

Halide has miscompiled fused loops of unlike extents, so only Funcs that are read at exactly the same points are fused.
"""

from collections.abc import Collection

from schedopt.analysis.facts import PipelineFacts
from schedopt.cost.tile import GroupLoops

_MOST_FUSED_TERMS = 200  # More would not fit the registers.
_LEAST_SHARED_LOADS = 0.4


def siblings(facts: PipelineFacts, group: GroupLoops, names: Collection[str]) -> list[list[str]]:
    """Returns sets of two or more of `names` that should be computed in one loop. All have one stage."""
    alike: dict[object, list[list[str]]] = {}
    for name in names:
        cost, func = group.stages[name][0], facts.graph.funcs[name]
        # Funcs that have the same readers cannot read each other, so fusing them makes no cycle.
        reads = tuple(
            (reader, number, *map(frozenset, stage.body.accesses[name]))
            for reader, stages in group.stages.items()
            for number, stage in enumerate(stages)
            if name in stage.body.accesses
        )
        sets = alike.setdefault((reads, func.args, cost.loops, group.innermost.get(name)), [])
        for found in sets:
            others = [group.stages[other][0].body for other in found]
            shared = set(cost.body.loads) & {load for body in others for load in body.loads}
            is_small = len({term for body in (cost.body, *others) for term in body.terms}) <= _MOST_FUSED_TERMS
            if is_small and len(shared) > max(1, _LEAST_SHARED_LOADS * len(cost.body.loads)):
                found.append(name)
                break
        else:
            sets.append([name])
    return [found for sets in alike.values() for found in sets if len(found) > 1]
