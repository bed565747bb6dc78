"""Makes Trials of the schedules that one placement search can write, and knows where their time goes."""

import math
from collections.abc import Iterator, Mapping
from itertools import count

import numpy as np

from schedopt.cost.weights import CPU_WEIGHTS, disturbed
from schedopt.moves.place.decisions import Decisions, Restrictions
from schedopt.moves.place.directives import directives
from schedopt.moves.place.features import features
from schedopt.moves.place.search import Search
from schedopt.problem.problem import Candidate
from schedopt.tuning.changes import Changes
from schedopt.tuning.competing import OpenMove
from schedopt.tuning.prices import Prices
from schedopt.tuning.traits import traits_of
from schedopt.tuning.trials import Traits, Trial


class Neighbourhood:
    def __init__(self, move: OpenMove, room: float, effort: float, *, is_bare: bool) -> None:
        self.move, self.prices, self.is_bare, self._effort = move, Prices(move, room), is_bare, effort
        self.changes = Changes(self.prices)
        self._shares: dict[str, float] = {}  # of the time, that the group around each Func took at first
        self._scales: dict[str, float] = {}  # of the cost model's time for that group
        self._trials: dict[Decisions, Trial | None] = {}

    def around(self, start: Decisions) -> Iterator[Decisions]:
        return self.changes.around(start, self._cycles(start))

    def weigh(self, decisions: Decisions, measured: Mapping[str, float]) -> None:
        """Learns where the time goes from a schedule, and from the shares of its Funcs if it was profiled."""
        space, loops = self.prices.space(decisions), dict(decisions.groups)
        fusions = [space.fusion(decisions, output) for output in loops]
        predicted = np.array([self.prices.price(space, fusion, loops[fusion.output])[0] for fusion in fusions]) + 1
        found = np.array([sum(measured.get(name, 0.0) for name in fusion.funcs) for fusion in fusions])
        predicted /= predicted.sum()
        shares = 0.8 * found / found.sum() + 0.2 * predicted if found.any() else predicted
        for at in np.argsort(shares):
            names = [fusions[at].output, *(set(space.reached(decisions, fusions[at].output)) - decisions.roots.keys())]
            self._shares |= dict.fromkeys(names, float(shares[at]))
            self._scales |= dict.fromkeys(names, float(np.clip(shares[at] / predicted[at], 0.3, 3)))
        for known, trial in self._trials.items():
            if trial:
                trial.cycles, trial.traits = self._described(known)

    def share(self, name: str) -> float:
        return self._shares.get(name, 1.0 if not self._shares else 0.1)

    def trial(self, decisions: Decisions) -> Trial | None:
        """Returns the one Trial of these decisions, or None if no backend can write them."""
        if decisions not in self._trials:
            cycles, traits = self._described(decisions)
            made = Trial(
                cycles, traits, lambda: self._candidate(decisions), lambda: self.move.attempt(decisions), decisions
            )
            made.is_bare = self.is_bare
            self._trials[decisions] = made if math.isfinite(cycles) else None
        return self._trials[decisions]

    def recalled(self, decisions: Decisions) -> Trial | None:
        """Returns the Trial of decisions from a record, or None if this search could not have made them."""
        setting = decisions.setting
        if setting.factorings != self.move.setting(setting.restrictions).factorings:
            return None
        space = self.prices.space(decisions)
        try:
            decisions = decisions.renamed_for(space.graph)
            is_legal = any(space.if_legal(space.plainest, decisions.of)) and [*dict(decisions.groups)] == [
                *decisions.roots
            ]
            return self.trial(decisions) if is_legal else None
        except (LookupError, ValueError, TypeError, ArithmeticError):  # A record is a file that anyone may have edited.
            return None

    def counts(self, decisions: Decisions) -> dict[str, float]:
        """Returns the cost model's features, or nothing if they leave out loops that the pipeline's author wrote."""
        space = self.prices.space(decisions)
        if space.start.problem.is_author_scheduled or space.start.problem.pinned:
            return {}
        return {name: each for name, each in features(space, decisions).items() if each and math.isfinite(each)}

    def leaps(self) -> Iterator[Decisions]:
        """Yields whole other schedules: what the search finds if the machine is somewhat unlike the cost model's."""
        yield self.move.proposal(Restrictions(), int(self.prices.room)).decisions
        for seed in count():
            setting = self.move.setting(Restrictions(sliding=seed % 3 != 0))
            space = self.move.space(setting, disturbed(CPU_WEIGHTS, seed, min(1.0, seed / 3)))
            yield Search(space, self._effort).best(self.prices.room).decisions

    def _cycles(self, decisions: Decisions) -> dict[str, float]:
        """Returns the time of each group, by the cost model and the profile."""
        space = self.prices.space(decisions)
        return {
            output: self._scales.get(output, 1.0) * self.prices.price(space, space.fusion(decisions, output), loops)[0]
            for output, loops in decisions.groups
        }

    def _described(self, decisions: Decisions) -> tuple[float, Traits]:
        cycles = self._cycles(decisions)
        total = sum(cycles.values())
        if not math.isfinite(total):
            return total, {}
        shares = {output: each / (total or 1) for output, each in cycles.items()}
        traits = traits_of(self.prices.space(decisions), decisions, shares, self.share) | {"bare": 1.0 * self.is_bare}
        return total, {(self.is_bare, trait): size for trait, size in traits.items()}

    def _candidate(self, decisions: Decisions) -> Candidate:
        space = self.prices.space(decisions)
        return space.start.extended(directives(space, decisions).directives)
