"""The contract between the placement search and a way of writing loops."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from schedopt.schedule.directives import Directive


@dataclass(frozen=True)
class Fusion:
    """A Func that is stored whole, and those that are computed afresh for each of its tiles."""

    group_output: str
    members: tuple[str, ...]  # consumers first
    inlined: tuple[frozenset[str], ...]  # what is inlined into the host, and into each member

    @property
    def funcs(self) -> dict[str, frozenset[str]]:
        return dict(zip((self.group_output, *self.members), self.inlined, strict=True))


@dataclass(frozen=True)
class Options:
    """The ways to tile one stage of a host, as arrays with an entry for each way."""

    cycles: np.ndarray  # on the clock, with all threads at work; infinite where the way is not allowed
    scratch: np.ndarray  # bytes of the members that are live at once, in all threads
    tiling: Callable[[int], object]  # what the Style needs in order to write a way down


@dataclass(frozen=True)
class Written:
    directives: list[Directive]
    reasons: dict[str, str]  # by label


class Backend(Protocol):
    def options(self, fusion: Fusion) -> Sequence[Options] | None:
        """For each stage of the host. None if these Funcs cannot be fused."""

    def write(self, fusion: Fusion, tilings: Sequence[object], labels: Mapping[str, str]) -> Written:
        """`labels` gives this group's own copy of each Func."""
