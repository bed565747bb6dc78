"""Reads schedule text. It takes Halide's Python and C++ spellings, and is never executed."""

import re
from typing import NamedTuple

from schedopt.errors import ScheduleError
from schedopt.schedule.directives import ENUMS, MAKERS, Argument, Directive, Specialization, stage_label
from schedopt.schedule.formula import COMPARISONS, FIELDS, IF_ZERO, MULTIPLE, Formula
from schedopt.schedule.made_for import MadeFor
from schedopt.schedule.names import NAMESPACES, MadeLabels
from schedopt.schedule.text.format import with_tails
from schedopt.schedule.text.header import parse_header
from schedopt.schedule.text.tokens import Token, tokens

MAX_CHARACTERS = 4_000_000
MAX_DIRECTIVES = 100_000
MAX_ARGUMENTS = 10_000
MAX_NESTING = 16

SPELLINGS = {"in": "in_", "async": "async_"}
# Keyword arguments follow the others, in this order.
KEYWORDS = (
    "in_", "factor", "task_size", "xfactor", "yfactor", "x_size", "y_size", "z_size", "min", "extent", "modulus",
    "remainder", "alignment", "offset", "idx", "fold_forward", "override_associativity_test", "memory_type",
    "partition_policy", "align", "tail", "device_api",
)  # fmt: skip
_CLOSING = {"(": ")", "[": "]", "{": "}"}
_ENUM_NAMES = {name for name, _ in ENUMS.values()}


def parse_schedule(text: str) -> tuple[list[Directive], MadeFor | None]:
    """Returns the directives, and what the header says that they were made for."""
    if len(text) > MAX_CHARACTERS:
        raise ScheduleError(f"the schedule is longer than the limit of {MAX_CHARACTERS:,} characters")
    text = re.sub(r"\r+\n?", "\n", text.lstrip("\ufeff"))
    made_for = parse_header(text)
    return _Parser(text).schedule(), made_for


def parse_formulas(text: str) -> list[Argument]:
    """Returns the conditions or the split factor in text such as `out.extent(0) >= 16`."""
    return _Parser(f"({text})").group(0)


def by_keyword(named: dict[str, list[Argument]]) -> list[Argument]:
    """Returns the values of keyword arguments in the order in which Halide's directives take them."""
    if unknown := [key for key in named if key not in KEYWORDS]:
        raise ScheduleError(f"{unknown[0]} cannot be given by name; write the arguments in order")
    return [value for key in KEYWORDS for value in named.get(key, ())]


class _WrittenCall(NamedTuple):
    verb: str
    args: list[Argument]
    line: int


class _Parser:
    def __init__(self, text: str) -> None:
        self._tokens = tokens(text)
        self._now = next(self._tokens)
        self._next = next(self._tokens, self._now)
        self._directives: list[Directive] = []
        self._made = MadeLabels()
        self._arguments_seen = 0
        self._before: list[Directive] = []  # of the last statement

    def schedule(self) -> list[Directive]:
        while self._now.kind != "end":
            if not self._accept(";"):
                self._statement()
        return self._directives

    def _statement(self) -> None:
        result, line = "", self._now.line
        self._arguments_seen = 0
        if self._next.kind == "=":
            result = self._name("a name")
            self._made.taken.add(result)
            self._accept("=")
        first = self._now
        func = self._name("a directive, such as f.compute_root()")
        if self._now.kind == "(":
            func, calls = "", [_WrittenCall(func, self.group(0), first.line), *self._calls(0)]
        else:
            calls = self._calls(0)
        if not calls or calls[-1].verb in ("update", "specialization"):
            raise _error(
                first.line, f"expected a directive after {first}, as in f.compute_root(); Vars need no declaring"
            )
        if result and not any(call.verb in MAKERS for call in calls):
            raise _error(
                line, f"only {', '.join(MAKERS)} make a Func that can be named; drop the = and what is before it"
            )
        start = len(self._directives)
        self._follow(func, calls, result, is_used=False)
        self._before = self._directives[start:]

    def _likewise(self, call: _WrittenCall, func: str, stage: int) -> list[_WrittenCall]:
        """Returns the calls of the last statement, with the tail strategies that `call` gives."""
        before = self._before
        if not before or any((each.func, each.stage) != (func, stage) or each.name in MAKERS for each in before):
            raise _error(call.line, f"likewise repeats the statement before it, which must be on this stage of {func}")
        count = sum(len(each.of_kind("tail")) for each in before)
        if len(call.args) not in (0, 1, count) or not set(call.args) <= set(ENUMS["tail"][1]):
            raise _error(call.line, f"likewise takes no tail strategy, one for all splits, or one for each of {count}")
        return [_WrittenCall(each.name, list(each.args), call.line) for each in with_tails(before, call.args)]

    def _follow(self, func: str, calls: list[_WrittenCall], result: str = "", *, is_used: bool) -> str:
        """Adds the directives of a chain, and returns the stage that it ends on. `result` names the last Func made."""
        stage = 0
        branch: Specialization | None = None
        last_maker = next((call for call in reversed(calls) if call.verb in MAKERS), None)
        pending = calls[::-1]
        while pending:
            call = pending.pop()
            if call.verb == "likewise":
                pending += self._likewise(call, func, stage)[::-1]
                continue
            if call.verb in ("update", "specialization"):
                if branch is not None:
                    raise _error(call.line, f"{call.verb} cannot follow a specialization; start a new statement")
                stage, branch = (_position(call) + 1, None) if call.verb == "update" else (stage, _position(call))
                continue
            try:
                directive = Directive(func, call.verb, tuple(call.args), stage, "", call.line, branch).checked()
            except ScheduleError as error:
                raise _error(call.line, str(error)) from None
            if call.verb == "specialize" and call is not calls[-1]:
                branch = tuple(directive.formulas())  # the next directive makes the specialization
                continue
            if call.verb in MAKERS:
                if result and call is last_maker:
                    directive = self._made.named(directive, result)
                elif is_used or call is not calls[-1]:
                    directive = self._made.named(directive)
                func, stage, branch = directive.result, 0, None
            self._directives.append(directive)
            if len(self._directives) > MAX_DIRECTIVES:
                raise _error(call.line, f"the schedule has more directives than the limit of {MAX_DIRECTIVES:,}")
        return stage_label(func, stage)

    def _calls(self, depth: int) -> list[_WrittenCall]:
        calls = []
        while self._accept("."):
            line, verb = self._now.line, self._name("a directive")
            if self._now.kind != "(":
                raise _error(line, f"expected ( after {verb!r}, but found {self._now}")
            calls.append(_WrittenCall(SPELLINGS.get(verb, verb), self.group(depth), line))
            if len(calls) > MAX_DIRECTIVES:
                raise _error(line, f"the schedule has more directives than the limit of {MAX_DIRECTIVES:,}")
        return calls

    def group(self, depth: int) -> list[Argument]:
        """Returns the arguments between brackets of any kind, with inner lists flattened."""
        opening = self._advance()
        if depth >= MAX_NESTING:
            raise _error(opening.line, f"brackets are nested deeper than the limit of {MAX_NESTING}")
        args: list[Argument] = []
        named: dict[str, list[Argument]] = {}
        while not self._accept(_CLOSING[opening.kind]):
            into = args
            if self._next.kind == "=":
                keyword = self._name("a keyword")
                into = named.setdefault(SPELLINGS.get(keyword, keyword), [])
                self._accept("=")
            into += self.group(depth + 1) if self._now.kind in _CLOSING else [self._argument(depth + 1)]
            if not self._accept(",") and self._now.kind != _CLOSING[opening.kind]:
                raise _error(opening.line, f"expected a comma or {_CLOSING[opening.kind]}, but found {self._now}")
        try:
            return args + by_keyword(named)
        except ScheduleError as error:
            raise _error(opening.line, str(error)) from None

    def _argument(self, depth: int) -> Argument:
        first = self._now
        self._arguments_seen += 1
        if self._arguments_seen > MAX_ARGUMENTS:
            raise _error(first.line, f"the statement has more arguments than the limit of {MAX_ARGUMENTS:,}")
        if self._accept("number"):
            return int(first.value)
        name = self._name("a name or a number")
        is_namespace = first.kind == "word" and name in NAMESPACES
        if is_namespace and self._now.kind == "." and self._next.value in ("min", "select"):
            name = self._member()
        if name == "min" and self._now.kind == "(":
            return self._capped(depth)
        if name == "select" and self._now.kind == "(":
            return self._selected(depth)
        if self._now.kind in (*COMPARISONS, MULTIPLE) or (
            self._now.kind == "." and self._next.value in (*FIELDS, "dim")
        ):
            return self._condition(name, depth)
        if is_namespace and self._now.kind == "." and self._next.value in (*_ENUM_NAMES, "Var"):
            name = self._member()
        if self._accept("["):
            index = self._advance()
            if not (re.fullmatch("[0-9]{1,4}", index.value) and self._accept("]")):
                raise _error(first.line, f"expected a position, as in {name}[0]")
            return f"{name if name in ('args', 'unnamed') else 'r'}[{int(index.value)}]"
        if self._now.kind != ".":
            return {"true": "True", "false": "False"}.get(name, name) if first.kind == "word" else name
        if self._next.value == "update" or SPELLINGS.get(self._next.value, self._next.value) in MAKERS:
            return self._follow(name, self._calls(depth), is_used=True)
        member = self._member()
        if (name, member) == ("Var", "outermost"):
            if self._accept("("):
                self._accept(")")
            return member
        if name not in _ENUM_NAMES and name != "r" and member not in ("x", "y", "z", "w"):
            raise _error(first.line, f"cannot read {name}.{member}; an argument is a Func, a Var or a whole number")
        return member if name in _ENUM_NAMES else f"r.{member}"

    def _condition(self, subject: str, depth: int) -> Formula:
        field, dim = self._field(depth)
        if self._accept(MULTIPLE):
            line, number = self._now.line, self._number()
            if number < 1 or not self._accept("==") or self._number():
                raise _error(line, "a remainder must be of a positive number and equal 0, as in out.extent(0) % 4 == 0")
            return Formula(subject, field, dim, MULTIPLE, number)
        if self._now.kind not in COMPARISONS:
            raise _error(self._now.line, f"expected a comparison such as >= 16, but found {self._now}")
        op = self._advance().kind
        return Formula(subject, field, dim, op, self._number())

    def _capped(self, depth: int) -> Formula:
        """Reads the rest of `min(128, out.extent(1))`, whose two arguments may come in either order."""
        self._expect("(")
        number = self._number(",") if self._now.kind == "number" else None
        subject, (field, dim) = self._name("a buffer or a Param"), self._field(depth)
        if number is None:
            self._expect(",")
            number = self._number()
        self._expect(")")
        return Formula(subject, field, dim, "min", number)

    def _selected(self, depth: int) -> Formula:
        """Reads the rest of `select(input.min(0) == 0, 16, 1)`."""
        line = self._expect("(").line
        condition = self._condition(self._name("a buffer or a Param"), depth)
        self._expect(",")
        number, otherwise = self._number(","), self._number(")")
        if (condition.op, condition.number, otherwise) != ("==", 0, 1):
            raise _error(line, "a select must compare with 0 and end with 1, as in select(input.min(0) == 0, 16, 1)")
        return condition._replace(op=IF_ZERO, number=number)

    def _field(self, depth: int) -> tuple[str, int]:
        """Reads `.extent(0)` or Halide's own `.dim(0).extent()`, if one comes next."""
        line, calls = self._now.line, self._calls(depth)
        verbs, args = [call.verb for call in calls], [arg for call in calls for arg in call.args]
        if not calls:
            return "", 0
        if verbs[:-1] in ([], ["dim"]) and verbs[-1] in FIELDS and len(args) == 1 and isinstance(args[0], int):
            return verbs[-1], args[0]
        raise _error(line, "expected min, extent or stride with the number of a dimension, as in out.extent(0)")

    def _number(self, *following: str) -> int:
        value = int(self._expect("number").value)
        for kind in following:
            self._expect(kind)
        return value

    def _expect(self, kind: str) -> Token:
        if self._now.kind != kind:
            raise _error(self._now.line, f"expected {'a number' if kind == 'number' else kind}, but found {self._now}")
        return self._advance()

    def _member(self) -> str:
        self._accept(".")
        return self._name("a name")

    def _name(self, wanted: str) -> str:
        if self._now.kind not in ("word", "quoted"):
            raise _error(self._now.line, f"expected {wanted}, but found {self._now}")
        return self._advance().value

    def _accept(self, kind: str) -> bool:
        return self._now.kind == kind and self._advance() is not None

    def _advance(self) -> Token:
        token, self._now, self._next = self._now, self._next, next(self._tokens, self._next)
        return token


def _position(call: _WrittenCall) -> int:
    """Returns the argument of update() or specialization()."""
    index = call.args[0] if call.args else 0
    if len(call.args) > 1 or not isinstance(index, int) or not 0 <= index < 10**9:
        raise _error(call.line, f"{call.verb} takes the number of one {call.verb}, counted from 0")
    return index


def _error(line: int, message: str) -> ScheduleError:
    return ScheduleError(f"line {line}: {message}")
