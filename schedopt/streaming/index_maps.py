"""Evaluates integer expressions exactly, and breaks a map of indices into straight runs."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from schedopt.analysis.terms import LIKELY
from schedopt.ir.case import Scalar
from schedopt.ir.expr import Expr, postorder

POSITION = "position"  # the one Var of a map
MOST_RUNS = 4096
_BLOCK = 1 << 15  # positions evaluated at once


def _remainder(a: Any, b: Any) -> Any:
    return np.mod(a, np.maximum(np.abs(b), 1))


_EXACT: dict[str, Callable[..., Any]] = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "min": np.minimum, "max": np.maximum, "mod": _remainder,
    "div": lambda a, b: (a - _remainder(a, b)) // np.maximum(np.abs(b), 1) * np.sign(b),
    "eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal,
    "and": np.logical_and, "or": np.logical_or, "not": np.logical_not, "select": np.where,
    "abs": np.abs, "absd": lambda a, b: np.abs(a - b), "bitwise_and": np.bitwise_and,
    **dict.fromkeys(("cast", *LIKELY), lambda value: value),
}  # fmt: skip


class StraightRun(NamedTuple):
    """`length` positions from `start` map to `first`, `first + step`, ... The step is 1, 0 or -1."""

    start: int
    length: int
    first: int
    step: int

    @property
    def targets(self) -> tuple[int, int]:
        """The min and extent of the indices that it maps to."""
        return min(self.first, self.first + self.step * (self.length - 1)), abs(self.step) * (self.length - 1) + 1

    def within(self, low: int, extent: int) -> "StraightRun":
        start, stop = max(low, self.start), min(low + extent, self.start + self.length)
        return StraightRun(start, stop - start, self.first + self.step * (start - self.start), self.step)


def is_exact(expr: Expr) -> bool:
    """Returns whether `evaluate` gives the very value that Halide does."""
    return all(
        node.type.code in ("int", "uint")
        and (node.type.bits < 64 or node.type.code == "int")
        and (node.op in ("const", "param", "var") or node.operation in _EXACT)
        for node in postorder([expr])
    )


def evaluate(expr: Expr, params: Mapping[str, Scalar], positions: Any = 0) -> Any:
    values: dict[Expr, Any] = {}
    for node in postorder([expr]):
        if node.args:
            value = _EXACT[node.operation](*(values[arg] for arg in node.args))
        else:
            value = positions if node.op == "var" else params[node.name] if node.op == "param" else node.value
        values[node] = np.asarray(value).astype(str(node.type)).astype(np.int64)  # narrow types wrap
    return values[expr]


def straight_runs(index: Expr, params: Mapping[str, Scalar], low: int, extent: int) -> list[StraightRun] | None:
    """Returns the map over a range of positions, or None if that takes more than MOST_RUNS runs."""
    runs: list[StraightRun] = []
    for block in range(low, low + extent, _BLOCK):
        size = min(_BLOCK, low + extent - block)
        targets = evaluate(index, params, np.arange(block, block + size + 1))
        steps = np.diff(targets)
        is_jump = np.abs(steps) > 1
        starts = np.flatnonzero(np.append(True, steps[1:] != steps[:-1]) | is_jump).tolist()
        for start, stop in zip(starts, [*starts[1:], size], strict=True):
            run = StraightRun(block + start, stop - start, int(targets[start]), int(steps[start] * ~is_jump[start]))
            last = runs[-1] if runs else None
            if (
                last
                and run.first == last.first + last.step * last.length
                and (run.step == last.step or run.length == 1)
            ):
                runs[-1] = last._replace(length=last.length + run.length)
            else:
                runs.append(run)
            if len(runs) > MOST_RUNS:
                return None
    return runs
