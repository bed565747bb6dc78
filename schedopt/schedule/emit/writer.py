"""What the Python and the C++ for a schedule have in common: which names it declares, and which calls it makes."""

import keyword
import re
import textwrap
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import count

from schedopt.schedule.directives import ENUMS, ORDERING, TAKES_A_LIST, VAR_KINDS, Directive, split_stage
from schedopt.schedule.formula import IF_ZERO, MULTIPLE, Formula
from schedopt.schedule.halide_names import may_be_generated
from schedopt.schedule.names import DIMENSIONS, POSITION
from schedopt.schedule.recompute import delays, parted
from schedopt.schedule.spelling import spelled_out
from schedopt.schedule.text.format import statements

# Returns the source of the named helpers. They depend on Halide's version, so the bridge supplies this.
HelperSource = Callable[[Collection[str]], str]
WIDTH = 112
_C_KEYWORDS = """
    alignas alignof and_eq asm auto bitand bitor bool case catch char char8_t char16_t char32_t co_await co_return
    co_yield compl concept const const_cast consteval constexpr constinit decltype default delete do double dynamic_cast
    enum explicit export extern false float friend goto inline int long mutable namespace new noexcept not_eq nullptr
    operator or_eq private protected public register reinterpret_cast requires short signed sizeof static static_assert
    static_cast struct switch template this thread_local throw true typedef typeid typename typeof union unsigned using
    virtual void volatile wchar_t xor xor_eq contract_assert restrict typeof_unqual
"""
KEYWORDS = frozenset([*keyword.kwlist, *_C_KEYWORDS.split()])  # of Python, C and C++
# Macros of common systems, and the names that the emitted code uses itself.
_RESERVED = """
    errno far i386 interface linux max min near small stderr stdin stdout unix
    copies find_funcs forget_compiled_code funcs hl isinstance just_before order pipeline recompute runtime_value rvar
    callees is_inlined is_inside is_output numbered require_no_schedule specialization split_generated_name split_name
    std unnamed
"""


class SourceWriter(ABC):
    """Writes the body of the function. A subclass spells each piece, and `helpers` collects the helpers it calls."""

    def __init__(self, directives: Sequence[Directive], is_bare: bool = False) -> None:
        """With `is_bare`, the code first checks that the pipeline has no schedule."""
        self._parts = parted(spelled_out(directives))
        self._checks = ["require_no_schedule"] if is_bare and directives else []
        self.helpers = set(self._checks)
        self._taken = {*KEYWORDS, *_RESERVED.split()}
        self._identifiers: dict[tuple[str, str], str] = {}
        self._found: list[str] = []
        self._declared: list[str] = []
        self._split = "split_name"

    def body(self) -> list[str]:
        """Returns the lines. They look up every Func before changing any, and add edges last: clones inherit them."""
        before, recomputes, after = self._parts
        calls = [*self._statements(before), *self._recomputes(recomputes), *self._statements(after)]
        ordering = [*(item for item in after if item.name in ORDERING), *delays(self._parts)]
        edges = self.ordering([chain for item in ordering for chain in self._chains(item)]) if ordering else []
        lookups = self.finding() if self._found else []
        checks = [self.statement(f"{check}(pipeline)") for check in self._checks]
        blocks = [block for block in (checks + lookups + self._found + self._declared, calls, edges) if block]
        return [line for block in blocks for line in (*block, "")]

    def finding(self) -> list[str]:
        """Returns the lines that declare `funcs`, in which the Funcs are looked up."""
        self.helpers |= {"find_funcs", self._split}
        return [self.declare("auto", "funcs", f"find_funcs(pipeline, {self._split})")]

    def func(self, label: str) -> str:
        if ("func", label) not in self._identifiers:
            self._found.append(self.declare("Func", self._identifier("func", label), self.lookup(label)))
            self._split = "split_generated_name" if may_be_generated(label) else self._split
        return self._identifiers["func", label]

    def _identifier(self, kind: str, label: str) -> str:
        words = re.findall(r"[a-z0-9]+", label.lower()[:60])
        stem = "_".join(words if words and not words[0][0].isdigit() else [kind.lower(), *words])
        name = next(text for n in count(1) if (text := f"{stem}_{n}" if n > 1 else stem) not in self._taken)
        self._taken.add(name)
        self._identifiers[kind, label] = name
        return name

    def _statements(self, directives: Sequence[Directive]) -> list[str]:
        runs = statements([item for item in directives if item.name not in ORDERING])
        return [line for run in runs for line in self._statement(run)]

    def _statement(self, run: Sequence[Directive]) -> Iterator[str]:
        subject = self._subject(run[0])
        line = ""
        for call in map(self._call, run):
            if line and len(line + call) > WIDTH - 8:
                yield self.statement(line)
                line = ""
            line = (line or subject) + call
        made = run[0].result
        is_new = made and ("func", made) not in self._identifiers
        yield self.declare("Func", self._identifier("func", made), line) if is_new else self.statement(line)

    def _recomputes(self, directives: Sequence[Directive]) -> list[str]:
        """Returns the lines for `recompute`, which is left only in a schedule that is emitted with no pipeline."""
        if not directives:
            return []
        self.helpers.add("recompute")
        numbers = {item.result: str(index) for index, item in enumerate(directives)}
        requests = [[numbers.get(label) or self.func(label) for label in item.funcs()] for item in directives]
        lines = self.recomputing([self.listing(request, "request") for request in requests])
        named = [(self._identifier("func", label), self.item("copies", index)) for label, index in numbers.items()]
        return [*lines, *(self.declare("Func", name, value) for name, value in named)]

    def _stage(self, label: str, stage: int) -> str:
        return self.func(label) + (f".update({stage - 1})" if stage else "")

    def _subject(self, directive: Directive) -> str:
        """Returns the Func, stage or specialization on which the directive is called."""
        stage, branch = self._stage(directive.func, directive.stage), directive.specialization
        if isinstance(branch, int):
            self.helpers.add("specialization")
            return f"specialization({self.func(directive.func)}, {directive.stage}, {branch})"
        return stage + (self._call(Directive(directive.func, "specialize", branch)) if branch else "")

    def _formula(self, formula: Formula) -> str:
        label = f"{formula.subject}.{formula.field}.{formula.dim}" if formula.field else formula.subject
        if ("Expr", label) not in self._identifiers:
            self.helpers.add("runtime_value")
            self._split = "split_generated_name" if may_be_generated(formula.subject) else self._split
            which = f"{self.text(formula.subject)}, {self.text(formula.field)}, {formula.dim}"
            value = f"runtime_value(pipeline, funcs, {which})"
            self._found.append(self.declare("Expr", self._identifier("Expr", label), value))
        name = self._identifiers["Expr", label]
        if formula.op == MULTIPLE:
            return f"{name} % {formula.number} == 0"
        if formula.op == IF_ZERO:
            return f"{self.halide('select')}({name} == 0, {formula.number}, 1)"
        if formula.op == "min":
            return f"{self.halide('min')}({formula.number}, {name})"
        return f"{name} {formula.op} {formula.number}"

    def _call(self, directive: Directive) -> str:
        args = [self._argument(directive, index) for index in range(len(directive.args))]
        if directive.kinds()[:1] == ("stage",) and directive.name != "compute_with":
            args[0] = self.func(directive.funcs()[1])  # the stage only says which RVar is meant
            if args[1].startswith("unnamed("):
                args = [f"{self.halide('LoopLevel')}({', '.join(args)})"]
        if directive.name == "specialize" and len(args) > 1:
            args = [" & ".join(f"({condition})" for condition in args)]  # on conditions, Halide's & is &&
        if args and directive.name in TAKES_A_LIST:
            args = [self.listing(args, directive.kinds()[0])]
        return self.method(directive, args)

    def _argument(self, directive: Directive, index: int) -> str:
        value, kind = directive.args[index], directive.kinds()[index]
        if isinstance(value, Formula):
            return self._formula(value)
        arg = str(value)
        if kind in ("func", "stage"):
            return self._stage(*split_stage(arg))
        if kind in VAR_KINDS:
            owner = split_stage(str(directive.args[0])) if kind == "loop" else (directive.func, directive.stage)
            return self._var(*owner, arg, self._stage(*owner) if kind == "loop" else self._subject(directive))
        return self.member(ENUMS[kind][0], arg) if kind in ENUMS else arg

    def _var(self, label: str, stage: int, var: str, subject: str) -> str:
        func, position = self.func(label), POSITION.fullmatch(var)
        rvars = f"{func}.rvars({stage - 1 if stage else f'{func}.num_update_definitions() - 1'})"
        if position and position[1] == "unnamed":
            self.helpers.add("unnamed")
            return f"unnamed({subject}, {position[2]})"
        if position:
            return self.item(f"{func}.args()" if position[1] == "args" else rvars, position[2])
        if var in DIMENSIONS:
            self.helpers.add("rvar")
            return f"rvar({rvars}, {self.text(var[2])})"
        if var == "outermost":
            return self.member("Var", "outermost()")
        kind, name = ("RVar", var[2:]) if var.startswith("r.") else ("Var", var)
        if (kind, name) not in self._identifiers:
            made = f"{self.halide(kind)}({self.text(name)})"
            self._declared.append(self.declare(kind, self._identifier(kind, name), made))
        return self._identifiers[kind, name]

    def _chains(self, directive: Directive) -> Iterable[list[str] | str]:
        if directive.name != "just_before":
            return [[self.func(label) for label in chain] for chain in directive.chains()]
        self.helpers.add("just_before")
        return [self.waiting(*map(self.func, directive.funcs()))]

    @abstractmethod
    def halide(self, name: str) -> str: ...
    @abstractmethod
    def text(self, value: str) -> str: ...
    @abstractmethod
    def member(self, scope: str, name: str) -> str: ...
    @abstractmethod
    def item(self, sequence: str, index: str) -> str: ...
    @abstractmethod
    def listing(self, items: Sequence[str], kind: str) -> str: ...
    @abstractmethod
    def lookup(self, label: str) -> str: ...
    @abstractmethod
    def declare(self, kind: str, name: str, value: str) -> str: ...
    @abstractmethod
    def statement(self, expression: str) -> str: ...
    @abstractmethod
    def method(self, directive: Directive, args: list[str]) -> str: ...
    @abstractmethod
    def recomputing(self, requests: Sequence[str]) -> list[str]: ...
    @abstractmethod
    def waiting(self, func: str, reader: str) -> str: ...
    @abstractmethod
    def ordering(self, chains: Sequence[list[str] | str]) -> list[str]: ...


def wrapped(line: str, indent: int) -> list[str]:
    """Breaks a long line at spaces, so the line must hold no quoted text."""
    return textwrap.wrap(line, WIDTH - 4, subsequent_indent=" " * indent, break_long_words=False)


def indented(lines: Iterable[str]) -> str:
    return "".join(f"    {line}\n" if line else "\n" for line in lines)
