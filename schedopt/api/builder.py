"""Writes a schedule with Halide's own method calls, and touches no Func.

s = Schedule.builder(pipeline)
s[blur_y].split(y, yo, yi, 32).parallel(yo)
s["blur_x"].compute_at("blur_y", "yo")
schedule = s.order(a, b, c).build()
"""

import numbers
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Generic, TypeVar

from schedopt.errors import ScheduleError, UsageError
from schedopt.schedule.directives import (
    MAKERS,
    SIGNATURES,
    Argument,
    Directive,
    Specialization,
    split_stage,
    stage_label,
    usage,
)
from schedopt.schedule.names import MadeLabels, base_name, is_unnamed, label_funcs
from schedopt.schedule.spelling import spelled_out
from schedopt.schedule.text.parse import by_keyword, parse_formulas

_Built = TypeVar("_Built")


class Builder(Generic[_Built]):
    """Collects directives, and turns Halide's Funcs and Vars into their labels. `make` turns them into a Schedule."""

    def __init__(self, directives: Sequence[Directive], pipeline: object, make: Callable[..., _Built]) -> None:
        self._directives, self._make = list(directives), make
        self._labels: dict[str, str] = {}
        self._pure_vars: dict[str, tuple[str, ...]] = {}
        self._new_vars: dict[str, str] = {}
        if pipeline is not None:
            self._read(pipeline)
        made = (directive.result for directive in spelled_out(directives))
        self._made = MadeLabels([*made, *self._labels.values()])

    def _read(self, pipeline: object) -> None:
        from schedopt.bridge.loading.generators import pipeline_of
        from schedopt.bridge.serialized.snapshot import Snapshot

        graph = Snapshot.of(pipeline_of(pipeline)).graph
        self._labels = label_funcs(graph).of
        self._pure_vars = {label: graph.funcs[name].args for name, label in self._labels.items()}

    def __getitem__(self, func: object) -> "StageBuilder":
        """Returns the builder of a Func, which may be given by its label."""
        return StageBuilder(self, *split_stage(str(self._arguments([func], "")[0])))

    def order(self, *funcs: object) -> "Builder[_Built]":
        self.add("", 0, "order", funcs, {})
        return self

    def recompute(self, func: object, in_: object) -> "StageBuilder":
        """Returns the copy of `func` that `in_` reads."""
        return StageBuilder(self, self.add("", 0, "recompute", [func, in_], {}).result, 0)

    def build(self) -> _Built:
        return self._make(replace(directive, line=0) for directive in self._directives)

    def __str__(self) -> str:
        return str(self.build())

    def add(
        self,
        func: str,
        stage: int,
        name: str,
        args: Sequence[object],
        named: dict[str, object],
        branch: Specialization | None = None,
    ) -> Directive:
        values = self._arguments(args, func)
        values += by_keyword({key: self._arguments([value], func) for key, value in named.items()})
        if SIGNATURES[name].startswith("stage") and len(args) > 1:  # the loop is one of the other Func's
            values[1:2] = self._arguments(args[1:2], split_stage(str(values[0]))[0])
        if name == "specialize" or not {"factor", "modulus"}.isdisjoint(SIGNATURES[name].split()):
            values = [each for value in values for each in _with_formulas(value, is_condition=name == "specialize")]
        directive = Directive(func, name, tuple(values), stage, specialization=branch).checked()
        if name in MAKERS:
            directive = self._made.named(directive)
            self._pure_vars[directive.result] = self._pure_vars.get(directive.funcs()[0], ())
        self._directives.append(directive)
        return directive

    def _arguments(self, values: Sequence[object], owner: str) -> list[Argument]:
        return [self._argument(value, owner) for value in _flattened(values)]

    def _argument(self, value: object, owner: str) -> Argument:
        if isinstance(value, StageBuilder):
            return stage_label(value.label, value.stage)
        if isinstance(value, bool | str):
            return str(value)
        if isinstance(value, numbers.Integral):
            return int(value)
        from schedopt.bridge.scheduling.handles import described

        kind, name = described(value)
        if kind == "Func":
            return self._label(name)
        if kind == "RVar" and name[-2:] in ("$x", "$y", "$z", "$w"):
            return f"r.{name[-1]}"
        if kind == "RVar":
            return f"r.{self._new_var(name) if name[1:].isdigit() else name}"
        return self._var(name, owner) if kind == "Var" and is_unnamed(name) else name

    def _label(self, name: str) -> str:
        if self._labels and name not in self._labels:
            raise ScheduleError(f"the Func {name} is not part of the pipeline")
        return self._labels.get(name) or base_name(name)

    def _var(self, name: str, owner: str) -> str:
        if not self._labels:
            raise UsageError(f"the Var {name} has no lasting name; use Schedule.builder(pipeline), or write 'args[0]'")
        pure = self._pure_vars.get(owner, ())
        return f"args[{pure.index(name)}]" if name in pure else self._new_var(name)

    def _new_var(self, name: str) -> str:
        return self._new_vars.setdefault(name, f"loop{len(self._new_vars) + 1}")


class StageBuilder:
    """Has a method for each directive. As in Halide, each returns the stage, or the Func that it makes."""

    def __init__(self, builder: Builder[Any], label: str, stage: int, branch: Specialization | None = None) -> None:
        self._builder, self.label, self.stage, self._branch = builder, label, stage, branch

    def update(self, idx: int = 0) -> "StageBuilder":
        if not isinstance(idx, int) or idx < 0:
            raise ScheduleError("update takes the number of an update definition, counted from 0")
        return StageBuilder(self._builder, self.label, idx + 1)

    def specialization(self, index: int) -> "StageBuilder":
        """Returns a specialization that this stage already has, counted from 0."""
        if not isinstance(index, int) or index < 0:
            raise ScheduleError("specialization takes the number of one specialization, counted from 0")
        return StageBuilder(self._builder, self.label, self.stage, index)

    def __getattr__(self, name: str) -> Callable[..., "StageBuilder"]:
        if name not in SIGNATURES:
            raise AttributeError(f"there is no directive {name!r}", name=name, obj=self)

        def directive(*args: object, **named: Any) -> "StageBuilder":
            added = self._builder.add(self.label, self.stage, name, args, named, self._branch)
            if name == "specialize":
                return StageBuilder(self._builder, self.label, self.stage, tuple(added.formulas()))
            return StageBuilder(self._builder, added.result, 0) if added.result else self

        directive.__doc__ = usage(name)
        return directive

    def __dir__(self) -> list[str]:
        return ["update", "specialization", *SIGNATURES]


def _with_formulas(value: Argument, *, is_condition: bool) -> list[Argument]:
    """Conditions, split factors and moduli that depend on a buffer are given as text."""
    is_formula = isinstance(value, str) and (is_condition or value.startswith(("min(", "select(")))
    return parse_formulas(str(value)) if is_formula else [value]


def _flattened(values: Sequence[object]) -> Iterator[object]:
    for value in values:
        yield from _flattened(value) if isinstance(value, list | tuple) else [value]
