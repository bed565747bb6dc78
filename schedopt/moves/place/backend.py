"""The contract between the placement search and the backends, which price groups and write their loops."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

import numpy as np

from schedopt.schedule.directives import Directive
from schedopt.schedule.names import MadeLabels


@dataclass(frozen=True)
class Restrictions:
    """What the search may use. A feature is turned off once Halide's lowered code shows that it does harm."""

    sliding: bool = True
    rounding_up: bool = True
    shifting_inwards: bool = True
    clones: bool = True
    helper_funcs: bool = True  # wrappers, staged inputs, register tiles, rfactor and compute_with
    shared_memory: float = 0.9  # the share of a GPU block's that may be planned; Halide's regions may be larger
    most_block_points: int | None = None  # of one iteration of a CPU's innermost loops, which no tile can be less than


@dataclass(frozen=True)
class Fusion:
    """A group: a Func that is stored whole, and the members that are computed afresh for each of its tiles."""

    group_output: str
    members: tuple[str, ...]  # consumers first
    inlined: tuple[frozenset[str], ...]  # what is inlined into the group's output, and into each member
    wrapped: frozenset[str] = frozenset()  # reductions that accumulate in registers, and are stored by a wrapper
    innermost: tuple[tuple[str, int], ...] = ()  # the Funcs, stored or read, whose innermost dimension is not 0

    @cached_property
    def funcs(self) -> dict[str, frozenset[str]]:
        return dict(zip((self.group_output, *self.members), self.inlined, strict=True))


@dataclass(frozen=True)
class Options:
    """The ways to tile one stage of a group's output, as arrays with an entry for each way."""

    cycles: np.ndarray  # on the clock, with all threads at work; infinite where the way is not allowed
    scratch: np.ndarray  # bytes of the members that are live at once, in all threads
    tiling: Callable[[int], object]  # what the backend needs in order to write a way down


@dataclass
class Written:
    """The directives for some groups, with the reasons for them."""

    directives: list[Directive] = field(default_factory=list)
    reasons: dict[str, str] = field(default_factory=dict)  # by label
    left_on_host: dict[str, str] = field(default_factory=dict)  # why no GPU kernel computes a Func, by label

    def extend(self, other: "Written") -> None:
        self.directives += other.directives
        self.reasons |= other.reasons
        self.left_on_host |= other.left_on_host


class Backend(Protocol):
    def options(self, fusion: Fusion) -> Sequence[Options] | None:
        """Returns the options for each stage of the group's output, or None if these Funcs cannot be fused."""

    def write(self, fusion: Fusion, tilings: Sequence[object], labels: Mapping[str, str], made: MadeLabels) -> Written:
        """`labels` gives this group's own copy of each Func, and `made` labels any Func that is added."""
