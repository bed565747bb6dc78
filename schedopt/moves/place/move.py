"""The `place` move. It takes the search's groupings, and has Halide lower and check each before it is believed."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import replace

from schedopt.analysis.facts import PipelineFacts
from schedopt.analysis.gpu_support import check_limits
from schedopt.cost.weights import CPU_WEIGHTS, CpuWeights, disturbed
from schedopt.errors import PipelineError, ScheduleError
from schedopt.ir.gpu import gpu_api
from schedopt.ir.graph import INLINE
from schedopt.moves.attempt import Attempt
from schedopt.moves.order.move import ordered
from schedopt.moves.place.backend import Restrictions, Written
from schedopt.moves.place.cpu.rfactor import factored
from schedopt.moves.place.cpu.slices import one_slice
from schedopt.moves.place.directives import write_grouping
from schedopt.moves.place.grouping import Grouping
from schedopt.moves.place.placer import Placer, best_of, local_search
from schedopt.moves.place.search import LocalSearch
from schedopt.problem.problem import Candidate
from schedopt.problem.roles import State
from schedopt.schedule.directives import Directive
from schedopt.schedule.stage_loops import ROUND_UP

# These are tried in turn, until Halide's lowered code passes the checks.
RESTRICTIONS = (
    Restrictions(),
    Restrictions(shifting_inwards=False, shared_memory=0.5),
    Restrictions(sliding=False, shifting_inwards=False, helper_funcs=False, shared_memory=0.5),
    Restrictions(False, False, False, False, False, 0.0),
    Restrictions(False, False, False, False, False, 0.0, most_block_points=1),
)
_NARROW_BLOCKS = (16, 8, 4, 1)
_ALTERNATIVE_SEARCHES = 60
_TIGHTENINGS = 5
_MOST_EXCESS = 1.1  # of the lowered peak over the search's own estimate
_MOST_EXCESS_FOR_REGISTER_TILES = 2.0
_NEGLIGIBLE_BYTES = 256 << 10
_WORTH_SLICING = 2 << 20


class RejectedPlan(Exception):
    """Halide or one of our checks refuses a placement."""


class Placing:
    def __init__(
        self,
        start: Candidate,
        effort: float,
        locality: float = 0.0,
        *,
        reassociate: bool = False,
        keeps_inlining: bool = False,
    ) -> None:
        """Places the Funcs of `start`. With `keeps_inlining`, those that it inlines stay so."""
        self._start, self._problem, self._effort, self._locality = start, start.problem, effort, locality
        self._reassociate, self._keeps_inlining = reassociate, keeps_inlining
        self._facts = self._problem.facts(start.graph)
        self._placers: dict[Restrictions, tuple[Candidate, Placer]] = {}
        self._slice_placers: dict[Restrictions, Placer] = {}
        self._attempts: dict[tuple[Directive, ...], Attempt | RejectedPlan] = {}

    def balanced(self, restrictions: tuple[Restrictions, ...] = RESTRICTIONS) -> Attempt:
        return self._first_sound(None, restrictions)[0]

    def within(self, limit: int, restrictions: tuple[Restrictions, ...] = RESTRICTIONS) -> Attempt:
        """Returns the fastest plan found that fits, or else the smallest.

        The search's own estimate of the peak may be low, so it aims lower for as long as the lowered peak is too high.
        """
        attempts: list[Attempt] = []
        aim = limit
        for _ in range(_TIGHTENINGS):
            attempt, estimate = self._first_sound(aim, restrictions)
            attempts.append(attempt)
            if attempts[-1].peak <= limit or estimate > aim:
                break
            aim = int(estimate * min(0.9, limit / attempts[-1].peak))
        return min(attempts, key=lambda attempt: attempt.peak)

    def narrowed(self, limit: int) -> Attempt | None:
        """Returns a plan that fits by using narrower vectors, if there is one.

        A tile is at least one vector wide, which is too much where each lane holds a long column, as in a scan.
        """
        ladders = [tuple(replace(each, most_block_points=points) for each in RESTRICTIONS) for points in _NARROW_BLOCKS]
        if gpu_api(self._problem.target) or self._placer(ladders[-1][0])[1].best(limit).peak > limit:
            return None
        return next((found for ladder in ladders if (found := self.within(limit, ladder)).peak <= limit), None)

    def descent(self, count: int) -> Iterator[Attempt]:
        """Yields up to `count` plans, from the fastest to the smallest."""
        groupings = list(self._placer(RESTRICTIONS[0])[1].groupings())
        picks = {round(index * (len(groupings) - 1) / max(1, count - 1)) for index in range(count)}
        return (self.within(groupings[pick].peak) if pick else self.balanced() for pick in sorted(picks))

    def alternatives(self, limit: int | None) -> Iterator[Attempt]:
        """Yields other plans that may be the fastest, for runs to decide among.

        The first have other tile sizes. The rest are what the search finds if the machine is somewhat unlike the cost
        model's, which varies the fusion, the layouts, the vectors and the register tiles too.
        """
        for seed in range(_ALTERNATIVE_SEARCHES):
            restrictions = Restrictions(sliding=seed % 3 != 1)
            start, search = self.search(restrictions, disturbed(CPU_WEIGHTS, seed, min(1.0, seed / 4)))
            placer = Placer(search, self._effort)
            best = next(placer.groupings()) if limit is None else placer.fastest_within(limit)
            for grouping in (best, best.leaning(-0.1), best.leaning(0.1))[: 1 if seed else 3]:
                with contextlib.suppress(RejectedPlan):
                    yield self.attempt(start, grouping)

    def search(
        self, restrictions: Restrictions, weights: CpuWeights = CPU_WEIGHTS, sliced: PipelineFacts | None = None
    ) -> tuple[Candidate, LocalSearch]:
        """Returns a fresh search, and the candidate that it starts from, which has any rfactors applied."""
        problem, graph = self._problem, self._start.graph
        inlined = [name for name in graph.order if self._keeps_inlining and graph.compute_level(name) == INLINE]
        decided = replace(problem.decided, placed={*problem.decided.placed, *inlined}, may_stage_inputs=True)
        start, facts = self._start, self._facts
        if restrictions.helper_funcs and not gpu_api(problem.target):
            start, facts, decided = factored(start, facts, decided, self._reassociate)
        inner_bytes = self._start.traces[problem.largest_case].scratch() if problem.is_author_scheduled else {}
        return start, local_search(sliced or facts, decided, restrictions, inner_bytes, self._reassociate, weights)

    def attempt(self, start: Candidate, grouping: Grouping) -> Attempt:
        """Lowers and checks a placement. Raises RejectedPlan, with the reason, if Halide or a check refuses it."""
        written = write_grouping(grouping, start.labels)
        key = (*start.directives, *written.directives)
        if key not in self._attempts:
            try:
                candidate = start.extended(written.directives)
                if not self._problem.is_author_scheduled:  # An author's kernels may suit a larger device.
                    check_limits(candidate.lowered.trace, self._problem.nearby_probes, self._problem.target)
                candidate.check_inputs()
                result = ordered(candidate, self._effort, self._locality)
                self._attempts[key] = Attempt(result, written.reasons, _host_notes(written))
            except (PipelineError, ScheduleError) as error:
                self._attempts[key] = RejectedPlan(str(error))
        if isinstance(found := self._attempts[key], RejectedPlan):
            raise found
        return found

    def _placer(self, restrictions: Restrictions) -> tuple[Candidate, Placer]:
        if restrictions not in self._placers:
            start, search = self.search(restrictions)
            self._placers[restrictions] = start, Placer(search, self._effort)
        return self._placers[restrictions]

    def _sliced(self, restrictions: Restrictions, whole: Grouping, limit: int | None) -> Grouping:
        """Returns a grouping that works a slice at a time if that is better, and otherwise `whole`."""
        may_slice = restrictions.helper_funcs and not self._problem.is_author_scheduled
        is_large = whole.peak > (_WORTH_SLICING if limit is None else min(limit // 2, _WORTH_SLICING))
        if not may_slice or not is_large or gpu_api(self._problem.target):
            return whole
        if restrictions not in self._slice_placers:
            stored = [name for name, state in whole.states.items() if state != State.INLINE]
            if not (facts := one_slice(whole.search.facts, stored)):
                return whole
            self._slice_placers[restrictions] = Placer(self.search(restrictions, sliced=facts)[1], self._effort)
        return best_of([whole, self._slice_placers[restrictions].best(limit)], limit)

    def _checked(self, restrictions: Restrictions, limit: int | None) -> tuple[Attempt, Grouping]:
        start, placer = self._placer(restrictions)
        whole = placer.best(limit)
        with contextlib.suppress(RejectedPlan):
            sliced = self._sliced(restrictions, whole, limit)
            # Halide may find that a slice needs more than our own regions say.
            if (attempt := self.attempt(start, sliced)).peak <= _MOST_EXCESS * whole.peak:
                return attempt, sliced
        return self.attempt(start, whole), whole

    def _first_sound(self, limit: int | None, ladder: tuple[Restrictions, ...]) -> tuple[Attempt, float]:
        """Returns the best plan of the first restrictions that give one, and the search's estimate of its peak."""
        for restrictions in ladder:
            try:
                best, grouping = self._checked(restrictions, limit)
            except RejectedPlan as error:
                rejection = str(error)
                continue
            if _is_inflated_by_rounding(best, grouping):
                with contextlib.suppress(RejectedPlan):
                    guarded = self._checked(replace(restrictions, rounding_up=False), limit)[0]
                    best = guarded if _MOST_EXCESS * guarded.peak < best.peak else best
            return best, grouping.peak
        fallback = self._start if self._problem.is_author_scheduled else self._problem.reference
        unplaced = ordered(fallback, self._effort, self._locality)
        return Attempt(unplaced, notes=(f"no Func was moved: {rejection}",)), math.inf


def _is_inflated_by_rounding(attempt: Attempt, grouping: Grouping) -> bool:
    """Halide may lose the bound on a loop that is rounded up, and allocate far more of what that loop reads.

    A register tile is allowed more, since a guard inside its reduction can halve its speed.
    """
    directives = attempt.result.candidate.directives
    rounds_up = any(ROUND_UP in directive.args for directive in directives)
    has_register_tile = any(directive.name == "bound_storage" for directive in directives)
    most_excess = _MOST_EXCESS_FOR_REGISTER_TILES if has_register_tile else _MOST_EXCESS
    return rounds_up and attempt.peak > most_excess * grouping.peak + _NEGLIGIBLE_BYTES


def _host_notes(written: Written) -> tuple[str, ...]:
    """A plan that leaves work on the host says so, since a target feature is often all that it lacks."""
    left: dict[str, list[str]] = {}
    for label, reason in written.left_on_host.items():
        left.setdefault(reason, []).append(label)
    return tuple(
        f"{first}{f' (and {len(others)} more)' * bool(others)}: it stays on the host, since {reason}"
        for reason, (first, *others) in left.items()
    )
