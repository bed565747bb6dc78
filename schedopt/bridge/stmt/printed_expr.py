"""Parses an expression as Halide 21 prints it, and refuses any other form."""

import re
from functools import lru_cache
from typing import Any, NamedTuple

from schedopt.errors import PipelineError

# ("int", value), ("literal", text, type), ("text",), ("name", name), ("let", name, value, body),
# ("load", name, index), or ("call", function or operator, result type, *operands)
Tree = tuple[Any, ...]


class PrintedType(NamedTuple):
    code: str  # int, uint, float, bfloat or handle
    bits: int
    lanes: int = 1


INT32, HANDLE = PrintedType("int", 32), PrintedType("handle", 64)

_TYPE = re.compile(r"(u?int|b?float)(\d+)(?:x(\d+))?")
_TOKEN = re.compile(
    r"""\s*(?:\((?P<prefix>(?:u?int|b?float)\d+(?:x\d+)?|[\w :<>]+\*[\w *]*)\)(?=[-\w$.(:]))?(?:
        (?P<number>(?:-?\d+(?:\.\d+(?:e[-+]\d+)?[fh]?)?|-?(?:inf|nan)[fh]|-inf)(?![\w$.]))
      | (?P<text>"(?:[^"\\]|\\.)*")
      | (?P<name>reinterpret<.*?>(?=\()|(?:::)?[\w$.]+(?:::[\w$.]+)*)
      | (?P<symbol>[<>=!]=|&&|\|\||\S))""",
    re.VERBOSE,
)
_OPERATORS = {"+", "-", "*", "/", "%", "<", "<=", ">", ">=", "==", "!=", "&&", "||"}
_OTHER_LITERALS = re.compile(r"true|false|\d+_[iuf]\d+")  # as later versions of Halide print them
NAME = re.compile(r"[\w$.]+")


def unreadable(text: str) -> PipelineError:
    return PipelineError(
        f"schedopt does not know this form in Halide's lowered code, so it cannot predict the memory: {text[:200]}; "
        "please report it, with the version of Halide"
    )


@lru_cache(maxsize=256)
def read_type(text: str) -> PrintedType | None:
    match = _TYPE.fullmatch(text)
    return match and PrintedType(match[1], int(match[2]), int(match[3] or 1))


@lru_cache(maxsize=1 << 16)
def parse(text: str) -> tuple[Tree, ...]:
    """Returns the comma-separated expressions in `text`."""
    try:
        return _ExprParser(text).sequence("")
    except (IndexError, ValueError):
        raise unreadable(text) from None


class _ExprParser:
    def __init__(self, text: str) -> None:
        found = [(match.lastgroup, match[match.lastindex or 0], match[1]) for match in _TOKEN.finditer(text)]
        self._tokens = [(None, "", None), *reversed(found)]

    def _accept(self, text: str) -> bool:
        if self._tokens[-1][1] != text:
            return False
        self._tokens.pop()
        return True

    def _expect(self, text: str) -> None:
        if self._tokens.pop()[1] != text:
            raise ValueError(text)

    def sequence(self, closing: str) -> tuple[Tree, ...]:
        items: list[Tree] = []
        while not self._accept(closing):
            if items:
                self._expect(",")
            items.append(self._expression())
        return tuple(items)

    def _expression(self) -> Tree:
        """Halide brackets every operation but the product of an allocation's extents, so there is no precedence."""
        tree, previous = self._operand(), ""
        while self._tokens[-1][1] in _OPERATORS:
            operator = self._tokens.pop()[1]
            if previous and (previous != "*" or operator not in "*+"):
                raise ValueError(operator)
            tree, previous = ("call", operator, None, tree, self._operand()), operator
        return tree

    def _operand(self) -> Tree:
        kind, text, prefix = self._tokens.pop()
        printed = (read_type(prefix) or HANDLE) if prefix else INT32
        if kind == "number":
            return _number(text, printed)
        if kind == "text":
            return ("text",)
        if text == "!":
            return ("call", "!", None, self._operand())
        if text == "(":
            (inner,) = self.sequence(")")
            return inner
        if kind != "name" or _OTHER_LITERALS.fullmatch(text):
            raise ValueError(text)
        if text == "let" and self._tokens[-1][0] == "name":
            name = self._tokens.pop()[1]
            self._expect("=")
            value = self._expression()
            self._expect("in")
            return ("let", name, value, self._expression())
        if self._accept("("):
            return ("call", text, printed, *self.sequence(")"))
        return self._load(text) if self._accept("[") else ("name", text)

    def _load(self, buffer: str) -> Tree:
        load = ("load", buffer, self._expression())
        if self._accept("aligned"):
            self._expect("(")
            self.sequence(")")
        self._expect("]")
        return ("call", "if_then_else", None, self._operand(), load) if self._accept("if") else load


def _number(text: str, printed: PrintedType) -> Tree:
    if not text.lstrip("-").isdigit():
        bits = 64 if text == "-inf" else {"f": 32, "h": 16}.get(text[-1], 64)
        return ("literal", text if bits == 64 else text[:-1], PrintedType("float", bits))
    return ("int", int(text)) if printed.code == "int" and printed.bits >= 32 else ("literal", text, printed)
