"""Sliding windows: members that are computed a few rows at a time, and keep only the rows that are still needed.

    for each tile:
        allocate blur_x[4 rows]               # store_at the tile; Halide folds it to a power of two
        for y in the tile:
            blur_x[(y + 1) % 4] = ...         # compute_at y: only the one new row
            out[y] = blur_x[(y - 1) % 4] + blur_x[y % 4] + blur_x[(y + 1) % 4]

A "row" is one index of any Var, so a window can as well slide through planes or frames. Behind a resampling, it moves
by several rows at each step, or by a part of one.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

from schedopt.analysis.facts import PipelineFacts
from schedopt.analysis.row_reads import RowRead
from schedopt.cost.tile import GroupLoops

# Where Halide cannot rewind a loop, it warms a window up with a select. Behind two of those it stops sliding.
_MOST_SELECTS = 2
_MOST_ROWS_IN_A_STEP = 8
_ROUNDING = 1e-6


class RowLoop(NamedTuple):
    """A loop of one stage of a Func, at which some of its producers are computed."""

    host: str
    stage: int
    row: str
    rows: int = 1  # in each step
    is_guarded: bool = False  # If it is, Halide cannot rewind it.
    may_slide: bool = True


class Window(NamedTuple):
    """The rows that one step needs of a Func. They are counted from the steps so far times `advance`."""

    var: str
    advance: float
    earliest: float = 0  # if nothing slid
    oldest: float = 0  # when its readers compute only their new rows
    newest: float = 0
    selects: int = 0  # that warm up this window and those of its readers
    is_uneven: bool = False  # whether its readers warm up at different steps
    is_resampled: bool = False  # whether a resampling or an alignment lies between it and the loop
    is_rounded: bool = False  # whether a division or an alignment does
    follows_a_window: bool = False
    is_guarded: bool = False
    period: int = 1  # the steps after which it has moved by whole blocks of rows

    @property
    def slides(self) -> bool:
        return self.newest - self.oldest + 1 > max(1, self.advance) + _ROUNDING

    @property
    def needs_explicit_size(self) -> bool:
        """Halide finds no constant size for these. It checks ours at run time, and ours holds all that a step needs."""
        return self.is_resampled or (self.is_uneven and self.slides)

    @property
    def rows(self) -> int:
        """The rows that its buffer holds."""
        is_whole_step = self.needs_explicit_size or self.is_guarded or self.selects
        rows = int(self.newest - (self.earliest if is_whole_step else self.oldest) + _ROUNDING) + 1
        return 1 << (rows - 1).bit_length() if self.slides and not self.needs_explicit_size else rows


def windows(facts: PipelineFacts, group: GroupLoops, loop: RowLoop, members: Iterable[str]) -> dict[str, Window]:
    """Returns those of the `members` that can be computed at each step of a loop, with no point computed twice."""
    found = {loop.host: Window(loop.row, loop.rows, newest=loop.rows - 1, is_guarded=loop.is_guarded)}
    ragged: set[str] = set()  # The tails of their blocks of rows reach beyond what a step needs.
    skipped: set[str] = set()  # Halide may leave these out, and then takes an explicit fold to be out of order.

    def may_skip(reader: str, stage: int, name: str) -> bool:
        cost = group.stages[reader][stage]
        whole = {loop.var for loop in cost.loops.unrolled if loop.first is not None}
        return cost.body.may_skip(name, {found[reader].var, *cost.loops.block}, whole & facts.fixed[reader])

    for name in members:
        readers = [] if name in facts.bodies.terms.cancelled else group.readers[name]
        if not readers or any(at not in found or (at == loop.host and n != loop.stage) for at, n in readers):
            continue
        reads = [
            _read_by(found[at], facts.row_reads.of(at, group.stages[at][n].body, name, found[at].var))
            for at, n in readers
        ]
        if not (window := _merged(reads)):
            continue
        func, stages = facts.func(name, name in group.wrapped), group.stages[name]
        if any(window.var not in func.pure_vars(stage) for stage in func.stages):
            continue
        if any(bound.var == window.var for bound in func.bounds):
            continue
        block = max(stage.loops.block.get(window.var, 1) for stage in stages)
        periods = [period for stage in stages for var, period in stage.loops.aligned if var == window.var]
        is_aligned = len(stages) == len(periods) == 1 and periods[0] >= block
        # Halide cannot see that rows only move forward if their alignment is chosen at run time.
        if periods and (not is_aligned or facts.growth.conditions(name, window.var)):
            continue
        window = _warmed(_aligned(window, block) if is_aligned else window)
        if all(at in skipped or may_skip(at, n, name) for at, n in readers):
            if window.slides and window.needs_explicit_size:
                continue
            skipped.add(name)
        is_behind_ragged = any(at in ragged for at, _ in readers)
        if is_behind_ragged and (window.slides or window.is_resampled):
            continue
        if window.slides and (not loop.may_slide or window.selects > _MOST_SELECTS):
            continue
        if block > 1 and not is_aligned:
            if block > window.advance or window.slides or window.follows_a_window or window.is_resampled:
                continue
            is_behind_ragged = True
        found[name] = window
        ragged |= {name} if is_behind_ragged else set()
    del found[loop.host]
    return found


def rows_for_even_steps(loop: RowLoop, found: Iterable[Window]) -> int:
    """Returns the rows of a step in which these windows would all move by whole rows, so that Halide can rewind it."""
    periods = sorted({window.period for window in found})
    fitting = (math.lcm(*periods[: count + 1]) * loop.rows for count in range(len(periods)))
    return max((rows for rows in fitting if rows <= _MOST_ROWS_IN_A_STEP), default=loop.rows)


def _read_by(own: Window, read: RowRead | None) -> Window | None:
    """Returns what a reader's window needs of a producer."""
    if not read:
        return None
    newest = read.slope * own.newest + read.high
    return Window(
        read.var,
        read.slope * own.advance,
        read.slope * own.earliest + read.low,
        read.slope * (own.newest - max(1, own.advance) + 1) + read.low,
        newest,
        _selects_after_rounding(own, newest) if read.is_rounded else own.selects,
        False,
        own.is_resampled or read.is_rounded or read.slope != 1,
        own.is_rounded or read.is_rounded,
        own.follows_a_window or own.slides,
        own.is_guarded,
    )


def _selects_after_rounding(own: Window, quotient: float) -> int:
    """Halide rewinds a step of several rows through its first division only if the newest row leaves no remainder.

    Otherwise the window behind that division still slides, and no other behind it does.
    """
    is_solved = own.is_rounded or own.advance <= 1 or abs(quotient - round(quotient)) < _ROUNDING
    return own.selects if is_solved else max(own.selects, _MOST_SELECTS - 1)


def _merged(reads: list[Window | None]) -> Window | None:
    first, found = reads[0], list(filter(None, reads))
    if len(reads) == 1 or not first:
        return first
    var, advance, earliest, oldest, newest, selects, _, resampled, rounded, following, *_ = zip(*found, strict=True)
    if len(found) < len(reads) or len({*var}) > 1 or len({*advance}) > 1:
        return None
    is_uneven = len({*oldest}) > 1 or len({*newest}) > 1
    ends = min(earliest), min(oldest), max(newest)
    flags = is_uneven, any(resampled), all(rounded), any(following), first.is_guarded
    return Window(*first[:2], *ends, max(selects), *flags)


def _aligned(window: Window, block: int) -> Window:
    slack = block - 1
    return window._replace(
        earliest=window.earliest - slack,
        oldest=window.oldest - slack,
        newest=window.newest + slack,
        selects=_selects_after_rounding(window, window.newest / block),
        is_resampled=True,
        is_rounded=True,
        period=block,
    )


def _warmed(window: Window) -> Window:
    """Returns the window with its period, and with a select if Halide cannot solve for the step that fills it."""
    if not window.slides:
        return window._replace(period=1) if window.period > 1 else window
    if window.period == 1 and not (window.advance % 1 or window.is_guarded or window.selects):
        return window
    blocks = window.advance / window.period
    period = next((n for n in range(1, 65) if abs(n * blocks - round(n * blocks)) < _ROUNDING), 64)
    has_select = window.is_guarded or window.selects > 0 or period > 1
    return window._replace(period=period, selects=window.selects + has_select)
