"""Describes a plan in a few lines of plain text."""

from collections.abc import Sequence
from typing import Protocol

from schedopt.ir.arena import Arena
from schedopt.ir.case import Case
from schedopt.results.footprint import Footprint
from schedopt.results.placement import Placement
from schedopt.results.predicted_time import PredictedTime
from schedopt.results.regret import CaseResult, Flip
from schedopt.units import format_bytes
from schedopt.wording import few

_SAME_TIME = 0.06  # The cost model cannot tell smaller differences.


class ScheduleSource(Protocol):
    def to_python(self) -> str: ...
    def to_cpp(self) -> str: ...


class PlanFacts(Protocol):
    """The parts of a Plan that the reports read."""

    before: Footprint
    after: Footprint
    before_is_root: bool
    lower_bound: int
    optimal: bool
    memory_limit: int | None
    moves: tuple[str, ...]
    notes: tuple[str, ...]
    cases: tuple[CaseResult, ...]
    time: PredictedTime
    time_ratio: float

    @property
    def schedule(self) -> ScheduleSource: ...
    @property
    def in_place(self) -> Sequence[tuple[str, str]]: ...
    @property
    def stored(self) -> Sequence[Placement]: ...
    @property
    def recomputed(self) -> Sequence[Placement]: ...
    @property
    def inlined(self) -> Sequence[Placement]: ...
    @property
    def flips(self) -> Sequence[Flip]: ...
    @property
    def arena_or_obstacle(self) -> Arena | str: ...


def plan_account(plan: PlanFacts) -> str:
    """Returns the text that printing a plan shows."""
    before, after = plan.before, plan.after
    saving = f" ({change(before.peak_bytes, after.peak_bytes)})" if not plan.before_is_root else ""
    lines = [f"Predicted peak {_peaks(plan, before.peak_bytes, after.peak_bytes)}{saving} {setting(after)}."]
    lines.append(time_account(plan))
    if plan.memory_limit is not None:
        verdict = "meets" if after.peak_bytes <= plan.memory_limit else "misses"
        lines.append(f"It {verdict} the limit of {format_bytes(plan.memory_limit)}.")
    lines += _room_left(plan)
    if plan.recomputed:
        lines.append(f"Computed again: {few([item.name for item in plan.recomputed])}.")
    if after.live_at_peak:
        lines.append(f"Live at the peak: {live_at_peak(after)}.")
    if len(plan.cases) > 1:
        lines += _size_cases(plan)
    return "\n".join([*lines, *(f"Note: {note}." for note in plan.notes)])


def time_account(plan: PlanFacts) -> str:
    before = "with every Func stored whole" if plan.time.before_is_root else "the pipeline as written"
    if abs(plan.time_ratio - 1) < _SAME_TIME:
        return f"Predicted time: about the same as {before}."
    return f"Predicted time: {speed(plan.time_ratio)} than {before}."


def speed(time_ratio: float) -> str:
    """Describes a ratio of times in words, such as "3.2x faster"."""
    factor = max(time_ratio, 1 / time_ratio)
    amount = "over 1,000" if factor > 1000 else f"{factor:,.{1 if factor < 10 else 0}f}"
    return f"{amount}x {'faster' if time_ratio < 1 else 'slower'}"


def _peaks(plan: PlanFacts, before: int, after: int) -> str:
    """Nobody would ship every Func at root, so a pipeline with no schedule has no earlier peak worth giving."""
    return format_bytes(after) if plan.before_is_root else f"{format_bytes(before)} -> {format_bytes(after)}"


def _room_left(plan: PlanFacts) -> list[str]:
    """Says what could still lower the peak. The lower bound is only over orders, so it never makes a plan the best."""
    peak = plan.after.peak_bytes
    if not peak or (plan.memory_limit is not None and peak > plan.memory_limit):
        return []
    untried = [move for move in ("place", "recompute") if move not in plan.moves]
    if len(untried) < 2:
        lower = "A memory limit" if plan.memory_limit is None else "A lower limit"
        return [f"{lower} may give a lower peak, at some cost in time."]
    if not plan.moves:
        return ["No move was allowed, so this is the pipeline as it stands."]
    gain = "has nothing more to give" if plan.optimal else f"cannot go below {format_bytes(plan.lower_bound)}"
    return [
        f"Only the order was searched, and reordering {gain}. "
        "The moves place and recompute, which a memory limit allows, may save much more."
    ]


def missed_limit(plan: PlanFacts, limit: int, bare_is_untried: bool) -> str:
    """Returns the message for a limit that `plan`, the smallest found, misses. The notes say what was in the way."""
    wanted, smallest = told_apart(limit, plan.after.peak_bytes)
    if set(plan.moves) <= {"order"} and plan.lower_bound > limit:
        verdict = f"a peak of {wanted} is impossible by reordering alone"
    else:
        verdict = f"no plan was found with a peak of at most {wanted}"
    if others := sorted({"recompute", "place"}.difference(plan.moves)):
        way_out = f"allow the move {' or '.join(others)}"
    elif bare_is_untried:
        way_out = "leave the pipeline unscheduled (--unscheduled), so that its loops can be chosen too"
    else:
        way_out = "use fewer threads or a smaller size"
    return (
        f"{verdict}: the smallest takes a predicted {smallest}, with {live_at_peak(plan.after)} live at its peak; "
        f"raise the limit, or {way_out}"
    ) + "".join(f"\nNote: {note}." for note in plan.notes)


def arena_size(arena: Arena) -> str:
    return (
        f"the arena takes {format_bytes(arena.bytes)}, and the buffers on the stack {format_bytes(arena.stack_bytes)}"
    )


def arena_notes(arena: Arena) -> list[str]:
    return [arena_size(arena), *arena.notes]


def missed_by_arena(arena: Arena, limit: int) -> str:
    """Returns the message for a limit that the arena and the stack of the smallest plan miss."""
    wanted, total = told_apart(limit, arena.total_bytes)
    return (
        f"no plan was found whose arena and stack take at most {wanted}: in the smallest, {arena_size(arena)}, "
        f"{total} in all; raise the limit, or use fewer threads, a smaller size or narrower ranges of Params"
    )


def told_apart(first: int, second: int) -> tuple[str, str]:
    """Formats two byte counts, exactly if they would otherwise read the same."""
    texts = format_bytes(first), format_bytes(second)
    return (f"{first:,} B", f"{second:,} B") if texts[0] == texts[1] else texts


def live_at_peak(footprint: Footprint) -> str:
    return few([f"{item.name} {format_bytes(item.bytes)}" for item in footprint.live_at_peak])


def change(before: float, after: float) -> str:
    """Describes a change in words, such as "3.2x less" or "4.0% more"."""
    if abs(after - before) <= before / 2000:
        return "no change"
    if not before or not after:
        return "all of it saved" if before else "up from nothing"
    if after < before / 2:
        return f"{before / after:,.1f}x less"
    if after > before * 2:
        return f"{after / before:,.1f}x as much"
    return f"{abs(after / before - 1):.1%} {'less' if after < before else 'more'}"


def setting(footprint: Footprint) -> str:
    """Returns the size and threads that a footprint holds for, such as "at 640x480 on 8 threads"."""
    return f"at {footprint.case} on {'the device' if footprint.gpu else threads(footprint.case.threads)}"


def relative_time(plan: PlanFacts) -> str:
    return f"{plan.time_ratio:.3g}x"


def printable(text: str) -> str:
    """Returns `text` on one line, escaping what XML cannot hold and what would reorder or hide the text around it."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def threads(count: int) -> str:
    return f"{count} thread{'' if count == 1 else 's'}"


def _size_cases(plan: PlanFacts) -> list[str]:
    varied = [name for name in plan.after.case.params if len({item.case.params[name] for item in plan.cases}) > 1]

    def name(case: Case) -> str:
        return " ".join([str(case), *(f"{param}={case.params[param]:g}" for param in varied)])

    lines = [
        f"At {name(item.case)}: {_peaks(plan, item.before_bytes, item.peak_bytes)}, "
        f"regret {item.regret:.1%} against that size's best order."
        for item in plan.cases
    ]
    return lines + [
        f"The best order flips at {name(flip.at)}, between {name(flip.first)} and {name(flip.second)}."
        for flip in plan.flips
    ]
