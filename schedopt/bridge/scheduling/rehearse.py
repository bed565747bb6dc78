"""Tries directives one by one on a copy, and finds every one that names something absent or that Halide refuses."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import halide as hl

from schedopt.bridge.environment import halide_errors
from schedopt.bridge.scheduling.apply import Editor, edited
from schedopt.bridge.scheduling.handles import loop_paths, var_handle
from schedopt.bridge.serialized.snapshot import Snapshot
from schedopt.errors import ScheduleError
from schedopt.schedule.directives import Directive, nearest, split_stage, stage_label
from schedopt.schedule.formula import Formula
from schedopt.schedule.halide_names import unnamed_loops
from schedopt.schedule.mismatch import Mismatch, listed, no_such_func
from schedopt.schedule.names import Labels, aliases, is_unnamed, label_inputs
from schedopt.schedule.spelling import relabelled

_SHRINKS = {"reorder": 2, "reorder_storage": 2, "never_partition": 1, "always_partition": 1, "in_": 1, "clone_in": 1}


class Rehearsal(NamedTuple):
    """What came of trying some directives: those that worked, the rest, and the scheduled copy."""

    kept: list[Directive]  # with full labels, and lists cut down to what is there
    mismatches: list[Mismatch]
    snapshot: Snapshot
    labels: Labels


class _RefusedError(Exception):
    """Halide refused a directive. It may have changed the copy first, so the rehearsal starts again."""


def rehearse(snapshot: Snapshot, directives: Sequence[Directive], lost: Sequence[Mismatch]) -> Rehearsal:
    """Tries `directives`, among which no ordering may be. `lost` holds those that were passed over earlier."""
    refused: dict[int, str] = {}
    while True:
        run = _Rehearser(directives, refused, lost)
        try:
            result, labels = edited(snapshot, run.perform)
        except _RefusedError:
            continue
        return Rehearsal(run.kept, run.lost[len(lost) :], result, labels)


class _Rehearser:
    def __init__(self, directives: Sequence[Directive], refused: dict[int, str], lost: Sequence[Mismatch]) -> None:
        self._directives, self._refused = directives, refused
        self.kept: list[Directive] = []
        self.lost = list(lost)

    def perform(self, editor: Editor) -> None:
        self._editor = editor
        full = aliases(editor.funcs)
        for index, written in enumerate(self._directives):
            if index in self._refused:
                self.lost.append(Mismatch(written, self._refused[index]))
                continue
            try:
                with halide_errors("Halide refuses it", ScheduleError):
                    directive = self._fitted(relabelled(written, lambda label: full.get(label, label)))
                    if directive is None:
                        continue
                    self._call(directive)
            except ScheduleError as error:
                self._refused[index] = " ".join(str(error).partition("\nVars:")[0].split())
                raise _RefusedError from None
            label = full[directive.result] = editor.labels.synonyms.get(directive.result, directive.result)
            self.kept.append(replace(directive, result=label))

    def _call(self, directive: Directive) -> None:
        funcs = self._editor.funcs
        before = funcs.get(directive.result)
        try:
            self._editor.call(directive)
        except TypeError:
            raise ScheduleError("it takes a Var where an RVar is given, or the other way round") from None
        if before is not None and before.name() != funcs[directive.result].name():
            raise ScheduleError(f"there is already a Func {directive.result}; give this one another name")

    def _fitted(self, directive: Directive) -> Directive | None:
        """Returns the directive without the arguments that name something absent, or None if too little is left."""
        reason = self._absent_stage(directive.func, directive.stage) or self._cannot_clone(directive)
        if reason := reason or next(filter(None, map(self._absent_value, directive.formulas())), ""):
            self.lost.append(Mismatch(directive, reason))
            return None
        pairs = zip(directive.args, directive.kinds(), strict=True)
        reasons = [self._absent(directive, str(arg), kind) for arg, kind in pairs]
        if not any(reasons):
            return directive
        self.lost += [Mismatch(directive, reason) for reason in dict.fromkeys(reasons) if reason]
        left = tuple(arg for arg, reason in zip(directive.args, reasons, strict=True) if not reason)
        return replace(directive, args=left) if len(left) >= _SHRINKS.get(directive.name, len(reasons)) else None

    def _cannot_clone(self, directive: Directive) -> str:
        if directive.name != "clone_in" or not self._editor.is_wrapped(directive.func):
            return ""
        known = [*self._editor.labels.definitions.values(), *self.kept]
        made = [item for item in known if (item.func, item.name) == (directive.func, "clone_in")]
        if any(set(item.args) & set(directive.args) for item in made):
            return ""  # it fetches the clone that is there
        return (
            f"Halide cannot clone {directive.func}, which already has a clone or a wrapper; "
            "clone it first, or write each copy as recompute(f, in_=reader)"
        )

    def _absent_value(self, formula: Formula) -> str:
        """Returns why the pipeline does not have the buffer or Param that the Formula reads, or an empty string."""
        graph, label = self._editor.graph, formula.subject
        inputs = {found: graph.inputs[name] for name, found in label_inputs(graph).items()}
        ranks = {found: item.dimensions if item.is_buffer else None for found, item in inputs.items()}
        outputs = {self._editor.labels.of[name]: len(graph.funcs[name].args) for name in graph.outputs}
        ranks |= {alias: outputs[full] for alias, full in aliases(outputs).items()}
        if label not in ranks:
            return f"there is no output, input or Param {label}; the pipeline has {listed(sorted({*outputs, *inputs}))}"
        if (rank := ranks[label]) is None:
            return f"{label} is a Param, so it has no {formula.field}" if formula.field else ""
        if not formula.field:
            return f"{label} is a buffer; name one of its fields, as in {label}.extent(0)"
        return "" if 0 <= formula.dim < rank else f"{label} has {rank} dimensions, counted from 0"

    def _absent(self, directive: Directive, arg: str, kind: str) -> str:
        """Returns why the pipeline does not have what one argument names, or an empty string if it does."""
        if kind in ("func", "stage"):
            return self._absent_stage(*split_stage(arg))
        if kind == "loop":
            label, stage = split_stage(str(directive.args[0]))
            if self._absent_stage(label, stage) or self._name(label, stage, arg):
                return ""  # a later directive may make the loop, so it is looked for once all are applied
            updates = self._editor.funcs[label].num_update_definitions()
            hint = f"; for a loop of an earlier update, write {label}.update(0)" if updates > 1 else ""
            return f"{stage_label(label, stage)} has no loop {arg}{hint}"
        if kind == "dim":
            dims = [var.name() for var in self._editor.funcs[directive.func].args()]
            shown = [f"args[{index}]" if is_unnamed(name) else name for index, name in enumerate(dims)]
            is_there = self._name(directive.func, 0, arg) in dims
            return "" if is_there else f"{directive.func} has no pure Var {arg}; it has {listed(shown) or 'none'}"
        return self._absent_loop(directive, arg, is_new=kind == "new") if kind in ("var", "new") else ""

    def _absent_stage(self, label: str, stage: int) -> str:
        if label not in self._editor.funcs:
            return no_such_func(label, self._editor.funcs, self.lost)
        updates = self._editor.funcs[label].num_update_definitions()
        has = f"update(0) to update({updates - 1})" if updates > 1 else "only update(0)" if updates else "no updates"
        return f"there is no {stage_label(label, stage)}; {label} has {has}" if stage > updates else ""

    def _absent_loop(self, directive: Directive, var: str, *, is_new: bool) -> str:
        label, stage = directive.func, directive.stage
        func, subject = self._editor.funcs[label], self._editor.subject(directive)
        name = self._name(label, stage, var, subject)
        is_there = name and re.search(rf"(^|[ .]){re.escape(name)}( |$)", loop_paths(subject))
        if is_new and name:
            if "." in name:
                return f"the name of a Var cannot hold a dot, as {var} does"
            is_taken = is_there and name not in [
                self._name(label, stage, old, subject) for old in directive.of_kind("var")
            ]
            return f"{label} already has a loop {var}; has this schedule been applied before?" if is_taken else ""
        if is_there or (name and func.is_extern()):
            return ""
        makers = (item for item in self.lost if (item.directive.func, item.directive.stage) == (label, stage))
        if maker := next((item for item in makers if var in item.directive.of_kind("new")), None):
            return f"it depends on line {maker.line}, which makes {var}"
        loops = _loop_labels(func, stage, subject)
        found = f"{stage_label(label, stage)} has no loop {var}; its loops are {listed(loops) or 'none'}"
        return "; ".join(filter(None, (found, nearest(var, loops))))

    def _name(self, label: str, stage: int, var: str, subject: "hl.Stage | None" = None) -> str:
        """Returns Halide's name for a Var, or an empty string if the stage has no such position."""
        try:
            return str(var_handle(self._editor.funcs[label], stage, var, subject).name())
        except (IndexError, ValueError):
            return ""


def _loop_labels(func: "hl.Func", stage: int, subject: "hl.Func | hl.Stage") -> list[str]:
    paths = loop_paths(subject).split()[:-1]
    rvars = [rvar.name() for rvar in func.rvars(stage - 1)] if stage else []
    shown = {name: f"unnamed[{index}]" for index, name in enumerate(unnamed_loops(paths))}
    shown |= {var.name(): f"args[{index}]" for index, var in enumerate(func.args()) if is_unnamed(var.name())}
    shown |= {name: f"r[{index}]" for index, name in enumerate(rvars)}
    parts = [path.split(".") for path in paths]
    return [shown.get(path[-1], f"r.{path[-1]}" if path[0] in rvars else path[-1]) for path in parts]
