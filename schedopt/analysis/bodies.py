"""The body of a stage once a given set of Funcs has been inlined into it."""

import itertools
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from schedopt.analysis.terms import Term, Terms, distinct
from schedopt.ir.expr import Expr, postorder
from schedopt.ir.graph import Func, Graph, Stage, depth_first

MAX_TERMS = 40_000  # Halide would take minutes to compile a larger body
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
Index = tuple[Term, int, int]  # a Term, and the lowest and highest constant that is added to it


class Unroll(NamedTuple):
    """A loop that is unrolled `copies` times. `first` is its constant min, if the whole loop is unrolled."""

    var: str
    copies: int
    first: int | None = None


Unrolled = tuple[Unroll, ...]


class Aligned(NamedTuple):
    """A Var whose blocks never straddle a multiple of `period`, so that `var / period` is one value in each."""

    var: str
    period: int

    @property
    def outer(self) -> str:
        """The variable that stands for `var / period`."""
        return f"{self.var}/{self.period}"


class TooLarge(Exception):
    """Inlining has multiplied a body past MAX_TERMS."""


class Body:
    """What one iteration of a stage's innermost loop computes, and where it stores the result."""

    def __init__(self, terms: Terms, values: Sequence[Term], places: Sequence[tuple[Term, ...]]) -> None:
        self._terms = terms
        self.values = values  # with the predicate, for each unrolled iteration
        self.places = places  # where each unrolled iteration writes
        self.terms = distinct([*values, *itertools.chain.from_iterable(places)])
        self.loads = [term for term in self.terms if term.op in ("func", "image")]

    @cached_property
    def accesses(self) -> dict[str, list[list[Index]]]:
        """For each Func or input that it reads, the indices in each dimension. Boundaries of inputs are left out."""
        spans: dict[str, list[dict[Term, tuple[int, int]]]] = {}
        for load in self.loads:
            dims = spans.setdefault(load.name, [{} for _ in load.args])
            for dim, index in zip(dims, load.args, strict=True):
                base, offset = self._terms.split_offset(_unclamped(index) if load.op == "image" else index)
                low, high = dim.get(base, (offset, offset))
                dim[base] = (min(low, offset), max(high, offset))
        return {name: [[(base, *span) for base, span in dim.items()] for dim in dims] for name, dims in spans.items()}

    @cached_property
    def outer_terms(self) -> list[Term]:
        """The Terms of its values that are not inside an inlined reduction."""
        return distinct(self.values, lambda term: () if term.op == "reduce" else term.args)

    @cached_property
    def outer_reductions(self) -> list[Term]:
        """One Term for each inlined reduction that is not inside another."""
        terms = self.outer_terms if any(term.op == "reduce" for term in self.terms) else ()
        return list({term.name: term for term in terms if term.op == "reduce"}.values())

    @cached_property
    def looked_up(self) -> set[str]:
        """The Funcs and inputs that it reads at an index that depends on pixels."""
        return {load.name for load in self.loads if any(index.reads for index in load.args)}

    @cached_property
    def has_effects(self) -> bool:
        return any(term.op == "effect" for term in self.terms)

    def loops_of(self, term: Term) -> frozenset[str]:
        """Returns the loops that a Term is evaluated in: its own, and those around each reduction that it is in."""
        found, around = term.vars.union(term.factors) if term.op == "reduce" else term.vars, self._loops_around
        while around and not (outer := found.union(*(around.get(var, ()) for var in found))) <= found:
            found = outer
        return found

    @cached_property
    def _loops_around(self) -> dict[str, frozenset[str]]:
        """Halide computes a reduction inside each step of one that reads it, even if it is the same at every step."""
        around: dict[str, frozenset[str]] = {}
        for term in (term for term in self.terms if term.op == "reduce"):
            steps = [part for part in term.args[1:] if not part.vars.isdisjoint(term.factors)]
            inside = [loop for each in distinct(steps) if each.op == "reduce" for loop in each.factors]
            for loops, outer in ((term.factors, term.vars), (inside, term.factors)):
                around |= {loop: around.get(loop, frozenset()).union(outer) for loop in loops}
        return around

    @cached_property
    def masks(self) -> dict[str, frozenset[str]]:
        """The variables by which a `select` chooses whether to read each Func, as in select(x <= y, f(x, y), 0).

        Halide computes such a Func only where it is chosen, so its region may start inside a block, or be empty.
        """
        return self._masks(1)

    @cached_property
    def slanted_masks(self) -> dict[str, frozenset[str]]:
        """The same for the comparisons that have several variables, such as x <= y."""
        return self._masks(2)

    def _masks(self, fewest_vars: int) -> dict[str, frozenset[str]]:
        masks: dict[str, frozenset[str]] = {}
        for test, read in self._choices:
            found = (_compared_vars(term) for term in distinct([test]) if term.op in _COMPARISONS)
            if variables := [var for each in found if len(each) >= fewest_vars for var in each]:
                masks |= {name: masks.get(name, frozenset()).union(variables) for name in read}
        return masks

    @cached_property
    def _choices(self) -> list[tuple[Term, set[str]]]:
        """The test of each `select`, with the Funcs and inputs that its arms read."""
        return [
            (test, {term.name for term in distinct(arms) if term.op in ("func", "image", "reduce")})
            for test, *arms in (term.args for term in self.terms if term.op == "select")
        ]

    def may_skip(self, name: str, long: Set[str], whole: Set[str]) -> bool:
        """Returns whether Halide may find that a tile needs nothing of a Func, and then not compute it.

        A tile has every phase of the `long` variables, and every value of the `whole` ones.
        """
        is_uniform = any(name in read and test.vars.isdisjoint(long | whole) for test, read in self._choices)
        return is_uniform or not self.masks.get(name, frozenset()) <= whole

    def is_masked(self, name: str, along: Iterable[str]) -> bool:
        return not self.masks.get(name, frozenset()).isdisjoint(along)

    @cached_property
    def has_scattered_reduction(self) -> bool:
        """Halide computes an inline Func with updates over the box around all its uses, so there must be one.

        That box loses a boundary condition's `likely`, so with one along the row every load would be a gather.
        """
        sites = {(term.name, term.args[0]) for term in self.terms if term.op == "reduce"}
        clamped = any(term.steady is not term for _, site in sites for term in distinct(site.args[:1]))
        return clamped or len(sites) > len({name for name, _ in sites}) or any(site.reads for _, site in sites)


def _compared_vars(comparison: Term) -> list[str]:
    """Returns the variables that Halide may solve a comparison for."""
    parts = distinct([comparison], lambda term: () if term.op in ("mod", "func", "image", "reduce") else term.args)
    return [term.name for term in parts if term.op == "var"]


def _unclamped(index: Term) -> Term:
    index = index.steady
    while index.op in ("min", "max") and len(varying := [arg for arg in index.args if arg.vars]) == 1:
        index = varying[0]
    return index


def inner_loop(name: str, number: int, rvar: str) -> str:
    """Returns the name that an RVar of an inlined reduction has in a Body."""
    return f"{name}.{number}.{rvar}"


def is_pointwise_reduction(func: Func) -> bool:
    """Every update stays at the point being computed, so that the Func can be inlined as a small loop."""
    return all(len(func.pure_vars(stage)) == len(func.args) for stage in func.stages)


def wrapper_of(func: Func) -> Func:
    """Returns what func.in_() would be, under the name of `func`: one pure stage that copies its values."""
    pure = func.stages[0]
    values = tuple(Expr("func", element, pure.args, func.name, index) for index, element in enumerate(func.types))
    return replace(func, stages=(replace(pure, values=values),))


class Bodies:
    """Expands stages into Terms, and keeps the results."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.terms = Terms()
        self.inner_ranges: dict[str, tuple[Term, Term]] = {}  # min and extent of the RVars of inlined reductions
        self._bodies: dict[tuple[object, ...], Body | None] = {}
        self._inlined_in: dict[str, tuple[frozenset[str], frozenset[str]]] = {}  # the last answer, and what it stops at

    def inlined_in(self, name: str, inlined: Set[str]) -> frozenset[str]:
        """Returns the Funcs among `inlined` that end up in the bodies of `name`."""
        found, frontier = self._inlined_in.get(name, (None, frozenset()))
        if found is None or not found <= inlined or not frontier.isdisjoint(inlined):
            funcs = self.graph.funcs

            def callees(caller: str) -> list[str]:
                return [callee for callee in funcs[caller].reads if callee in inlined]

            found = frozenset(depth_first(callees(name), callees))
            frontier = frozenset(callee for caller in (name, *found) for callee in funcs[caller].reads) - found
            self._inlined_in[name] = (found, frontier)
        return found

    def of(
        self,
        name: str,
        stage: int,
        inlined: frozenset[str] = frozenset(),
        is_wrapper: bool = False,
        unrolled: Unrolled = (),
        aligned: tuple[Aligned, ...] = (),
    ) -> Body:
        """Returns the body of a stage, or of a wrapper that has the whole Func inlined into it.

        `inlined` comes from `inlined_in`. Raises TooLarge past the limit.
        """
        key = (name, stage, inlined, is_wrapper, unrolled, aligned)
        if key not in self._bodies:
            self._bodies[key] = None
            func = self.graph.funcs[name]
            if is_wrapper:
                self._bodies[key] = self._expand(wrapper_of(func).stages[0], inlined | {name}, unrolled, aligned)
            else:
                self._bodies[key] = self._expand(func.stages[stage], inlined, unrolled, aligned)
        body = self._bodies[key]
        if body is None:
            raise TooLarge(name)
        return body

    def term(self, expr: Expr) -> Term:
        """Returns the Term of an expression that calls no Func, such as a bound."""
        return _Expansion(self, frozenset()).evaluate(postorder([expr]), {})[expr]

    def _expand(self, stage: Stage, inlined: frozenset[str], unrolled: Unrolled, aligned: tuple[Aligned, ...]) -> Body:
        expansion, terms = _Expansion(self, inlined), self.terms
        values, places = [], []
        starts = {var: terms.var(var) if first is None else terms.constant(first) for var, _, first in unrolled}
        for each in aligned:
            lane = [] if each.var in starts else [(terms.lane(*each), 1)]
            starts[each.var] = terms.sum([(terms.var(each.outer), each.period), *lane])
        for point in itertools.product(*(range(loop.copies) for loop in unrolled)):
            steps = zip(unrolled, point, strict=True)
            fixed = starts | {loop.var: terms.sum([(starts[loop.var], 1)], step) for loop, step in steps}
            made = expansion.evaluate(stage.nodes, fixed)
            values += [made[value] for value in (*stage.values, *filter(None, [stage.predicate]))]
            places.append(tuple(made[arg] for arg in stage.args))
        return Body(self.terms, values, places)


class _Expansion:
    def __init__(self, bodies: Bodies, inlined: frozenset[str]) -> None:
        self._bodies, self._inlined = bodies, inlined
        self._terms = bodies.terms
        self._calls: dict[tuple[str, tuple[Term, ...]], list[Term]] = {}
        self._budget = MAX_TERMS

    def evaluate(self, nodes: Sequence[Expr], bound: Mapping[str, Term], inside: str = "") -> dict[Expr, Term]:
        """`inside` names the inlined reduction whose update this is."""
        self._budget -= len(nodes) if self._calls else 0
        if self._budget < 0:
            raise TooLarge
        made: dict[Expr, Term] = {}
        for node in nodes:
            args = tuple([made[arg] for arg in node.args])
            if node.op == "var" and node.name in bound:
                made[node] = bound[node.name]
            elif node.op == "func" and node.name == inside:
                made[node] = self._terms.raw("accumulator", node.type, tuple(bound.values()), inside, node.value)
            elif node.op == "func" and node.name in self._inlined:
                made[node] = self._call(node.name, args)[int(node.value)]
            else:
                made[node] = self._terms.make(node.op, node.type, args, node.name, node.value)
        return made

    def _call(self, name: str, args: tuple[Term, ...]) -> list[Term]:
        if (name, args) not in self._calls:
            self._calls[name, args] = []
            func = self._bodies.graph.funcs[name]
            bound = dict(zip(func.args, args, strict=True))
            made = self.evaluate(func.stages[0].nodes, bound)
            values = [made[value] for value in func.stages[0].values]
            self._calls[name, args] = self._reduction(func, bound, values) if len(func.stages) > 1 else values
        return self._calls[name, args]

    def _reduction(self, func: Func, bound: dict[str, Term], initial: list[Term]) -> list[Term]:
        parts = [self._terms.raw("site", func.types[0], tuple(bound.values())), *initial]
        loops: list[str] = []
        for number, stage in enumerate(func.stages[1:], 1):
            inner = {rvar.var: inner_loop(func.name, number, rvar.var) for rvar in stage.rvars}
            for rvar in stage.rvars:
                assert rvar.min and rvar.extent
                self._bodies.inner_ranges[inner[rvar.var]] = (
                    self._bodies.term(rvar.min),
                    self._bodies.term(rvar.extent),
                )
            loops += inner.values()
            made = self.evaluate(
                stage.nodes, bound | {var: self._terms.var(loop) for var, loop in inner.items()}, func.name
            )
            parts += [made[value] for value in (*stage.values, *filter(None, [stage.predicate]))]
        return [
            self._terms.raw("reduce", element, tuple(parts), func.name, index, tuple(loops))
            for index, element in enumerate(func.types)
        ]
