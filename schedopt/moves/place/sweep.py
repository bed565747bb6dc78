"""A sweep takes the cheapest neighbour of every rule at every site where that pays, as one step of the search.

It judges only the groups that a change touches, so its work grows with the pipeline, and not with its square.
"""

import math
from collections.abc import Collection, Iterable

import numpy as np

from schedopt.moves.place.decisions import Decisions
from schedopt.moves.place.grouping import Grouping
from schedopt.moves.place.rules import FOR_MEMORY, FOR_SPEED, OPENING, STEP
from schedopt.moves.place.rules.rule import Rule
from schedopt.moves.place.space import Space

_PASSES = 4
_FIRST_PRICE = 0.1  # cycles a byte
_PRICE_GROWTH = 3
_MUCH = 1e30  # The price of an illegal group is finite, so that two of them cost more than one.


class Sweep:
    """A group's price is its cycles under its cheapest tiles, plus a memory price for each byte that it holds.

    The memory prices are Lagrange multipliers. They start at what page faults cost, and `shrink` raises them.
    """

    def __init__(self, space: Space, effort: float, patience: float, *, from_tiles: bool = False) -> None:
        """Sweeps for speed, from all that can be stored whole, or with `from_tiles`, from all that can be fused.

        Once the space has done `patience` work, a change is no longer followed by steps all around it.
        """
        self._space, self._passes, self._patience = space, max(1, round(_PASSES * effort)), patience
        self._memory_prices: dict[str, float] = {}  # of whole buffers
        self._scratch_price = 0.0  # of all tiles
        self._decisions = space.plainest
        self._apply(OPENING, space.graph.order)
        if space.is_writable(self._decisions):
            self._memory_prices = dict.fromkeys(space.graph.order, Grouping(space, self._decisions, 0.0).fault_price)
        if from_tiles and space.is_writable(fused := space.all_fused(self._decisions)):
            self._decisions = fused
        self._improve(FOR_SPEED, space.graph.order)

    def shrink(self) -> None:
        """Sweeps again with dearer memory near the peak. That is fused, inlined or tiled where it costs the least."""
        self._improve(FOR_MEMORY, self._raise_prices(self.grouping))

    def _improve(self, rules: Iterable[Rule], names: Collection[str]) -> None:
        self._settle(names)
        for rule in rules:
            self._settle(self._apply(rule, names))
        self.grouping = Grouping(self._space, self._decisions, self._scratch_price)

    def _raise_prices(self, grouping: Grouping) -> set[str]:
        """Raises the prices of what is live at and near the peak, and returns the Funcs that may now change."""
        prices, peak = self._memory_prices, grouping.peak
        crowded = [name for name in grouping.held if grouping.held[name] + grouping.scratch[name] >= 0.7 * peak]
        live = {name for output in crowded for name in grouping.live[output] if len(self._space.roles[name].states) > 1}
        for name in live:
            prices[name] = max(
                prices.get(name, 0) * _PRICE_GROWTH, self._scratch_price, _FIRST_PRICE, grouping.fault_price
            )
        tight = [output for output in crowded if grouping.scratch[output] >= 0.2 * peak or not live]
        if tight:
            self._scratch_price = max(self._scratch_price * _PRICE_GROWTH, _FIRST_PRICE)
        # Tiles pay the price of the buffers that they replace, or else a tile as large as the image would be free.
        self._scratch_price = max(self._scratch_price, min((prices[name] for name in live), default=0))
        members = {name for output in tight for name in grouping.fusions[output].members}
        for name in members:
            prices[name] = max(prices.get(name, 0), self._scratch_price)
        return live | members | set(tight)

    def _apply(self, rule: Rule, names: Collection[str]) -> set[str]:
        return {name for site in rule.sites(self._space, names) for name in self._take(rule, site)}

    def _settle(self, names: Collection[str]) -> None:
        """Takes single steps at some Funcs, and then around those that changed."""
        for _ in range(self._passes):
            touched: set[str] = set()
            for name in reversed(self._space.graph.order):
                if (name in names or name in touched) and self._take(STEP, name):
                    touched |= self._neighbourhood(name)
            names = touched if self._space.work < self._patience else ()

    def _take(self, rule: Rule, site: str) -> set[str]:
        """Moves to the rule's cheapest neighbour at one site, and returns the Funcs that this changes."""
        before, self._decisions = self._decisions, self._cheapest(rule, self._decisions, site)
        return _changed(before, self._decisions)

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
        tiles = sum(float(np.min(stage.cycles + self._scratch_price * stage.scratch)) for stage in options)
        return min(_MUCH, tiles + self._memory_prices.get(output, 0.0) * self._space.facts.buffer_bytes[output])

    def _neighbourhood(self, name: str) -> set[str]:
        outputs = [*self._space.groups_reading(self._decisions, [name]), name]
        return {other for at in outputs for other in (at, *self._space.reached(self._decisions, at))} - {name}


def _changed(before: Decisions, after: Decisions) -> set[str]:
    return (
        set() if after is before else {new[0] for old, new in zip(before.funcs, after.funcs, strict=True) if old != new}
    )
