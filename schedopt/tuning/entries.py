"""Which schedules may take part in tuning, and which of them may win."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace

from schedopt.cost.scheduled_loops import levels_around
from schedopt.driver.competition import loses_in_place
from schedopt.errors import PipelineError
from schedopt.moves.attempt import Attempt
from schedopt.moves.place.decisions import Decisions, Restrictions
from schedopt.moves.place.move import RejectedPlan
from schedopt.moves.recompute.move import RecomputeMove
from schedopt.problem.options import IF_FASTER
from schedopt.tuning.competing import OpenCompetition
from schedopt.tuning.neighbours import Neighbourhood
from schedopt.tuning.trials import Trial


class Entries:
    """With no limit, a plan may take as much memory as the search itself allows one."""

    def __init__(self, competition: OpenCompetition, favourite: Attempt) -> None:
        self.competition, self.favourite, self.has_limit = competition, favourite, competition.limit is not None
        self._room = max(competition.room, favourite.peak) if competition.limit is None else competition.limit
        self.neighbourhoods = list(self._neighbourhoods())
        self.untuned, self._checked = Trial.of(favourite), dict[Trial, Attempt | None]()
        for around in self.neighbourhoods:
            decisions = around.move.decisions_of(favourite)
            if decisions and (trial := around.trial(decisions)):
                # The search's own figure for a plan that fits may be above the limit.
                self.untuned, around.prices.room = trial, max(around.prices.room, around.prices.peak(decisions))
        self.weigh({})

    @property
    def has_groups(self) -> bool:
        return bool(self.untuned.decisions and len(self.untuned.decisions.groups) > 1)

    def others(self) -> Iterator[Trial]:
        """Yields the plans of the other moves, which a run may show to be faster than the cost model thought."""
        competition = self.competition
        attempts = [competition.reordered] if competition.problem.is_author_scheduled else []
        if (
            "recompute" in competition.allowed
            and competition.limit is not None
            and not competition.fits(competition.first)
        ):
            attempts.append(RecomputeMove(competition.first, competition.effort).within(competition.limit))
        return map(Trial.of, filter(competition.fits, attempts))

    def around(self, trial: Trial) -> Neighbourhood:
        return next(each for each in self.neighbourhoods if each.is_bare == trial.is_bare)

    def recalled(self, decisions: Decisions, is_bare: bool) -> Trial | None:
        return next((each.recalled(decisions) for each in self.neighbourhoods if each.is_bare == is_bare), None)

    def may_fit(self, trial: Trial) -> bool:
        return bool(trial.decisions and self.around(trial).prices.may_fit(trial.decisions))

    def checked(self, trial: Trial) -> Attempt | None:
        """Returns the trial as a plan, or None if its lowered code is too large or fails a check."""
        if trial not in self._checked:
            try:
                attempt = trial.attempt()
            except RejectedPlan:
                self._checked[trial] = None
            else:
                is_unsafe = loses_in_place(attempt) and not loses_in_place(self.favourite)
                is_sound = attempt.peak <= self._room and not attempt.result.candidate.obstacles and not is_unsafe
                self._checked[trial] = attempt if is_sound else None
        return self._checked[trial]

    def weigh(self, shares: Mapping[str, float]) -> None:
        """Tells each neighbourhood where the time goes. `shares` are from a profile of the untuned plan."""
        for around in self.neighbourhoods:
            if self.untuned.decisions and around is self.around(self.untuned):
                around.weigh(self.untuned.decisions, self._by_group(around, self.untuned.decisions, shares))
            elif not shares:
                around.weigh(around.move.proposal(Restrictions(), self._room).decisions, {})

    def _by_group(self, around: Neighbourhood, decisions: Decisions, shares: Mapping[str, float]) -> dict[str, float]:
        """The profile names clones and wrappers, whose time belongs to the group whose loops they are in."""
        candidate, labels = self.favourite.result.candidate, around.prices.space(decisions).start.labels.of
        outputs, graph, found = {labels[name]: name for name in decisions.roots}, candidate.graph, Counter[str]()
        for name in shares.keys() & graph.funcs.keys():
            hosts = [name, *(level.func for level, _ in levels_around(graph, name))]
            wrapped = graph.funcs[hosts[-1]].reads[:1]
            if label := next(filter(outputs.__contains__, map(candidate.labels.of.get, [*hosts, *wrapped])), None):
                found[outputs[label]] += shares[name]  # type: ignore[assignment]
        return dict(found)

    def _neighbourhoods(self) -> Iterator[Neighbourhood]:
        competition, problem, effort = self.competition, self.competition.problem, self.competition.effort
        if "place" not in competition.allowed:
            return
        is_replaced = self.favourite.result.candidate.problem is not problem
        moves = {} if is_replaced else {False: competition.place_move}
        may_replace = competition.options.replace_schedule == IF_FASTER and not problem.pinned
        if is_replaced or (may_replace and problem.is_author_scheduled):
            moves[True] = OpenCompetition(
                problem.bare, replace(competition.options, memory_limit=self._room)
            ).place_move
        for is_bare, move in moves.items():
            try:
                move.proposal(Restrictions(), self._room)
            except PipelineError:  # The Funcs that must be inlined are too large to price.
                continue
            yield Neighbourhood(move, self._room, effort, is_bare=is_bare)
