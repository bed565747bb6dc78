"""The schedules that a search has found for one limit, or for none: how they rank, and which of them wins."""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from schedopt.cost.weights import PREFERENCES
from schedopt.moves.attempt import Attempt
from schedopt.moves.place.decisions import Decisions
from schedopt.moves.place.grouping import Grouping, Proposal

_WIDTH = 4
_EXCESS_EXPONENT = 2  # A schedule that just misses a limit may be one step from the best that meets it.
_SLACK_BYTES = 1024
_FAR_SMALLER = 8
_SMALL_BYTES = 64 << 10  # Below this, a lower peak is worth no time.
_SAME_SIZE = 1.1  # Nor is a peak that is lower by less than this.


class _Way(NamedTuple):
    cycles: float
    peak: float
    grouping: Grouping
    limit: float


Priced = TypeVar("Priced", Proposal, Attempt, _Way)


def best_of(proposals: Sequence[Priced], limit: float | None) -> Priced:
    """Returns the fastest that fits.

    With no limit, it is the smallest of those that are nearly the fastest, unless a slower one is far smaller still.
    """
    if limit is not None:
        return min(proposals, key=lambda proposal: (max(proposal.peak, limit), proposal.cycles))
    fastest = min(proposal.cycles for proposal in proposals)
    smallest = min(each.peak for each in proposals if each.cycles <= PREFERENCES.same_speed * fastest)
    far_smaller = min(
        (each for each in proposals if each.cycles <= PREFERENCES.most_slowdown * fastest),
        key=lambda each: each.cycles * (each.peak + PREFERENCES.modest_bytes) ** PREFERENCES.memory_exponent,
    )
    return best_of(proposals, max(_SAME_SIZE * min(smallest, far_smaller.peak), _SMALL_BYTES))


class Pool:
    def __init__(self, limit: int | None) -> None:
        self._limit = limit
        self._scores: dict[Decisions, tuple[float, Grouping]] = {}
        self._swept: list[Grouping] = []
        self._expanded: set[Decisions] = set()

    def __contains__(self, decisions: Decisions) -> bool:
        return decisions in self._scores

    def add(self, grouping: Grouping, *, is_swept: bool = False) -> None:
        self._scores.setdefault(grouping.decisions, (self._score(grouping), grouping))
        self._swept += [grouping] * is_swept

    def wants_smaller(self) -> bool:
        """Returns whether one more sweep at dearer memory could give the winner."""
        *earlier, last = self._swept
        if self._limit is not None:
            return last.peak > self._limit
        cycles, peaks = last.figures(last.limits)
        if peaks[cycles <= PREFERENCES.same_speed * cycles.min()].min() <= _SMALL_BYTES:
            return False
        return all(cycles.min() <= _slowest_after(each) for each in earlier)

    def next_start(self) -> Decisions | None:
        """Returns the best schedule of the beam whose neighbours have not been tried, if there is one."""
        beam, smallest = self._ranked()[:_WIDTH], min(self._swept, key=lambda each: each.least_peak)
        # The neighbours of the best would crowd out a schedule that has only just lost its large buffers.
        if _FAR_SMALLER * max(smallest.least_peak, PREFERENCES.modest_bytes) < beam[0].least_peak:
            beam.insert(1 if not self._expanded else 0, smallest)
        start = next((each.decisions for each in beam if each.decisions not in self._expanded), None)
        self._expanded |= {start} if start else set()
        return start

    def winner(self) -> Proposal:
        """Returns the fastest that fits, or the smallest if none does. `best_of` says what wins with no limit."""
        ranked, limit = self._ranked(), self._limit
        fitting = [each for each in ranked if limit is not None and each.least_peak <= limit]
        finalists = dict.fromkeys([*self._swept, *ranked[: 4 * _WIDTH], *fitting[:_WIDTH]])
        if limit is not None:
            return best_of([each.within(limit) for each in finalists], limit)
        ways = [
            _Way(time, peak, each, room)
            for each in finalists
            for room, time, peak in zip(each.limits, *each.figures(each.limits), strict=True)
        ]
        best = best_of(ways, None)
        return best.grouping.within(best.limit)

    def _ranked(self) -> list[Grouping]:
        """Many neighbours differ only in what changes no price, and would crowd the others out. The first stays."""
        by_score = {round(score, 4): each for score, each in reversed(self._scores.values())}
        return [by_score[score] for score in sorted(by_score)]

    def _score(self, grouping: Grouping) -> float:
        """Returns the logarithm of the time, with a penalty for memory."""
        cycles, peaks = grouping.figures(grouping.limits if self._limit is None else np.array([self._limit]))
        if self._limit is None:
            memory = PREFERENCES.memory_exponent * np.log(peaks + PREFERENCES.modest_bytes)
            return float(np.min(np.log(cycles + 1) + memory))
        excess = max(1.0, (peaks[0] + _SLACK_BYTES) / (self._limit + _SLACK_BYTES))
        return float(np.log(cycles[0] + 1) + _EXCESS_EXPONENT * np.log(excess))


def _slowest_after(grouping: Grouping) -> float:
    """Returns the most cycles that a smaller schedule may take. Only the end of large whole buffers is worth many."""
    is_modest = max(grouping.held.values()) < PREFERENCES.modest_bytes
    fastest = float(grouping.figures(grouping.limits)[0].min())
    return fastest * (PREFERENCES.same_speed if is_modest else PREFERENCES.most_slowdown)
