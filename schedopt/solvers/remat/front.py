"""Searches for the Pareto front: the plans that no other plan beats on both peak and added work.

The search never sees the memory limit, which only picks from the result. It descends from the plans with no repetitions
by dropping buffers, adds the plans of the minimum cuts and the checkpoints, and descends again from the lowest. Small
problems are also searched in full. The rest of the budget goes to the neighbours of the plans on the front.
"""

import random
from bisect import bisect_left, bisect_right
from collections.abc import Iterable

import numpy as np

from schedopt.solvers.remat.drop import drops
from schedopt.solvers.remat.exhaustive import ever_lower
from schedopt.solvers.remat.reorder import reordered
from schedopt.solvers.remat.reverse import checkpoints, minimum_cuts
from schedopt.solvers.remat.timeline import Flow, Rerun
from schedopt.solvers.remat.undo import undos, without_needless

MAX_RUNS_PER_STEP = 12  # This is a mean. Without a cap, the smallest plans grow exponentially long.
_EXHAUSTIVE_STEPS = 40
_TRIED = 8  # the drops or undos that are measured in full for each plan
_PATIENCE = 40  # the drops in a row that may leave the height as it is
_KICKS = 30  # the random restarts in a row that may find nothing
_REORDER_EVERY = 0.96  # A plan is reordered each time that its peak falls to this share.
_SOFTNESS = 0.03  # Hills within this share of the peak count almost as much as the peak.


class Front:
    def __init__(self, flow: Flow) -> None:
        self.flow = flow
        self.plans: list[Rerun] = []  # They are sorted by rising peak, and so by falling price.

    def offer(self, plans: Iterable[Rerun]) -> list[Rerun]:
        """Adds each plan that no other beats, and returns all the offered plans that are not too long."""
        plans = [plan for plan in plans if len(plan.order) <= MAX_RUNS_PER_STEP * len(self.flow.cost)]
        for plan in plans:
            fitting = bisect_right(self.plans, plan.peak, key=_peak)
            if not fitting or plan.price < self.plans[fitting - 1].price:
                first = bisect_left(self.plans, plan.peak, key=_peak)
                self.plans[first:] = [plan, *(other for other in self.plans[first:] if other.price < plan.price)]
        return plans

    def search(self, orders: list[tuple[int, ...]], floor: int, budget: float) -> None:
        """Fills the front. It starts from `orders`, which have no repetitions and have the lowest peak first."""
        flow = self.flow
        starts = self.offer(flow.plan(order) for order in dict.fromkeys(orders))
        self._descend(starts[0], floor, 0.4 * budget)
        self.offer(plan for start in starts for plan in checkpoints(flow, start))
        stop = flow.work + 0.1 * budget
        for plan in (plan for start in starts for plan in minimum_cuts(flow, start)):
            self.offer([plan])
            if flow.work > stop:
                break
        self._descend(self.plans[0], floor, 0.2 * budget)
        for start in starts[1:]:
            self._descend(start, floor, 0.1 * budget)
        if len(flow.cost) <= _EXHAUSTIVE_STEPS:
            self.offer(ever_lower(flow, floor, starts[0].peak, budget))
        self._explore(floor, max(budget - flow.work, 0.2 * budget))

    def _descend(self, plan: Rerun, floor: int, budget: float) -> None:
        """Lowers the plan's peak again and again, each time by the drop that gains most for its work."""
        flow = self.flow
        stop = flow.work + budget
        batch = 1 + len(flow.cost) // 400
        lowest, reordered_at, waited = plan.height, plan.peak, 0
        while plan.peak > floor and flow.work < stop and waited < _PATIENCE:
            lower = _best_step(plan, self.offer(drops(flow, plan, _TRIED, batch)))
            if lower is None and batch > 1:
                lower = _best_step(plan, self.offer(drops(flow, plan, 3 * _TRIED)))
            if lower is None or lower.peak < reordered_at * _REORDER_EVERY:
                tidied = without_needless(flow, reordered(flow, lower or plan), 2, stop)
                if lower is None and tidied.peak >= plan.peak:
                    return
                lower, reordered_at = tidied, tidied.peak
                self.offer([tidied])
            plan = lower
            lowest, waited = min(lowest, plan.height), 0 if plan.height < lowest else waited + 1

    def _explore(self, floor: int, budget: float) -> None:
        """Tries the neighbours of each plan on the front: one repetition less, one more, or another order."""
        flow, rng = self.flow, random.Random(0)
        stop = flow.work + budget
        visits: dict[tuple[int, float, int], int] = {}
        kicks_left = _KICKS
        while flow.work < stop and kicks_left:
            flow.work += len(self.plans)
            counts = [visits.get((plan.peak, *plan.price), 0) for plan in self.plans]
            if (fewest := min(counts)) == 3:
                self._kick(rng, floor, stop)
                kicks_left -= 1
                continue
            kicks_left = _KICKS
            aim = rng.uniform(self.plans[0].peak, self.plans[-1].peak)
            due = [plan for plan, count in zip(self.plans, counts, strict=True) if count == fewest]
            plan = min(due, key=lambda plan: abs(plan.peak - aim))
            visits[plan.peak, *plan.price] = fewest + 1
            if fewest == 0:
                self.offer(undos(flow, plan, _TRIED))
            elif fewest == 1:
                self.offer(drops(flow, plan, 2 * _TRIED))
            else:
                self.offer([reordered(flow, plan), *undos(flow, plan, len(plan.order))])

    def _kick(self, rng: random.Random, floor: int, stop: float) -> None:
        """Escapes from a dead end by a few random moves, which may raise the peak, and descends from there."""
        flow = self.flow
        plan = rng.choice([self.plans[0], rng.choice(self.plans)])
        for _ in range(rng.randint(1, 4)):
            plan = rng.choice(self.offer([*drops(flow, plan, 3 * _TRIED), *undos(flow, plan, 2)]) or [plan])
        plan = reordered(flow, plan) if rng.random() < 0.5 else plan
        self.offer([plan])
        self._descend(plan, floor, stop - flow.work)


def _peak(plan: Rerun) -> int:
    return plan.peak


def _best_step(plan: Rerun, candidates: list[Rerun]) -> Rerun | None:
    """Returns the candidate that lowers the high hills most for the work that it adds, or None if none helps.

    A candidate helps if it has a lower peak, or reaches the same peak later. Hills near the peak count too, since they
    are the next ones to be lowered.
    """

    def mass(other: Rerun) -> float:
        return float(np.exp((np.array(other.profile, float) / plan.peak - 1) / _SOFTNESS).sum())

    def worth(other: Rerun) -> tuple[float, float]:
        gain = round(1 - mass(other) / before, 9)
        added = max(other.added_cost - plan.added_cost, 0) + 1e-9 * (plan.added_cost or 1)
        return (gain / added if gain > 0 else gain), -other.added_cost

    before = mass(plan)
    progress = [other for other in candidates if (other.peak, -other.top) < (plan.peak, -plan.top)]
    return max(progress, key=worth, default=None)
