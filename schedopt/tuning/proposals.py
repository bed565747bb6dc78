"""Keeps a pool of trials around the fastest so far, and picks the next ones to run."""

import math
import time
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from schedopt.moves.place.decisions import Decisions, GroupDecision
from schedopt.tuning.changes import with_loops
from schedopt.tuning.model import Corrected
from schedopt.tuning.neighbours import Neighbourhood
from schedopt.tuning.trials import Trial

_POOL, _VARIANTS = 400, 40
_FEWEST_NEW, _MOST_NEW = 12, 200  # neighbours in each round; between these, the clock decides
_CROSSED = 5  # The fastest borrows the loops of this many runners-up.
_LEAPING_SHARE = 0.07  # of the time
_MOST_IDLE_LEAPS = 30
_MOST_MODELLED = 400


class Proposals:
    def __init__(self, neighbourhoods: Sequence[Neighbourhood]) -> None:
        self.neighbourhoods = {each.is_bare: each for each in neighbourhoods}
        self.timed: list[Trial] = []
        self._pool: dict[Trial, None] = {}
        self._taken: set[Trial] = set()
        self._streams: dict[Trial, Iterator[Decisions]] = {}
        self._leaps = {each: each.leaps() for each in neighbourhoods}
        self._leaping_seconds = dict.fromkeys(neighbourhoods, 0.0)
        self._started, self._idle_leaps = time.monotonic(), 0

    def observe(self, trial: Trial, ratio: float, error: float = 0.0, *, is_guess: bool = False) -> None:
        """A whole run takes the place of guesses. A trial that has only those may still be picked."""
        if not trial.ratios:
            self.timed.append(trial)
        if trial.is_guess and not is_guess:
            trial.ratios.clear()
        if not trial.ratios or trial.is_guess == is_guess:
            trial.ratios.append(ratio)
            trial.is_guess, trial.error = is_guess, error
        self.take(trial)

    def take(self, trial: Trial) -> None:
        self._taken.add(trial)
        self._pool.pop(trial, None)

    def reject(self, trial: Trial) -> None:
        self.take(trial)
        self.timed = [each for each in self.timed if each is not trial]

    def fastest(self, *, with_guesses: bool = False) -> list[Trial]:
        """A noisy time counts as a little slower, since the best of many is mostly luck."""
        known = (each for each in self.timed if with_guesses or not each.is_guess)
        return sorted(known, key=lambda each: each.ratio * math.exp(each.error))

    def refill(self, seconds: float, starts: Sequence[Trial]) -> None:
        """Adds trials for about `seconds`. Until there are runs to go by, they are made around `starts`."""
        ranked = [trial for trial in self.fastest() if trial.decisions] or [each for each in starts if each.decisions]
        # A schedule with other groups may be behind only because its loops have not been tuned yet.
        others = (each for each in ranked if _placement(each) != _placement(ranked[0]))
        for parent, share in zip([*ranked[:1], *islice(others, 1)], (1, 0.25), strict=False):
            assert parent.decisions is not None
            around, end = self.neighbourhoods[parent.is_bare], time.monotonic() + share * seconds
            stream = self._streams.setdefault(parent, around.around(parent.decisions))
            for number, decisions in enumerate(islice(stream, round(share * _MOST_NEW))):
                self._offer(around, decisions)
                if number >= share * _FEWEST_NEW and time.monotonic() > end:
                    break
        for other in ranked[1 : 1 + _CROSSED]:
            if ranked[0].decisions and other.decisions and other.is_bare == ranked[0].is_bare:
                around = self.neighbourhoods[other.is_bare]
                for decisions in around.changes.crossed(ranked[0].decisions, other.decisions):
                    self._offer(around, decisions)
        self._leap()
        while not self._pool and self._leaps and self._idle_leaps < _MOST_IDLE_LEAPS:
            self._leap(is_needed=True)

    def picks(self, among: Sequence[Trial] | None = None) -> Iterator[Trial]:
        """Yields the trials of the pool that may fit, each the most hopeful once those before it have run."""
        pool = list(self._pool if among is None else among)
        if not pool:
            return
        model, left = self._model(pool), np.ones(len(pool), bool)
        for index in np.argsort(model.hopes())[_POOL:] if among is None else ():
            del self._pool[pool[index]]
            left[index] = False
        while left.any():
            left[index := int(np.argmin(np.where(left, model.hopes(), math.inf)))] = False
            self.take(trial := pool[index])
            if trial.decisions and self.neighbourhoods[trial.is_bare].prices.may_fit(trial.decisions):
                model.foresee(index)
                yield trial

    def variants(self, parent: Trial, output: str) -> list[Trial]:
        """Returns the trials that have not run, and differ from `parent` only in the loops of one group."""
        assert parent.decisions is not None
        around = self.neighbourhoods[parent.is_bare]
        for decisions in islice(around.changes.other_loops(parent.decisions, output), _VARIANTS):
            self._offer(around, decisions)
        return [trial for trial in self._pool if list(_other_loops(trial, parent)) == [output]]

    def combined(self, parent: Trial) -> Trial | None:
        """Returns `parent` with the loops that runs speak for in each group, if that has not been run whole."""
        if not parent.decisions:
            return None
        single = [trial for trial in self.timed if len(_other_loops(trial, parent)) == 1]
        changes: dict[str, GroupDecision] = {}
        for trial in sorted(single, key=lambda each: -each.ratio):
            changes |= _other_loops(trial, parent) if trial.ratio * math.exp(trial.error) < parent.ratio else {}
        around = self.neighbourhoods[parent.is_bare]
        made = around.trial(with_loops(parent.decisions, changes)) if changes else None
        is_new = made and (made.is_guess or made not in self._taken)
        return made if is_new and made and made.decisions and around.prices.may_fit(made.decisions) else None

    def _model(self, trials: Sequence[Trial]) -> Corrected:
        return Corrected(self.fastest(with_guesses=True)[:_MOST_MODELLED], trials)

    def _offer(self, around: Neighbourhood, decisions: Decisions) -> bool:
        trial = around.trial(decisions)
        if is_new := bool(trial and trial not in self._taken and trial not in self._pool):
            self._pool[trial] = None  # type: ignore[index]
        return is_new

    def _leap(self, *, is_needed: bool = False) -> None:
        """A leap is a whole search, so they get only a share of the time."""
        for around, leaps in self._leaps.items():
            started = time.monotonic()
            if is_needed or self._leaping_seconds[around] <= _LEAPING_SHARE * (started - self._started):
                self._idle_leaps = 0 if self._offer(around, next(leaps)) else self._idle_leaps + 1
                self._leaping_seconds[around] += time.monotonic() - started


def _placement(trial: Trial) -> object:
    return trial.decisions and (trial.is_bare, trial.decisions.setting, trial.decisions.funcs)


def _other_loops(trial: Trial, parent: Trial) -> dict[str, GroupDecision]:
    """Returns the groups whose loops differ, or nothing if the Funcs are not in the same places."""
    if not trial.decisions or not parent.decisions or _placement(trial) != _placement(parent):
        return {}
    return dict(
        mine for mine, theirs in zip(trial.decisions.groups, parent.decisions.groups, strict=True) if mine != theirs
    )
