"""Finds the plans that no other beats on peak, time and locality at once."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from schedopt.api.arguments import problem_of
from schedopt.api.plan import Plan, noting_copies
from schedopt.driver.competition import Competition
from schedopt.driver.trade_offs import spread_of_peaks
from schedopt.problem.options import MOVES, Options
from schedopt.problem.problem import Problem
from schedopt.recursion import deep


@deep
def frontier(
    pipeline: object,
    sizes: Any = None,
    params: Any = None,
    target: object = None,
    threads: int | None = None,
    moves: Iterable[str] | None = None,
    effort: float = 1,
    schedule: object = None,
    *,
    reassociate: bool = False,
) -> list[Plan]:
    """Returns the plans that no other beats on peak, time and locality at once, with the lowest peak first.

    The arguments are those of optimize_schedule, except that with `moves=None` every move takes part.
    """
    options = Options(moves=moves, effort=effort, reassociate=reassociate)
    problem = problem_of(pipeline, sizes, params, target, threads, schedule)
    return [noting_copies(plan, problem) for plan in frontier_of(problem, options)]


@deep
def frontier_of(problem: Problem, options: Options) -> list[Plan]:
    """Does what `frontier` does, for a Problem."""
    moves = MOVES if options.moves is None else options.moves
    competition = Competition(problem, replace(options, memory_limit=None, moves=moves, locality=0.0))
    return _undominated([Plan.of(competition, attempt) for attempt in spread_of_peaks(competition)])


def frontier_around(plan: Plan, options: Options) -> list[Plan]:
    """Returns the frontier of the moves that `plan` was allowed, since using every move can take minutes."""
    return _undominated([plan, *frontier_of(plan.candidate.problem, replace(options, moves=plan.moves))])


def _undominated(plans: Sequence[Plan]) -> list[Plan]:
    def costs(plan: Plan) -> tuple[float, ...]:
        return plan.after.peak_bytes, plan.time_ratio, plan.after.reuse_distance

    kept: list[Plan] = []
    for plan in sorted(plans, key=costs):
        if not any(all(old <= new for old, new in zip(costs(other), costs(plan), strict=True)) for other in kept):
            kept.append(plan)
    return kept
