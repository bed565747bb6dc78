"""Finds integer sums whose operand is packed in small groups along the sum, as in w[k % 2, x, k / 2].

Each lane then takes a whole group at a step, which is one dot-product instruction on most machines.

for k: vectorized x: sum[x] += ...    =>    for k / 2: vectorized x, k % 2: atomic sum[x] += ...
"""

from schedopt.analysis.facts import PipelineFacts
from schedopt.analysis.reductions import commutes
from schedopt.analysis.terms import Term

_GROUPS = (2, 4)


def packed_steps(facts: PipelineFacts, name: str, number: int, inlined: frozenset[str]) -> int:
    """Returns the steps of the stage's first RVar that lie together in memory, or 0 if no operand is packed so."""
    func, stage = facts.graph.funcs[name], facts.graph.funcs[name].stages[number]
    if not commutes(func, stage, floats=False) or stage.predicate or not facts.may_vectorize(name, inlined):
        return 0
    rvar = stage.rvars[0]
    ends = [facts.bodies.term(end) for end in (rvar.min, rvar.extent) if end]
    for load in facts.bodies.of(name, number, inlined).loads:
        index = load.args[0] if load.args else load
        if index.op == "mod" and index.args[0].name == rvar.var and load.type.size <= 2:
            steps = int(index.args[1].value) if index.args[1].op == "const" else 0
            if steps in _GROUPS and all(_is_multiple(end, steps) for end in ends):
                return steps
    return 0


def _is_multiple(term: Term, factor: int) -> bool:
    return term.op in ("const", "sum") and all(each % factor == 0 for each in (term.value, *term.factors))
