"""Halide's Exprs, held as a graph in which equal subexpressions are one node."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple


class Type(NamedTuple):
    code: str  # int, uint, float, handle or bfloat
    bits: int

    @property
    def size(self) -> int:
        """The bytes that one element takes in a buffer."""
        return (self.bits + 7) // 8

    @property
    def is_float(self) -> bool:
        return self.code in ("float", "bfloat")

    def __str__(self) -> str:
        return "bool" if self.bits == 1 else f"{self.code}{self.bits}"


BOOL = Type("uint", 1)
INT32 = Type("int", 32)


@dataclass(frozen=True, eq=False, slots=True, repr=False)
class Expr:
    """One node of an expression. `op` is an operator (add, min, lt, select, cast, ...) or one of these:

    const   `value`
    var     a pure or reduction variable, `name`
    param   a scalar Param, or a field of a buffer such as input.extent.0
    func    element `value` of the Func `name` at `args`
    image   the input or embedded buffer `name` at `args`
    call    a pure function or intrinsic
    effect  a call that may have a side effect
    """

    op: str
    type: Type
    args: tuple["Expr", ...] = ()
    name: str = ""
    value: int | float = 0

    @property
    def operation(self) -> str:
        """The name of the function for a pure call, and otherwise `op`."""
        return self.name if self.op == "call" else self.op

    def __repr__(self) -> str:
        return repr(self.value) if self.op == "const" else f"<{self.op} {self.name}>"


def postorder(roots: Iterable[Expr]) -> list[Expr]:
    """Returns every distinct node under `roots`, each after its operands."""
    seen: set[Expr] = set()
    nodes = []
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, expanded = stack.pop()
        if expanded:
            nodes.append(node)
        elif node not in seen:
            seen.add(node)
            stack.append((node, True))
            stack.extend((arg, False) for arg in reversed(node.args))
    return nodes
