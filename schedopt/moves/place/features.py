"""Counts the named features of a whole schedule. Their sum, each times its weight, is the search's estimate of time."""

from dataclasses import replace

import numpy as np

from schedopt.cost.weights import UNIT_WEIGHTS
from schedopt.moves.place.decisions import Decisions
from schedopt.moves.place.grouping import Grouping
from schedopt.moves.place.space import Space


def features(space: Space, decisions: Decisions) -> dict[str, float]:
    """The estimate is linear in the weights, so pricing with a unit vector for each weight counts the features."""
    names, counter = list(UNIT_WEIGHTS.flattened()), replace(space, weights=UNIT_WEIGHTS)
    counts, decisions = np.zeros(len(names)), decisions.renamed_for(space.graph)
    counts += counter.costs.whole_buffer_faults(Grouping(space, decisions, 0.0).whole_sizes)
    for output, decided in decisions.groups:
        fusion = space.fusion(decisions, output)
        if not space.graph.funcs[output].extern:
            counts += sum(stage.cycles for stage in counter.backend_of(fusion).options(fusion, decided) or ())
    return dict(zip(names, (counts * space.facts.slices).tolist(), strict=True))
