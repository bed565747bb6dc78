"""What one point of a stage costs, in cycles of one core. Weights are for one full-width vector."""

import math
from collections.abc import Iterable, Mapping, Sequence

from schedopt.analysis.bodies import Body
from schedopt.analysis.terms import LIKELY, Term, distinct, steady

_FREE = {"const", "var", "param", "accumulator", "site", "reduce", "reinterpret"}
_CALLS = {"sqrt": 5, "exp": 14, "log": 18, "pow": 40, "lerp": 2, "fast_inverse": 2, "fast_inverse_sqrt": 2, "mux": 2}
_LIBRARY_CALLS = {
    "sin",
    "cos",
    "tan",
    "asin",
    "acos",
    "atan",
    "atan2",
    "sinh",
    "cosh",
    "tanh",
    "asinh",
    "acosh",
    "atanh",
}
_ADDRESSING = {"var", "sum", "mul", "div", "mod", "min", "max"}
_LIBRARY_CYCLES = 20  # these go to libm one lane at a time
_INTEGER_DIVISION_CYCLES = 6  # also one lane at a time
_ARITHMETIC = 0.7
_SCALAR = 0.4
_GATHER_CYCLES = 1.3  # a lane
# Halide gathers at a stride of a half, since it seldom knows whether a vector starts at an even point.
_BY_STRIDE = {0: 0.5, 1: 1.2, -1: 2, 2: 3, 3: 5, 4: 6}


def stride(index: Term, var: str) -> float | None:
    """How far `index` moves from one lane to the next; None if that is not regular."""
    if var not in index.vars:
        return 0
    index = steady(index)
    if index.op == "var":
        return 1
    if index.op == "sum":
        parts = [stride(arg, var) for arg in index.args]
        # 16 * (x / 16) moves by one on average, and never by one.
        if all(
            part is not None and (part % 1 == 0 or factor == 1)
            for part, factor in zip(parts, index.factors, strict=True)
        ):
            return sum(part * factor for part, factor in zip(parts, index.factors, strict=True) if part)
    if index.op == "div" and index.args[1].op == "const" and (inner := stride(index.args[0], var)) is not None:
        return inner / index.args[1].value
    return None


def _is_regular(index: Term) -> bool:
    index = steady(index)
    return not index.reads and (not index.vars or (index.op in _ADDRESSING and all(map(_is_regular, index.args))))


def clamped_loads(body: Body, var: str) -> list[Term]:
    """Those that pass through a boundary condition along `var`."""
    return [
        load
        for load in body.loads
        if any(var in term.vars and steady(term) is not term for term in distinct(load.args))
    ]


class Pricer:
    def __init__(self, vector_bytes: int, layouts: Mapping[str, int], trips: Mapping[str, float]) -> None:
        """`layouts`: the innermost dimension of each buffer that is not dimension 0. `trips`: of inlined reductions."""
        self._vector_bytes, self._layouts, self._trips = vector_bytes, layouts, trips

    def cycles(self, name: str, point_bytes: int, body: Body, var: str | None, lanes: int, hoisted: bool) -> float:
        """For one point of each unrolled iteration. With `hoisted`, the innermost loop is over `var`."""

        def operands(term: Term) -> Sequence[Term]:
            if term.op in ("func", "image") and self._access(term.name, term.args, var) is not None:
                return [index for index in term.args if not _is_regular(index)]  # the rest are worked out once
            if term.op in ("accumulator", "site"):
                return ()
            return [steady(term)] if steady(term) is not term else term.args

        total = sum(self._transfer(name, place, point_bytes, var, lanes) for place in body.places)
        for term in distinct(body.values, operands):
            if term.op in _FREE or not term.vars or steady(term) is not term:
                continue
            trips = self.repeats(term.vars)
            if var is None:
                total += trips * self._scalar_cycles(term)
            elif var not in term.vars:
                total += self._scalar_cycles(term) * trips / lanes / (16 if hoisted and trips == 1 else 1)
            elif term.op in ("func", "image"):
                total += trips * self._transfer(term.name, term.args, term.type.size, var, lanes)
            else:
                total += trips * self._lane_cycles(term, lanes)
        return total

    def repeats(self, loops: Iterable[str]) -> float:
        """How often the inlined reductions among `loops` run, for one point."""
        return math.prod([self._trips[loop] for loop in loops if loop in self._trips])

    def _access(self, name: str, indices: Sequence[Term], var: str | None) -> float | None:
        """The cost of moving one vector, or None for a gather."""
        if var is None:
            return None if any(index.reads for index in indices) else 0
        innermost = self._layouts.get(name, 0)
        strides = [stride(index, var) for index in indices]
        if any(step != 0 for dim, step in enumerate(strides) if dim != innermost):
            return None
        return _BY_STRIDE.get(strides[innermost] if strides else 0)  # type: ignore[arg-type]

    def _transfer(self, name: str, indices: Sequence[Term], size: int, var: str | None, lanes: int) -> float:
        if var is None:
            return _SCALAR * 2
        weight = self._access(name, indices, var)
        return _GATHER_CYCLES if weight is None else weight * self._vectors_per_lane(size, lanes)

    def _vectors_per_lane(self, size: int, lanes: int) -> float:
        return max(size / self._vector_bytes, 0.7 / lanes)

    def _lane_cycles(self, term: Term, lanes: int) -> float:
        weight, per_lane = _weight(term)
        size = max([term.type.size, *(arg.type.size for arg in term.args)])
        return weight if per_lane else weight * _ARITHMETIC * self._vectors_per_lane(size, lanes)

    @staticmethod
    def _scalar_cycles(term: Term) -> float:
        weight, per_lane = _weight(term)
        return weight if per_lane else weight * _SCALAR


def _weight(term: Term) -> tuple[float, bool]:
    """The cost, and whether it is paid for each lane."""
    if term.op == "sum":
        return len(term.args) - (not term.value) + sum(abs(factor) != 1 for factor in term.factors), False
    if term.op in ("div", "mod"):
        divisor = term.args[1]
        if term.type.is_float:
            return (6 if divisor.vars else 1), False
        if divisor.op != "const":
            return _INTEGER_DIVISION_CYCLES, True
        return (1 if int(divisor.value).bit_count() == 1 else 5), False
    if term.op in ("call", "effect"):
        name = term.name.removesuffix("_f32").removesuffix("_f64")
        if name in _LIBRARY_CALLS or (term.name.endswith("_f64") and name in ("exp", "log", "pow")):
            return _LIBRARY_CYCLES, True
        return (0 if name in LIKELY else _CALLS.get(name, 1)), False
    return 1, False
