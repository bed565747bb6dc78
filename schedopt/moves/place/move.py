"""The `place` move. It takes the search's proposals, and has Halide lower and check each before it is believed."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from schedopt.analysis.gpu_support import check_limits
from schedopt.cost.weights import CPU_WEIGHTS, CpuWeights
from schedopt.errors import PipelineError, ScheduleError
from schedopt.ir.gpu import gpu_api
from schedopt.ir.graph import INLINE
from schedopt.moves.attempt import Attempt
from schedopt.moves.order.move import ordered
from schedopt.moves.place.backend import Written
from schedopt.moves.place.cpu.rfactor import factored, useful_factorings
from schedopt.moves.place.cpu.slices import divides_into_slices
from schedopt.moves.place.decisions import Decisions, Restrictions, Setting
from schedopt.moves.place.directives import directives
from schedopt.moves.place.grouping import Proposal
from schedopt.moves.place.pool import best_of
from schedopt.moves.place.search import Search
from schedopt.moves.place.space import Space
from schedopt.problem.options import Options
from schedopt.problem.problem import Candidate
from schedopt.schedule.directives import Directive
from schedopt.solvers.tightening import Shot, tightened

# These are tried in turn, until Halide's lowered code passes the checks.
RESTRICTIONS = (
    Restrictions(),
    Restrictions(shared_memory=0.5, rewinding=False),
    Restrictions(shifting_inwards=False, shared_memory=0.5),
    Restrictions(sliding=False, shifting_inwards=False, helper_funcs=False, shared_memory=0.5, hoisting=False),
    Restrictions(False, False, False, False, False, 0.0, hoisting=False),
    Restrictions(False, False, False, False, False, 0.0, most_block_points=1, hoisting=False),
)
_INFLATING = ("hoisting", "fusing_loops", "rounding_up")  # Without the last, Halide is slowest to lower.
_LEAST_TIGHTENING = 0.1
_MOST_EXCESS = 1.1  # of the lowered peak over the search's own estimate
_GROSS_EXCESS = 2.0
_MOST_SLOWING = 1.4  # of the time that is estimated from the lowered code, over the search's own
_NEGLIGIBLE_BYTES = 128 << 10
_MANY_DIRECTIVES = 300
_WORTH_SLICING = 2 << 20


class RejectedPlan(Exception):
    """Halide or one of our checks refuses a placement."""


class _Checked(NamedTuple):
    """What the search proposed, and what Halide made of it."""

    proposal: Proposal
    attempt: Attempt

    def has_failed_at(self, choice: str) -> bool:
        """Returns whether the plan uses `sliding` or `bands`, and is far worse than the search expected."""
        is_large = self.attempt.peak > _GROSS_EXCESS * self.proposal.peak + _NEGLIGIBLE_BYTES
        if choice == "bands":
            return is_large and self.proposal.decisions.has_bands
        slides = any(item.name == "store_at" for item in self.attempt.result.candidate.directives)
        return slides and (is_large or self.attempt.cycles > _GROSS_EXCESS * self.proposal.cycles)


class PlaceMove:
    def __init__(self, start: Candidate, options: Options, *, keeps_inlining: bool = False) -> None:
        """Places the Funcs of `start`. With `keeps_inlining`, those that it inlines stay so."""
        self._start, self._problem, self._options = start, start.problem, options
        problem, graph = start.problem, start.graph
        inlined = [name for name in graph.order if keeps_inlining and graph.compute_level(name) == INLINE]
        facts, decided = problem.facts(graph), replace(problem.decided, placed={*problem.decided.placed, *inlined})
        self._factored = cache(lambda factorings: factored(start, facts, decided, factorings))
        self._factorings = useful_factorings(start, facts, decided, options.reassociate)
        try:
            self._factored(self._factorings)
        except ScheduleError:  # Halide could not prove a reduction associative.
            self._factorings = ()
        # A search of one slice comes on top of that of the whole, so it gets less.
        self._searches = cache(lambda at: Search(self.space(at), options.effort / (2 if at.is_sliced else 1)))
        self._attempts: dict[tuple[Directive, ...], Attempt | RejectedPlan] = {}

    def balanced(self, ladder: tuple[Restrictions, ...] = RESTRICTIONS) -> Attempt:
        return self._first_sound(None, ladder).result

    def within(self, limit: int, ladder: tuple[Restrictions, ...] = RESTRICTIONS) -> Attempt:
        """Returns the fastest plan found that fits, or else the smallest."""
        return tightened(limit, lambda aim: self._first_sound(aim, ladder), _LEAST_TIGHTENING)

    def scalar(self, limit: int, at_any_cost: bool) -> list[Attempt]:
        """Returns a plan with no vectors, if that may fit or `at_any_cost` asks for the smallest.

        A tile is at least one vector wide, which is too much where each lane holds a long column, as in a scan.
        """
        ladder = tuple(replace(each, most_block_points=1) for each in RESTRICTIONS)
        if gpu_api(self._problem.target) or not (at_any_cost or self.proposal(ladder[0], limit).peak <= limit):
            return []
        return [self.within(limit, ladder)]

    def descent(self, count: int) -> Iterator[Attempt]:
        """Yields up to `count` plans, from the fastest to the smallest."""
        groupings = list(self._searches(self.setting(RESTRICTIONS[0])).descent())
        picks = {round(index * (len(groupings) - 1) / max(1, count - 1)) for index in range(count)}
        return (self.within(groupings[pick].peak) if pick else self.balanced() for pick in sorted(picks))

    def setting(self, restrictions: Restrictions) -> Setting:
        return Setting(restrictions, self._factorings if restrictions.helper_funcs else ())

    def space(self, setting: Setting, weights: CpuWeights = CPU_WEIGHTS) -> Space:
        problem, (start, facts, decided) = self._problem, self._factored(setting.factorings)
        inner_bytes = self._start.traces[problem.largest_case].scratch() if problem.is_author_scheduled else {}
        facts = facts.one_slice if setting.is_sliced else facts
        return Space(setting, start, facts, decided, inner_bytes, self._options.reassociate, weights)

    def proposal(self, restrictions: Restrictions, limit: int | None) -> Proposal:
        """Returns the search's choice, which nothing has checked yet."""
        return self._searches(self.setting(restrictions)).best(limit)

    def attempt(self, decisions: Decisions) -> Attempt:
        """Lowers and checks a schedule. Raises RejectedPlan, with the reason, if Halide or a check refuses it."""
        space = self._searches(decisions.setting).space
        written = directives(space, decisions)
        key = (*space.start.directives, *written.directives)
        if key not in self._attempts:
            try:
                candidate = space.start.extended(written.directives)
                if not self._problem.is_author_scheduled:  # An author's kernels may suit a larger device.
                    check_limits(candidate.lowered.trace, self._problem.nearby_probes, self._problem.target)
                candidate.check_inputs()
                result = ordered(candidate, self._options.effort, self._options.locality)
                self._attempts[key] = Attempt(result, written.reasons, _host_notes(written))
            except (PipelineError, ScheduleError) as error:
                self._attempts[key] = RejectedPlan(str(error))
        if isinstance(found := self._attempts[key], RejectedPlan):
            raise found
        return found

    def _sliced(self, whole: Proposal, limit: int | None) -> Proposal:
        """Returns a schedule that works a slice at a time if that is better, and otherwise `whole`."""
        setting = whole.decisions.setting
        may_slice = setting.restrictions.helper_funcs and not self._problem.is_author_scheduled
        is_large = whole.peak > (_WORTH_SLICING if limit is None else min(limit // 2, _WORTH_SLICING))
        facts, stored = self._searches(setting).space.facts, whole.decisions.of.keys() - whole.decisions.inlined
        if not may_slice or not is_large or gpu_api(facts.target) or not divides_into_slices(facts, stored):
            return whole
        return best_of([whole, self._searches(replace(setting, is_sliced=True)).best(limit)], limit)

    def _checked(self, restrictions: Restrictions, limit: int | None) -> _Checked:
        whole = self.proposal(restrictions, limit)
        with contextlib.suppress(RejectedPlan):
            sliced = self._sliced(whole, limit)
            room = limit or _MOST_EXCESS * max(whole.peak, sliced.peak)
            # Halide may find that a slice needs more than our own regions say.
            if (found := self._deflated(sliced, limit)).attempt.peak <= room or sliced is whole:
                return found
        return self._deflated(whole, limit)

    def _accepted(self, decisions: Decisions) -> tuple[Decisions, Attempt]:
        """A rejected plan is tried again with the same groups, but with more cautious loops."""
        for each in (decisions, decisions.restricted(rewinding_anywhere=False)):
            with contextlib.suppress(RejectedPlan):
                return each, self.attempt(each)
        return (unhoisted := decisions.restricted(hoisting=False)), self.attempt(unhoisted)

    def _deflated(self, proposal: Proposal, limit: int | None) -> _Checked:
        """Halide may lose a bound, and allocate far more than the search expects. Each likely cause is then dropped."""
        decisions, best = self._accepted(proposal.decisions)
        has_register_tile = any(item.name == "bound_storage" for item in best.result.candidate.directives)
        # A register tile is allowed more, since a guard inside its reduction can halve its speed. So can page faults.
        may_inflate = has_register_tile and best.cycles <= _MOST_SLOWING * proposal.cycles
        is_slow_to_lower = len(best.result.candidate.directives) > _MANY_DIRECTIVES
        for cause in () if decisions.has_bands else _INFLATING:  # Without its bands, a plan needs other tiles.
            most_excess = _GROSS_EXCESS if is_slow_to_lower or (cause != "hoisting" and may_inflate) else _MOST_EXCESS
            allowed = min(most_excess * proposal.peak + _NEGLIGIBLE_BYTES, limit or math.inf)
            if best.peak > max(allowed, _MOST_EXCESS * proposal.peak):
                with contextlib.suppress(RejectedPlan):
                    other = self.attempt(plainer := decisions.restricted(**{cause: False}))
                    if _MOST_EXCESS * other.peak < best.peak and best_of([best, other], limit) is other:
                        best, decisions = other, plainer
        return _Checked(proposal, best)

    def _first_sound(self, limit: int | None, ladder: tuple[Restrictions, ...]) -> Shot[Attempt]:
        """Returns the best plan of the first restrictions that give one."""
        for restrictions in ladder:
            try:
                found = self._checked(restrictions, limit)
            except RejectedPlan as error:
                rejection = str(error)
                continue
            # Halide may have failed to slide or to fold a window, or to bound what is hoisted.
            for choice in ("sliding", "bands"):
                if found.has_failed_at(choice):
                    with contextlib.suppress(RejectedPlan):
                        other = self._checked(replace(restrictions, **{choice: False}), limit)
                        found = found if best_of([found.attempt, other.attempt], limit) is found.attempt else other
            return Shot(found.attempt, found.proposal.peak, found.attempt.peak)
        fallback = self._start if self._problem.is_author_scheduled else self._problem.reference
        unplaced = Attempt(ordered(fallback, self._options.effort, self._options.locality))
        return Shot(unplaced.noting(f"no Func was moved: {rejection}"), math.inf, unplaced.peak)


def _host_notes(written: Written) -> tuple[str, ...]:
    """A plan that leaves work on the host says so, since a target feature is often all that it lacks."""
    left: dict[str, list[str]] = {}
    for label, reason in written.left_on_host.items():
        left.setdefault(reason, []).append(label)
    return tuple(
        f"{first}{f' (and {len(others)} more)' if others else ''}: it stays on the host, since {reason}"
        for reason, (first, *others) in left.items()
    )
