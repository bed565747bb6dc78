"""Lowers the peak of one graph and raises its lower bound, until the two meet or the caller stops asking.

The work comes in rounds, and each round gets twice as much as the one before. A round runs a beam search and an exact
search from each end. Later rounds also solve windows around the peak afresh, and try three ways to raise the bound:
minimum cuts, the core around the peak, and refuting much lower peaks. A graph of up to EXACT_NODES nodes gets only the
exact search.
"""

import itertools
import random
from collections.abc import Iterator

from schedopt.solvers.order.beam import beam
from schedopt.solvers.order.bounds import core, cut_bound, lightest_set
from schedopt.solvers.order.exact import ExactSearch
from schedopt.solvers.order.graph import LiveGraph, mask_of
from schedopt.solvers.order.greedy import greedy_orders
from schedopt.solvers.order.reduce import reduced
from schedopt.solvers.order.walk import BackwardWalk, Walk

EXACT_NODES = 20

# Work is counted in the moves that a Walk weighs. These are the prices of the other operations, for each node.
_FIRST_ROUND = 60
_LARGEST_FIRST_ROUND = 60_000  # This one is for the whole graph.
_CUT_WORK = 300
_WINDOW_SETUP = 200
_WINDOW_SEARCH = 150
_SCAN_WORK = 4

_SMALLEST_WINDOW = 12
_LARGEST_WINDOW = 600
_LARGEST_CUT = 1200  # A graph with more nodes gets only one round of cuts, for its bound.


class Improver:
    """Holds the best order and bound found so far. Each `next(stages)` does one more piece of work.

    The sequence of stages is fixed, and the effort only decides when to stop. So more effort is never worse.
    """

    def __init__(self, graph: LiveGraph, bound: int) -> None:
        self.graph = graph
        self.order = list(range(len(graph)))
        self.peak = graph.peak(self.order)
        self.bound = bound  # It holds for the whole problem, so a lower peak in this piece would gain nothing.
        self.stages = self._stages()  # Each stage yields the work that it took.
        self._random = random.Random(0)

    def _offer(self, order: list[int] | None) -> None:
        if order and (peak := self.graph.peak(order)) <= self.peak:
            self.order, self.peak = order, peak

    def _stages(self) -> Iterator[float]:
        count = len(self.graph)
        searches = [ExactSearch(BackwardWalk(self.graph)), ExactSearch(Walk(self.graph))]
        if count > EXACT_NODES:
            self._offer(min(greedy_orders(self.graph, self.bound), key=self.graph.peak))
        for round_ in itertools.count():
            work, earlier_peak = min(_FIRST_ROUND * count, _LARGEST_FIRST_ROUND) << round_, self.peak
            for search in searches:
                if count > EXACT_NODES:
                    yield self._sweep(search.walk, work)
            for search in searches:
                # A peak that the beams no longer lower is likely the lowest, so more goes to proving it.
                yield self._descend(search, work * (2 if round_ and self.peak == earlier_peak else 1))
            if count > EXACT_NODES and round_:
                if round_ == 1 or (round_ % 2 and count <= _LARGEST_CUT):
                    self.bound = cut_bound(self.graph, self.order, self.bound, 2 * work / _CUT_WORK)
                    yield 2 * work
                yield from self._rework_windows(2 * work)
                if round_ > 1 and self.peak == earlier_peak and count <= _LARGEST_CUT:
                    yield from self._solve_core(8 * work)
                yield self._probe(searches[round_ % 2].walk, work / 2)

    def _sweep(self, walk: Walk, work: float) -> float:
        """Runs a beam search, and returns the work spent."""
        started = walk.work
        self._offer(beam(walk, self.peak, self.bound, work))
        return walk.work - started

    def _descend(self, search: ExactSearch, work: float) -> float:
        """Asks the exact search for ever lower peaks, and returns the work spent."""
        walk, started = search.walk, search.walk.work
        while self.peak > self.bound and (order := search.within(self.peak - 1, started + work - walk.work)):
            self._offer(order)
        if search.exhausted:
            self.bound = max(self.bound, self.peak)
        return walk.work - started

    def _probe(self, walk: Walk, work: float) -> float:
        """Bisects between the bound and the peak. A low limit is refuted quickly, and that raises the bound."""
        started, undecided = walk.work, self.peak
        while self.bound < min(undecided, self.peak) and walk.work < started + work:
            limit = (self.bound + min(undecided, self.peak) - 1) // 2
            search = ExactSearch(walk)
            order = search.within(limit, work / 2)
            self._offer(order)
            if search.exhausted:
                self.bound = limit + 1
            undecided = undecided if search.exhausted else limit
        return walk.work - started

    def _solve_core(self, work: float) -> Iterator[float]:
        """Raises the bound by solving only the nodes around the peak.

        When the peak is in the middle of the order, a search from either end spends its budget on choices that do not
        matter before it gets there.
        """
        graph = self.graph
        top, reach = self.order[graph.hills(self.order).index(self.peak)], self._random.randint(2, 10)
        nearby = range(max(0, top - reach), min(len(graph), top + reach + 1))
        inner = Improver(reduced(core(graph, nearby))[0], self.bound)
        walks = (BackwardWalk(inner.graph), Walk(inner.graph))
        yield _CUT_WORK * len(graph) + sum(inner._sweep(walk, work / 16) for walk in walks)
        for walk in walks:
            spent = inner._descend(ExactSearch(walk), work)
            self.bound = max(self.bound, inner.bound)
            yield spent

    def _rework_windows(self, work: float) -> Iterator[float]:
        while work > 0:
            spent = self._rework_window()
            work -= spent
            yield spent

    def _rework_window(self) -> float:
        """Solves afresh a stretch of the order around its highest hill, and repeats while that helps."""
        graph, order, spent = self.graph, self.order, 0.0
        hills = graph.hills(order)
        if self._random.random() < 0.15 and len(graph) <= _LARGEST_CUT:
            order, spent = self._regrouped(hills.index(self.peak)), len(graph) * _CUT_WORK / 3
            hills = graph.hills(order)
        for _ in range(8):
            highest, levels = max(hills), graph.levels(order)
            first, last = self._stretch(hills.index(highest), levels)
            window = graph.window(order[first:last], levels[first], mask_of(order[last:]))
            inner, inner_peak, work = self._solve_window(window)
            spent += work + len(graph) * _SCAN_WORK
            if inner_peak <= highest:
                order = [*order[:first], *(order[first + node] for node in inner), *order[last:]]
                hills = graph.hills(order)
            if inner_peak >= highest or max(hills) < self.peak:
                break
        self._offer(order)
        return spent

    def _regrouped(self, top: int) -> list[int]:
        """Returns the order rearranged to pass through the lightest set for some node near the peak.

        This moves nodes farther than any window can.
        """
        graph, reach = self.graph, len(self.graph) // 20
        node = self._random.choice(self.order[max(0, top - reach) : top + reach + 1])
        _, done = lightest_set(graph, graph.ancestors[node], graph.descendants[node] | 1 << node)
        return sorted(self.order, key=lambda other: not done >> other & 1)

    def _stretch(self, top: int, levels: list[int]) -> tuple[int, int]:
        """Picks a stretch of random length around `top`. Its ends cannot move, so they are put in valleys."""
        count = len(self.graph)
        size = self._random.randint(_SMALLEST_WINDOW, min(count, _LARGEST_WINDOW))
        size = self._random.randint(_SMALLEST_WINDOW, size)
        first = max(0, top - self._random.randrange(size))
        last = min(count, first + size)
        return (
            min(range(first, min(top, first + size // 3) + 1), key=levels.__getitem__),
            min(range(max(top + 1, last - size // 3), last + 1), key=levels.__getitem__),
        )

    def _solve_window(self, window: LiveGraph) -> tuple[list[int], int, float]:
        """Returns an order for the window, its peak, and the work spent."""
        graph, members = reduced(window)
        inner, work = Improver(graph, self.bound), _WINDOW_SEARCH * len(graph)
        walks = (BackwardWalk(graph), Walk(graph))
        spent = sum(inner._sweep(walk, work) for walk in walks)
        spent += sum(inner._descend(ExactSearch(walk), work) for walk in walks)
        order = [member for node in inner.order for member in members[node]]
        return order, inner.peak, spent + _WINDOW_SETUP * len(window)
