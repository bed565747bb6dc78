"""Writes directives as the statements of a `.sched` file."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle, groupby

from schedopt.schedule.directives import MAKERS, Argument, Directive, split_stage
from schedopt.schedule.formula import IF_ZERO, MULTIPLE, Formula
from schedopt.schedule.names import NAMESPACES, POSITION


def format_directives(directives: Sequence[Directive], *, abbreviates: bool = False) -> list[str]:
    """With `abbreviates`, a stage's branch that has the calls of the one before it is written as `likewise`."""
    runs = statements(directives)
    pairs = zip([[], *runs], runs, strict=False)
    return [format_statement(run, _likewise(before, run) if abbreviates else "") for before, run in pairs]


def _likewise(before: Sequence[Directive], run: Sequence[Directive]) -> str:
    tails = [tail for directive in run for tail in directive.of_kind("tail")]
    branch = run[0].specialization
    for choice in ([], tails[:1], tails) if len(before) == len(run) > 1 else ():
        if [replace(each, specialization=branch) for each in with_tails(before, choice)] == list(run):
            return f"likewise({', '.join(choice)})"
    return ""


def with_tails(run: Sequence[Directive], tails: Sequence[Argument]) -> list[Directive]:
    """Returns the directives with these tail strategies in turn. One stands for all, and none changes nothing."""
    turns = cycle(tails)

    def changed(directive: Directive) -> Directive:
        pairs = zip(directive.args, directive.kinds(), strict=True)
        return replace(directive, args=tuple(next(turns, arg) if kind == "tail" else arg for arg, kind in pairs))

    return list(map(changed, run))


def statements(directives: Sequence[Directive]) -> list[list[Directive]]:
    """Returns the runs of directives on one stage, each of which is written as one chain of calls."""

    def subject(numbered: tuple[int, Directive]) -> object:
        index, directive = numbered
        stands_alone = directive.name in (*MAKERS, "specialize") or not directive.func
        return index if stands_alone else (directive.func, directive.stage, directive.specialization)

    return [[directive for _, directive in run] for _, run in groupby(enumerate(directives), subject)]


def format_statement(run: Sequence[Directive], abbreviation: str = "") -> str:
    first = run[0]
    subject = [_staged(first.func, first.stage)] if first.func else []
    if isinstance(first.specialization, tuple):
        subject.append(_call(Directive(first.func, "specialize", first.specialization)))
    elif first.specialization is not None:
        subject.append(f"specialization({first.specialization})")
    calls = [abbreviation] if abbreviation else map(_call, run)
    return (f"{format_name(first.result)} = " if first.result else "") + ".".join([*subject, *calls])


def _call(directive: Directive) -> str:
    words = [_argument(arg, kind) for arg, kind in zip(directive.args, directive.kinds(), strict=True)]
    if directive.name == "recompute":
        words[1:] = [f"in_={words[1]}" if len(words) == 2 else f"in_=[{', '.join(words[1:])}]"]
    return f"{directive.name}({', '.join(words)})"


def _argument(arg: Argument, kind: str) -> str:
    if isinstance(arg, int):
        return str(arg)
    if isinstance(arg, Formula):
        # Without quotes, the minimum of a buffer named `hl` would read as Halide's own `min`.
        subject = repr(arg.subject) if arg.subject in NAMESPACES else format_name(arg.subject)
        value = subject + (f".{arg.field}({arg.dim})" if arg.field else "")
        if arg.op == MULTIPLE:
            return f"{value} % {arg.number} == 0"
        if arg.op == IF_ZERO:
            return f"select({value} == 0, {arg.number}, 1)"
        return f"min({arg.number}, {value})" if arg.op == "min" else f"{value} {arg.op} {arg.number}"
    if kind in ("func", "stage"):
        return _staged(*split_stage(arg))
    return arg if POSITION.fullmatch(arg) or re.fullmatch(r"r\.[A-Za-z_]\w*", arg, re.ASCII) else format_name(arg)


def _staged(func: str, stage: int) -> str:
    return format_name(func) + (f".update({stage - 1})" if stage else "")


def format_name(label: str) -> str:
    """Returns the label, in quotes unless it is an identifier."""
    return label if label.isascii() and label.isidentifier() and label not in ("true", "false") else repr(label)
