"""A competition whose placement search can be gone on from."""

from dataclasses import replace
from functools import cached_property

from schedopt.driver.competition import Competition
from schedopt.moves.attempt import Attempt
from schedopt.moves.place.decisions import Decisions, Setting
from schedopt.moves.place.move import PlaceMove
from schedopt.moves.place.space import Space


class OpenMove(PlaceMove):
    @cached_property
    def _made_by(self) -> dict[int, Decisions]:
        return {}

    def attempt(self, decisions: Decisions) -> Attempt:
        attempt = super().attempt(decisions)
        self._made_by.setdefault(id(attempt.result), decisions)  # The move keeps each result, so no id is used again.
        return attempt

    def decisions_of(self, attempt: Attempt) -> Decisions | None:
        return self._made_by.get(id(attempt.result))

    def searched_space(self, setting: Setting) -> Space:
        """Returns the space with all the groups that the search has priced."""
        return self._searches(setting).space


class OpenCompetition(Competition):
    @cached_property
    def place_move(self) -> OpenMove:
        return OpenMove(self.problem.given, replace(self.options, locality=0.0))
