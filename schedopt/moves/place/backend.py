"""The contract between the placement search and the backends, which price groups and write their loops."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

import numpy as np

from schedopt.analysis.intervals import End
from schedopt.cost.stage import InnerLoops
from schedopt.moves.place.decisions import Blocks, GroupDecision, Tiling
from schedopt.schedule.directives import Directive
from schedopt.schedule.gpu_loops import Launch
from schedopt.schedule.names import MadeLabels


@dataclass(frozen=True)
class Fusion:
    """A group: a Func that is stored whole, and the members that are computed afresh for each of its tiles."""

    output: str
    members: tuple[str, ...]  # consumers first
    inlined: tuple[frozenset[str], ...]  # what is inlined into the group's output, and into each member
    wrapped: frozenset[str] = frozenset()  # reductions that accumulate in registers, and are stored by a wrapper
    innermost: tuple[tuple[str, int], ...] = ()  # the Funcs, stored or read, whose innermost dimension is not 0
    blocks: Blocks = Blocks.ANY
    hosts: tuple[tuple[str, int], ...] = ()  # members with groups of their own, and the dimension of their steps

    @cached_property
    def funcs(self) -> dict[str, frozenset[str]]:
        return dict(zip((self.output, *self.members), self.inlined, strict=True))


@dataclass(frozen=True)
class Options:
    """The ways to tile one stage of a group's output, as arrays with an entry for each way."""

    cycles: np.ndarray  # on the clock, with all threads at work; infinite where the way is not allowed
    scratch: np.ndarray  # bytes of the members that are live at once, in all threads
    tiling: Callable[[int], Tiling | Launch]

    @cached_property
    def front(self) -> np.ndarray:
        """The ways that no other beats in both cycles and scratch, from the smallest to the fastest."""
        order = np.lexsort((self.cycles, self.scratch))
        fastest_before = np.fmin.accumulate(np.concatenate([[np.inf], self.cycles[order][:-1]]))
        ways: np.ndarray = order[self.cycles[order] < fastest_before]
        return ways

    def within(self, room: End) -> End:
        """Returns the fastest way that fits in each room, or else the smallest."""
        return self.front[np.maximum(0, np.searchsorted(self.scratch[self.front], room, "right") - 1)]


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
    def options(self, fusion: Fusion, decided: GroupDecision | None = None) -> Sequence[Options] | None:
        """Returns the options for each stage of the group's output, or None if these Funcs cannot be fused.

        With `decided`, each stage has only that one option.
        """

    def inner_loops(self, fusion: Fusion) -> tuple[tuple[InnerLoops, ...], ...]:
        """Returns the inner loops that the options were priced with."""

    def write(self, fusion: Fusion, decided: GroupDecision, labels: Mapping[str, str], made: MadeLabels) -> Written:
        """`labels` gives this group's own copy of each Func, and `made` labels any Func that is added."""
