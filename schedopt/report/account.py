"""A plan in a few lines of plain text."""

from collections.abc import Sequence
from typing import Protocol

from schedopt.ir.case import Case
from schedopt.results.footprint import Footprint
from schedopt.results.placement import Placement
from schedopt.results.regret import CaseResult, Flip
from schedopt.units import format_bytes

_SHOWN = 5


class ScheduleSource(Protocol):
    def to_python(self) -> str: ...
    def to_cpp(self) -> str: ...


class PlanFacts(Protocol):
    """What the reports need of a Plan."""

    before: Footprint
    after: Footprint
    lower_bound: int
    optimal: bool
    memory_limit: int | None
    notes: tuple[str, ...]
    cases: tuple[CaseResult, ...]

    @property
    def schedule(self) -> ScheduleSource: ...
    @property
    def stored(self) -> Sequence[Placement]: ...
    @property
    def recomputed(self) -> Sequence[Placement]: ...
    @property
    def inlined(self) -> Sequence[Placement]: ...
    @property
    def flips(self) -> Sequence[Flip]: ...


def plan_account(plan: PlanFacts) -> str:
    before, after = plan.before, plan.after
    lines = [
        f"Predicted peak {format_bytes(before.peak_bytes)} -> {format_bytes(after.peak_bytes)} "
        f"({change(before.peak_bytes, after.peak_bytes)}) {setting(after)}."
    ]
    if plan.memory_limit is not None:
        verdict = "meets" if after.peak_bytes <= plan.memory_limit else "misses"
        lines.append(f"It {verdict} the limit of {format_bytes(plan.memory_limit)}.")
    if plan.optimal:
        lines.append("No order of these buffers has a lower peak.")
    else:
        lines.append(f"No order of these buffers goes below {format_bytes(plan.lower_bound)}.")
    if change(before.work, after.work) != "no change":
        lines.append(f"Predicted work: {change(before.work, after.work)}.")
    if plan.recomputed:
        lines.append(f"Computed again: {few([item.name for item in plan.recomputed])}.")
    if after.live_at_peak:
        lines.append(f"Live at the peak: {live_at_peak(after)}.")
    if len(plan.cases) > 1:
        lines += _size_cases(plan)
    notes = plan.notes
    lines += [f"Note: {note}." for note in notes[:_SHOWN]]
    if len(notes) > _SHOWN:
        lines.append(f"There are {len(notes) - _SHOWN} more notes.")
    return "\n".join(lines)


def live_at_peak(footprint: Footprint) -> str:
    return few([f"{item.name} {format_bytes(item.bytes)}" for item in footprint.live_at_peak])


def change(before: float, after: float) -> str:
    if abs(after - before) <= before / 2000:
        return "no change"
    if not before or not after:
        return "all of it saved" if before else "up from nothing"
    if after < before / 2:
        return f"{before / after:,.1f}x less"
    return f"{abs(after / before - 1):.1%} {'less' if after < before else 'more'}"


def setting(footprint: Footprint) -> str:
    return f"at {footprint.case} on {'the device' if footprint.gpu else threads(footprint.case.threads)}"


def relative_work(plan: PlanFacts) -> float:
    return plan.after.work / max(1, plan.before.work)


def printable(text: str) -> str:
    """On one line, with escapes for what XML cannot hold and for what would reorder or hide the text around it."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def few(items: Sequence[str]) -> str:
    return ", ".join(items[:_SHOWN]) + (f" and {len(items) - _SHOWN} more" if len(items) > _SHOWN else "")


def threads(count: int) -> str:
    return f"{count} thread{'s' * (count != 1)}"


def _size_cases(plan: PlanFacts) -> list[str]:
    varied = [name for name in plan.after.case.params if len({item.case.params[name] for item in plan.cases}) > 1]

    def name(case: Case) -> str:
        return " ".join([str(case), *(f"{param}={case.params[param]:g}" for param in varied)])

    lines = [
        f"At {name(item.case)}: {format_bytes(item.before_bytes)} -> {format_bytes(item.peak_bytes)}, "
        f"regret {item.regret:.1%} against that size's best order."
        for item in plan.cases
    ]
    return lines + [
        f"The best order flips at {name(flip.at)}, between {name(flip.first)} and {name(flip.second)}."
        for flip in plan.flips
    ]
