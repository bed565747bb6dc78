"""Expressions after inlining, in a normal form in which f(x + 1 - 1) and f(x) are the same object.

Index arithmetic is gathered into sums of multiples, constants are folded, and each distinct Term is made only once.
Counting the distinct Terms of a body then counts its work after Halide has removed common subexpressions.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any

from schedopt.ir.expr import BOOL, INT32, Type

_CONSTANT_FOLDS: dict[str, Callable[[float, float], float]] = {
    "eq": operator.eq,
    "ne": operator.ne,
    "lt": operator.lt,
    "le": operator.le,
    "gt": operator.gt,
    "ge": operator.ge,
    "and": min,
    "or": max,
    "min": min,
    "max": max,
}
LIKELY = ("likely", "likely_if_innermost")
_NO_VARS = frozenset[str]()


class Term:
    """A node like an Expr, with two more kinds of `op`.

    A `sum` of 32-bit integers is `value`, plus each of `args` times its entry in `factors`. A `reduce` is an inlined
    reduction over the variables in `factors`, and its `args` are the values of its stages.
    """

    __slots__ = (
        "args",
        "clamped_vars",
        "factors",
        "is_likely",
        "name",
        "op",
        "reads",
        "serial",
        "steady",
        "type",
        "value",
        "vars",
    )

    def __init__(
        self,
        op: str,
        type_: Type,
        args: tuple["Term", ...],
        name: str,
        value: float,
        factors: tuple[Any, ...],
        serial: int,
    ) -> None:
        self.op, self.type, self.args, self.name, self.value, self.factors = op, type_, args, name, value, factors
        self.serial = serial
        variables, clamped, reads, has_likely = frozenset([name]) if op == "var" else _NO_VARS, _NO_VARS, False, False
        for arg in args:  # The search makes so many Terms that one loop, which shares the sets, is worth its length.
            variables = variables if arg.vars <= variables else variables | arg.vars if variables else arg.vars
            clamped = clamped if arg.clamped_vars <= clamped else clamped | arg.clamped_vars
            reads, has_likely = reads or arg.reads, has_likely or arg.is_likely
        self.vars: frozenset[str] = variables.difference(factors) if op == "reduce" else variables
        self.reads: bool = reads or op in ("func", "image")
        # Loop partitioning assumes that a likely value is the one chosen in the steady state.
        self.is_likely: bool = name in LIKELY or (has_likely and op in ("min", "max", "sum"))
        self.steady: Term = self._in_steady_state() if has_likely or name in LIKELY else self
        # These are the variables that pass through a boundary condition, here or in an operand.
        self.clamped_vars: frozenset[str] = clamped if self.steady is self else clamped | self.vars

    def _in_steady_state(self) -> "Term":
        """Returns what it comes to where a boundary condition takes its likely branch."""
        if self.op == "call" and self.name in LIKELY:
            return self.args[0].steady
        branches = self.args[-2:] if self.op in ("min", "max", "select") else ()
        return next((branch.steady for branch in branches if branch.is_likely), self)


class Terms:
    """A factory that makes each distinct Term once, so that Terms can be compared by identity."""

    def __init__(self) -> None:
        self._made: dict[tuple[object, ...], Term] = {}
        # The Funcs of which a read has been folded away, as in f(x) * 0. Halide's bounds may still cover that read.
        self.cancelled: set[str] = set()

    def raw(
        self,
        op: str,
        type_: Type,
        args: tuple[Term, ...] = (),
        name: str = "",
        value: float = 0,
        factors: tuple[Any, ...] = (),
    ) -> Term:
        """Returns the Term with exactly these fields, without simplifying it."""
        key = (op, type_, args, name, value, factors)
        term = self._made.get(key)
        if term is None:
            term = self._made[key] = Term(*key, len(self._made))
        return term

    def constant(self, value: float, type_: Type = INT32) -> Term:
        return self.raw("const", type_, value=value)

    def var(self, name: str) -> Term:
        return self.raw("var", INT32, name=name)

    def lane(self, name: str, count: int) -> Term:
        """Returns a variable that is known to lie from 0 to below `count`."""
        return self.raw("var", INT32, name=name, value=count)

    def make(self, op: str, type_: Type, args: tuple[Term, ...], name: str = "", value: float = 0) -> Term:
        """Returns the Term for an operation, in normal form."""
        if not args:
            return self.raw(op, type_, args, name, value)
        first, last = args[0], args[-1]
        if type_ == INT32 and op in ("add", "sub"):
            return self.sum([(first, 1), (last, 1 if op == "add" else -1)])
        if type_ == INT32 and op == "mul" and "const" in (first.op, last.op):
            return self.sum([(first, int(last.value)) if last.op == "const" else (last, int(first.value))])
        if type_ == INT32 and op in ("div", "mod") and last.op == "const" and last.value > 0:
            return self._divided(op, first, int(last.value))
        if first.op == "const":
            if op == "select":
                return args[1] if first.value else last
            if name == "mux":
                return args[int(first.value) + 1] if 0 <= first.value < len(args) - 1 else last
            if op in _CONSTANT_FOLDS and last.op == "const":
                return self.constant(
                    +_CONSTANT_FOLDS[op](first.value, last.value), type_ if op in ("min", "max") else BOOL
                )
        return self.raw(op, type_, args, name, value)

    def split_offset(self, term: Term) -> tuple[Term, int]:
        """Splits a Term into a Term with no constant part, and that constant."""
        if term.op not in ("sum", "const") or not term.value:
            return term, 0
        return self.sum(zip(term.args, term.factors, strict=True)), int(term.value)

    def sum(self, parts: Iterable[tuple[Term, int]], offset: int = 0) -> Term:
        """Returns `offset` plus each Term times its factor, with nested sums flattened and like terms gathered."""
        factors: dict[Term, int] = {}
        for term, scale in parts:
            if term.op in ("sum", "const"):
                offset += int(term.value) * scale
                for atom, factor in zip(term.args, term.factors, strict=True):
                    factors[atom] = factors.get(atom, 0) + factor * scale
            else:
                factors[term] = factors.get(term, 0) + scale
        atoms = tuple(sorted((atom for atom, factor in factors.items() if factor), key=operator.attrgetter("serial")))
        if len(atoms) < len(factors):
            gone = distinct(atom for atom, factor in factors.items() if atom.reads and not factor)
            self.cancelled.update(term.name for term in gone if term.op in ("func", "image", "reduce"))
        if not atoms:
            return self.constant(offset)
        if not offset and len(atoms) == 1 and factors[atoms[0]] == 1:
            return atoms[0]
        return self.raw("sum", INT32, atoms, value=offset, factors=tuple(factors[atom] for atom in atoms))

    def _divided(self, op: str, term: Term, divisor: int) -> Term:
        """Returns a quotient or remainder with whole multiples of the divisor taken out: (2x + 3) / 2 is x + 1."""
        is_sum = term.op in ("sum", "const")
        parts = list(zip(term.args, term.factors, strict=True)) if is_sum else [(term, 1)]
        quotient, remainder = divmod(int(term.value) if is_sum else 0, divisor)
        rest = self.sum([(atom, factor) for atom, factor in parts if factor % divisor], remainder)
        if rest.op != "const" and not (rest.op == "var" and 0 < rest.value <= divisor):
            rest = self.raw(op, INT32, (rest, self.constant(divisor)))
        elif op == "div":
            rest = self.constant(0)
        if op == "mod":
            return rest
        return self.sum(
            [(rest, 1), *((atom, factor // divisor) for atom, factor in parts if not factor % divisor)], quotient
        )


def distinct(
    roots: Iterable[Term], operands: Callable[[Term], Iterable[Term]] = operator.attrgetter("args")
) -> list[Term]:
    """Returns every Term under `roots` once."""
    found = dict.fromkeys(roots)
    pending = list(found)
    while pending:
        for arg in operands(pending.pop()):
            if arg not in found:
                found[arg] = None
                pending.append(arg)
    return list(found)
