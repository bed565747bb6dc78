"""The run-time facts that decide how large the buffers are."""

from collections.abc import Mapping
from dataclasses import dataclass, field

Box = tuple[tuple[int, int], ...]  # (min, extent) of each dimension
Scalar = int | float | bool


def extents(box: Box) -> tuple[int, ...]:
    return tuple(extent for _, extent in box)


def contains(outer: Box, inner: Box) -> bool:
    return all(lo <= low and low + size <= lo + n for (lo, n), (low, size) in zip(outer, inner, strict=True))


def format_extents(box: Box) -> str:
    return "x".join(map(str, extents(box))) or "scalar"


@dataclass(frozen=True)
class Case:
    outputs: Mapping[str, Box]
    inputs: Mapping[str, Box] = field(default_factory=dict)
    params: Mapping[str, Scalar] = field(default_factory=dict)
    threads: int = 1

    def __str__(self) -> str:
        return ", ".join(dict.fromkeys(map(format_extents, self.outputs.values())))


@dataclass(frozen=True)
class Hints:
    """What the caller's Params and ImageParams say about themselves. None stands for nothing said."""

    bound: Mapping[str, Box]
    estimated: Mapping[str, tuple[tuple[int | None, int | None], ...]]
    constrained: Mapping[str, tuple[tuple[int | None, int | None], ...]]
    values: Mapping[str, Scalar]
    value_estimates: Mapping[str, Scalar]
