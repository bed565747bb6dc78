"""Finds integer sums whose operand is packed in small groups along the sum, as in w[k % 2, x, k / 2].

Each lane then takes a whole group at a step, which is one dot-product instruction on most machines.

for k: vectorized x: sum[x] += ...    =>    for k / 2: vectorized x, k % 2: atomic sum[x] += ...
"""

from typing import NamedTuple

from schedopt.analysis.facts import PipelineFacts
from schedopt.analysis.reductions import commutes
from schedopt.analysis.terms import Term

_GROUPS = (2, 4)


class Packed(NamedTuple):
    rvar: str
    steps: int  # of it that lie together in memory


def packed_steps(facts: PipelineFacts, name: str, number: int, inlined: frozenset[str]) -> Packed | None:
    """Returns the RVar along which an operand of the stage is packed, if there is one."""
    func, stage = facts.graph.funcs[name], facts.graph.funcs[name].stages[number]
    if not commutes(func, stage, floats=False) or stage.predicate or not facts.may_vectorize(name, inlined):
        return None
    ends = {rvar.var: [facts.bodies.term(end) for end in (rvar.min, rvar.extent) if end] for rvar in stage.rvars}
    for load in facts.bodies.of(name, number, inlined).loads:
        index = load.args[0] if load.args else load
        if index.op == "mod" and index.args[0].name in ends and load.type.size <= 2:
            rvar, steps = index.args[0].name, int(index.args[1].value) if index.args[1].op == "const" else 0
            if steps in _GROUPS and all(_is_multiple(end, steps) for end in ends[rvar]):
                return Packed(rvar, steps)
    return None


def _is_multiple(term: Term, factor: int) -> bool:
    return term.op in ("const", "sum") and all(each % factor == 0 for each in (term.value, *term.factors))
