"""Finds where a Func can be computed beyond its region, to fill or align its blocks, with no larger input."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from functools import cache, cached_property

from schedopt.analysis.bodies import Bodies, Body
from schedopt.analysis.intervals import EVERYTHING, Intervals
from schedopt.analysis.strides import Condition
from schedopt.analysis.terms import Term, distinct
from schedopt.ir.case import Case

_CHECKS = ("require", "unsafe_promise_clamped")


class Growth:
    def __init__(self, bodies: Bodies, case: Case, may_move: Callable[[str, int], bool]) -> None:
        """`may_move` says whether a caller may choose the min of an input in one dimension."""
        self._bodies, self._graph, inputs = bodies, bodies.graph, case.inputs
        self._conditions: dict[tuple[str, str], frozenset[Condition] | None] = {}
        self._passes_vars_on = cache(self._find_passing)
        # A clamp that holds for inputs of one pixel too, and for moved ones, must be to the input's own box.
        tiny = {name: tuple((low, 1) for low, _ in box) for name, box in inputs.items()}
        moved = {
            name: tuple((low - may_move(name, dim), extent) for dim, (low, extent) in enumerate(box))
            for name, box in inputs.items()
        }
        cases = [replace(case, inputs=boxes) for boxes in (inputs, tiny, moved)]
        *self._unmoved, self._moved = [(each, Intervals(bodies, each)) for each in cases]

    def can_round_up(self, body: Body, variables: Collection[str]) -> bool:
        """Returns whether computing past the end of the region, along `variables`, reads no more of any input.

        Halide enlarges the allocations of Funcs for such reads, but an input is only as large as the caller makes it.
        """
        for term in body.terms:
            if term.op == "effect" or term.name in _CHECKS:
                return False
            if term.op not in ("func", "image") or term.vars.isdisjoint(variables):
                continue
            if term.name in self._graph.outputs or any(index.reads for index in term.args):
                return False
            if term.op == "image" and self._stays_inside_if(term, variables) != frozenset():
                return False
        return True

    def conditions(self, name: str, var: str) -> frozenset[Condition] | None:
        """Returns the mins that inputs must have if a Func is asked for more along `var`, or None if none would do."""
        if (name, var) not in self._conditions:
            func = self._graph.funcs[name]
            self._conditions[name, var] = frozenset()  # An update may read the Func itself.
            is_held = name in self._graph.outputs or func.extern or any(bound.var == var for bound in func.bounds)
            inlined = self._bodies.inlined_in(name, self._aliases)  # A boundary condition may clamp a call to one.
            bodies = (self._bodies.of(name, stage, inlined) for stage in range(len(func.stages)))
            self._conditions[name, var] = (
                None if is_held else _all_of(self._follows(term, var) for body in bodies for term in body.terms)
            )
        return self._conditions[name, var]

    @cached_property
    def _aliases(self) -> set[str]:
        """The Funcs that only pass an input on."""
        found: set[str] = set()
        for func in map(self._graph.funcs.__getitem__, self._graph.order):
            if len(func.stages) == len(func.types) == 1 and not func.bounds and func.name not in self._graph.outputs:
                [value] = func.stages[0].values
                if value.args == func.stages[0].args and (value.op == "image" or value.name in found):
                    found.add(func.name)
        return found

    def _follows(self, term: Term, var: str) -> frozenset[Condition] | None:
        if term.op == "image":
            return self._stays_inside_if(term, [var])
        if term.op == "func":
            pairs = zip(self._graph.funcs[term.name].args, term.args, strict=True)
            return _all_of(self.conditions(term.name, arg) for arg, index in pairs if self._moves([index], [var]))
        return None if term.op == "effect" or term.name in _CHECKS else frozenset()

    def _moves(self, indices: Iterable[Term], variables: Collection[str]) -> bool:
        """Returns whether Halide's bounds of an index follow these Vars. Those of a value that is looked up do not."""

        def parts(term: Term) -> Sequence[Term]:
            is_looked_up = term.op == "image" or (term.op == "func" and not self._passes_vars_on(term.name))
            return () if is_looked_up or term.vars.isdisjoint(variables) else term.args

        return any(term.op == "var" and term.name in variables for term in distinct(indices, parts))

    def _find_passing(self, name: str) -> bool:
        func = self._graph.funcs[name]
        return len(func.stages) == 1 and self._moves(self._bodies.of(name, 0).values, func.args)

    def _stays_inside_if(self, load: Term, variables: Collection[str]) -> frozenset[Condition] | None:
        if any(self._dims_outside(load, variables, *probe) for probe in self._unmoved):
            return None
        dims = self._dims_outside(load, variables, *self._moved)
        if any(self._unmoved[0][0].inputs[load.name][dim][0] for dim in dims):
            return None
        return frozenset(Condition(load.name, "min", dim, 0) for dim in dims)

    def _dims_outside(self, load: Term, variables: Collection[str], case: Case, intervals: Intervals) -> list[int]:
        box, outside = {**self._graph.embedded, **case.inputs}[load.name], []
        for dim, (index, (low, extent)) in enumerate(zip(load.args, box, strict=True)):
            ends = intervals.of(index, dict.fromkeys(index.vars, EVERYTHING), {})
            if self._moves([index], variables) and not (low <= ends[0] and ends[1] < low + extent):
                outside.append(dim)
        return outside


def _all_of(parts: Iterable[frozenset[Condition] | None]) -> frozenset[Condition] | None:
    found: frozenset[Condition] = frozenset()
    for part in parts:
        if part is None:
            return None
        found |= part
    return found
