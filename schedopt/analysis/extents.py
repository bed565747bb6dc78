"""Conditions on the outputs under which a loop is sure to be long enough for ShiftInwards."""

import math
from collections.abc import Collection, Mapping
from functools import cache

from schedopt.analysis.bodies import Bodies
from schedopt.analysis.regions import Regions, lengths
from schedopt.analysis.strides import Condition, linear_part
from schedopt.analysis.terms import Term

_Needed = Mapping[tuple[str, int], int]  # the least extent, by output and dimension


class LeastExtents:
    """Follows a Func's Var through its consumers to the outputs.

    If out(x) reads f(x / 2), then f has 8 points along x whenever out has 15. Every consumer must give such a bound,
    since a clone of the Func may have only one of them.
    """

    def __init__(self, bodies: Bodies, regions: Regions, fixed: Mapping[str, Collection[str]]) -> None:
        """`fixed` holds the Vars of each Func whose range is the same in every call."""
        self._bodies, self._regions, self._fixed = bodies, regions, fixed
        self._needed = cache(self._find_needed)

    def conditions(self, name: str, var: str, extent: int) -> tuple[Condition, ...] | None:
        """Returns conditions that give the loop at least that extent, or None if the planned size meets none."""
        needed, outputs = self._needed(name, var, extent), self._regions.case.outputs
        if needed is None or any(least > outputs[output][dim][1] for (output, dim), least in needed.items()):
            return None
        return tuple(Condition(output, "extent", dim, least, ">=") for (output, dim), least in sorted(needed.items()))

    def shorter_output(self, name: str, var: str) -> tuple[str, int] | None:
        """Returns an output and a dimension whose extent is never above that of the loop."""
        needed = self._needed(name, var, 2) or {}
        return next(iter(needed)) if list(needed.values()) == [2] else None

    def _find_needed(self, name: str, var: str, extent: int) -> _Needed | None:
        graph = self._bodies.graph
        func = graph.funcs[name]
        dim = func.args.index(var)
        if var in self._fixed[name] and (name in graph.outputs or any(bound.var == var for bound in func.bounds)):
            return {} if lengths(self._regions.whole[name].stored)[dim] >= extent else None
        if any(bound.var == var for bound in func.bounds):
            return None
        needed = {(name, dim): extent} if name in graph.outputs else {}
        for consumer in graph.consumers[name]:
            if (found := self._through(consumer, name, dim, extent)) is None:
                return None
            needed |= {key: max(least, needed.get(key, 0)) for key, least in found.items()}
        return needed

    def _through(self, consumer: str, name: str, dim: int, extent: int) -> _Needed | None:
        func = self._bodies.graph.funcs[consumer]
        for number, stage in enumerate(func.stages):
            indices = self._bodies.of(consumer, number).accesses.get(name)
            for base, _, _ in indices[dim] if indices and not stage.predicate else ():
                var, slope = linear_part(self._without_rvars(base, func.args)) or ("", 1)
                if var in func.pure_vars(stage):
                    return self._needed(consumer, var, math.ceil((extent - 1) / slope) + 1)
        return None

    def _without_rvars(self, index: Term, pure: Collection[str]) -> Term:
        """An RVar that is added to an index only widens the region."""
        parts = zip(index.args, index.factors, strict=True) if index.op == "sum" else [(index, 1)]
        return self._bodies.terms.sum((arg, factor) for arg, factor in parts if arg.op != "var" or arg.name in pure)
