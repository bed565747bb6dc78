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
from schedopt.analysis.terms import Term
from schedopt.cost.stage import StageCost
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
    is_resampled: bool = False  # whether a division or an alignment has rounded its rows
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
    for name in members:
        readers = group.readers[name]
        if not readers or any(at not in found or (at == loop.host and n != loop.stage) for at, n in readers):
            continue
        reads = [_read_by(facts, at, group.stages[at][number], found[at], name) for at, number in readers]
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
        window = _warmed(_aligned(window, block) if is_aligned else window)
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


def _read_by(facts: PipelineFacts, reader: str, cost: StageCost, own: Window, name: str) -> Window | None:
    """Returns what a reader's window needs of a producer, if just one of its dimensions moves with it."""
    moving = [
        (dim, indices)
        for dim, indices in enumerate(cost.body.accesses[name])
        if any(own.var in base.vars for base, _, _ in indices)
    ]
    if len(moving) != 1:
        return None
    [(dim, indices)] = moving
    lines = [line.moved(*span) for base, *span in indices if (line := _line(facts, reader, base, own.var))]
    if len(lines) < len(indices) or not all(line.slope == lines[0].slope > 0 for line in lines):
        return None
    slope, low, high = lines[0].slope, min(line.low for line in lines), max(line.high for line in lines)
    return Window(
        facts.graph.funcs[name].args[dim],
        slope * own.advance,
        slope * own.earliest + low,
        slope * (own.newest - max(1, own.advance) + 1) + low,
        slope * own.newest + high,
        own.selects,
        False,
        own.is_resampled or any(line.is_rounded for line in lines),
        own.follows_a_window or own.slides,
        own.is_guarded,
    )


def _merged(reads: list[Window | None]) -> Window | None:
    first, *others = reads
    for other in others:
        if not first or not other or first[:2] != other[:2]:
            return None
        first = first._replace(
            earliest=min(first.earliest, other.earliest),
            oldest=min(first.oldest, other.oldest),
            newest=max(first.newest, other.newest),
            selects=max(first.selects, other.selects),
            is_uneven=first.is_uneven or (first.oldest, first.newest) != (other.oldest, other.newest),
            is_resampled=first.is_resampled or other.is_resampled,
            follows_a_window=first.follows_a_window or other.follows_a_window,
        )
    return first


def _aligned(window: Window, block: int) -> Window:
    slack = block - 1
    return window._replace(
        earliest=window.earliest - slack,
        oldest=window.oldest - slack,
        newest=window.newest + slack,
        is_resampled=True,
        period=block,
    )


def _warmed(window: Window) -> Window:
    """Returns the window with its period, and with a select if Halide cannot solve for the step that fills it."""
    if not window.slides:
        return window._replace(period=1)
    blocks = window.advance / window.period
    period = next((n for n in range(1, 65) if abs(n * blocks - round(n * blocks)) < _ROUNDING), 64)
    return window._replace(
        period=period, selects=window.selects + bool(window.is_guarded or window.selects or period > 1)
    )


class _Line(NamedTuple):
    """An index that lies between `slope * row + low` and `slope * row + high`, and never falls as the row rises."""

    slope: float
    low: float
    high: float
    is_rounded: bool = False

    def moved(self, least: int, most: int) -> "_Line":
        return self._replace(low=self.low + least, high=self.high + most)


def _line(facts: PipelineFacts, name: str, index: Term, row: str) -> _Line | None:
    if index.op == "const":
        return _Line(0, index.value, index.value)
    if index.op == "var":
        if index.name == row:
            return _Line(1, 0, 0)
        # The index may add RVars of a constant range to the row, as a convolution does.
        if index.name in facts.graph.funcs[name].args or not facts.is_constant_rvar(name, index.name):
            return None
        ranges = {var: ends for loops in facts.regions.whole[name].loops for var, ends in loops.items()}
        low, high = facts.regions.intervals.of(index, ranges, {})
        return _Line(0, float(low), float(high))
    if index.op == "div" and index.args[1].op == "const" and (by := index.args[1].value) > 0:
        inner = _line(facts, name, index.args[0], row)
        return inner and _Line(inner.slope / by, (inner.low - by + 1) / by, inner.high / by, True)
    if index.op != "sum":
        return None
    total = _Line(0, index.value or 0, index.value or 0)
    for arg, factor in zip(index.args, index.factors, strict=True):
        if not (part := _line(facts, name, arg, row)) or part.slope * factor < 0:
            return None
        low, high = sorted((part.low * factor, part.high * factor))
        is_rounded = total.is_rounded or part.is_rounded
        total = _Line(total.slope + part.slope * factor, total.low + low, total.high + high, is_rounded)
    return total
