"""Writes where a member is computed and stored. Nothing is allocated in a loop if it could be allocated around it."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from schedopt.analysis.facts import PipelineFacts
from schedopt.cost.tile import GroupLoops
from schedopt.moves.place.cpu.levels.nesting import Level
from schedopt.schedule.directives import Directive
from schedopt.schedule.names import arg_label

# Halide reserves eight times its size for a smaller buffer on the stack, and malloc is quick to reuse one.
_WORTH_KEEPING_BYTES = 64 << 10


class Tiles(NamedTuple):
    """The loops of a group's output around all its members, by their labels."""

    output: str
    tile: str
    name: str  # what the reasons call a tile
    band: str = ""  # if storage can be hoisted to a loop over bands
    keeps_on_stack: bool = False  # If it cannot, a task's stack keeps each buffer from one tile to the next.


class Placer:
    def __init__(self, facts: PipelineFacts, group: GroupLoops, stored_as: Mapping[str, str], may_hoist: bool) -> None:
        self._facts, self._stored_as, self._may_hoist = facts, stored_as, may_hoist
        self._with_updates = {stored_as[name] for name, stages in group.stages.items() if len(stages) > 1}

    def directives(self, name: str, level: Level | None, tiles: Tiles, held: float) -> Iterator[Directive]:
        """`held` is the size of the member's buffer in bytes."""
        label, around = self._stored_as[name], (tiles.output, tiles.band or tiles.tile)
        if level is None:
            if tiles.band:
                yield Directive(label, "hoist_storage", around)
            elif tiles.keeps_on_stack and held >= _WORTH_KEEPING_BYTES:
                yield Directive(label, "store_in", ("Stack",))
            yield Directive(label, "compute_at", (tiles.output, tiles.tile))
            return
        (host, row), window = self._loop(level), level.window
        outside = (host, tiles.tile if host == tiles.output else "outermost")
        # A host that is computed for each step would allocate its own members as often. And Halide cannot hoist
        # storage to a loop that several stages have.
        hoisted = around if level.outer or tiles.band or host in self._with_updates else outside
        if window.slides:
            yield Directive(label, "store_at", outside)
        is_needed = not window.slides or level.outer or tiles.band
        if is_needed and self._may_hoist and hoisted[0] not in self._with_updates:
            yield Directive(label, "hoist_storage", hoisted)
        if window.needs_explicit_size:
            size = (arg_label(self._facts.graph.funcs[name], window.var), window.rows)
            yield Directive(label, "fold_storage" if window.slides else "bound_storage", size)
        yield Directive(label, "compute_at", (host, row))

    def reason(self, level: Level | None, tiles: Tiles) -> str:
        if level is None:
            return f"computed for each {tiles.name} of {tiles.output}, which costs less than storing it whole"
        host, row = self._loop(level)
        if not level.window.slides:
            return f"computed for each step of {row} in {host}, which costs less than storing it whole"
        where = f"each {tiles.name} of {host}" if host == tiles.output else host
        return f"a window of {level.window.rows} rows slides along {row} in {where}"

    def _loop(self, level: Level) -> tuple[str, str]:
        return self._stored_as[level.loop.host], arg_label(self._facts.graph.funcs[level.loop.host], level.loop.row)


def is_affine(group: GroupLoops) -> bool:
    """Halide bounds hoisted storage by intervals. If a tile's place does not cancel, that is the whole image."""
    _, *members = group.stages
    costs = [cost for stages in group.stages.values() for cost in stages]
    bases = (
        base
        for cost in costs
        for name in filter(cost.body.accesses.__contains__, members)
        for indices in cost.body.accesses[name]
        for base, _, _ in indices
    )
    return not any(cost.loops.aligned for cost in costs) and all(
        not base.vars or base.op == "var" or (base.op == "sum" and all(arg.op == "var" for arg in base.args))
        for base in bases
    )
