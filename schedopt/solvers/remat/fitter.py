"""Picks the sequence that meets a memory limit with the least added work."""

from dataclasses import dataclass
from functools import lru_cache

from schedopt.solvers.order import Solution, solve
from schedopt.solvers.order.bounds import peak_floor
from schedopt.solvers.remat.front import Front
from schedopt.solvers.remat.timeline import Flow, Rerun
from schedopt.solvers.steps import StepProblem


@dataclass(frozen=True)
class Fit:
    order: tuple[int, ...]  # A step may appear more than once.
    peak: int
    added_cost: float
    fits: bool
    # This bounds the peak of any order. If steps are repeated or the limit is missed, it bounds any sequence at all.
    lower_bound: int

    @property
    def optimal(self) -> bool:
        return self.peak == self.lower_bound


def fit(problem: StepProblem, limit: int, effort: float = 1) -> Fit:
    """Returns the cheapest sequence found that peaks at `limit` or lower, or else the lowest one found.

    If the order from `solve` fits, that is the answer. A looser limit never costs more work, because every limit picks
    from the same plans.
    """
    best = _solved(problem, effort)
    if best.peak <= limit:
        return Fit(best.order, best.peak, 0.0, True, best.lower_bound)
    plans = _front(problem, effort)
    plan = next((plan for plan in reversed(plans) if plan.peak <= limit), plans[0])
    return Fit(plan.order, plan.peak, plan.added_cost, plan.peak <= limit, peak_floor(problem))


# These are cached because callers try several limits on one problem.
@lru_cache(maxsize=4)
def _solved(problem: StepProblem, effort: float) -> Solution:
    return solve(problem, effort)


@lru_cache(maxsize=4)
def _front(problem: StepProblem, effort: float) -> list[Rerun]:
    count = len(problem.steps)
    front = Front(Flow(problem))
    budget = effort * min(max(count * 35_000, 1_000_000), 28e6 / (1 + count / 4000))
    front.search([_solved(problem, effort).order, tuple(range(count))], peak_floor(problem), budget)
    return front.plans
