"""Lowering the peak of one graph and raising its bound, in rounds that each get twice the work of the last."""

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

# Work is counted in moves weighed by a Walk. These are the prices of the other operations, for each node.
_FIRST_ROUND = 60
_LARGEST_FIRST_ROUND = 60_000  # in all
_CUT_WORK = 300
_WINDOW_SETUP = 200
_WINDOW_SEARCH = 150
_SCAN_WORK = 4

_SMALLEST_WINDOW = 12
_LARGEST_WINDOW = 600
_LARGEST_CUT = 1200  # nodes; a larger graph gets one cut, for its bound


class Improver:
    """The stages do not depend on the effort, which only says when to stop; so more effort is never worse."""

    def __init__(self, graph: LiveGraph, bound: int) -> None:
        self.graph = graph
        self.order = list(range(len(graph)))
        self.peak = graph.peak(self.order)
        self.bound = bound  # holds for the whole problem: a lower peak here would gain nothing
        self.stages = self._stages()  # each yields the work that it took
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
        started = walk.work
        self._offer(beam(walk, self.peak, self.bound, work))
        return walk.work - started

    def _descend(self, search: ExactSearch, work: float) -> float:
        walk, started = search.walk, search.walk.work
        while self.peak > self.bound and (order := search.within(self.peak - 1, started + work - walk.work)):
            self._offer(order)
        if search.exhausted:
            self.bound = max(self.bound, self.peak)
        return walk.work - started

    def _probe(self, walk: Walk, work: float) -> float:
        """Asks for far lower peaks. They are refuted sooner, and each one refuted raises the bound."""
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
        """With room to spare on both sides, a search from either end drowns in choices before it meets the peak."""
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
        """Solves afresh a stretch of the order around a highest point, and again while that lowers it."""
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
        """A jump that no window makes: the order, led through the lightest set for a node near the peak."""
        graph, reach = self.graph, len(self.graph) // 20
        node = self._random.choice(self.order[max(0, top - reach) : top + reach + 1])
        _, done = lightest_set(graph, graph.ancestors[node], graph.descendants[node] | 1 << node)
        return sorted(self.order, key=lambda other: not done >> other & 1)

    def _stretch(self, top: int, levels: list[int]) -> tuple[int, int]:
        """A stretch of random length around `top`. Its ends stay fixed, so they are put in valleys."""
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
        graph, members = reduced(window)
        inner, work = Improver(graph, self.bound), _WINDOW_SEARCH * len(graph)
        walks = (BackwardWalk(graph), Walk(graph))
        spent = sum(inner._sweep(walk, work) for walk in walks)
        spent += sum(inner._descend(ExactSearch(walk), work) for walk in walks)
        order = [member for node in inner.order for member in members[node]]
        return order, inner.peak, spent + _WINDOW_SETUP * len(window)
