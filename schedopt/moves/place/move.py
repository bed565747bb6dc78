"""The `place` move: the search's outcomes, lowered, checked and ordered."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice

from schedopt.analysis.gpu_support import check_limits, host_notes
from schedopt.bridge.environment import vector_bytes
from schedopt.errors import PipelineError, ScheduleError
from schedopt.ir.case import extents
from schedopt.moves.attempt import Attempt
from schedopt.moves.order.move import ordered
from schedopt.moves.place.facts import PipelineFacts
from schedopt.moves.place.grouping import Grouping
from schedopt.moves.place.placer import Placer
from schedopt.moves.place.tiles import Restrictions
from schedopt.problem.problem import Problem

# Tried in turn, until Halide's lowered code passes the checks.
_RESTRICTIONS = (
    Restrictions(),
    Restrictions(sliding=False),
    Restrictions(sliding=False, rounding_up=False, clones=False),
)
_TIGHTENINGS = 5
_MOST_EXCESS = 1.1  # of the lowered peak over the search's own estimate
_NEGLIGIBLE_BYTES = 256 << 10


class Placing:
    def __init__(self, problem: Problem, effort: float, locality: float = 0.0) -> None:
        self._problem, self._effort, self._locality = problem, effort, locality
        index = max(range(len(problem.cases)), key=lambda at: _points(problem, at))
        self._facts = PipelineFacts(
            problem.given.graph, problem.cases[index], problem.target, vector_bytes(problem.target)
        )
        self._inner_bytes = problem.reference.traces[index].scratch() if problem.is_author_scheduled else {}
        self._placers: dict[Restrictions, Placer] = {}
        self._attempts: dict[tuple[object, ...], Attempt | str] = {}

    def balanced(self) -> Attempt:
        return self._first_sound(Placer.balanced)

    def within(self, limit: int) -> Attempt:
        """The fastest found that fits, or else the smallest. The search's own estimate of the peak may be low."""
        attempts: list[Attempt] = []
        aim = limit
        for _ in range(_TIGHTENINGS):
            attempts.append(self._first_sound(partial(Placer.fastest_within, limit=aim)))
            estimate = self._placer(_RESTRICTIONS[0]).fastest_within(aim).peak
            if attempts[-1].peak <= limit or estimate > aim:
                break
            aim = int(estimate * min(0.9, limit / attempts[-1].peak))
        return min(attempts, key=lambda attempt: attempt.peak)

    def descent(self, count: int) -> Iterator[Attempt]:
        """Up to `count` plans, from the fastest to the smallest."""
        groupings = list(self._placer(_RESTRICTIONS[0]).groupings())
        picks = {round(index * (len(groupings) - 1) / max(1, count - 1)) for index in range(count)}
        return (self.within(groupings[pick].peak) if pick else self.balanced() for pick in sorted(picks))

    def alternatives(self, limit: int | None) -> Iterator[Attempt]:
        """Plans that the cost model ranks close to the best, for a run to decide among."""

        def groupings() -> Iterator[Grouping]:
            for restrictions in _RESTRICTIONS[:2]:
                placer = self._placer(restrictions)
                best = placer.balanced() if limit is None else placer.fastest_within(limit)
                yield from (best, best.leaning(-0.1), best.leaning(0.1))
            yield from islice(self._placer(_RESTRICTIONS[0]).groupings(), 1, 4)

        return (attempt for attempt in map(self._attempt, groupings()) if isinstance(attempt, Attempt))

    def _placer(self, restrictions: Restrictions) -> Placer:
        if restrictions not in self._placers:
            placed = None if self._problem.is_author_scheduled else self._problem.placed
            self._placers[restrictions] = Placer(
                self._facts,
                placed,
                self._inner_bytes,
                restrictions,
                self._effort,
            )
        return self._placers[restrictions]

    def _first_sound(self, choose: Callable[[Placer], Grouping]) -> Attempt:
        for restrictions in _RESTRICTIONS:
            grouping = choose(self._placer(restrictions))
            attempt = self._attempt(grouping)
            if isinstance(attempt, str):
                continue
            if _is_inflated_by_rounding(attempt, grouping):
                guarded = self._attempt(choose(self._placer(replace(restrictions, rounding_up=False))))
                if isinstance(guarded, Attempt) and _MOST_EXCESS * guarded.peak < attempt.peak:
                    return guarded
            return attempt
        fallback = ordered(self._problem.reference, self._effort, self._locality)
        return Attempt(fallback, notes=(f"no Func was moved: {attempt}",))

    def _attempt(self, grouping: Grouping) -> Attempt | str:
        """Or what is wrong with it."""
        written = grouping.write(self._problem.given.labels)
        key = tuple(written.directives)
        if key not in self._attempts:
            try:
                candidate = self._problem.given.extended(written.directives)
                if not self._problem.is_author_scheduled:  # an author's kernels may suit a larger device
                    check_limits(candidate.lowered.trace, self._problem.probes, self._problem.target)
                notes = (*candidate.checked_against(self._problem.reference), *host_notes(written.reasons))
                self._attempts[key] = Attempt(ordered(candidate, self._effort, self._locality), written.reasons, notes)
            except (PipelineError, ScheduleError) as error:
                self._attempts[key] = str(error)
        return self._attempts[key]


def _is_inflated_by_rounding(attempt: Attempt, grouping: Grouping) -> bool:
    """Halide may lose the bound on a loop that is rounded up, and allocate far more of what that loop reads."""
    rounds_up = any("RoundUp" in directive.args for directive in attempt.result.candidate.directives)
    return rounds_up and attempt.peak > _MOST_EXCESS * grouping.peak + _NEGLIGIBLE_BYTES


def _points(problem: Problem, index: int) -> int:
    return sum(math.prod(extents(box)) for box in problem.cases[index].outputs.values())
