"""Cuts schedule text into words, numbers, quoted names and punctuation."""

import ast
import re
import warnings
from collections.abc import Iterator
from typing import NamedTuple

from schedopt.errors import ScheduleError

QUOTED = r""" "(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+' """.strip()
_TOKEN = re.compile(
    rf"""(?P<skip>[\s\ufeff\x1a]+|\\(?=\n)|\#.*|//.*|/\*(?s:.*?)\*/)
    |(?P<number>[-+]?[0-9]+(?![\w$.]))
    |(?P<word>(?![0-9])[\w$]+(?:\#[0-9]+(?:of[0-9]+)?(?![\w$]))?)
    |(?P<quoted>{QUOTED})
    |(?P<mark>::|[=!<>]=|[<>%]|&&?|[.,;=()\[\]{{}}])
    |(?P<stray>[-+]?[0-9][\w$.]*|/\*|.)""",
    re.VERBOSE,
)
MAX_NAME = 1000


class Token(NamedTuple):
    kind: str  # word, number, quoted, end, or the punctuation mark itself
    value: str
    line: int

    def __str__(self) -> str:
        return "the end of the text" if self.kind == "end" else repr(self.value[:40])


def tokens(text: str) -> Iterator[Token]:
    """Yields the tokens, and then one of kind `end`. Line breaks and indentation mean nothing."""
    line = last = 1
    for match in _TOKEN.finditer(text):
        kind, value = match.lastgroup or "", match[0]
        if kind == "skip":
            line += value.count("\n")
            continue
        if len(value) > MAX_NAME:
            raise ScheduleError(f"line {line}: a name or number is longer than the limit of {MAX_NAME:,} characters")
        if kind == "stray":
            raise ScheduleError(f"line {line}: {_stray(value)}")
        if kind == "mark":
            kind = value = {"::": ".", "&&": ",", "&": ","}.get(value, value)  # conditions that must all hold
        yield Token(kind, unquoted(value, line) if kind == "quoted" else value, line)
        last = line
    yield Token("end", "", last)


def _stray(text: str) -> str:
    if text == "/*":
        return "a comment is not closed"
    if text in "\"'":
        return "a quoted name is not closed"
    if text[-1].isalnum() or len(text) > 1:
        return f"{text!r} is not a whole number; if it is a name, put it in quotes"
    return f"cannot read {text!r}; numbers are written out, and unusual names go in straight quotes"


def unquoted(literal: str, line: int) -> str:
    try:
        with warnings.catch_warnings(action="error"):
            name = str(ast.literal_eval(literal))
    except (SyntaxError, ValueError):
        raise ScheduleError(f"line {line}: the name {literal!r} has a bad escape; write a backslash twice") from None
    if not name:
        raise ScheduleError(f"line {line}: a name cannot be empty")
    return name
