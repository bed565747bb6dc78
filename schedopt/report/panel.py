"""One schedule, as the chart and the page present it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from schedopt.ir.arena import Arena
from schedopt.report.account import PlanFacts, printable
from schedopt.results.footprint import Footprint, Lifetime, LoopLevel
from schedopt.results.measurement import Measurement
from schedopt.units import format_bytes


class TreeLine(NamedTuple):
    depth: int
    loop: str  # empty on the line of a group
    group: tuple[str, ...] = ()


@dataclass(frozen=True)
class Panel:
    name: str
    footprint: Footprint
    plan: PlanFacts | None = None
    measured: Measurement | None = None
    own_arena: Arena | str | None = None  # of a schedule that is not a plan's

    @property
    def arena(self) -> Arena | str | None:
        """The arena, or why there can be none, or None if that was not asked."""
        return self.plan.arena_or_obstacle if self.plan else self.own_arena

    @cached_property
    def buffers(self) -> list[Lifetime]:
        """The buffers, in the order in which they are allocated."""
        return sorted(self.footprint.lifetimes, key=lambda life: life.start)

    @cached_property
    def live(self) -> list[int]:
        return self.footprint.live_bytes()

    @cached_property
    def peak_step(self) -> int:
        return self.live.index(max(self.live))

    @cached_property
    def at_peak(self) -> set[str]:
        return {allocation.name for allocation in self.footprint.live_at_peak}

    def describe(self, life: Lifetime) -> str:
        """Returns the text to show when the pointer is over a buffer."""
        steps = self.footprint.steps
        copies = f" in {life.copies} copies" if life.copies > 1 else ""
        lines = [
            life.name,
            f"{format_bytes(life.bytes)}{copies} on the {life.memory}, stored at {life.level}",
            f"live from {steps[life.start]} to {steps[life.end]}"
            + (", and at the peak" if life.name in self.at_peak else ""),
            self._reasons.get(_func(life.name), ""),
        ]
        return "\n".join(printable(line) for line in lines if line)

    def bytes_of(self, group: tuple[str, ...]) -> int:
        return sum(life.bytes for life in self.buffers if _func(life.name) in group)

    def is_at_peak(self, group: tuple[str, ...]) -> bool:
        return any(_func(name) in group for name in self.at_peak)

    def tree(self) -> Iterator[TreeLine]:
        """Yields each loop level, then its groups, each followed by the levels in its loops."""
        by_owner: dict[str, list[LoopLevel]] = {}
        for level in self.footprint.levels:
            by_owner.setdefault(level.host, []).append(level)

        def inside(owners: tuple[str, ...], depth: int) -> list[TreeLine]:
            lines = []
            for level in (level for owner in owners for level in by_owner.pop(owner, ())):
                lines += [TreeLine(depth, level.name), *(TreeLine(depth + 1, "", group) for group in level.groups)]
            return lines[::-1]

        waiting = inside(("",), 0)
        while waiting:
            yield (line := waiting.pop())
            waiting += inside(line.group, line.depth + 1)

    @cached_property
    def _reasons(self) -> dict[str, str]:
        return {item.name: item.reason for item in (*self.plan.stored, *self.plan.recomputed)} if self.plan else {}


def before_and_after(plan: PlanFacts, before: str = "before", after: str = "after") -> list[Panel]:
    return [Panel(before, plan.before), Panel(after, plan.after, plan)]


def _func(buffer: str) -> str:
    """Returns the Func that owns a buffer. The elements of a Tuple are the buffers f.0, f.1 and so on."""
    return buffer.partition(".")[0]
