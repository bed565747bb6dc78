"""Counts the instructions in one iteration of a stage's innermost loop, as features of the cost model."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

from schedopt.analysis.bodies import Aligned, Body
from schedopt.analysis.facts import PipelineFacts
from schedopt.analysis.strides import Condition, stride
from schedopt.analysis.terms import LIKELY, Term, distinct
from schedopt.cost.branches import arm_shares, gated_inner_loops, phased_choices, unrolled_choices
from schedopt.cost.machine import Machine

Counts = dict[str, float]

LONGEST_SHUFFLED_STRIDE = 4  # Halide turns a load at a longer stride into a gather.
WIDEST_CHEAP_GATHER = 32  # bytes of indices
_FREE = {"const", "var", "param", "accumulator", "site", "reduce", "reinterpret"}
_FREE_CALLS = {*LIKELY, "promise_clamped", "unsafe_promise_clamped", "undef", "strict_float"}
_ADDRESSING = {"var", "sum", "mul", "div", "mod", "min", "max"}
_LIBRARY_CALLS = {name + end for name in ("sin", "cos", "tan", "asin", "acos", "atan") for end in ("", "h")} | {"atan2"}
_POLYNOMIALS = {"exp": 1.0, "log": 1.3, "pow": 2.8}  # Their lengths are relative to that of exp.
_OPERATIONS_IN = {"lerp": 3, "fast_inverse": 2, "fast_inverse_sqrt": 2, "mux": 2, "absd": 2, "saturating_cast": 2}
_PER_LANE = ("library_call", "lane_division")
_NEVER_SCALAR_OPS = (*_PER_LANE, "division", "polynomial")
_SHUFFLED_DIVISORS = (1, 2, 4)
_REMEMBERED_INDICES = 1024
_CACHE_WAYS, _MOST_CACHED_LANES = 8, 32
_HOISTED_ITERATIONS = 32  # About this many iterations share the work that is lifted out of their loop.


def repeats(facts: PipelineFacts, loops: Iterable[str]) -> float:
    """Returns how often the inlined reductions among `loops` run, for one point."""
    return math.prod([facts.trips[loop] for loop in loops if loop in facts.trips])


def has_polynomials(body: Body) -> bool:
    return any(term.name.removesuffix("_f32") in _POLYNOMIALS for term in body.terms if term.op == "call")


def clamped_loads(body: Body, var: str) -> list[Term]:
    """Returns the loads that pass through a boundary condition along `var`."""
    return [load for load in body.loads if var in load.clamped_vars]


class OperationCounter:
    """Counts one body, vectorized along `var` or scalar if that is None.

    `innermost` gives the dimension that is innermost in storage, for each Func where that is not 0. The counts may
    rely on strides and divisors that are known only at run time. Those are collected in `conditions`.
    """

    def __init__(
        self,
        facts: PipelineFacts,
        machine: Machine,
        innermost: Mapping[str, int],
        var: str | None,
        lanes: int,
        aligned: Aligned | None = None,
        channels: int = 1,
        *,
        folds_clamps: bool = False,
    ) -> None:
        """With several `channels`, each step of `var` fills that many lanes. `stride` explains `folds_clamps`."""
        self._folds_clamps, self._turned = folds_clamps, ""
        self._facts, self._machine, self._innermost, self._var = facts, machine, innermost, var
        self._lanes, self._aligned, self._channels = lanes * channels, aligned, channels
        self._steps: dict[tuple[object, ...], float | None] = {}
        self._fetched: set[tuple[object, ...]] = set()
        self.counts: Counts = defaultdict(float)
        self.conditions: set[Condition] = set()
        self.undivided: set[Condition] = set()  # These say that the divisors are 1, where another value is planned.
        self.unmasked_accesses = 0.0  # These go lane by lane in a predicated tail.
        self.crosses_rows = self._interleaves_stores = False

    def count(self, name: str, body: Body, hoisted: bool, shares: Mapping[Term, float] | None = None) -> Counts:
        """With `hoisted`, the loop over `var` is the innermost, so whatever does not depend on it is lifted out.

        `shares` gives the loads that only a share of the steps make.
        """
        self._interleaves_stores = len(body.places) == self.step(name, body.places[0]) != 1
        for place in dict.fromkeys(body.places):  # Unrolled steps of a sum keep it in a register.
            for element in self._facts.graph.funcs[name].types:
                self._access(name, place, element.size, 1, is_store=True)
        if (step := self.step(name, body.places[0]) or 0) > 1 and not self._interleaves(name, body, step):
            self.counts["scatter_lane"] += self._lanes * len(body.places)
        choices = unrolled_choices(self._facts, name, body)
        if self._aligned and self._aligned.period <= LONGEST_SHUFFLED_STRIDE and not self._interleaves_stores:
            phased, size = phased_choices(body, {self._aligned.var}), self._lanes / self._aligned.period
            choices += [
                each for each in phased if size * each.type.size >= self._machine.vector_bytes
            ]  # Each phase fills one.
        if self._folds_clamps:
            choices += [term for term in body.terms if term.op == "select" and _is_by_place(term.args[0], self._var)]
        shares, gated = {**arm_shares(body, choices), **(shares or {})}, gated_inner_loops(self._facts, body)
        has_loops = bool(body.outer_reductions)
        for term in distinct(body.values, self._operands):
            if term.op in _FREE or not term.vars or term.steady is not term:
                continue
            is_uniform = self._var is not None and self._var not in term.vars
            times = repeats(self._facts, body.loops_of(term) - (set() if is_uniform else gated)) if has_loops else 1
            if is_uniform and hoisted and times == 1 and not (self._aligned and self._aligned.outer in term.vars):
                times /= _HOISTED_ITERATIONS
            times *= shares.get(term, 1)
            if term.op in ("func", "image"):
                self._access(term.name, term.args, term.type.size, times, is_store=False)
                self._count_straddling(term, body, times)
                continue
            feature, amount = self._operation(term)
            if self._var is None or is_uniform:
                feature = feature if feature in _NEVER_SCALAR_OPS else "scalar_op"
            elif feature in _PER_LANE:
                amount *= self._lanes
            else:
                amount *= self._machine.vectors(self._lanes, max(each.type.size for each in (term, *term.args)))
            self.counts[feature] += amount * times
        return self.counts

    def turn(self, name: str, rows: int) -> None:
        """Counts the shuffles that transpose so many `rows` of a buffer. Its loads then count as dense."""
        self._turned, self.crosses_rows = name, True
        self.counts["shuffle"] += rows * math.log2(rows)

    def step(self, name: str, indices: Sequence[Term]) -> float | None:
        """Returns the elements from one lane's address to the next, or None if Halide must gather or scatter."""
        if (key := (name, *indices)) not in self._steps:
            self._steps[key] = 1 if name == self._turned else self._step(name, indices)
        return self._steps[key]

    def _step(self, name: str, indices: Sequence[Term]) -> float | None:
        total, relied_on = 0.0, []
        for dim, index in enumerate(indices):
            moved = stride(index, self._var, self._divisor, folds_clamps=self._folds_clamps) if self._var else 0
            if moved is None:
                return None
            if moved:
                total += moved * self._facts.layout(name, self._innermost)[dim] / self._channels
                relied_on += self._facts.unless_fixed(name, "stride", dim) if name in self._facts.strides else []
        self.crosses_rows |= not abs(total) <= LONGEST_SHUFFLED_STRIDE
        if not -1 <= total <= LONGEST_SHUFFLED_STRIDE or (total % 1 and not self._is_shuffled(1 / total)):
            return None
        self.conditions.update(relied_on)
        return total

    def _is_shuffled(self, divisor: float) -> bool:
        """Returns whether Halide loads f(x / divisor) as a short vector, and spreads that over the lanes.

        With no alignment it must take the lanes apart, which it does not do beneath stores that it interleaves.
        """
        if divisor % 1 or divisor < 0:
            return False
        if self._aligned and self._aligned.period % divisor == 0:
            return True
        return divisor <= LONGEST_SHUFFLED_STRIDE and self._lanes % divisor == 0 and not self._interleaves_stores

    def _count_straddling(self, load: Term, body: Body, times: float) -> None:
        """A stencil's first tap starts on a vector's boundary, if rows do. Others often reach a second cache line."""
        moving = [dim for dim, index in enumerate(load.args) if self._var in index.vars]
        if len(moving) == 1 and self.step(load.name, load.args) == 1:
            index, spans = load.args[moving[0]], body.accesses[load.name][moving[0]]
            base, offset = self._facts.bodies.terms.split_offset(index.steady)
            pitches = zip(load.args, self._facts.strides.get(load.name, ()), strict=False)
            is_ragged = any(
                at.vars and at is not index and apart * load.type.size % self._machine.vector_bytes
                for at, apart in pitches
            )
            if is_ragged or len(base.vars) > 1 or offset != min(low for _, low, _ in spans):
                self.counts["straddling_load"] += times * self._lanes * load.type.size / self._machine.cache_line_bytes

    def _is_fetched(self, name: str, indices: Sequence[Term], step: float) -> bool:
        """Notes a strided load, and returns whether an earlier one has loaded the vectors that it is picked from."""
        place, offset = [], 0.0
        for index, apart in zip(indices, self._facts.layout(name, self._innermost), strict=True):
            base, constant = self._facts.bodies.terms.split_offset(index.steady)
            place.append(base if abs(apart) <= step else index)
            offset += constant * apart if abs(apart) <= step else 0
        is_known = (key := (name, *place, offset // step)) in self._fetched
        self._fetched.add(key)
        return is_known

    def _conflicts(self, name: str, indices: Sequence[Term]) -> bool:
        """Returns whether the lanes lie a multiple of a large power of two apart, and so compete for one cache set."""
        facts, inner = self._facts, self._innermost.get(name, 0)
        across = [dim for dim, index in enumerate(indices) if stride(index, self._var or "")]
        if not across or self._lanes < _CACHE_WAYS or (name not in facts.strides and across == [inner]):
            return False
        if self._lanes > _MOST_CACHED_LANES and name not in facts.strides:
            return True  # The rows of a tile are whole blocks, so they too lie a power of two apart.
        pitch = facts.strides[name][across[-1]] if name in facts.strides else facts.whole_extents[name][inner]
        return bool(pitch * facts.element_bytes(name) % (self._machine.l1_bytes // _CACHE_WAYS) == 0)

    def _interleaves(self, name: str, body: Body, step: float) -> bool:
        """Returns whether unrolled copies with constant indices fill the gaps in each other's strided stores."""
        constant = [dim for dim, index in enumerate(body.places[0]) if index.op == "const"]
        if len({index for place in body.places for index in place if self._var in index.vars}) == step:
            return True  # They are the phases of the vectors' own Var.
        if len(body.places) != step or not constant:
            return False
        for dim in constant if name in self._facts.strides else ():
            self.conditions.update(self._facts.unless_fixed(name, "stride", dim))
        return True

    def _divisor(self, term: Term) -> float | None:
        """Returns the planned value of a small divisor, such as the channel multiplier of a layer."""
        buffer, _, dim = term.name.rpartition(".extent.")
        if term.op != "param" or (value := self._facts.regions.intervals.point(term)) not in _SHUFFLED_DIVISORS:
            return None
        if buffer in self._facts.boxes:
            conditions = self._facts.unless_fixed(buffer, "extent", int(dim))
        elif term.name in self._facts.case.params:
            conditions = [Condition(term.name, "", 0, int(value))]
        else:
            return None
        self.conditions.update(conditions)
        self.undivided.update(each._replace(value=1) for each in conditions if value != 1)
        return value

    def _operands(self, term: Term) -> Sequence[Term]:
        if term.op not in ("func", "image"):
            return () if term.op in ("accumulator", "site") else term.args if term.steady is term else [term.steady]
        if self.step(term.name, term.args) is not None:
            return [index for index in term.args if not _is_regular(index)]  # The others fold into an address.
        return [index for index in term.args if not _is_regular(index) or stride(index, self._var or "") is None]

    def _access(self, name: str, indices: Sequence[Term], size: int, times: float, *, is_store: bool) -> None:
        counts, step = self.counts, self.step(name, indices)
        vectors = times * self._machine.vectors(self._lanes, size)
        if self._var is None or (step == 0 and is_store):
            counts["scalar_store" if is_store else "scalar_load"] += times
            return
        if step is None:
            counts["scatter_lane" if is_store else "gather_lane"] += times * self._lanes
            if is_store and any(
                index.reads for index in indices
            ):  # Each address leaves its vector, as each value does.
                counts["scatter_lane"] += times * self._lanes
            is_wide = min(self._lanes * 4, self._machine.vector_bytes) > WIDEST_CHEAP_GATHER
            if is_wide and any(stride(index, self._var) is None for index in indices):
                counts["wide_gather_lane"] += times * self._lanes
            if self._conflicts(name, indices):
                counts["conflicting_lane"] += times * self._lanes
        elif step == 0:
            counts["broadcast"] += times
        elif 0 < step < 1:
            counts["upsampled_load"] += vectors
        else:
            loads = 0 if step > 1 and not is_store and self._is_fetched(name, indices, step) else abs(step)
            counts["vector_store" if is_store else "vector_load"] += vectors * (1 if is_store else loads)
            counts["shuffle"] += 0 if step == 1 else vectors * abs(step)
        if step != 0 and (step != 1 or size < self._machine.narrowest_masked_bytes):
            self.unmasked_accesses += times

    def _operation(self, term: Term) -> tuple[str, float]:
        """Returns the feature that a Term counts towards, and by how much."""
        is_float = term.type.is_float or any(arg.type.is_float for arg in term.args)
        plain = "float_op" if is_float else "integer_op"
        name = term.name.removesuffix("_f32").removesuffix("_f64")
        match term.op:
            case "sum":
                additions = len(term.args) if term.value else len(term.args) - 1
                return plain, additions + sum(abs(factor) != 1 for factor in term.factors)
            case "cast":
                return "conversion", 1 if term.type.size != term.args[0].type.size or is_float else 0
            case "add" | "sub" if is_float and self._machine.has_fma and any(map(_is_product, term.args)):
                return plain, 0
            case "mul" | "div" | "mod" if not is_float and _is_power_of_two(term.args[1]):
                return plain, 1
            case "mul":
                return "float_multiply" if is_float else "integer_multiply", 1
            case "div" | "mod" if is_float:
                return "division" if term.args[1].vars else "float_multiply", 1
            case "div" | "mod":
                return ("integer_multiply", 4) if term.args[1].op == "const" else ("lane_division", 1)
        if name in _LIBRARY_CALLS or (name in _POLYNOMIALS and term.name.endswith("_f64")):
            return "library_call", 1
        if name in _POLYNOMIALS:
            return "polynomial", _POLYNOMIALS[name]
        if name == "sqrt":
            return "division", 1.3
        return plain, 0 if name in _FREE_CALLS else _OPERATIONS_IN.get(name, 1)


def _is_by_place(test: Term, var: str | None) -> bool:
    return test.vars == {var} and not test.reads


def _is_product(term: Term) -> bool:
    return term.op == "mul" and bool(term.vars)


def _is_power_of_two(term: Term) -> bool:
    return term.op == "const" and int(term.value).bit_count() == 1


@lru_cache(maxsize=_REMEMBERED_INDICES)
def _is_regular(index: Term) -> bool:
    index = index.steady
    is_plain = index.op in _ADDRESSING or index.name in _FREE_CALLS
    return not index.reads and (not index.vars or (is_plain and all(map(_is_regular, index.args))))
