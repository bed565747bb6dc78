"""Meets a memory limit by recomputing, and checks the result in Halide's lowered code.

The solver gives a sequence of the root level's steps, in which some run more than once. Each further run becomes a set
of clones, and ordering edges put all the runs in that sequence.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from schedopt.analysis.nest_problem import NestProblem
from schedopt.errors import PipelineError, ScheduleError
from schedopt.ir.graph import ROOT
from schedopt.ir.loop_nest import LoopNest
from schedopt.moves.attempt import Attempt
from schedopt.moves.order.directives import order_directives
from schedopt.moves.order.move import directives_for, ordered
from schedopt.moves.recompute.repeats import repeats, with_repeatable_steps
from schedopt.problem.problem import Candidate
from schedopt.solvers.remat import fit
from schedopt.solvers.tightening import Shot, tightened


class RecomputeMove:
    """Makes plans that recompute, starting from one attempt. It plans for the size case with the highest peak."""

    def __init__(self, start: Attempt, effort: float) -> None:
        self._start, self._effort = start, effort
        self._source = source = start.result.unordered
        index = max(range(len(source.traces)), key=lambda at: source.traces[at].peak_bytes)
        self._inner = {level: order for level, order in start.result.best[index].orders.items() if level != ROOT}
        whole = NestProblem.settled(source.levels, source.traces[index], source.problem.cases[index], self._inner)
        self._steps = with_repeatable_steps(whole.problem(ROOT), source.levels[ROOT], source.cycles)

    def within(self, limit: int) -> Attempt:
        """Returns the plan with the least added work found that fits `limit`, or else the smallest plan."""

        def aim_at(aim: int) -> Shot[Attempt]:
            found = fit(self._steps, aim, self._effort)
            return Shot(attempt := self._attempt(found.order), found.peak, attempt.peak)

        best = tightened(limit, aim_at)
        # If the starting plan is still the smallest, the attempt's notes say why recomputing was refused.
        return best if best.peak < self._start.peak else self._start.noting(*best.notes)

    def descent(self, count: int) -> Iterator[Attempt]:
        """Returns up to `count` plans, for limits that are evenly spaced down to the smallest peak."""
        lowest = fit(self._steps, 0, self._effort).peak
        limits = {lowest + (self._start.peak - lowest) * step // count for step in range(count)}
        sequences = dict.fromkeys(fit(self._steps, limit, self._effort).order for limit in sorted(limits))
        return map(self._attempt, sequences)

    def _attempt(self, sequence: Sequence[int]) -> Attempt:
        if len(sequence) == len(self._steps.steps):
            return self._start
        made = repeats(self._source.levels[ROOT], sequence, self._source.labels)
        try:
            candidate = self._in_order(self._source.extended(made.directives), made.runs)
            candidate.check_inputs()
        except (PipelineError, ScheduleError) as error:
            return replace(self._start, notes=(*self._start.notes, f"nothing was computed again: {error}"))
        result = replace(ordered(candidate, self._effort), notes=self._start.result.notes)
        return Attempt(result, {**self._start.reasons, **made.reasons}, self._start.notes)

    def _in_order(self, cloned: Candidate, runs: Sequence[dict[str, str]]) -> Candidate:
        """Orders the runs at root, and gives each run's clones the inner order of their originals."""
        nest, names = LoopNest(cloned.graph), {label: name for name, label in cloned.labels.of.items()}
        leaders = [names[next(iter(run.values()))] for run in runs]
        groups = [nest.groups[nest.leader(name)] for name in leaders if name in nest.graph.consumers]
        directives = order_directives(nest, ROOT, groups, cloned.labels.of)
        inner = directives_for(self._source, self._inner)
        for run in runs:
            copy = {self._source.labels.of[name]: label for name, label in run.items()}
            directives += [
                replace(item, func=copy.get(item.func, ""), args=tuple(copy[str(arg)] for arg in item.args))
                for item in inner
                if copy.keys() >= set(item.funcs())
            ]
        return cloned.extended(directives)
