"""Register tiles: inlined reductions that are computed for a whole block of their consumer at once.

    for x in range(0, width, 16):
        sum[0..16, 0..6] = 0                  # Twelve vectors, which stay in registers.
        for k in ...:
            sum[0..16, 0..6] += a[k, y..y+6] * b[x..x+16, k]
        out[x..x+16, y..y+6] = sum[...]

Each value of `a` and `b` is then loaded once for a whole row or column of the tile.
"""

from collections.abc import Mapping
from typing import NamedTuple

from schedopt.analysis.facts import PipelineFacts
from schedopt.analysis.strides import linear_part
from schedopt.analysis.terms import Term, distinct
from schedopt.cost.stage import Definition
from schedopt.ir.graph import depth_first


class Accumulator(NamedTuple):
    name: str
    follows: Mapping[str, str]  # the Var of the reduction that moves with each Var of the consumer's block
    is_masked: bool  # If it is, its region may start inside the block, and rounding that up reaches into the next.


def accumulators(facts: PipelineFacts, stage: Definition, block: Mapping[str, int]) -> list[Accumulator] | None:
    """Returns the reductions to compute for each block of the stage, or None if one of them cannot be."""
    body, func = facts.bodies.of(*stage), facts.graph.funcs[stage.name]
    reductions = body.outer_reductions
    if reductions and any(rvar.var not in block for rvar in func.stages[stage.number].rvars):
        return None
    found = []
    for term in reductions:
        site, args = term.args[0].args, facts.graph.funcs[term.name].args
        moving = [(var, index) for var, index in zip(args, site, strict=True) if not index.vars.isdisjoint(block)]
        follows = {part[0]: var for var, index in moving if (part := _unit_slope(index))}
        if len(follows) < len(moving) or not _has_one_user(facts, stage, term.name):
            return None
        found.append(Accumulator(term.name, follows, body.is_masked(term.name, block)))
    return found


def _unit_slope(index: Term) -> tuple[str, float] | None:
    part = linear_part(index)
    return part if part and part[1] == 1 and all(term.op != "div" for term in distinct([index])) else None


def _has_one_user(facts: PipelineFacts, stage: Definition, name: str) -> bool:
    """A Func can be computed at only one loop, so no other stage may read it, and this one only at one place."""
    graph = facts.graph
    sites = {term.args[0] for term in facts.bodies.of(*stage).terms if term.op == "reduce" and term.name == name}
    if name == stage.name:
        return True
    if name in facts.bodies.terms.cancelled:
        return False
    users = depth_first(graph.consumers[name], lambda at: graph.consumers[at] if at in stage.inlined else ())
    bodies = facts.stage_bodies(stage.name, stage.inlined, stage.is_wrapper)
    stages = sum(any(term.op == "reduce" and term.name == name for term in body.terms) for body in bodies)
    return len(sites) == stages == 1 and set(users) - stage.inlined == {stage.name} and not graph.funcs[name].bounds
