"""Finds the work that a stage seldom does: the arms of a choice that folds away, and steps that a `where` skips."""

from collections import defaultdict
from collections.abc import Collection, Set

from schedopt.analysis.bodies import Body, inner_loop
from schedopt.analysis.facts import PipelineFacts
from schedopt.analysis.terms import Term, distinct


def unrolled_choices(facts: PipelineFacts, name: str, body: Body) -> list[Term]:
    """Returns each `mux` over constant RVars. Unrolling leaves each step one arm."""
    args = facts.graph.funcs[name].args
    muxes = [term for term in body.terms if term.name == "mux" and term.args[0].vars and not term.args[0].reads]
    return [
        mux for mux in muxes if all(var not in args and facts.is_constant_rvar(name, var) for var in mux.args[0].vars)
    ]


def phased_choices(body: Body, variables: Set[str]) -> list[Term]:
    """Returns each `select` or `mux` that goes by the remainders of some Vars. Alignment leaves each phase one arm."""

    def is_phase(test: Term) -> bool:
        outside = distinct([test], lambda term: () if term.op == "mod" and term.args[1].op == "const" else term.args)
        return bool(test.vars) and test.vars <= variables and not test.reads and all(at.op != "var" for at in outside)

    return [term for term in body.terms if (term.op == "select" or term.name == "mux") and is_phase(term.args[0])]


def arm_shares(body: Body, choices: Collection[Term]) -> dict[Term, float]:
    """Returns the share of the points or steps that compute each Term, for those in the arms of `choices`."""
    if not (folded := set(choices)):
        return {}
    shares, always = (
        defaultdict[Term, float](float),
        set(distinct(body.values, lambda at: () if at in folded else at.args)),
    )
    for choice in choices:
        for term in (term for arm in choice.args[1:] for term in distinct([arm]) if term not in always):
            shares[term] = min(1.0, shares[term] + 1 / (len(choice.args) - 1))
    selectors = [term for choice in choices for term in distinct(choice.args[:1]) if term not in always]
    return shares | dict.fromkeys([*choices, *selectors], 0.0)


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
