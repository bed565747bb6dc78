"""Keeps track of the loops of one stage while directives are written for it."""

import re
from collections.abc import Sequence

from schedopt.ir.graph import Func
from schedopt.schedule.directives import Argument, Directive, Specialization
from schedopt.schedule.names import arg_label

GUARD = "GuardWithIf"  # This is the one tail that is right at every size and never reads more.
ROUND_UP = "RoundUp"
SHIFT_INWARDS = "ShiftInwards"


class StageLoops:
    """The loops of one stage, by their labels, and the directives that have made them."""

    def __init__(self, func: Func, number: int, label: str, specialization: Specialization | None = None) -> None:
        self._func, self._number, self._label, self._specialization = func, number, label, specialization
        stage = func.stages[number]
        self.rvars = [rvar.var for rvar in stage.rvars]
        self.pure, self.has_predicate = func.pure_vars(stage), stage.predicate is not None
        self.names = {var: f"r[{index}]" for index, var in enumerate(self.rvars)}
        self.names |= {var: arg_label(func, var) for var in self.pure}
        self.directives: list[Directive] = []
        self._order = [self.names.get(loop.name, "") for loop in stage.loops[:-1]]

    def add(self, name: str, *args: Argument) -> None:
        self.directives.append(Directive(self._label, name, args, self._number, specialization=self._specialization))

    def fresh(self, var: str, role: str) -> str:
        """Returns a label for a loop that is made from `var`, or `role` alone if `var` is empty."""
        label = self.names.get(var, "")
        stem = var if re.fullmatch(r"[A-Za-z]\w*", label) else re.sub(r"\W", "", label)
        name = f"{stem}_{role}" if var else role
        while name in self._func.args:
            name += "_"
        return name

    def split(self, var: str, outer: str | None, inner: str | None, factor: Argument, tail: str = GUARD) -> list[str]:
        """Splits the loop of `var`, and returns the labels of both halves. A half that is None keeps the old one."""
        old = self.names[var]
        halves = [old if name is None else f"r.{name}" if var in self.rvars else name for name in (outer, inner)]
        self.add("split", old, *halves, factor, tail)
        if old in self._order:
            at = self._order.index(old)
            self._order[at : at + 1] = halves[::-1]
        return halves

    def reorder(self, order: Sequence[str]) -> None:
        """Puts the loops in this order, innermost first, unless they already are."""
        if len(order) > 1 and list(order) != self._order:
            self.add("reorder", *order)
            self._order = list(order)
