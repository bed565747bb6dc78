"""Finds an RVar whose steps do not depend on each other, so that vectors can go along it.

    for r.y:
        for r.x:    cost[r.x, r.y] += min(cost[r.x - 1, r.y - 1], cost[r.x + 1, r.y - 1])

No step reads what another of its row writes. Halide cannot prove that, since it lets r.y differ between the two.
"""

from schedopt.analysis.bodies import Body
from schedopt.analysis.facts import PipelineFacts
from schedopt.analysis.terms import Term


def independent_rvar(facts: PipelineFacts, name: str, number: int, body: Body) -> str | None:
    """Returns the innermost RVar of a stage, if it walks one dimension and its steps may be taken all at once."""
    rvars, place = facts.graph.funcs[name].stages[number].rvars, body.places[0]
    if not rvars or body.has_effects or any(index.reads for index in place):
        return None
    var = rvars[0].var
    moving = [dim for dim, index in enumerate(place) if var in index.vars]
    if len(moving) != 1 or not _follows(place[moving[0]], var):
        return None

    def is_another_row(read: Term, written: Term) -> bool:
        apart = facts.bodies.terms.sum([(read, 1), (written, -1)])
        return var not in written.vars and apart.op == "const" and apart.value != 0

    own = (load.args for load in body.loads if load.name == name)
    is_independent = all(args[moving[0]] is place[moving[0]] or any(map(is_another_row, args, place)) for args in own)
    return var if is_independent else None


def _follows(index: Term, var: str) -> bool:
    """Returns whether the index is the RVar, plus something that its steps do not change."""
    parts = zip(index.args, index.factors, strict=True) if index.op == "sum" else [(index, 1)]
    return [(arg.op, factor) for arg, factor in parts if var in arg.vars] == [("var", 1)]
