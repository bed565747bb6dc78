"""Finds orders with a short reuse distance, at the price of a higher peak where that is allowed.

A local search takes each writer and reader in turn, and moves the steps between them out of the way. Small problems are
then searched in full, by branch and bound on the distance.
"""

import math
from collections.abc import Iterator, Sequence

from schedopt.solvers.order.graph import LiveGraph, graph_of
from schedopt.solvers.order.greedy import depth_first
from schedopt.solvers.order.solver import solve
from schedopt.solvers.order.walk import Walk
from schedopt.solvers.reuse import ReuseMeter, seen_by_caches
from schedopt.solvers.steps import StepProblem

EXACT_STEPS = 8
_ENUMERATED_STEPS = 14  # Up to this size, trying every order often ends within its budget.
_ENUMERATION_BUDGET = 15_000
_READINGS_BUDGET = 400_000  # the steps and readings that the local search may measure
_LIMITS_TRIED = 6
_CLEARLY_LESS = 1 - 1e-9  # Rounding must not break a tie.


def most_local(problem: StepProblem, start: Sequence[int], peak_limit: int, effort: float = 1) -> tuple[int, ...]:
    """Returns the order with the shortest reuse distance found within `peak_limit`.

    `start` holds each step once, and is kept unless another order is strictly better. The result is exact for up to
    EXACT_STEPS steps.
    """
    graph = graph_of(problem)
    if graph.has_one_order:
        return tuple(start)
    search = _LocalitySearch(graph, ReuseMeter(problem), start, peak_limit)
    search.offer(list(range(len(graph))))
    search.offer(depth_first(graph, start))
    search.close_gaps(_READINGS_BUDGET * effort)
    if len(graph) <= _ENUMERATED_STEPS:
        search.try_all(math.inf if len(graph) <= EXACT_STEPS else _ENUMERATION_BUDGET * effort)
    return tuple(search.order)


def trade_off(problem: StepProblem, effort: float = 1) -> list[tuple[int, ...]]:
    """Returns the orders found that no other beats on both peak and reuse distance, lowest peak first."""
    graph, meter = graph_of(problem), ReuseMeter(problem)
    lowest = solve(problem, effort)
    tightest = most_local(problem, lowest.order, lowest.peak, effort)
    loosest = most_local(problem, tightest, sum(graph.need), effort)
    found = [tightest, loosest]
    if len(graph) <= EXACT_STEPS:
        while (peak := graph.peak(found[-1])) > lowest.peak:
            found.append(most_local(problem, tightest, peak - 1, effort))
    elif (spread := graph.peak(loosest) - lowest.peak) > 0:
        order = tightest
        for limit in sorted({lowest.peak + spread * part // _LIMITS_TRIED for part in range(1, _LIMITS_TRIED)}):
            order = most_local(problem, order, limit, effort)
            found.append(order)
    front: list[tuple[int, ...]] = []
    for order in sorted(found, key=lambda order: (graph.peak(order), meter.distance(order))):
        if not front or meter.distance(order) < meter.distance(front[-1]) * _CLEARLY_LESS:
            front.append(order)
    return front


class _LocalitySearch:
    def __init__(self, graph: LiveGraph, meter: ReuseMeter, start: Sequence[int], limit: int) -> None:
        self.graph, self.meter, self.limit = graph, meter, limit
        self.order = list(start)
        self.distance = meter.distance(start)
        self.readings = [(size, writer, step) for step, read in enumerate(meter.reads) for writer, size in read.items()]

    def offer(self, order: list[int]) -> bool:
        """Keeps `order` if it is within the limit and is the most local so far. Returns whether it was kept."""
        distance = self.meter.distance(order)
        if distance < self.distance * _CLEARLY_LESS and self.graph.peak(order) <= self.limit:
            self.order, self.distance = order, distance
            return True
        return False

    def close_gaps(self, budget: float) -> None:
        """Brings writers and readers together, largest buffers first, until nothing helps."""
        improved = True
        while improved:
            improved = False
            for _, writer, reader in sorted(self.readings, reverse=True):
                for order in self._closer(writer, reader):
                    budget -= len(order) + len(self.readings)
                    if budget < 0:
                        return
                    if self.offer(order):
                        improved = True
                        break

    def _closer(self, writer: int, reader: int) -> Iterator[list[int]]:
        """Yields variants of the current order in which the reader is closer to the writer.

        A step between the two can go before the writer unless it depends on it, and after the reader unless the reader
        depends on it.
        """
        order = self.order
        first, last = order.index(writer), order.index(reader)
        between = order[first + 1 : last]
        needs_writer, feeds_reader = self.graph.descendants[writer], self.graph.ancestors[reader]
        seen: list[tuple[list[int], list[int], list[int]]] = [([], between, [])]
        for go_before, go_after in (
            (~needs_writer & feeds_reader, ~feeds_reader),
            (~needs_writer, needs_writer & ~feeds_reader),
            (0, ~feeds_reader),
            (~needs_writer, 0),
        ):
            before = [step for step in between if go_before >> step & 1]
            after = [step for step in between if go_after >> step & 1]
            stay = [step for step in between if not (go_before | go_after) >> step & 1]
            if (before, stay, after) not in seen:
                seen.append((before, stay, after))
                yield [*order[:first], *before, writer, *stay, reader, *after, *order[last + 1 :]]

    def try_all(self, budget: float) -> None:
        """Tries every order within the limit, and abandons one as soon as it cannot beat the best."""
        walk, touched = Walk(self.graph), self.meter.touched
        bytes_read = sum(size for size, _, _ in self.readings)
        placed: list[int] = []

        def extend(done: int, live: int, ready: list[int], clock: int, paid: float, written: dict[int, int]) -> None:
            owed = [0.0] * len(touched)
            for size, writer, reader in self.readings:
                if writer in written and reader not in written:
                    owed[reader] += size * seen_by_caches(clock - written[writer])
            if paid + sum(owed) >= self.distance * bytes_read * _CLEARLY_LESS:
                return  # A reading that is still to come can only get farther from its writing.
            if done == walk.everything:
                self.offer(placed.copy())
            for after, _, step in walk.moves(done, live, ready, self.limit, -1):
                if walk.work > budget:
                    return
                placed.append(step)
                now, then = done | 1 << step, clock + touched[step]
                extend(now, after, walk.ready_after(now, ready, step), then, paid + owed[step], {**written, step: then})
                placed.pop()

        extend(0, 0, walk.first_ready, 0, 0.0, {})
