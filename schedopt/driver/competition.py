"""Lets the allowed moves compete: the fastest plan that fits wins."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

from schedopt.driver.options import read_effort, read_locality, read_moves
from schedopt.ir.gpu import gpu_api
from schedopt.moves.attempt import Attempt
from schedopt.moves.order.move import ordered, with_orders
from schedopt.moves.place.move import Placing
from schedopt.moves.recompute.move import Recomputing
from schedopt.problem.problem import Problem
from schedopt.units import parse_limit


class Competition:
    def __init__(
        self,
        problem: Problem,
        memory_limit: int | str | None,
        moves: Iterable[str] | None,
        locality: float,
        effort: float,
    ) -> None:
        self.locality, self.effort = read_locality(locality), read_effort(effort)
        self.allowed = read_moves(moves, is_scheduled=problem.is_author_scheduled, has_limit=memory_limit is not None)
        if memory_limit is not None:
            parse_limit(memory_limit, 0)  # before any long work
        self.problem = problem
        self.baseline = problem.reference if "place" in self.allowed else problem.given
        self.limit = None if memory_limit is None else parse_limit(memory_limit, self.baseline.peak)

    @cached_property
    def placing(self) -> Placing:
        return Placing(self.problem, self.effort, self.locality if self.limit is None else 0.0)

    @cached_property
    def reordered(self) -> Attempt:
        result = ordered(self.baseline, self.effort, self.locality)
        if not self.allowed:
            result = with_orders(self.baseline, None, result.best, 0.0)
        elif self.locality and not self.fits(Attempt(result)):
            result = ordered(self.baseline, self.effort)
        return Attempt(result)

    @cached_property
    def first(self) -> Attempt:
        """What is best if memory is no object. An author's placement changes only when asked, or to meet a limit."""
        places = "place" in self.allowed and (not self.problem.is_author_scheduled or self.limit is None)
        if not places:
            return self.reordered
        balanced = self.placing.balanced()
        # A GPU's reductions need scratch to run in parallel at all, even where the plain schedule stores nothing.
        if 0 < self.baseline.peak < balanced.peak and not gpu_api(self.problem.target):
            return min(balanced, self.placing.within(self.baseline.peak), key=lambda attempt: attempt.peak)
        return balanced

    def fits(self, attempt: Attempt) -> bool:
        return self.limit is None or attempt.peak <= self.limit

    def best(self) -> Attempt:
        """Returns the fastest attempt that fits the limit, or else the smallest one."""
        if self.limit is None or self.fits(self.first):
            return self.first
        attempts = [self.first]
        if "place" in self.allowed:
            attempts.append(self.placing.within(self.limit))
        if "recompute" in self.allowed:
            attempts.append(Recomputing(self.first, self.effort).within(self.limit))
            if len(attempts) > 2 and not any(map(self.fits, attempts)):
                attempts.append(Recomputing(attempts[1], self.effort).within(self.limit))
        if fitting := list(filter(self.fits, attempts)):
            return min(fitting, key=lambda attempt: attempt.cycles)
        notes = tuple(dict.fromkeys(note for attempt in attempts for note in attempt.notes))
        return replace(min(attempts, key=lambda attempt: attempt.peak), notes=notes)
