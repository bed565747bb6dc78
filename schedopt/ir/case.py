"""The run-time facts that decide how large the buffers are."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import accumulate
from operator import mul

from schedopt.ir.constraints import Box as Box
from schedopt.ir.constraints import Constraints
from schedopt.ir.constraints import Scalar as Scalar

MAX_EXTENT = 2**31 - 1


def extents(box: Box) -> tuple[int, ...]:
    return tuple(extent for _, extent in box)


def dense_strides(box: Box) -> tuple[int, ...]:
    """The strides of a planar buffer with no gaps."""
    return tuple(accumulate(extents(box), mul, initial=1))[:-1]


def contains(outer: Box, inner: Box) -> bool:
    return all(lo <= low and low + size <= lo + n for (lo, n), (low, size) in zip(outer, inner, strict=True))


def format_extents(box: Box) -> str:
    return "x".join(map(str, extents(box))) or "scalar"


def is_32_bit(target: str) -> bool:
    return "32" in target.split("-")


@dataclass(frozen=True)
class Case:
    """One call of a pipeline: the regions of its outputs and inputs, its Params, and the threads that it may use."""

    outputs: Mapping[str, Box]
    inputs: Mapping[str, Box] = field(default_factory=dict)
    params: Mapping[str, Scalar] = field(default_factory=dict)
    threads: int = 1
    strides: Mapping[str, tuple[int, ...]] = field(default_factory=dict)  # of the buffers that are not dense planar
    # The Params and strides (such as image.stride.0) whose values here are only estimates. They decide no branch.
    assumed: frozenset[str] = frozenset()

    def strides_of(self, name: str) -> tuple[int, ...]:
        """The strides of an input or output, in elements."""
        return self.strides.get(name) or dense_strides(
            self.outputs[name] if name in self.outputs else self.inputs[name]
        )

    def __str__(self) -> str:
        return ", ".join(dict.fromkeys(map(format_extents, self.outputs.values())))


@dataclass(frozen=True)
class Hints:
    """What the caller's Params, ImageParams and output buffers say about themselves. None means nothing is said."""

    bound: Mapping[str, Box]
    estimated: Mapping[str, tuple[tuple[int | None, int | None], ...]]
    constrained: Mapping[str, tuple[tuple[int | None, int | None], ...]]  # the constant mins and extents
    values: Mapping[str, Scalar]
    value_estimates: Mapping[str, Scalar]
    bound_strides: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    constraints: Constraints = field(default_factory=Constraints)
