"""Keeps track of the loops of one stage while directives are written for it."""

import re

from schedopt.ir.graph import Func
from schedopt.schedule.directives import Directive
from schedopt.schedule.names import arg_label

GUARD = "GuardWithIf"  # the one tail that is right at every size and never reads more


class StageLoops:
    """The loops of one stage, by their labels, and the directives that have made them."""

    def __init__(self, func: Func, number: int, label: str) -> None:
        self._func, self._number, self._label = func, number, label
        stage = func.stages[number]
        self.rvars = [rvar.var for rvar in stage.rvars]
        self.pure = func.pure_vars(stage)
        self.names = {var: f"r[{index}]" for index, var in enumerate(self.rvars)}
        self.names |= {var: arg_label(func, var) for var in self.pure}
        self.directives: list[Directive] = []
        self.is_update = number > 0

    def add(self, name: str, *args: str | int) -> None:
        self.directives.append(Directive(self._label, name, args, self._number))

    def fresh(self, var: str, role: str) -> str:
        """A label for a loop made from `var`; `role` alone if `var` is empty."""
        stem = (
            var if re.fullmatch(r"[A-Za-z]\w*", self.names.get(var, "")) else re.sub(r"\W", "", self.names.get(var, ""))
        )
        name = f"{stem}_{role}" if var else role
        while name in self._func.args:
            name += "_"
        return name

    def split(self, var: str, outer: str, inner: str, factor: int, tail: str = GUARD) -> tuple[str, str]:
        outer, inner = (f"r.{name}" if var in self.rvars else name for name in (outer, inner))
        self.add("split", self.names[var], outer, inner, factor, tail)
        return outer, inner
