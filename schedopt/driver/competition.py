"""The way from a problem to a plan: the allowed moves compete, the fastest plan that fits wins, and it is checked."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from schedopt.driver.notes import notes_on
from schedopt.errors import PipelineError, RunError
from schedopt.ir.gpu import gpu_api
from schedopt.moves.attempt import Attempt
from schedopt.moves.order.move import ordered, with_orders
from schedopt.moves.place.move import RESTRICTIONS, Placing
from schedopt.moves.place.relevel import relevelled
from schedopt.moves.recompute.move import Recomputing
from schedopt.problem.options import IF_FASTER, LAST_RESORT, Options
from schedopt.problem.problem import Candidate, Problem
from schedopt.sizing.obstacles import size_obstacles
from schedopt.units import parse_limit
from schedopt.verify import verify

_SCRATCH_PER_THREAD = 2 << 20
_LARGEST_BUFFER = 2**31 - 1  # without the target feature large_buffers
_CLEAR_GAIN = 0.95  # What an author wrote stays, unless another plan is estimated to be this much faster.


class Competition:
    """Runs the allowed moves on one problem. `best` returns the winner."""

    def __init__(self, problem: Problem, options: Options) -> None:
        self.problem, self.options, self.effort = problem, options, options.effort
        self.allowed = options.allowed_moves(is_scheduled=problem.is_author_scheduled)
        is_free = options.moves is not None or not problem.is_author_scheduled
        self._is_asked_to_place = "place" in self.allowed and is_free
        self.baseline = problem.reference if "place" in self.allowed else problem.given
        self.limit = None if options.memory_limit is None else parse_limit(options.memory_limit, self.baseline.peak)

    def best(self) -> Attempt:
        """Returns the fastest attempt that fits the limit, or else the smallest one."""
        problem = self.problem
        _refuse([why for case in problem.cases for why in size_obstacles(problem.graph, case, problem.target)])
        winner = self.first if self.fits(self.first) else self._best_of(list(self._fitting_attempts()))
        if winner.result.candidate.obstacles and self._has_placed:
            smaller = self.placing.within(min(_LARGEST_BUFFER, self.limit or _LARGEST_BUFFER))
            winner = winner if smaller.result.candidate.obstacles else smaller
        _refuse(winner.result.candidate.obstacles if self.fits(winner) else [])
        winner = self._verified(winner) if self.options.verify else winner
        has_placed = "place" in self.allowed and self._has_placed
        return winner.noting(*notes_on(winner, self.problem, self.limit, has_placed, self.options))

    def fits(self, attempt: Attempt) -> bool:
        return self.limit is None or attempt.peak <= self.limit

    @cached_property
    def reordered(self) -> Attempt:
        result = ordered(self.baseline, self.effort, self.options.locality)
        if not self.allowed:
            result = with_orders(self.baseline, None, result.best, 0.0)
        elif self.options.locality and not self.fits(Attempt(result)):
            result = ordered(self.baseline, self.effort)
        return Attempt(result)

    @cached_property
    def placing(self) -> Placing:
        return self._placing(self.problem.given)

    @cached_property
    def first(self) -> Attempt:
        """The best plan if memory is no object. An author's placement changes only when that is asked for."""
        if not self._is_asked_to_place:
            return self.reordered
        balanced = self.placing.balanced()
        # Packed operands and a GPU's partial sums take some scratch, even where the plain schedule stores little.
        room = max(self.baseline.peak, _SCRATCH_PER_THREAD * self.problem.threads)
        if balanced.peak > room and not gpu_api(self.problem.target):
            balanced = min(balanced, self.placing.within(room), key=lambda attempt: attempt.peak)
        if not self.problem.is_author_scheduled:
            return balanced
        is_better = balanced.cycles < _CLEAR_GAIN * self.reordered.cycles or (
            balanced.peak < self.reordered.peak and _CLEAR_GAIN * balanced.cycles < self.reordered.cycles
        )
        return balanced if is_better and not _loses_in_place(balanced) else self.reordered

    @property
    def _has_placed(self) -> bool:
        return "placing" in vars(self)

    def _placing(self, start: Candidate) -> Placing:
        return Placing(
            start,
            self.effort,
            self.options.locality if self.limit is None else 0.0,
            reassociate=self.options.reassociate,
            keeps_inlining=self.problem.is_author_scheduled and not self._is_asked_to_place,
        )

    def _fitting_attempts(self) -> Iterator[Attempt]:
        """Yields what each move makes of the limit. Moves build on each other only if none fits alone."""
        assert self.limit is not None
        limit, is_authors = self.limit, self.problem.is_author_scheduled
        attempts = [self.first, *[self.reordered] * is_authors]
        placed = self.placing.within(limit) if "place" in self.allowed else None
        moved = relevelled(self.problem.given, limit, self.effort) if placed and is_authors else None
        attempts += filter(None, [placed, moved])
        if "recompute" in self.allowed:
            attempts.append(Recomputing(self.first, self.effort).within(limit))
        if moved and not any(map(self.fits, attempts)):
            placed = self._placing(moved.result.unordered).within(limit)
            attempts.append(placed := replace(placed, reasons={**moved.reasons, **placed.reasons}))
        if placed and "recompute" in self.allowed and not any(map(self.fits, attempts)):
            attempts.append(Recomputing(placed, self.effort).within(limit))
        if placed and not any(map(self.fits, attempts)):
            attempts += filter(None, [self.placing.narrowed(limit)])
        yield from attempts
        when = self.options.replace_schedule
        may_replace = when == IF_FASTER or (when == LAST_RESORT and not any(map(self.fits, attempts)))
        if may_replace and placed and is_authors and not self.problem.pinned:
            yield from self._from_scratch(limit)

    def _from_scratch(self, limit: int) -> Iterator[Attempt]:
        """Yields a whole schedule for the bare algorithm, if one fits."""
        try:
            options = replace(self.options, memory_limit=limit, moves=self.allowed, locality=0.0, verify=False)
            rival = Competition(self.problem.bare, options)
            attempt = rival.best()
        except PipelineError:
            return
        if rival.fits(attempt):
            yield attempt

    def _best_of(self, attempts: list[Attempt]) -> Attempt:
        def time(attempt: Attempt) -> tuple[bool, float]:
            return _loses_in_place(attempt), attempt.cycles / (
                _CLEAR_GAIN if attempt.result.candidate.problem.is_bare else 1
            )

        if fitting := list(filter(self.fits, attempts)):
            return fitting[0] if len(fitting) == 1 else min(fitting, key=time)
        smallest = min(attempts, key=lambda attempt: attempt.peak)
        return smallest.noting(*(note for attempt in attempts for note in attempt.notes))

    def _verified(self, winner: Attempt) -> Attempt:
        """Returns the first plan that gives the right result when run, with a note on each that was taken back."""
        failures: dict[object, str] = {}
        for attempt in self._ever_plainer(winner):
            if (directives := attempt.result.candidate.directives) in failures:
                continue
            try:
                return attempt.noting(*failures.values(), *verify(attempt.result.candidate))
            except RunError as error:
                failures[directives] = f"a plan of {len(directives)} directives was taken back: {error}"
                last = error
        raise last

    def _ever_plainer(self, winner: Attempt) -> Iterator[Attempt]:
        yield winner
        if self._has_placed:
            for ladder in (RESTRICTIONS[2:], RESTRICTIONS[3:]):
                yield self.placing.balanced(ladder) if self.limit is None else self.placing.within(self.limit, ladder)
        yield self.reordered
        for candidate in (self.baseline, self.problem.as_written):
            yield Attempt(with_orders(candidate, None, ordered(candidate, self.effort).best, 0.0))


def _loses_in_place(attempt: Attempt) -> bool:
    candidate = attempt.result.candidate
    pointwise = candidate.problem.pointwise_in_place
    return bool(pointwise and pointwise & candidate.lost_in_place)


def _refuse(obstacles: list[str]) -> None:
    if obstacles:
        raise PipelineError(f"the plan cannot run: {'; '.join(dict.fromkeys(obstacles))}")
