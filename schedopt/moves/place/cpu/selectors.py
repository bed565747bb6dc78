"""Finds the RVars that choose among formulas. Once they are unrolled, each step computes only its own.

for r: f += mux(r, [a(x), b(x)])    =>    f += a(x)
                                          f += b(x)

The same goes for a `select` or a `where` on such RVars, which folds away or becomes one branch for a whole vector.
"""

import math

from schedopt.analysis.facts import PipelineFacts
from schedopt.cost.operations import clamped_loads

_MOST_STEPS = 64
_MOST_TERMS = 4000
_EDGE_GROWTH = 8  # Halide writes out every lane of a clamped load at both edges.


def selecting_rvars(facts: PipelineFacts, name: str, number: int, inlined: frozenset[str]) -> list[str]:
    """Returns the RVars of a stage that should be unrolled. `inlined` is what is inlined into its Func."""
    func, extents = facts.graph.funcs[name], facts.extents(name, number)
    constant = [rvar.var for rvar in func.stages[number].rvars if rvar.var in facts.constant[name]]
    if not constant or func.has_effects or not facts.may_unroll(name, inlined):
        return []
    body = facts.bodies.of(name, number, inlined)
    selectors = [term.args[0] for term in body.terms if term.op == "select" or (term.op, term.name) == ("call", "mux")]
    selectors += body.values[-1:] if func.stages[number].predicate else ()
    found = [var for var in constant if any(var in each.vars and each.vars <= set(constant) for each in selectors)]
    steps = math.prod(extents[var] for var in found)
    size = len(body.terms) * (_EDGE_GROWTH if func.args and clamped_loads(body, func.args[0]) else 1)
    return found if steps <= _MOST_STEPS and steps * size <= _MOST_TERMS else []
