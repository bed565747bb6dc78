"""Applies directives to a pipeline, trusting that they fit it."""

import operator
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, reduce
from itertools import pairwise

import halide as hl

from schedopt.bridge.environment import halide_errors
from schedopt.bridge.scheduling.handles import stage_handle, var_handle, with_funcs_edited
from schedopt.bridge.scheduling.standalone import all_funcs, just_before, realize_after, runtime_value, specialization
from schedopt.bridge.scheduling.standalone import forget_compiled_code as forget_compiled_code
from schedopt.bridge.serialized.snapshot import Snapshot
from schedopt.errors import ScheduleError
from schedopt.ir.graph import Graph
from schedopt.schedule.directives import ENUMS, ORDERING, TAKES_A_LIST, VAR_KINDS, Directive, split_stage
from schedopt.schedule.formula import IF_ZERO, MULTIPLE, Formula
from schedopt.schedule.names import Labels, aliases, label_funcs

_OPERATORS: dict[str, Callable[["hl.Expr", int], "hl.Expr"]] = {
    "==": operator.eq,
    "!=": operator.ne,
    ">=": operator.ge,
    "<=": operator.le,
    ">": operator.gt,
    "<": operator.lt,
    "min": lambda value, number: hl.min(number, value),
    MULTIPLE: lambda value, number: value % number == 0,
    IF_ZERO: lambda value, number: hl.select(value == 0, number, 1),
}


def scheduled(snapshot: Snapshot, directives: Sequence[Directive]) -> tuple[Snapshot, Labels]:
    """Returns a scheduled copy, and the labels of its Funcs. Nothing is lowered."""
    if not directives:
        return snapshot, label_funcs(snapshot.graph)
    return edited(snapshot, lambda editor: editor.apply_all(directives))


def edited(snapshot: Snapshot, edit: Callable[["Editor"], object]) -> tuple[Snapshot, Labels]:
    """Hands `edit` an Editor of a private copy, and returns the result with the labels of its Funcs."""
    labels = label_funcs(snapshot.graph)
    return with_funcs_edited(snapshot, lambda funcs: edit(Editor(funcs, snapshot.graph, labels))), labels


def apply_in_place(pipeline: "hl.Pipeline", graph: Graph, directives: Sequence[Directive]) -> None:
    """Schedules the caller's own pipeline, whose Graph is `graph`."""
    labels = label_funcs(graph)
    editor = Editor(pipeline.outputs(), graph, labels)
    mentioned = {label for directive in directives for label in directive.funcs()}
    wanted = (mentioned & set(labels.of.values())) - labels.definitions.keys()
    if wanted - editor.funcs.keys():
        editor.adopt(all_funcs(pipeline).values())
    # What is still missing is called only by a wrapper, as is the intermediate of a clone's rfactor.
    for definition in labels.definitions.values() if wanted - editor.funcs.keys() else ():
        editor.apply(definition)
        editor.adopt(all_funcs(hl.Pipeline(editor.funcs[definition.result])).values())
    editor.apply_all(directives)
    pipeline.invalidate_cache()


class Editor:
    """Holds live Funcs by label, and adds those that directives make to `labels`."""

    def __init__(self, funcs: Iterable["hl.Func"], graph: Graph, labels: Labels) -> None:
        self.labels, self.graph = labels, graph
        self.funcs: dict[str, hl.Func] = {}
        self._wrapped = {name for name, func in graph.funcs.items() if func.wrappers}
        self._values: dict[tuple[str, str, int], hl.Expr] = {}
        self._specializations: dict[tuple[str, int, int], hl.Stage] = {}
        self.adopt(funcs)

    @cached_property
    def _pipeline(self) -> "hl.Pipeline":
        return hl.Pipeline([self.funcs[self.labels.of[name]] for name in self.graph.outputs])

    def adopt(self, funcs: Iterable["hl.Func"]) -> None:
        self.funcs |= {self.labels.of[func.name()]: func for func in funcs if func.name() in self.labels.of}

    def is_wrapped(self, label: str) -> bool:
        return self.funcs[label].name() in self._wrapped

    def apply_all(self, directives: Sequence[Directive]) -> None:
        """Applies the directives in turn, but the ordering edges last, since clones would inherit them."""
        for directive in directives:
            if directive.name not in ORDERING:
                self.apply(directive)
        edges = [(item, pair) for item in directives if item.name in ORDERING for pair in self._pairs(item)]
        for directive, (first, then) in edges:
            with halide_errors(_failure(directive), ScheduleError):
                realize_after(then, first, first.name() in self._wrapped, self._estimate(then))

    def apply(self, directive: Directive) -> None:
        self._require(directive)
        with halide_errors(_failure(directive), ScheduleError):
            self.call(directive)

    def call(self, directive: Directive) -> None:
        """Calls the directive's method. Unlike `apply`, it lets Halide's own errors through."""
        subject = self.subject(directive)
        made = getattr(subject, directive.name)(*self._arguments(directive, subject))
        if directive.name in ("in_", "clone_in"):
            self._wrapped.add(self.funcs[directive.func].name())  # the bindings cannot be asked
        if directive.result:
            self.funcs[directive.result] = made
            if (known := self.labels.of.setdefault(made.name(), directive.result)) != directive.result:
                self.labels.synonyms[directive.result] = known

    def subject(self, directive: Directive) -> "hl.Func | hl.Stage":
        """Returns the Func, stage or specialization that the directive is for. As in Halide, conditions make one."""
        func, stage, branch = self.funcs[directive.func], directive.stage, directive.specialization
        if not isinstance(branch, int):
            return stage_handle(func, stage).specialize(self._all_of(branch)) if branch else stage_handle(func, stage)
        if (func.name(), stage, branch) not in self._specializations:
            try:
                self._specializations[func.name(), stage, branch] = specialization(func, stage, branch)
            except IndexError:
                raise ScheduleError(f"there is no specialization({branch}) on this stage of {directive.func}") from None
        return self._specializations[func.name(), stage, branch]

    def _all_of(self, conditions: Iterable[Formula]) -> "hl.Expr":
        return reduce(operator.and_, map(self._expr, conditions))

    def _expr(self, formula: Formula) -> "hl.Expr":
        key = formula.subject, formula.field, formula.dim
        if key not in self._values:
            funcs = {alias: self.funcs[label] for alias, label in aliases(self.funcs).items()}
            self._values[key] = runtime_value(self._pipeline, funcs, *key)
        return _OPERATORS[formula.op](self._values[key], formula.number)

    def _require(self, directive: Directive) -> None:
        if unknown := [label for label in directive.funcs() if label not in self.funcs]:
            raise ScheduleError(f"{_failure(directive)}: the pipeline has no Func {unknown[0]}")

    def _pairs(self, directive: Directive) -> list[tuple["hl.Func", "hl.Func"]]:
        self._require(directive)
        if directive.name == "just_before":
            func, reader = (self.funcs[label] for label in directive.funcs())
            return [(first, then) for first, then in just_before(self._pipeline, func, reader)]
        return [pair for labels in directive.chains() for pair in pairwise(self.funcs[label] for label in labels)]

    def _arguments(self, directive: Directive, subject: "hl.Func | hl.Stage") -> list[object]:
        func, kinds = self.funcs[directive.func], directive.kinds()
        if directive.name == "specialize":
            return [self._all_of(directive.formulas())]
        if kinds[:1] == ("stage",):
            label, stage = split_stage(str(directive.args[0]))
            host = self.funcs[label]
            # Halide computes at a loop in every stage that has it, so there the stage only says which RVar is meant.
            index = stage if directive.name == "compute_with" else -1
            level = hl.LoopLevel(host, var_handle(host, stage, str(directive.args[1])), index)
            return [level, *(_member("align", str(arg)) for arg in directive.args[2:])]
        args: list[object] = []
        for arg, kind in zip(directive.args, kinds, strict=True):
            if isinstance(arg, int | Formula):
                args.append(self._expr(arg) if isinstance(arg, Formula) else arg)
            elif kind in VAR_KINDS:
                args.append(var_handle(func, directive.stage, arg, subject))
            else:
                args.append(self.funcs[arg] if kind == "func" else _member(kind, arg))
        if directive.name == "rfactor":
            return [list(zip(args[::2], args[1::2], strict=True))]
        return [args] if args and directive.name in TAKES_A_LIST else args

    def _estimate(self, func: "hl.Func") -> tuple[int, int] | None:
        """Returns the estimate of the first dimension, which the output buffers of a copy have lost."""
        known = self.graph.funcs.get(func.name())
        for item in [each for each in reversed(known.estimates) if each.var == known.args[0]] if known else ():
            if item.min and item.extent and item.min.op == item.extent.op == "const":
                return int(item.min.value), int(item.extent.value)
        return None


def _member(kind: str, name: str) -> object:
    return name == "True" if kind == "bool" else getattr(getattr(hl, ENUMS[kind][0]), name)


def _failure(directive: Directive) -> str:
    return f"line {directive.line}: cannot apply {'.'.join(filter(None, (directive.func, directive.name)))}"
