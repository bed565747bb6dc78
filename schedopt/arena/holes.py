"""Where the best packing leaves holes, looks for another order of the Funcs that has the same peak and packs better.

Rival orders are packed in the order move's model, which is quick. Only the most promising few are lowered.
"""

import random
from collections.abc import Iterator, Sequence
from dataclasses import replace

from schedopt.analysis.nest_problem import NestProblem, Orders
from schedopt.arena.layout import lay_out
from schedopt.ir.arena import Arena
from schedopt.moves.attempt import Attempt
from schedopt.moves.order.move import Ordered, with_orders
from schedopt.solvers.packing import Item, pack
from schedopt.solvers.steps import StepProblem, peak_bytes
from schedopt.units import format_bytes

_WORTHWHILE = 1.01  # Holes of less than this share are left.
_SWAPS, _PACKED, _LOWERED = 2000, 16, 3  # The most orders that are visited, packed in the model, and lowered.


def without_holes(attempt: Attempt) -> tuple[Attempt, Arena]:
    """Returns the attempt, reordered if that makes its arena smaller at no higher peak, and its arena."""
    first = lay_out(attempt.result.candidate)
    if first.bytes <= first.lower_bound * _WORTHWHILE:
        return attempt, first
    for orders in _rival_orders(attempt.result):
        rival = with_orders(attempt.result.unordered, orders, attempt.result.best, 0.0)
        if rival.candidate.peak <= attempt.peak and (arena := lay_out(rival.candidate)).bytes < first.bytes:
            note = f"an order of the same peak packs into {format_bytes(first.bytes - arena.bytes)} less, and was taken"
            return replace(attempt, result=rival).noting(note), arena
    return attempt, first


def _rival_orders(result: Ordered) -> list[Orders]:
    """Returns orders that differ from the present one at one level, with the greatest saving first."""
    start, chosen = result.unordered, result.candidate
    position = {chosen.labels.of.get(name): index for index, name in enumerate(chosen.nest.stored)}
    present = {}
    for level, steps in start.levels.items():
        places = [position.get(start.labels.of.get(leader, ""), len(position)) for leader in steps.leaders]
        present[level] = tuple(sorted(steps.given, key=places.__getitem__))
    index = start.problem.largest_case
    whole = NestProblem.settled(start.levels, start.traces[index], start.problem.cases[index], present)
    rivals = []
    for level, order in present.items():
        problem = whole.problem(level)
        size, least = _packed_size(problem, order), peak_bytes(problem, order)
        for other in _orders_as_low(problem, order) if size > least else ():
            rivals.append((size - (other_size := _packed_size(problem, other)), {**present, level: other}))
            if other_size <= least:
                break
    best = sorted((rival for rival in rivals if rival[0] > 0), key=lambda rival: -rival[0])[:_LOWERED]
    return [{at: order for at, order in orders.items() if order != start.levels[at].given} for _, orders in best]


def _orders_as_low(problem: StepProblem, start: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
    """Walks at random among the orders that are no higher than `start`, by swapping two neighbouring steps."""
    edges = {(buffer.writer, reader) for buffer in problem.buffers for reader in buffer.readers}
    edges |= {(earlier, index) for index, step in enumerate(problem.steps) for earlier in step.after}
    chance, order, seen, peak = random.Random(0), start, {start}, peak_bytes(problem, start)
    for _ in range(_SWAPS):
        at = chance.randrange(len(order) - 1)
        swapped = (*order[:at], order[at + 1], order[at], *order[at + 2 :])
        if order[at : at + 2] not in edges and peak_bytes(problem, swapped) <= peak:
            order = swapped
            if order not in seen and len(seen) <= _PACKED:
                seen.add(order)
                yield order


def _packed_size(problem: StepProblem, order: Sequence[int]) -> int:
    at = {step: position for position, step in enumerate(order)}
    items = [Item(at[index], at[index] + 1, step.scratch) for index, step in enumerate(problem.steps)]
    for buffer in problem.buffers:
        last = len(order) if buffer.kept else max(at[step] for step in (buffer.writer, *buffer.readers))
        items.append(Item(at[buffer.writer], last + 1, buffer.size))
    return pack(items).size
