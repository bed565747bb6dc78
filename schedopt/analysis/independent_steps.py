"""Finds an RVar whose steps do not depend on each other, so that vectors or threads can share them.

    for r.y:
        for r.x:    cost[r.x, r.y] += min(cost[r.x - 1, r.y - 1], cost[r.x + 1, r.y - 1])

No step reads what another of its row writes. Halide cannot prove that, since it lets r.y differ between the two.
"""

from schedopt.analysis.bodies import Body
from schedopt.analysis.facts import PipelineFacts
from schedopt.analysis.terms import Term


def independent_rvar(facts: PipelineFacts, name: str, number: int, body: Body) -> str | None:
    """Returns the innermost RVar of a stage, if it walks one dimension and its steps may be taken all at once."""
    rvars = facts.graph.funcs[name].stages[number].rvars
    return rvars[0].var if rvars and _is_independent(facts, name, body, rvars[0].var, in_one_row=True) else None


def shared_rvar(facts: PipelineFacts, name: str, number: int, body: Body) -> str | None:
    """Returns the outermost RVar of a stage, if each of its steps keeps to its own row, so threads can share it."""
    rvars = facts.graph.funcs[name].stages[number].rvars
    return rvars[-1].var if rvars and _is_independent(facts, name, body, rvars[-1].var, in_one_row=False) else None


def _is_independent(facts: PipelineFacts, name: str, body: Body, var: str, *, in_one_row: bool) -> bool:
    """With `in_one_row`, all the other loops stand still meanwhile."""
    place = body.places[0]
    moving = [dim for dim, index in enumerate(place) if var in index.vars]
    if len(moving) != 1 or body.has_effects or any(index.reads for index in place):
        return False
    if not _follows(written := place[moving[0]], var) or not (in_one_row or written.vars == {var}):
        return False

    def is_another_row(read: Term, own: Term) -> bool:
        apart = facts.bodies.terms.sum([(read, 1), (own, -1)])
        return var not in own.vars and apart.op == "const" and apart.value != 0

    own = (load.args for load in body.loads if load.name == name)
    return all(args[moving[0]] is written or (in_one_row and any(map(is_another_row, args, place))) for args in own)


def _follows(index: Term, var: str) -> bool:
    """Returns whether the index is a multiple of the RVar, plus something that its steps do not change."""
    return all(arg.op == "var" for arg in (index.args if index.op == "sum" else [index]) if var in arg.vars)
