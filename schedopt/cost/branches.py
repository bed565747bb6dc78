"""Finds the work that a stage seldom does: the arms of a `mux` over RVars, and the steps that a `where` passes over."""

from collections import defaultdict

from schedopt.analysis.bodies import Body, inner_loop
from schedopt.analysis.facts import PipelineFacts
from schedopt.analysis.terms import Term, distinct


def arm_shares(facts: PipelineFacts, name: str, body: Body) -> dict[Term, float]:
    """Returns the share of the steps that compute each Term of such an arm. Unrolling leaves each step one arm."""
    muxes = {
        term
        for term in body.terms
        if term.name == "mux"
        and term.args[0].vars
        and not term.args[0].reads
        and all(
            var not in facts.graph.funcs[name].args and facts.is_constant_rvar(name, var) for var in term.args[0].vars
        )
    }
    shares = defaultdict[Term, float](float)
    always = set(distinct(body.values, lambda term: term.args[:1] if term in muxes else term.args)) if muxes else set()
    for mux in muxes:
        for term in (term for arm in mux.args[1:] for term in distinct([arm]) if term not in always):
            shares[term] = min(1.0, shares[term] + 1 / (len(mux.args) - 1))
    return shares | dict.fromkeys(muxes, 0.0)


def gated_rvars(facts: PipelineFacts, name: str, number: int) -> set[str]:
    """Returns the RVars of which a `where` lets one step through, the same for every point."""
    func = facts.graph.funcs[name]
    if not func.stages[number].predicate:
        return set()
    predicate = facts.bodies.of(name, number).values[-1]
    tests = [term for term in distinct([predicate]) if term.op == "eq" and predicate.vars.isdisjoint(func.args)]
    return {side.name for test in tests for side in [arg for arg in test.args if arg.op == "var"][:1]}


def gated_inner_loops(facts: PipelineFacts, body: Body) -> set[str]:
    """Returns the same for the reductions that are inlined into a body."""
    return {
        inner_loop(name, number, var)
        for name in {term.name for term in body.terms if term.op == "reduce"}
        for number in range(1, len(facts.graph.funcs[name].stages))
        for var in gated_rvars(facts, name, number)
    }
