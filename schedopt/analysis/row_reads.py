"""Finds the rows of a producer that one row of its reader needs, wherever the two move together at a steady rate."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from schedopt.analysis.bodies import Body
from schedopt.analysis.regions import Regions
from schedopt.analysis.terms import Term


class RowRead(NamedTuple):
    """Indices that lie between `slope * row + low` and `slope * row + high`, and never fall as the row rises."""

    slope: float
    low: float
    high: float
    is_rounded: bool = False  # whether a division rounds them
    var: str = ""  # the producer's own, in that dimension


class RowReads:
    def __init__(self, regions: Regions, is_constant_rvar: Callable[[str, str], bool]) -> None:
        self._regions, self._funcs, self._is_constant_rvar = regions, regions.graph.funcs, is_constant_rvar
        self.of = cache(self._find)

    def _find(self, reader: str, body: Body, producer: str, row: str) -> RowRead | None:
        """Returns None unless just one dimension of the producer moves with the row, and at one rate."""
        moving = [
            (var, indices)
            for var, indices in zip(self._funcs[producer].args, body.accesses[producer], strict=True)
            if any(row in base.vars for base, _, _ in indices)
        ]
        # Under a mask, the rows that Halide asks for stop and start, and it may fold them into too few.
        if len(moving) != 1 or body.is_masked(producer, [row]):
            return None
        [(var, indices)] = moving
        reads = [(read, low, high) for base, low, high in indices if (read := self._index(reader, base, row))]
        slopes = {read.slope for read, _, _ in reads}
        if len(reads) < len(indices) or len(slopes) > 1 or min(slopes) <= 0:
            return None
        low, high = min(read.low + low for read, low, _ in reads), max(read.high + high for read, _, high in reads)
        return RowRead(min(slopes), low, high, any(read.is_rounded for read, _, _ in reads), var)

    def _index(self, reader: str, index: Term, row: str) -> RowRead | None:
        if index.op == "const":
            return RowRead(0, index.value, index.value)
        if index.op == "var":
            return RowRead(1, 0, 0) if index.name == row else self._rvar(reader, index)
        if index.op == "div" and index.args[1].op == "const" and (by := index.args[1].value) > 0:
            inner = self._index(reader, index.args[0], row)
            return inner and RowRead(inner.slope / by, (inner.low - by + 1) / by, inner.high / by, True)
        if index.op != "sum":
            return None
        total = RowRead(0, index.value, index.value)
        for arg, factor in zip(index.args, index.factors, strict=True):
            if not (part := self._index(reader, arg, row)) or part.slope * factor < 0:
                return None
            low, high = sorted((part.low * factor, part.high * factor))
            is_rounded = total.is_rounded or part.is_rounded
            total = RowRead(total.slope + part.slope * factor, total.low + low, total.high + high, is_rounded)
        return total

    def _rvar(self, reader: str, index: Term) -> RowRead | None:
        """An index may add RVars of a constant range to the row, as a convolution does."""
        if index.name in self._funcs[reader].args or not self._is_constant_rvar(reader, index.name):
            return None
        ranges = {var: ends for loops in self._regions.whole[reader].loops for var, ends in loops.items()}
        low, high = self._regions.intervals.of(index, ranges, {})
        return RowRead(0, float(low), float(high))
