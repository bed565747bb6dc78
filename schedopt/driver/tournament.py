"""Runs a competition's attempts against the clock, to find the one that is really fastest.

Attempts are lowered and run a few at a time, the likeliest first, until the time is nearly used. The fastest of many
noisy timings looks better than it is, so it then runs once more, taking turns with the cost model's choice, and wins
only if it is clearly faster there too.
"""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from itertools import islice

from schedopt.driver.competition import Competition
from schedopt.driver.measuring import measured_on
from schedopt.driver.trade_offs import runners_up
from schedopt.errors import RunError
from schedopt.moves.attempt import Attempt
from schedopt.problem.problem import Candidate
from schedopt.results.measurement import Measurement
from schedopt.verify import verify

_CLEAR_GAIN = 0.97  # A smaller gain is noise, and the cost model's choice stands.
_BATCH = 6  # attempts that are handed to the executor at once
_LOWERING_SHARE = 1 / 3  # of the time left, for making a batch
_REMATCH_SHARE = 1 / 5  # of all the time


class Tournament:
    """Times `favourite`, which is the cost model's choice, against its rivals. The runs must end by `deadline`."""

    def __init__(
        self,
        competition: Competition,
        favourite: Attempt,
        executor: Executor,
        deadline: float,
        advance: Callable[[], None],
    ) -> None:
        self._competition, self._executor, self._deadline, self._advance = competition, executor, deadline, advance
        self._favourite = favourite.result.candidate
        self._attempts = {self._favourite: favourite}
        self._measured: dict[Candidate, Measurement] = {}
        self.failures: dict[Candidate, str] = {}

    def run(self, most: int | None) -> tuple[Attempt, Measurement | None]:
        """Runs up to `most` attempts, and returns the winner. If no run succeeds, that is the favourite."""
        reserve = (self._deadline - time.monotonic()) * _REMATCH_SHARE
        rivals, batch = islice(self._rivals(), most and most - 1), [self._favourite]
        while self._left() > reserve:
            enough = self._left() * (1 - _LOWERING_SHARE)
            while len(batch) < _BATCH and self._left() > enough and (rival := next(rivals, None)):
                batch.append(rival)
            # Until something has been measured there can be no rematch, so no time is kept for one.
            if not self._race([[candidate] for candidate in batch], self._left() - reserve * bool(self._measured)):
                break
            batch = []
        winner = self._leader()
        if winner is not self._favourite and self._favourite in self._measured:
            winner = self._rematch(winner)
        while self._competition.options.verify and winner is not self._favourite:  # which is already verified
            try:
                self._attempts[winner] = self._attempts[winner].noting(*verify(winner))
                break
            except RunError as error:
                self._fail(winner, str(error))
                winner = self._leader()
        return self._attempts[winner], self._measured.get(winner)

    def notes(self, winner: Measurement | None) -> list[str]:
        """Says how the winner was chosen, and why any run failed."""
        reasons, count = list(self.failures.values()), len(self._measured)
        none = f"no run {'succeeded' if reasons else 'finished in time'}, so this is the cost model's choice"
        failed = (
            f"{reasons.count(reason)} of {count + len(reasons)} runs failed: {reason}"
            for reason in dict.fromkeys(reasons)
        )
        return [f"the fastest of {count} plans that were run: {winner}" if winner else none, *failed]

    def _left(self) -> float:
        return self._deadline - time.monotonic()

    def _rivals(self) -> Iterator[Candidate]:
        for attempt in filter(self._competition.fits, runners_up(self._competition)):
            candidate = attempt.result.candidate
            if all(candidate.directives != other.directives for other in self._attempts):
                self._attempts[candidate] = attempt
                yield candidate

    def _race(self, heats: list[list[Candidate]], seconds: float) -> bool:
        """Runs the heats, and returns whether any run succeeded."""
        limit, ended = self._competition.limit, measured_on(self._executor, heats, seconds, self._advance)
        for candidate, outcome in ended.items():
            if isinstance(outcome, RunError):
                self._fail(candidate, str(outcome))
            elif limit is not None and (outcome.peak_bytes or 0) > limit:
                self._fail(candidate, "the measured peak was above the limit")
            else:
                self._measured[candidate] = outcome
        return any(candidate in self._measured for candidate in ended)

    def _rematch(self, leader: Candidate) -> Candidate:
        """Returns the faster of the leader and the favourite. If the rematch cannot be run, the first times stand."""
        pair = [self._favourite, leader]
        ended = measured_on(self._executor, [pair], self._left(), self._advance)
        again = {candidate: outcome for candidate, outcome in ended.items() if isinstance(outcome, Measurement)}
        if len(again) == len(pair):
            self._measured |= again
        return min(pair, key=self._seconds)

    def _fail(self, candidate: Candidate, reason: str) -> None:
        self._measured.pop(candidate, None)
        self.failures[candidate] = reason

    def _leader(self) -> Candidate:
        return min(self._measured, key=self._seconds, default=self._favourite)

    def _seconds(self, candidate: Candidate) -> float:
        return min(self._measured[candidate].times) * (_CLEAR_GAIN if candidate is self._favourite else 1)
