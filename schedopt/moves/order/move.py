"""Puts a candidate's loop levels in their best order, and checks the result in Halide's lowered code."""

from dataclasses import dataclass

from schedopt.analysis.nest_problem import NestProblem, Orders
from schedopt.errors import PipelineError, ScheduleError
from schedopt.ir.graph import ROOT
from schedopt.moves.order.directives import order_directives
from schedopt.moves.order.search import Ordering, lowest_peak, lowest_regret
from schedopt.problem.problem import Candidate
from schedopt.schedule.directives import Directive
from schedopt.units import format_bytes

_AGREEMENT = 0.001  # The model takes each buffer at its largest, and leaves out a few bytes of Halide's own.


@dataclass(frozen=True)
class Ordered:
    """A candidate after ordering, together with the candidate that it was made from."""

    candidate: Candidate
    unordered: Candidate
    best: tuple[Ordering, ...]  # for each size case by itself
    notes: tuple[str, ...] = ()

    def is_best(self, index: int) -> bool:
        """Returns whether no order was found that suits this size case better."""
        return agrees(self.candidate.traces[index].peak_bytes, self.best[index].peak)

    def lower_bound(self, index: int) -> int:
        """Returns a peak that no order can go below in this size case.

        If the search proved its order the best, this is the peak of the lowered code.
        """
        peak, bound = self.candidate.traces[index].peak_bytes, self.best[index].lower_bound
        if self.best[index].peak == bound and self.is_best(index):
            return peak
        # A bound above the lowered peak shows that the model overcounts here, so only the largest buffer is sure.
        largest = max((item.bytes for item in self.candidate.traces[index].allocations().values()), default=0)
        return bound if bound < peak else largest


def agrees(peak: int, predicted: int) -> bool:
    return abs(peak - predicted) <= _AGREEMENT * peak


def ordered(candidate: Candidate, effort: float, locality: float = 0.0) -> Ordered:
    """Searches for the best order for the candidate's size cases, and applies it."""
    levels, traces, cases = candidate.levels, candidate.traces, candidate.problem.cases
    best = tuple(lowest_peak(levels, *pair, effort, locality) for pair in zip(traces, cases, strict=True))
    orders = best[0].orders
    if any(other.orders != orders for other in best):
        orders = lowest_regret(levels, traces, cases, effort)
    return with_orders(candidate, orders, best, slack=locality)


def with_orders(candidate: Candidate, orders: Orders | None, best: tuple[Ordering, ...], slack: float) -> Ordered:
    """Applies `orders` and checks the lowered code. `slack` is the share by which the peak may rise.

    The candidate keeps its order if `orders` is None. It also does if the check fails, and a note then says why.
    """
    if orders is None:
        return Ordered(candidate, candidate, best)
    # In a schedule that schedopt wrote, a held group is worth a note only if it may cost memory.
    is_news = candidate.problem.is_author_scheduled or any(ordering.lower_bound < ordering.peak for ordering in best)
    notes = _held_notes(candidate) if is_news else []
    predicted = [
        NestProblem.settled(candidate.levels, trace, case, orders).peak
        for trace, case in zip(candidate.traces, candidate.problem.cases, strict=True)
    ]
    if predicted[0] < candidate.traces[0].peak_bytes * (1 - _AGREEMENT):
        # Even in the same order, a Func stored at root but computed further in may be allocated too early.
        orders = {ROOT: candidate.levels[ROOT].given, **orders} if _allocates_early(candidate) else orders
    if not orders:
        return Ordered(candidate, candidate, best, tuple(notes))
    try:
        result = candidate.extended(directives_for(candidate, orders))
        fault = _fault(candidate, result, orders, predicted, slack)
    except (PipelineError, ScheduleError) as error:
        fault = str(error)
    # The model takes the loops of several stages for one, so its order there may not suit them. The rest still may.
    exact = {level: order for level, order in orders.items() if not candidate.nest.spans_stages(level)}
    if fault and len(exact) < len(orders):
        return with_orders(candidate, exact, best, slack)
    if fault:
        return Ordered(candidate, candidate, best, (*notes, f"the order was left as it is: {fault}"))
    return Ordered(result, candidate, best, tuple(notes))


def _held_notes(candidate: Candidate) -> list[str]:
    """Returns one note for each reason that keeps some groups from moving."""
    held: dict[str, list[str]] = {}
    for steps in candidate.levels.values():
        if len(steps.leaders) > (1 if steps.level == ROOT else 2):
            for leader, reason in steps.held.items():
                held.setdefault(reason, []).append(candidate.labels.of.get(leader, leader))
    return [
        f"{first} stays in place: {reason}" + (f" (and so for {len(others)} more)" if others else "")
        for reason, (first, *others) in held.items()
    ]


def directives_for(candidate: Candidate, orders: Orders) -> list[Directive]:
    return [
        directive
        for level, steps in reversed(candidate.levels.items())
        if level in orders
        for directive in order_directives(candidate.nest, level, steps.groups(orders[level]), candidate.labels.of)
    ]


def _allocates_early(candidate: Candidate) -> bool:
    nest = candidate.nest
    return any(nest.storage_level(name) == ROOT != nest.compute_level(name) for name in nest.stored)


def _is_realized_in_order(before: Candidate, after: Candidate, orders: Orders) -> bool:
    """Each stage of a Func has loops of its own, with only the Funcs that it reads, so each body is checked apart."""
    runs = [[after.labels.of.get(name) for name in run] for run in after.lowered.statement.side_by_side()]
    for level, order in orders.items():
        wanted = {before.labels.of[group.leader]: at for at, group in enumerate(before.levels[level].groups(order))}
        found = [[wanted[label] for label in run if label in wanted] for run in runs]
        if len(set().union(*found)) < len(wanted) or any(run != sorted(run) for run in found):
            return False
    return True


def _fault(before: Candidate, after: Candidate, orders: Orders, predicted: list[int], slack: float) -> str | None:
    """Returns the reason to reject the reordered candidate, or None if there is none.

    Halide must realize the Funcs in the order asked for, and need no more of any input and no more shared memory. In
    each size case the peak must be lower than before, or else no higher than predicted. With a single case, it may also
    rise by no more than `slack`.
    """
    if not _is_realized_in_order(before, after, orders):
        return "Halide did not realize the Funcs in the order asked for"
    if grown := after.inputs_grown_from(before):
        return f"the better order would need a larger region of {', '.join(grown)}"
    pairs = list(zip(before.traces, after.traces, predicted, strict=True))
    for old, new, expected in pairs:
        if old.gpu and new.gpu and new.gpu.shared_bytes > old.gpu.shared_bytes:
            return "the order that was found takes more shared memory in Halide's lowered code"
        as_predicted = new.peak_bytes <= expected * (1 + _AGREEMENT)
        if new.peak_bytes >= old.peak_bytes and not as_predicted:
            return f"its lowered code takes {format_bytes(new.peak_bytes)}, not the {format_bytes(expected)} predicted"
        if len(pairs) == 1 and new.peak_bytes > old.peak_bytes * (1 + slack):
            return "the order that was found has no lower peak in Halide's lowered code"
    return None
