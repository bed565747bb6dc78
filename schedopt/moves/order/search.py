"""Finds the best order of the fused groups at every loop level, from the innermost level outwards."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from schedopt.analysis.level_problem import LevelSteps
from schedopt.analysis.nest_problem import NestProblem, Orders
from schedopt.ir.case import Case
from schedopt.ir.graph import ROOT, Level
from schedopt.ir.trace import Trace
from schedopt.moves.order.gpu import refined
from schedopt.solvers.order import least_regret, most_local, solve, trade_off
from schedopt.solvers.reuse import reuse_distance
from schedopt.solvers.steps import StepProblem, peak_bytes

Levels = Mapping[Level, LevelSteps]
_WORTHWHILE_LOCALITY = 0.98  # A smaller gain in reuse distance counts as a tie, which the given order wins.


@dataclass(frozen=True)
class Ordering:
    """The best orders found for one size case, with their predicted peak."""

    orders: Orders  # only for the levels whose order changes
    peak: int
    lower_bound: int  # This bounds every order, even those that the held groups forbid.


def lowest_peak(levels: Levels, trace: Trace, case: Case, effort: float, locality: float = 0.0) -> Ordering:
    """Returns the orders with the lowest peak found, and among those the shortest reuse distance.

    `locality` is the share by which each level's peak may rise in return for a shorter distance.
    """
    whole = NestProblem(levels, trace, case)
    orders: dict[Level, tuple[int, ...]] = {}
    gap = 0
    for level, steps in levels.items():
        problem = whole.problem(level)
        found = solve(problem, effort)
        bound = solve(whole.problem(level, free=True), effort).lower_bound if steps.held else found.lower_bound
        lowest = min((found.order, steps.given), key=lambda order: peak_bytes(problem, order))
        orders[level] = _most_local(problem, steps.given, lowest, peak_bytes(problem, lowest), effort)
        whole.settle(level, orders[level])
        gap += whole.peaks[level] - bound
    chosen = whole
    if locality:
        limits = {level: int(peak * (1 + locality)) for level, peak in whole.peaks.items()}
        chosen = NestProblem(levels, trace, case)
        for level, steps in levels.items():
            orders[level] = _most_local(chosen.problem(level), steps.given, orders[level], limits[level], effort)
            chosen.settle(level, orders[level])
    final = refined(levels, orders, chosen.problem(ROOT), trace, case, effort) if trace.gpu else orders
    return Ordering(_changed(levels, final), chosen.peak, max(0, whole.peak - gap))


def lowest_regret(levels: Levels, traces: Sequence[Trace], cases: Sequence[Case], effort: float) -> Orders:
    """Returns one order for several sizes, with the least worst ratio to each size's own lowest peak."""
    wholes = [NestProblem(levels, trace, case) for trace, case in zip(traces, cases, strict=True)]
    orders = {}
    for level, steps in levels.items():
        problems = [whole.problem(level) for whole in wholes]
        solutions = [solve(problem, effort) for problem in problems]
        regrets = {
            order: max(peak_bytes(p, order) / max(1, best.peak) for p, best in zip(problems, solutions, strict=True))
            for order in (steps.given, least_regret(problems, solutions, effort))
        }
        orders[level] = min(regrets, key=regrets.__getitem__)
        for whole in wholes:
            whole.settle(level, orders[level])
    if traces[0].gpu:  # The order inside a block suits all sizes alike.
        inner = refined(levels, orders, wholes[0].problem(ROOT), traces[0], cases[0], effort)
        return _changed(levels, {**inner, ROOT: orders[ROOT]})
    return _changed(levels, orders)


def locality_trade_off(levels: Levels, trace: Trace, case: Case, lowest: Orders, effort: float) -> list[Orders]:
    """Returns orders of the root level that accept a higher peak for a shorter reuse distance."""
    root = NestProblem.settled(levels, trace, case, lowest).problem(ROOT)
    return [_changed(levels, {**lowest, ROOT: order}) for order in trade_off(root, effort)]


def _most_local(
    problem: StepProblem, given: tuple[int, ...], start: tuple[int, ...], limit: int, effort: float
) -> tuple[int, ...]:
    """Returns the most local order found within `limit`, or the given one if that is about as good."""
    found = most_local(problem, start, limit, effort) if len(given) > 2 else start
    given_peak, given_distance = peak_bytes(problem, given), reuse_distance(problem, given)
    distance = reuse_distance(problem, found)
    if given_peak <= peak_bytes(problem, found) and distance >= given_distance * _WORTHWHILE_LOCALITY:
        return given
    return given if given_peak <= limit and given_distance < distance else found


def _changed(levels: Levels, orders: Orders) -> Orders:
    return {level: order for level, order in orders.items() if tuple(order) != levels[level].given}
