"""The predicted time of a plan, and of the pipeline that it is set against."""

import math

from schedopt.cost.weights import CPU_WEIGHTS, CYCLES_PER_SECOND
from schedopt.moves.attempt import Attempt
from schedopt.problem.problem import Candidate, Problem
from schedopt.results.predicted_time import PredictedTime


def predicted_time(problem: Problem, attempt: Attempt) -> PredictedTime:
    """Order changes none of the cost model's features, so the plan is priced as it was before it was ordered."""
    written = problem.priced_as_written
    return PredictedTime(seconds_of(written), seconds_of(attempt.result.unordered), written is not problem.given)


def seconds_of(candidate: Candidate) -> dict[str, float]:
    """Returns the seconds of each stored Func, by label. One too large to price counts as scalar operations."""
    work = candidate.traces[candidate.problem.largest_case].work
    return {
        candidate.labels.of.get(name, name): float(
            cycles if math.isfinite(cycles) else work.get(name, 0) * CPU_WEIGHTS.scalar_op
        )
        / CYCLES_PER_SECOND
        for name, cycles in candidate.cycles.items()
    }
