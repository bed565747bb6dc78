"""How many lanes a stage's vectors have, unless there is a reason for more."""

from schedopt.analysis.bodies import Body
from schedopt.cost.machine import Machine
from schedopt.moves.place.cpu.layouts import NARROWEST_VECTOR
from schedopt.moves.place.decisions import Restrictions


def natural_lanes(machine: Machine, restrictions: Restrictions, body: Body, vector: str, extent: int) -> int:
    """Returns as many lanes as a native vector holds of the widest type in which the stage works."""
    sizes = [term.type.size for term in body.terms if term.reads and vector in term.vars]
    lanes = machine.vector_bytes // max(2, min(4, max(sizes, default=4)))
    while lanes > max(min(extent, restrictions.most_block_points or extent), NARROWEST_VECTOR):
        lanes //= 2
    return lanes
