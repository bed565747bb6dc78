"""Finds one order for several run-time sizes.

An order's regret at one size is its peak divided by the best peak found for that size. The search minimizes the worst
regret over the sizes. It walks the graphs of all the sizes in step, and keeps one path to each set of placed steps.
"""

import heapq
from collections.abc import Sequence
from dataclasses import replace

from schedopt.solvers.order.graph import graph_of
from schedopt.solvers.order.solver import Solution, solve
from schedopt.solvers.order.walk import BackwardWalk, Walk
from schedopt.solvers.steps import StepProblem, peak_bytes

EXACT_STEPS = 14
_STATES_BUDGET = 6_000
_BLEND_RESOLUTION = 1 << 40

# A state holds the worst regret so far, the live bytes as a share of the peaks, the live bytes at each size, the ready
# steps and the placed steps.
_State = tuple[float, float, list[int], list[int], tuple[int, ...]]


def least_regret(problems: Sequence[StepProblem], solutions: Sequence[Solution], effort: float = 1) -> tuple[int, ...]:
    """Returns the order with the least worst regret, for problems that differ only in their bytes.

    `solutions` holds the best order of each problem. The listed order 0, 1, 2, ... wins ties. The result is exact for
    up to EXACT_STEPS steps.
    """
    peaks = [max(solution.peak, 1) for solution in solutions]

    def regret(order: Sequence[int]) -> float:
        return max(peak_bytes(problem, order) / peak for problem, peak in zip(problems, peaks, strict=True))

    count = len(problems[0].steps)
    best = min([tuple(range(count)), *(solution.order for solution in solutions)], key=regret)
    if regret(best) <= 1 and all(solution.optimal for solution in solutions):
        return best
    graphs = [graph_of(problem) for problem in problems]
    if count <= EXACT_STEPS:
        return _sweep([Walk(graph) for graph in graphs], peaks, regret(best), 1 << count) or best
    best = min(best, solve(_blend(problems, peaks), effort / 2).order, key=regret)
    width = max(1, int(_STATES_BUDGET * effort / count))
    for direction in (Walk, BackwardWalk):
        best = _sweep([direction(graph) for graph in graphs], peaks, regret(best), width) or best
    return best


def _blend(problems: Sequence[StepProblem], peaks: list[int]) -> StepProblem:
    """Returns one problem in which each size is the sum over the cases, each taken as a share of that case's peak."""

    def blended(sizes: list[int]) -> int:
        return sum(size * _BLEND_RESOLUTION // peak for size, peak in zip(sizes, peaks, strict=True))

    steps = zip(*(problem.steps for problem in problems), strict=True)
    buffers = zip(*(problem.buffers for problem in problems), strict=True)
    return StepProblem(
        tuple(replace(cases[0], scratch=blended([step.scratch for step in cases])) for cases in steps),
        tuple(replace(cases[0], size=blended([buffer.size for buffer in cases])) for cases in buffers),
    )


def _sweep(walks: list[Walk], peaks: list[int], to_beat: float, width: int) -> tuple[int, ...] | None:
    """Returns an order whose regret is under `to_beat`, or None. Each round keeps the best `width` sets of steps."""
    first = walks[0]
    no_limit = max(sum(walk.graph.need) for walk in walks)
    states: dict[int, _State] = {0: (0.0, 0.0, [walk.first_live for walk in walks], first.first_ready, ())}
    for _ in range(len(first.graph)):
        reached: dict[int, _State] = {}
        for done, (so_far, _, lives, ready, placed) in states.items():
            cases = [walk.moves(done, live, ready, no_limit, -1) for walk, live in zip(walks, lives, strict=True)]
            for moves in zip(*cases, strict=True):
                step = moves[0][2]
                now = done | 1 << step
                regret = max(so_far, *(hill / peak for (_, hill, _), peak in zip(moves, peaks, strict=True)))
                if regret < (reached[now][0] if now in reached else to_beat):
                    after = [live for live, _, _ in moves]
                    share = sum(live / peak for live, peak in zip(after, peaks, strict=True))
                    reached[now] = (regret, share, after, first.ready_after(now, ready, step), (*placed, step))
        # No order has a regret much under 1, so below that only the bytes left live tell states apart.
        states = dict(heapq.nsmallest(width, reached.items(), key=lambda item: (max(item[1][0], 1), item[1][1])))
    return tuple(first.order(list(states[first.everything][4]))) if states else None
