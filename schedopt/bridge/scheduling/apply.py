"""Applies directives to a pipeline, trusting that they fit it."""

from collections.abc import Callable, Iterable, Sequence
from itertools import chain, pairwise

import halide as hl

from schedopt.bridge.environment import halide_errors
from schedopt.bridge.scheduling.edge import realize_after, stored_callees
from schedopt.bridge.scheduling.handles import listed_funcs, stage_handle, var_handle, with_funcs_edited
from schedopt.bridge.serialized.snapshot import Snapshot
from schedopt.errors import ScheduleError
from schedopt.ir.graph import INLINE, Graph
from schedopt.schedule.directives import ENUMS, MAKERS, ORDERING, TAKES_A_LIST, VAR_KINDS, Directive, split_stage
from schedopt.schedule.names import Labels, label_funcs


def scheduled(snapshot: Snapshot, directives: Sequence[Directive]) -> tuple[Snapshot, Labels]:
    """A scheduled copy, and the labels of its Funcs. Nothing is lowered."""
    if not directives:
        return snapshot, label_funcs(snapshot.graph)
    return edited(snapshot, lambda editor: editor.apply_all(directives))


def edited(snapshot: Snapshot, edit: Callable[["Editor"], object]) -> tuple[Snapshot, Labels]:
    labels = label_funcs(snapshot.graph)
    return with_funcs_edited(snapshot, lambda funcs: edit(Editor(funcs, snapshot.graph, labels))), labels


def apply_in_place(pipeline: "hl.Pipeline", graph: Graph, directives: Sequence[Directive]) -> None:
    labels = label_funcs(graph)
    mentioned = {label for directive in directives for label in directive.funcs()} - labels.definitions.keys()
    wanted = {name for name, label in labels.of.items() if label in mentioned}
    funcs = list(_found(pipeline, wanted))
    editor = Editor(funcs, graph, labels)
    for definition in labels.definitions.values() if wanted else ():
        # What is left is called only by a wrapper, as is the intermediate of a clone's rfactor.
        editor.adopt(listed_funcs(pipeline))
        editor.apply(definition)
        editor.adopt(listed_funcs(hl.Pipeline(editor.funcs[definition.result])))
    editor.apply_all(directives)
    pipeline.invalidate_cache()


def _found(pipeline: "hl.Pipeline", wanted: set[str]) -> Iterable["hl.Func"]:
    """Takes what it finds out of `wanted`, and stops when none is left."""
    for func in chain(pipeline.outputs(), listed_funcs(pipeline)):
        if not wanted:
            return
        wanted.discard(func.name())
        yield func


class Editor:
    """Holds live Funcs by label, and adds those that directives make to `labels`."""

    def __init__(self, funcs: Iterable["hl.Func"], graph: Graph, labels: Labels) -> None:
        self.labels, self._graph = labels, graph
        self.funcs: dict[str, hl.Func] = {}
        self._wrapped = {name for name, func in graph.funcs.items() if func.wrappers}
        self._inlined = {name for name in graph.funcs if graph.compute_level(name) == INLINE}
        self.adopt(funcs)

    def adopt(self, funcs: Iterable["hl.Func"]) -> None:
        self.funcs |= {self.labels.of[func.name()]: func for func in funcs if func.name() in self.labels.of}

    def is_wrapped(self, label: str) -> bool:
        return self.funcs[label].name() in self._wrapped

    def apply_all(self, directives: Sequence[Directive]) -> None:
        """Edges come last, since clones would inherit them."""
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
        func, args = self.funcs[directive.func], self._arguments(directive)
        made = getattr(stage_handle(func, directive.stage) if directive.stage else func, directive.name)(*args)
        self._note(directive.name, func.name(), made.name() if directive.name in MAKERS else "")
        if directive.result:
            self.funcs[directive.result] = made
            if (known := self.labels.of.setdefault(made.name(), directive.result)) != directive.result:
                self.labels.synonyms[directive.result] = known

    def _note(self, verb: str, name: str, made: str) -> None:
        """Keeps track of what the bindings cannot be asked."""
        if verb in ("in_", "clone_in"):
            self._wrapped.add(name)
        if verb in ("compute_root", "compute_at"):
            self._inlined.discard(name)
        elif verb == "compute_inline":
            self._inlined.add(name)
        elif made and made not in self.labels.of and (verb != "clone_in" or name in self._inlined):
            self._inlined.add(made)

    def _require(self, directive: Directive) -> None:
        if unknown := [label for label in directive.funcs() if label not in self.funcs]:
            raise ScheduleError(f"{_failure(directive)}: the pipeline has no Func {unknown[0]}")

    def _pairs(self, directive: Directive) -> list[tuple["hl.Func", "hl.Func"]]:
        self._require(directive)
        if directive.name == "just_before":
            func, reader = (self.funcs[label] for label in directive.funcs())
            return [(other, func) for other in stored_callees(reader, self._inlined) if other.name() != func.name()]
        return [pair for labels in directive.chains() for pair in pairwise(self.funcs[label] for label in labels)]

    def _arguments(self, directive: Directive) -> list[object]:
        func, kinds = self.funcs[directive.func], directive.kinds()
        if kinds[:1] == ("stage",):
            label, stage = split_stage(str(directive.args[0]))
            host = self.funcs[label]
            # Halide computes at a loop in every stage that has it, so there the stage only says which RVar is meant.
            index = stage if directive.name == "compute_with" else -1
            level = hl.LoopLevel(host, var_handle(host, stage, str(directive.args[1])), index)
            return [level, *(_member("align", str(arg)) for arg in directive.args[2:])]
        args: list[object] = []
        for arg, kind in zip(directive.args, kinds, strict=True):
            if kind in VAR_KINDS:
                args.append(var_handle(func, directive.stage, str(arg)))
            else:
                args.append(
                    self.funcs[str(arg)] if kind == "func" else arg if kind == "int" else _member(kind, str(arg))
                )
        if directive.name == "rfactor":
            return [list(zip(args[::2], args[1::2], strict=True))]
        return [args] if args and directive.name in TAKES_A_LIST else args

    def _estimate(self, func: "hl.Func") -> tuple[int, int] | None:
        known = self._graph.funcs.get(func.name())
        for item in [each for each in reversed(known.estimates) if each.var == known.args[0]] if known else ():
            if item.min and item.extent and item.min.op == item.extent.op == "const":
                return int(item.min.value), int(item.extent.value)
        return None


def _member(kind: str, name: str) -> object:
    return name == "True" if kind == "bool" else getattr(getattr(hl, ENUMS[kind][0]), name)


def _failure(directive: Directive) -> str:
    return f"line {directive.line}: cannot apply {'.'.join(filter(None, (directive.func, directive.name)))}"
