"""The way from a problem to a plan: the allowed moves compete, the fastest plan that fits wins, and it is checked."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from schedopt.driver.notes import notes_on
from schedopt.errors import PipelineError, RunError
from schedopt.ir.gpu import gpu_api
from schedopt.moves.attempt import Attempt
from schedopt.moves.order.move import ordered, with_orders
from schedopt.moves.place.move import RESTRICTIONS, PlaceMove
from schedopt.moves.place.relevel import relevelled, without_repeats
from schedopt.moves.recompute.move import RecomputeMove
from schedopt.problem.options import IF_FASTER, LAST_RESORT, Options
from schedopt.problem.problem import Candidate, Problem
from schedopt.sizing.obstacles import size_obstacles
from schedopt.units import parse_limit
from schedopt.verify import verify

_SCRATCH_PER_THREAD = 2 << 20
_LARGEST_BUFFER = 2**31 - 1  # without the target feature large_buffers
_CLEAR_GAIN = 0.95  # What an author wrote stays, unless another plan is estimated to be this much faster.
_WORTH_REPAIRING = 1.5  # A Func that its author put in a loop leaves it only to be this much faster.


class Competition:
    """Runs the allowed moves on one problem. `best` returns the winner."""

    def __init__(self, problem: Problem, options: Options) -> None:
        self.problem, self.options, self.effort = problem, options, options.effort
        self.allowed = options.allowed_moves(is_scheduled=problem.is_author_scheduled)
        is_free = options.moves is not None or not problem.is_author_scheduled
        self._is_asked_to_place = "place" in self.allowed and is_free
        self.baseline = problem.reference if "place" in self.allowed else problem.given
        self.limit = None if options.memory_limit is None else parse_limit(options.memory_limit, self.baseline.peak)

    def best(self, *, at_any_cost: bool = False) -> Attempt:
        """Returns the fastest attempt that fits the limit, or else the smallest one.

        With `at_any_cost`, the smallest may be as slow as scalar loops, and no tighter limit finds a smaller one.
        """
        problem = self.problem
        _refuse([why for case in problem.cases for why in size_obstacles(problem.graph, case, problem.target)])
        winner = self.first if self.fits(self.first) else self._best_of(self._attempts(at_any_cost))
        if winner.result.candidate.obstacles and self._has_placed:
            smaller = self.place_move.within(min(_LARGEST_BUFFER, self.limit or _LARGEST_BUFFER))
            winner = winner if smaller.result.candidate.obstacles else smaller
        _refuse(winner.result.candidate.obstacles if self.fits(winner) else [])
        return self.noted(self.verified(winner) if self.options.verify else winner)

    def noted(self, winner: Attempt) -> Attempt:
        """Returns the attempt with what its user should know of it."""
        has_placed = "place" in self.allowed and self._has_placed
        return winner.noting(*notes_on(winner, self.problem, self.limit, has_placed, self.options))

    def fits(self, attempt: Attempt) -> bool:
        return self.limit is None or attempt.peak <= self.limit

    @property
    def room(self) -> int:
        """The most that a plan should take if there is no limit."""
        # Packed operands and a GPU's partial sums take some scratch, even where the plain schedule stores little.
        return max(self.baseline.peak, _SCRATCH_PER_THREAD * self.problem.threads)

    @cached_property
    def reordered(self) -> Attempt:
        result = ordered(self.baseline, self.effort, self.options.locality)
        if not self.allowed:
            result = with_orders(self.baseline, None, result.best, 0.0)
        elif self.options.locality and not self.fits(Attempt(result)):
            result = ordered(self.baseline, self.effort)
        return Attempt(result)

    @cached_property
    def place_move(self) -> PlaceMove:
        return self._place_move_from(self.problem.given)

    @cached_property
    def first(self) -> Attempt:
        """The best plan if memory is no object. An author's placement changes only when that is asked for."""
        if not self._is_asked_to_place:
            return self.reordered
        balanced = self.place_move.balanced()
        if balanced.peak > self.room and not gpu_api(self.problem.target):
            balanced = min(balanced, self.place_move.within(self.room), key=lambda attempt: attempt.peak)
        if not self.problem.is_author_scheduled:
            return balanced
        if repaired := without_repeats(self.problem.given):
            placed = self._place_move_from(repaired.result.unordered).balanced()
            if _WORTH_REPAIRING * placed.cycles < balanced.cycles:
                balanced = replace(placed, reasons={**placed.reasons, **repaired.reasons})
        is_better = balanced.cycles < _CLEAR_GAIN * self.reordered.cycles or (
            balanced.peak < self.reordered.peak and _CLEAR_GAIN * balanced.cycles < self.reordered.cycles
        )
        return balanced if is_better and not loses_in_place(balanced) else self.reordered

    @property
    def _has_placed(self) -> bool:
        return "place_move" in vars(self)

    def _place_move_from(self, start: Candidate) -> PlaceMove:
        options = self.options if self.limit is None else replace(self.options, locality=0.0)
        return PlaceMove(
            start, options, keeps_inlining=self.problem.is_author_scheduled and not self._is_asked_to_place
        )

    def _attempts(self, at_any_cost: bool) -> list[Attempt]:
        """Returns what the moves make of the limit, and a whole schedule in place of the author's if that may win."""
        assert self.limit is not None
        may_move = "place" in self.allowed and self.problem.is_author_scheduled
        moved = relevelled(self.problem.given, self.limit, self.effort) if may_move else None
        further = self._place_move_from(moved.result.unordered) if moved else None
        attempts, when = self._under(self.limit, moved, further, at_any_cost), self.options.replace_schedule
        may_replace = when == IF_FASTER or (when == LAST_RESORT and not any(map(self.fits, attempts)))
        if may_replace and may_move and not self.problem.pinned:
            attempts += self._from_scratch(at_any_cost)
        # The search's figures are not the lowered code's, so a limit just below the smallest may find a smaller one.
        smallest = math.inf
        while at_any_cost and self.limit < (peak := min(attempt.peak for attempt in attempts)) < smallest:
            smallest = peak
            attempts += self._under(peak - 1, moved, further, at_any_cost)
        return attempts

    def _under(self, limit: int, moved: Attempt | None, further: PlaceMove | None, at_any_cost: bool) -> list[Attempt]:
        """Moves build on each other only if none fits alone. `further` places the Funcs of `moved`."""

        def all_miss() -> bool:
            return all(attempt.peak > limit for attempt in attempts)

        attempts = [self.first, self.reordered] if self.problem.is_author_scheduled else [self.first]
        placed = self.place_move.within(limit) if "place" in self.allowed else None
        attempts += filter(None, [placed, moved])
        if "recompute" in self.allowed:
            attempts.append(RecomputeMove(self.first, self.effort).within(limit))
        if moved and further and all_miss():
            placed = further.within(limit)
            attempts.append(placed := replace(placed, reasons={**moved.reasons, **placed.reasons}))
        if placed and "recompute" in self.allowed and all_miss():
            attempts.append(RecomputeMove(placed, self.effort).within(limit))
        if placed and all_miss():
            attempts += [
                each for each in self.place_move.scalar(limit, at_any_cost) if at_any_cost or each.peak <= limit
            ]
        if placed and all_miss() and self.problem.priced_as_written.peak <= limit:
            attempts.append(Attempt(ordered(self.problem.priced_as_written, self.effort)))
        return attempts

    def _from_scratch(self, at_any_cost: bool) -> list[Attempt]:
        """Returns a whole schedule for the bare algorithm, if one fits or even the smallest is wanted."""
        try:
            options = replace(self.options, memory_limit=self.limit, moves=self.allowed, locality=0.0, verify=False)
            attempt = Competition(self.problem.bare, options).best(at_any_cost=at_any_cost)
        except PipelineError:
            return []
        return [attempt] if at_any_cost or self.fits(attempt) else []

    def _best_of(self, attempts: list[Attempt]) -> Attempt:
        def time(attempt: Attempt) -> tuple[bool, float]:
            return loses_in_place(attempt), attempt.cycles / (
                _CLEAR_GAIN if attempt.result.candidate.problem.is_bare else 1
            )

        if fitting := list(filter(self.fits, attempts)):
            return fitting[0] if len(fitting) == 1 else min(fitting, key=time)
        smallest = min(attempts, key=lambda attempt: attempt.peak)
        problem = smallest.result.candidate.problem
        return smallest.noting(
            *(note for each in attempts if each.result.candidate.problem is problem for note in each.notes)
        )

    def verified(self, winner: Attempt) -> Attempt:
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
            for ladder in (RESTRICTIONS[-3:], RESTRICTIONS[-2:]):
                yield (
                    self.place_move.balanced(ladder)
                    if self.limit is None
                    else self.place_move.within(self.limit, ladder)
                )
        yield self.reordered
        for candidate in (self.baseline, self.problem.priced_as_written):
            yield Attempt(with_orders(candidate, None, ordered(candidate, self.effort).best, 0.0))


def loses_in_place(attempt: Attempt) -> bool:
    candidate = attempt.result.candidate
    pointwise = candidate.problem.pointwise_in_place
    return bool(pointwise and pointwise & candidate.lost_in_place)


def _refuse(obstacles: list[str]) -> None:
    if obstacles:
        raise PipelineError(f"the plan cannot run: {'; '.join(dict.fromkeys(obstacles))}")
