"""Finds the level of each member: a step of the group's output, or a step of another member that hosts it.

    for each tile:                                  for each tile:
        for y: counts[y] = ...                          for y:
        for y: table[y] = scan(counts[y])     =>            counts[y] = ...             # One row is stored.
        for y: out[y] = table[lookup(y)]                    table[y] = scan(counts[y])
                                                        for y: out[y] = table[lookup(y)]

A host takes every producer that only it leads to, and that needs no point computed twice. A member that has been taken
may be a host in its turn, along another Var.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import NamedTuple

from schedopt.analysis.facts import PipelineFacts
from schedopt.analysis.intervals import End
from schedopt.analysis.regions import lengths
from schedopt.cost.tile import GroupLoops, Tile
from schedopt.moves.place.backend import Fusion
from schedopt.moves.place.cpu.levels.strips import has_unguarded_strips
from schedopt.moves.place.cpu.levels.windows import RowLoop, Window, rows_for_even_steps, windows
from schedopt.moves.place.decisions import Restrictions


class Level(NamedTuple):
    """Where a member is computed. One that has no Level is computed for each tile."""

    loop: RowLoop
    window: Window
    outer: "Level | None" = None  # where it would be without this loop's host

    @property
    def chain(self) -> Iterator["Level"]:
        yield self
        yield from self.outer.chain if self.outer else ()


class Nesting:
    def __init__(self, facts: PipelineFacts, restrictions: Restrictions, fusion: Fusion, group: GroupLoops) -> None:
        self._facts, self._restrictions, self._fusion, self._group = facts, restrictions, fusion, group
        self._windows = cache(lambda loop, members=fusion.members: windows(facts, group, loop, members))

    def choices(self, rows: Iterable[str]) -> dict[tuple[str | None, int], dict[str, Level]]:
        """Returns the levels of the members for each `row` and `step` that a Tiling may have."""
        found: dict[tuple[str | None, int], dict[str, Level]] = {(None, 0): self.levels(None)}
        for row in rows:
            plain = self._output_loop(row, 0)
            if self._windows(plain):
                found[row, 0] = self.levels(row)
            step = rows_for_even_steps(plain, self._windows(self._output_loop(row, plain.rows)).values())
            if step > 1 and any(window.slides for window in self._windows(self._output_loop(row, step)).values()):
                found[row, step] = self.levels(row, step)
        return found

    def _output_loop(self, row: str, step: int) -> RowLoop:
        output = self._fusion.output
        rows = step or self._group.stages[output][0].loops.block.get(row, 1)
        can_shift = self._restrictions.shifts_strips and has_unguarded_strips(self._facts, output, row, rows)
        is_guarded = not can_shift or (rows > 1 and not step)
        return RowLoop(output, 0, row, rows, is_guarded, may_slide=not is_guarded or rows == 1)

    def levels(self, output_row: str | None, step: int = 0) -> dict[str, Level]:
        """Returns the levels of the members, consumers first, when the output's tiles take such steps."""
        facts, group, members = self._facts, self._group, self._fusion.members
        loop = output_row and self._output_loop(output_row, step)
        levels = {name: Level(loop, window) for name, window in self._windows(loop).items()} if loop else {}
        for host, dim in self._fusion.hosts if self._restrictions.sliding else ():
            row, around = facts.graph.funcs[host].args[dim], levels.get(host)
            if around and not all(_is_plain(each.window) and each.window.var != row for each in around.chain):
                continue
            beside = tuple(name for name in members if _is_beside(levels.get(name), around))
            for number, cost in enumerate(group.stages[host]):
                # A register tile is computed at the loop along the vectors, which must then stay innermost.
                is_held = row == cost.loops.vector and (cost.body.outer_reductions or cost.loops.turned is not None)
                if row in facts.extents(host, number) and not is_held:
                    rows = cost.loops.block.get(row, 1)
                    inner = RowLoop(host, number, row, rows, rows > 1, rows == 1 and self._restrictions.shifts_strips)
                    found = self._windows(inner, beside)
                    if not any(_repeats_a_var(window, levels.get(name)) for name, window in found.items()):
                        levels |= {name: Level(inner, window, levels.get(name)) for name, window in found.items()}
        return {name: levels[name] for name in members if name in levels}

    def held(self, tile: Tile, levels: Mapping[str, Level]) -> dict[str, End]:
        """Returns the bytes of the buffer of each member that a tile computes."""
        held = dict(tile.stored)
        for name in held.keys() & levels.keys():
            args, stored = self._facts.graph.funcs[name].args, tile.computed[name].stored
            for _, window, _ in levels[name].chain:
                low, high = stored[args.index(window.var)]
                held[name] = held[name] * (window.rows / (high - low + 1))
        return held

    def steps(self, tile: Tile, levels: Mapping[str, Level], output_rows: End) -> End:
        """Returns how often members are computed in a tile, all told. `output_rows` are the tile's own."""

        def steps_of(loop: RowLoop) -> End:
            if loop.host == self._fusion.output:
                return output_rows / loop.rows
            return lengths([tile.computed[loop.host].loops[loop.stage][loop.row]])[0] / loop.rows

        chains = [tuple(each.loop for each in levels[name].chain) for name in tile.stored if name in levels]
        return sum(chains.count(chain) * math.prod(map(steps_of, chain)) for chain in dict.fromkeys(chains))


def _is_plain(window: Window) -> bool:
    """Returns whether each step computes the same number of rows, and keeps none for the next."""
    return not (window.slides or window.follows_a_window or window.is_resampled)


def _is_beside(level: Level | None, host: Level | None) -> bool:
    if not level or not host:
        return level is host
    return level.loop == host.loop and _is_plain(level.window)


def _repeats_a_var(window: Window, outer: Level | None) -> bool:
    return any(each.window.var == window.var for each in (outer.chain if outer else ()))
