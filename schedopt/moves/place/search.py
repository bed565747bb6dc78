"""The local search. It takes a rule's cheapest neighbour wherever that pays, and knows no rule by name."""

import math
from collections.abc import Collection, Iterable

import numpy as np

from schedopt.moves.place.decisions import Decisions
from schedopt.moves.place.grouping import Grouping
from schedopt.moves.place.rules import OPENING, STEP
from schedopt.moves.place.rules.rule import Rule
from schedopt.moves.place.space import Space

_PASSES = 4
_MUCH = 1e30  # The price of an illegal group is finite, so that two of them cost more than one.


class LocalSearch:
    """A group's price is its cycles under its cheapest tiles, plus a memory price for each byte that it holds.

    The memory prices are Lagrange multipliers. They start at what page faults cost, and the Descent raises them.
    """

    def __init__(self, space: Space, effort: float, *, from_tiles: bool = False) -> None:
        """It starts with all that can be stored whole, or with `from_tiles`, with all that can be fused."""
        self._space, self._passes = space, max(1, round(_PASSES * effort))
        self.memory_prices: dict[str, float] = {}  # of whole buffers
        self.scratch_price = 0.0  # of all tiles
        self.decisions = space.plainest
        self._apply(OPENING, space.graph.order)
        if space.is_writable(self.decisions):
            self.memory_prices = dict.fromkeys(space.graph.order, Grouping(space, self.decisions, 0.0).fault_price)
        if from_tiles and space.is_writable(fused := space.all_fused(self.decisions)):
            self.decisions = fused
        self._settle(space.graph.order)

    def improve(self, rules: Iterable[Rule], names: Collection[str], unsettled: Collection[str] = ()) -> None:
        """Applies each rule in turn to the Funcs in `names`, and settles what it changes, or else `unsettled`."""
        for rule in rules:
            self._settle(self._apply(rule, names) or unsettled)
            unsettled = ()

    def _apply(self, rule: Rule, names: Collection[str]) -> set[str]:
        return {name for site in rule.sites(self._space, names) for name in self._take(rule, site)}

    def _settle(self, names: Collection[str]) -> None:
        """Takes single steps at some Funcs, and then around those that changed."""
        for _ in range(self._passes):
            touched: set[str] = set()
            for name in reversed(self._space.graph.order):
                if (name in names or name in touched) and self._take(STEP, name):
                    touched |= self._neighbourhood(name)
            names = touched

    def _take(self, rule: Rule, site: str) -> set[str]:
        """Moves to the rule's cheapest neighbour at one site, and returns the Funcs that this changes."""
        before, self.decisions = self.decisions, self._cheapest(rule, self.decisions, site)
        return _changed(before, self.decisions)

    def _cheapest(self, rule: Rule, start: Decisions, site: str) -> Decisions:
        space, neighbours = self._space, []
        for neighbour in rule.neighbours(space, start, site):
            moved = _changed(start, neighbour) if rule.producers_adapt else set()
            producers = {producer for name in moved for producer in space.graph.funcs[name].reads} - moved
            for name in sorted(producers, key=space.facts.rank.__getitem__, reverse=True):
                neighbour = self._cheapest(STEP, neighbour, name)
            neighbours.append(neighbour)
        changed = {name for neighbour in neighbours for name in _changed(start, neighbour)}

        def price(decisions: Decisions) -> float:
            """Only the groups that hold or read a changed Func can differ."""
            outputs = {*space.groups_reading(decisions, changed), *filter(decisions.roots.__contains__, changed)}
            total = math.fsum(
                self._price(decisions, name) for name in sorted(outputs, key=space.facts.rank.__getitem__)
            )
            return total if decisions is start else (1 + rule.least_gain) * total

        return min([start, *neighbours], key=price)

    def _price(self, decisions: Decisions, output: str) -> float:
        options = self._space.options(self._space.fusion(decisions, output))
        if options is None:
            return _MUCH
        tiles = sum(float(np.min(stage.cycles + self.scratch_price * stage.scratch)) for stage in options)
        return min(_MUCH, tiles + self.memory_prices.get(output, 0.0) * self._space.facts.buffer_bytes[output])

    def _neighbourhood(self, name: str) -> set[str]:
        outputs = [*self._space.groups_reading(self.decisions, [name]), name]
        return {other for at in outputs for other in (at, *self._space.reached(self.decisions, at))} - {name}


def _changed(before: Decisions, after: Decisions) -> set[str]:
    return (
        set() if after is before else {new[0] for old, new in zip(before.funcs, after.funcs, strict=True) if old != new}
    )
