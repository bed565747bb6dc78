"""What a pipeline asks of an arena, and where each of its buffers is put.

A site is an allocation or a parallel loop of the lowered statement. Sites are numbered in the order they are printed.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple


class Demand(NamedTuple):
    """Something that needs room from time `start` up to time `end`. Time counts the lines of the lowered statement.

    A buffer needs `bytes`. A parallel loop needs a slab for each of its `copies` workers, in which its `parts` are
    packed. A branch of a fork runs beside the other branches, and is packed as one slab.
    """

    kind: Literal["buffer", "loop", "branch"]
    name: str
    site: int
    start: int
    end: int
    bytes: int = 0
    copies: int = 1
    parts: tuple["Demand", ...] = ()


class SitePlan(NamedTuple):
    """What the compiler does at one site. bridge/arena/lowering_pass.cpp describes the kinds."""

    kind: Literal["keep", "stack", "arena", "slabs", "serial"]
    offset: int = 0
    bytes: int = 0
    workers: int = 1


@dataclass(frozen=True)
class ArenaBuffer:
    name: str
    offset: int  # of its first copy
    bytes: int  # of one copy
    slabs: tuple[tuple[int, int], ...]  # for each parallel loop around it, the number of slabs and the bytes of one
    start: int  # it is live from this time up to `end`; times only order the allocations and frees
    end: int


@dataclass(frozen=True)
class Arena:
    """One block of memory that holds all of a plan's heap buffers, at every size up to the planned one."""

    bytes: int
    alignment: int
    lower_bound: int  # no packing of these buffers is smaller
    stack_bytes: int  # the buffers that stay on the stack, in all threads together
    threads: int
    buffers: tuple[ArenaBuffer, ...]
    notes: tuple[str, ...]
    sites: tuple[SitePlan, ...]
    stacked_tasks: int  # the most tasks of one call that can lie on one thread's stack

    @property
    def total_bytes(self) -> int:
        """The figure that a memory limit applies to."""
        return self.bytes + self.stack_bytes
