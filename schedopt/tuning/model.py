"""Corrects the cost model by the runs so far, and picks the trials that are most worth running.

The logarithm of a time is taken to be the cost model's, plus an unknown effect for each trait of the schedule. That is
a Gaussian process with a linear kernel, so it gives each trial an expected time and a doubt. A run teaches it about
every trial that shares a trait, and the next runs go to those that could be the fastest.
"""

import math
from collections.abc import Hashable, Sequence

import numpy as np

from schedopt.tuning.trials import Trial

_NOISE = 0.015  # of the logarithm of a timing, even if all its turns agree
_DOUBT_IN_SLOPE = 0.4  # The cost model may overstate or understate every difference by this share.
_HOPE = 1.0  # A trial is judged by a time that is this many standard deviations below the expected one.
_FAR_BEHIND = math.log(1.6)  # How much slower than this a loser is says little about the others.


class Corrected:
    """The expected logarithm of the ratio of each of `trials`, given those that were `timed`."""

    def __init__(self, timed: Sequence[Trial], trials: Sequence[Trial]) -> None:
        everything, count = [*timed, *trials], len(timed)
        columns: dict[Hashable, int] = {}
        places = [[columns.setdefault(trait, len(columns)) for trait in trial.traits] for trial in everything]
        effects = np.zeros((len(everything), len(columns) + 2))
        for row, trial, at in zip(effects, everything, places, strict=True):
            row[at] = list(trial.traits.values())
        predicted = np.log(np.clip([trial.cycles for trial in everything], 1, 1e30))
        measured = np.log([trial.ratio for trial in timed])
        predicted -= predicted[measured.argmin() if count else predicted.argmin()]
        effects[:, -2], effects[:, -1] = 1.0, _DOUBT_IN_SLOPE * predicted
        covariance, noise = effects @ effects.T, [_NOISE**2 + trial.error**2 for trial in timed]
        errors = np.minimum(measured, measured.min(initial=math.inf) + np.maximum(_FAR_BEHIND, predicted[:count]))
        gains = np.linalg.solve(covariance[:count, :count] + np.diag(noise), covariance[:count, count:]).T
        self.expected = predicted[count:] + gains @ (errors - predicted[:count])
        self._covariance = covariance[count:, count:] - gains @ covariance[:count, count:]

    def hopes(self) -> np.ndarray:
        hopes: np.ndarray = self.expected - _HOPE * np.sqrt(np.maximum(0, self._covariance.diagonal()))
        return hopes

    def foresee(self, index: int) -> None:
        """Takes away the doubt that running this trial will remove, so that the next pick is unlike it."""
        column = self._covariance[index]
        self._covariance = self._covariance - np.outer(column, column) / (column[index] + _NOISE**2)
