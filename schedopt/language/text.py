"""A schedule as text. It looks like Python, and is parsed but never executed."""

import ast
import keyword
import re
from collections.abc import Iterator, Sequence
from itertools import groupby

from schedopt.errors import ScheduleError
from schedopt.language.directives import SIGNATURES, Directive

HEADER = "# schedopt schedule 1"
_POSITIONAL = re.compile(r"(args|r)\[\d+\]|r\.[A-Za-z_]\w*")


def format_schedule(directives: Sequence[Directive]) -> str:
    lines = [HEADER]
    for (func, stage, result), run in groupby(directives, lambda item: (item.func, item.stage, item.result)):
        calls = [f"{item.name}({', '.join(map(_word, item.args))})" for item in run]
        if not func:
            lines += calls
            continue
        subject = _word(func) + (f".update({stage - 1})" if stage else "")
        lines.append((f"{_word(result)} = " if result else "") + ".".join([subject, *calls]))
    return "\n".join(lines) + "\n"


def _word(arg: str | int) -> str:
    if isinstance(arg, int):
        return str(arg)
    plain = arg.isascii() and arg.isidentifier() and not keyword.iskeyword(arg)
    return arg if plain or _POSITIONAL.fullmatch(arg) else repr(arg)


def parse_schedule(text: str) -> list[Directive]:
    try:
        statements = ast.parse(text).body
    except SyntaxError as error:
        raise ScheduleError(f"line {error.lineno}: {error.msg}") from None
    return [directive for statement in statements for directive in _directives(statement)]


def _directives(statement: ast.stmt) -> Iterator[Directive]:
    if not isinstance(statement, ast.Expr | ast.Assign):
        raise ScheduleError(f"line {statement.lineno}: expected a directive, such as f.compute_root()")
    result = str(_value(statement.targets[0])) if isinstance(statement, ast.Assign) else ""
    node, calls = statement.value, []
    while isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        calls.append((node.func.attr, node.args))
        node = node.func.value
    func, stage = "", 0
    if isinstance(node, ast.Call):
        calls.append((ast.unparse(node.func), node.args))
    else:
        func = str(_value(node))
    for name, args in reversed(calls):
        values = tuple(map(_value, args))
        if name == "update":
            stage = int(values[0] if values else 0) + 1
        elif name in SIGNATURES:
            yield Directive(func, name, values, stage, result, statement.lineno)
        else:
            raise ScheduleError(f"line {statement.lineno}: there is no directive {name}")


def _value(node: ast.expr) -> str | int:
    if isinstance(node, ast.Constant) and isinstance(node.value, str | int):
        return node.value
    text = ast.unparse(node)
    return int(text) if re.fullmatch(r"-\d+", text) else text
