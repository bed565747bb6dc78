"""Tables for the terminal. Every cell is Text, so that a name is never read as markup."""

import math
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from schedopt.ir.arena import Arena, ArenaBuffer
from schedopt.ir.case import Case
from schedopt.report.account import PlanFacts, arena_notes, change, relative_time, threads
from schedopt.results.comparison import Row
from schedopt.results.footprint import Footprint
from schedopt.units import format_bytes

COMPARISON_HEADINGS = ("schedule", "predicted peak", "measured peak", "measured time", "outputs")
OFFSET_HEADINGS = ("buffer", "offset", "size", "slabs")
_BAR_WIDTH = 32


def table(headings: Sequence[str], rows: Iterable[Sequence[str | Text]], right: Iterable[int] = ()) -> Table:
    result = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    numeric = set(right)
    for index, heading in enumerate(headings):
        result.add_column(heading, justify="right" if index in numeric else "left", overflow="fold")
    for row in rows:
        result.add_row(*(Text(cell) if isinstance(cell, str) else cell for cell in row))
    return result


def _bar(start: int, end: int, whole: int, style: str = "") -> Text:
    first = start * _BAR_WIDTH // whole
    length = max(1, end * _BAR_WIDTH // whole - first)
    return Text.assemble(("·" * first, "dim"), ("█" * length, style), ("·" * (_BAR_WIDTH - first - length), "dim"))


def lifetimes(footprint: Footprint) -> RenderableType:
    """Returns a table with one bar for each buffer, and a summary of the peak."""
    if not footprint.lifetimes:
        return Text(f"No intermediate buffer is allocated at {footprint.case}.")
    count = len(footprint.steps)
    at_peak = {allocation.name for allocation in footprint.live_at_peak}

    rows = [
        (
            life.name + (" *" if life.name in at_peak else ""),
            format_bytes(life.bytes),
            life.level
            + (f" x{life.copies}" if life.copies > 1 else "")
            + (f" ({life.memory})" if life.memory != "heap" else ""),
            _bar(life.start, life.end + 1, count, "red" if life.name in at_peak else ""),
        )
        for life in footprint.lifetimes
    ]
    bars = table(["buffer", "size", "stored at", "lifetime"], rows, right=[1])
    bars.columns[-1].min_width = _BAR_WIDTH
    live = ", ".join(f"{item.name} {format_bytes(item.bytes)}" for item in footprint.live_at_peak)
    summary = str(footprint)
    return Group(bars, Text(f"\n{summary[0].upper()}{summary[1:]}.\nLive at the peak (*): {live}."))


def offsets(arena: Arena | str) -> RenderableType:
    """Returns a table with one bar for each buffer's place in the arena."""
    if isinstance(arena, str):
        return Text(f"There can be no arena: {arena}.")
    rows: list[list[str | Text]] = [
        [*cells, _bar(buffer.offset, buffer.offset + buffer.bytes, arena.bytes)]
        for cells, buffer in offset_rows(arena).items()
    ]
    bars = table([*OFFSET_HEADINGS, "place"], rows, right=[1, 2])
    bars.columns[-1].min_width = _BAR_WIDTH
    remarks = Text("\n".join(arena_remarks(arena)))
    return Group(bars, "", remarks) if rows else remarks


def offset_rows(arena: Arena) -> dict[tuple[str, ...], ArenaBuffer]:
    """Returns each buffer under its cells. Copies of a loop's body that put a buffer in one place share a row."""
    return {
        (
            buffer.name,
            f"{buffer.offset:,}",
            format_bytes(buffer.bytes),
            ", each with ".join(f"{count} of {format_bytes(size)}" for count, size in buffer.slabs),
        ): buffer
        for buffer in arena.buffers
    }


def arena_remarks(arena: Arena) -> list[str]:
    return [f"{note[0].upper()}{note[1:]}." for note in arena_notes(arena)]


def comparison(rows: Sequence[Row]) -> RenderableType:
    """Returns the table of the schedules at one size, with its title and remarks."""
    return Group(
        Text(comparison_title(rows) + "\n"),
        table(COMPARISON_HEADINGS, map(comparison_cells, rows), right=[1, 2, 3]),
        Text("\n".join(["", *remarks(rows)])),
    )


def case_of(rows: Sequence[Row]) -> Case:
    return next(row.predicted.case for row in rows if row.predicted)


def comparison_title(rows: Sequence[Row]) -> str:
    return f"At {case_of(rows)} on {threads(case_of(rows).threads)}:"


def comparison_cells(row: Row) -> tuple[str, ...]:
    return (
        row.name,
        format_bytes(row.predicted.peak_bytes) if row.predicted else "-",
        "-" if row.measured_peak is None else format_bytes(row.measured_peak),
        f"{row.measured.seconds * 1e3:.2f} ± {row.measured.spread * 1e3:.2f} ms" if row.measured else "-",
        "failed" if row.error else str(row.match),
    )


def remarks(rows: Sequence[Row]) -> list[str]:
    """Returns the lines below a comparison: what failed, what could not be measured, and the closing ratios."""
    lines = [f"{row.name} failed: {row.error}" for row in rows if row.error]
    if any(row.measured and row.measured_peak is None for row in rows):
        lines.append("This GPU runtime does not report its allocations, so the peaks are predicted and not measured.")
    return lines + closing_ratios(rows)


def closing_ratios(rows: Sequence[Row]) -> list[str]:
    """Sets each schedule that ran against the first that did."""
    ran = [(row, row.measured) for row in rows if row.measured]
    lines = []
    for row, measured in ran[1:]:
        first, base = ran[0]
        ratio = measured.seconds / base.seconds
        spread = ratio * math.hypot(measured.spread / measured.seconds, base.spread / base.seconds)
        old, new = (each.judged_peak if each.measured_peak is None else each.measured_peak for each in (first, row))
        memory = f"{new / old:.3g}x the" if old else format_bytes(new) + " more"
        predicted = "" if measured.peak_is_measured else "a predicted "
        lines.append(
            f"{row.name} takes {predicted}{memory} memory of {first.name} ({change(old, new)}) "
            f"in {ratio:.2f} ± {spread:.2f}x the time."
        )
    return lines


def frontier(plans: Sequence[PlanFacts]) -> Table:
    rows = [
        (
            format_bytes(plan.after.peak_bytes),
            format_bytes(plan.after.reuse_distance),
            relative_time(plan),
        )
        for plan in plans
    ]
    return table(["predicted peak", "reuse distance", "predicted time"], rows, right=[0, 1, 2])


def statistics(plan: PlanFacts) -> RenderableType:
    """Returns the totals of what is stored, recomputed and inlined, and the reason for each Func."""
    kinds = {"stored": plan.stored, "recomputed": plan.recomputed, "inlined": plan.inlined}
    totals = [(kind, str(len(items)), format_bytes(sum(item.bytes for item in items))) for kind, items in kinds.items()]
    each = [
        (item.name, kind, item.level, format_bytes(item.bytes), item.reason)
        for kind, items in kinds.items()
        for item in items
    ]
    return Group(
        table(["", "Funcs", "bytes"], totals, right=[1, 2]),
        Text(""),
        table(["Func", "is", "at", "bytes", "reason"], each, right=[3]),
    )
