"""Parses an expression as Halide prints it: fully parenthesized, so with no precedence."""

import re
from functools import lru_cache
from typing import Any

# ("number", value), ("name", name), ("let", name, value, body), ("load", name, index),
# or ("call", function or operator, *operands)
Tree = tuple[Any, ...]

_TYPE_PREFIX = r"\((?:u?int\d+|b?float\d+)(?:x\d+)?\)(?=[-\w$.])|\([\w :<>]+\*[\w *]*\)(?=[\w$.])"
_TOKEN = re.compile(
    rf"""\s*(?:{_TYPE_PREFIX})?(?:
        (?P<number>-?\d+(?:\.\d+(?:e[-+]\d+)?[fh]?)?(?![\w$.]))
      | (?P<text>"(?:[^"\\]|\\.)*")
      | (?P<name>reinterpret<.*?>(?=\()|[\w$.]+(?:::[\w$.]+)*)
      | (?P<symbol>[<>=!]=|&&|\|\||\S))""",
    re.VERBOSE,
)
_OPERATORS = {"+", "-", "*", "/", "%", "<", "<=", ">", ">=", "==", "!=", "&&", "||"}


@lru_cache(maxsize=1 << 16)
def parse(text: str) -> tuple[Tree, ...]:
    """The comma-separated expressions in `text`."""
    return _ExprParser(text).sequence("")


class _ExprParser:
    def __init__(self, text: str) -> None:
        found = [(match.lastgroup, match[match.lastindex or 0]) for match in _TOKEN.finditer(text)]
        self._tokens = [(None, ""), *reversed(found)]

    def _accept(self, text: str) -> bool:
        if self._tokens[-1][1] != text:
            return False
        self._tokens.pop()
        return True

    def sequence(self, closing: str) -> tuple[Tree, ...]:
        items = []
        while not self._accept(closing):
            items.append(self._expression())
            self._accept(",")
        return tuple(items)

    def _expression(self) -> Tree:
        tree = self._operand()
        while self._tokens[-1][1] in _OPERATORS:
            tree = ("call", self._tokens.pop()[1], tree, self._operand())
        return tree

    def _operand(self) -> Tree:
        kind, text = self._tokens.pop()
        if kind == "number":
            return ("number", float(text.rstrip("fh")) if "." in text else int(text))
        if text == "!":
            return ("call", "!", self._operand())
        if text == "(":
            return self.sequence(")")[0]
        if text == "let" and self._tokens[-1][0] == "name":
            name = self._tokens.pop()[1]
            self._accept("=")
            value = self._expression()
            self._accept("in")
            return ("let", name, value, self._expression())
        if self._accept("("):
            return ("call", text, *self.sequence(")"))
        if self._accept("["):
            return ("load", text, self.sequence("]")[0])
        return ("name", text)
