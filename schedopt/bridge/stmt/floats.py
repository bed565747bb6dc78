"""Recovers the float constants that Halide prints with only six decimals."""

from collections import defaultdict
from functools import cached_property

import numpy as np

from schedopt.bridge.stmt.values import Span, rounded
from schedopt.ir.expr import postorder
from schedopt.ir.graph import Graph

_SMALLEST_FIXED = 1e-6  # Halide prints smaller constants with an exponent


class FloatConstants:
    """Matches printed constants with those of the pipeline's definitions, which are known exactly.

    Halide turns a division by a constant into a multiplication, so reciprocals are matched too. A constant that
    matches nothing was folded from several, and stands for every float that would be printed the same way.
    """

    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    def value(self, text: str, bits: int) -> Span:
        printed = float(text)
        exact = [rounded(np.copysign(each, printed), bits) for each in self._by_text.get(text.lstrip("-"), ())]
        if not exact:
            half_digit = 0.5 * 10.0 ** (int(text.partition("e")[2] or 0) - 6) if printed else 0
            exact = [rounded(printed - half_digit, bits), rounded(printed + half_digit, bits)]
        return Span(min(exact), max(exact), bits)

    @cached_property
    def _by_text(self) -> dict[str, set[float]]:
        stages = [stage for func in self._graph.funcs.values() for stage in func.stages]
        ranges = [item for func in self._graph.funcs.values() for item in func.bounds]
        ranges += [rvar for stage in stages for rvar in stage.rvars]
        others = [end for item in ranges for end in (item.min, item.extent)]
        others += [split.factor for stage in stages for split in stage.splits]
        nodes = [*postorder(filter(None, others)), *(node for stage in stages for node in stage.nodes)]
        found = defaultdict(set)
        for value, bits in {(abs(node.value), node.type.bits) for node in nodes if node.op == "const" and node.value}:
            for each in (value, 1 / value, float(rounded(1 / value, max(32, bits)))):
                found[f"{each:.6e}" if each < _SMALLEST_FIXED else f"{each:.6f}"].add(each)
        return found
