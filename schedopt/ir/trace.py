"""What a lowered pipeline does with memory at one size."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from schedopt.ir.gpu import GpuUse

HOST = ("heap", "stack")
DEVICE = ("device",)


class Allocation(NamedTuple):
    name: str  # the Func's, with .0, .1, ... for the elements of a Tuple
    bytes: int  # all copies together
    memory: str  # heap, stack or device
    copies: int = 1  # one for each thread that may hold it

    @property
    def func(self) -> str:
        return self.name.partition(".")[0]


class Event(NamedTuple):
    kind: str  # allocate, free, begin or end; the last two bracket the computation of a Func
    name: str
    allocation: Allocation | None = None


@dataclass(frozen=True)
class Trace:
    """The allocations and frees of one run, in order. The body of a loop appears once, with its largest sizes.

    A stack buffer's place stays held after it is freed, so a peak can be more than the buffers that are live at once.
    """

    events: tuple[Event, ...]
    peaks: Mapping[str, int]  # of each kind of memory, and of "host": heap and stack together
    live_at_peak: tuple[Allocation, ...]
    produced: tuple[str, ...]  # Funcs in the order that they are finished, taken branches or not
    uses: Mapping[str, frozenset[str]]  # the buffers that each Func's own statements name
    work: Mapping[str, float]  # scalar operations and loads of each Func
    gpu: GpuUse | None = None  # on a GPU target
    points: Mapping[str, float] = field(default_factory=dict)  # an estimate of the values that each Func stores
    realizations: Mapping[str, float] = field(default_factory=dict)  # and of how often it is produced
    kept: frozenset[str] = frozenset()  # buffers held past their last use: memoized, or large and stored in Stack

    @property
    def memory(self) -> tuple[str, ...]:
        """The kinds of memory that the peak counts."""
        return DEVICE if self.gpu else HOST

    @property
    def peak_bytes(self) -> int:
        return self.peaks["device" if self.gpu else "host"]

    def allocations(self, memory: Collection[str] = ()) -> dict[str, Allocation]:
        """The largest instance of each buffer."""
        memory = memory or self.memory
        largest: dict[str, Allocation] = {}
        for _, name, allocation in self.events:
            if allocation and allocation.memory in memory and allocation.bytes >= largest.get(name, allocation).bytes:
                largest[name] = allocation
        return largest

    def scratch(self, memory: Collection[str] = ()) -> dict[str, int]:
        """For each Func, the most bytes that are allocated inside its computation and live at once."""
        memory = memory or self.memory
        most: dict[str, int] = {}
        running: list[tuple[str, dict[str, int]]] = []
        for kind, name, allocation in self.events:
            if kind == "begin":
                running.append((name, {}))
            elif kind == "end":
                running.pop()
            for func, held in running:
                if allocation and allocation.memory in memory:
                    held[name] = allocation.bytes
                    most[func] = max(most.get(func, 0), sum(held.values()))
                elif kind == "free":
                    held.pop(name, None)
        return most
