"""The `place` move: the search's outcomes, lowered, checked and ordered."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice

from schedopt.api.attempt import Attempt
from schedopt.api.ordered import ordered
from schedopt.api.study import Study
from schedopt.bridge.environment import vector_bytes
from schedopt.errors import PipelineError, ScheduleError
from schedopt.model.case import extents
from schedopt.search.place.context import Context
from schedopt.search.place.gpu.support import check_limits, host_notes
from schedopt.search.place.outcome import Outcome
from schedopt.search.place.placer import Placer
from schedopt.search.place.tiles import Caution

# Tried in turn, until Halide's lowered code passes the checks.
_CAUTIONS = (Caution(), Caution(sliding=False), Caution(sliding=False, rounding_up=False, clones=False))
_TIGHTENINGS = 5
_MOST_EXCESS = 1.1  # of the lowered peak over the search's own estimate
_NEGLIGIBLE_BYTES = 256 << 10


class Placing:
    def __init__(self, study: Study, effort: float, locality: float = 0.0) -> None:
        self._study, self._effort, self._locality = study, effort, locality
        index = max(range(len(study.cases)), key=lambda at: _points(study, at))
        self._context = Context(study.given.graph, study.cases[index], study.target, vector_bytes(study.target))
        self._inner_bytes = study.reference.traces[index].scratch() if study.placed is None else {}
        self._placers: dict[Caution, Placer] = {}
        self._attempts: dict[tuple[object, ...], Attempt | str] = {}

    def balanced(self) -> Attempt:
        return self._first_sound(Placer.balanced)

    def within(self, limit: int) -> Attempt:
        """The fastest found that fits, or else the smallest. The search's own estimate of the peak may be low."""
        attempts: list[Attempt] = []
        aim = limit
        for _ in range(_TIGHTENINGS):
            attempts.append(self._first_sound(partial(Placer.fastest_within, limit=aim)))
            estimate = self._placer(_CAUTIONS[0]).fastest_within(aim).peak
            if attempts[-1].peak <= limit or estimate > aim:
                break
            aim = int(estimate * min(0.9, limit / attempts[-1].peak))
        return min(attempts, key=lambda attempt: attempt.peak)

    def descent(self, count: int) -> Iterator[Attempt]:
        """Up to `count` plans, from the fastest to the smallest."""
        outcomes = list(self._placer(_CAUTIONS[0]).outcomes())
        picks = {round(index * (len(outcomes) - 1) / max(1, count - 1)) for index in range(count)}
        return (self.within(outcomes[pick].peak) if pick else self.balanced() for pick in sorted(picks))

    def alternatives(self, limit: int | None) -> Iterator[Attempt]:
        """Plans that the cost model ranks close to the best, for a run to decide among."""

        def outcomes() -> Iterator[Outcome]:
            for caution in _CAUTIONS[:2]:
                placer = self._placer(caution)
                best = placer.balanced() if limit is None else placer.fastest_within(limit)
                yield from (best, best.leaning(-0.1), best.leaning(0.1))
            yield from islice(self._placer(_CAUTIONS[0]).outcomes(), 1, 4)

        return (attempt for attempt in map(self._attempt, outcomes()) if isinstance(attempt, Attempt))

    def _placer(self, caution: Caution) -> Placer:
        if caution not in self._placers:
            self._placers[caution] = Placer(self._context, self._study.placed, self._inner_bytes, caution, self._effort)
        return self._placers[caution]

    def _first_sound(self, choose: Callable[[Placer], Outcome]) -> Attempt:
        for caution in _CAUTIONS:
            outcome = choose(self._placer(caution))
            attempt = self._attempt(outcome)
            if isinstance(attempt, str):
                continue
            if _is_inflated_by_rounding(attempt, outcome):
                guarded = self._attempt(choose(self._placer(replace(caution, rounding_up=False))))
                if isinstance(guarded, Attempt) and _MOST_EXCESS * guarded.peak < attempt.peak:
                    return guarded
            return attempt
        fallback = ordered(self._study.reference, self._effort, self._locality)
        return Attempt(fallback, notes=(f"no Func was moved: {attempt}",))

    def _attempt(self, outcome: Outcome) -> Attempt | str:
        """Or what is wrong with it."""
        written = outcome.write(self._study.given.labels)
        key = tuple(written.directives)
        if key not in self._attempts:
            try:
                candidate = self._study.given.extended(written.directives)
                if self._study.placed is not None:  # an author's kernels may suit a larger device
                    check_limits(candidate.lowered.trace, self._study.probes, self._study.target)
                notes = (*candidate.checked_against(self._study.reference), *host_notes(written.reasons))
                self._attempts[key] = Attempt(ordered(candidate, self._effort, self._locality), written.reasons, notes)
            except (PipelineError, ScheduleError) as error:
                self._attempts[key] = str(error)
        return self._attempts[key]


def _is_inflated_by_rounding(attempt: Attempt, outcome: Outcome) -> bool:
    """Halide may lose the bound on a loop that is rounded up, and allocate far more of what that loop reads."""
    rounds_up = any("RoundUp" in directive.args for directive in attempt.result.candidate.directives)
    return rounds_up and attempt.peak > _MOST_EXCESS * outcome.peak + _NEGLIGIBLE_BYTES


def _points(study: Study, index: int) -> int:
    return sum(math.prod(extents(box)) for box in study.cases[index].outputs.values())
