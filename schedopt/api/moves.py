"""Lets the allowed moves compete: the fastest plan that fits wins."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

from schedopt.api.attempt import Attempt
from schedopt.api.options import read_effort, read_locality, read_moves
from schedopt.api.ordered import ordered, with_orders
from schedopt.api.placing import Placing
from schedopt.api.plan import Plan
from schedopt.api.recomputing import Recomputing
from schedopt.api.study import Study
from schedopt.errors import MemoryLimitError
from schedopt.model.gpu import VULKAN_SETTING, gpu_api
from schedopt.model.units import format_bytes, parse_limit
from schedopt.report.account import live_at_peak


class Moves:
    def __init__(
        self, study: Study, memory_limit: int | str | None, moves: Iterable[str] | None, locality: float, effort: float
    ) -> None:
        self.locality, self.effort = read_locality(locality), read_effort(effort)
        self.allowed = read_moves(moves, is_scheduled=study.placed is None, has_limit=memory_limit is not None)
        if memory_limit is not None:
            parse_limit(memory_limit, 0)  # before any long work
        self._study = study
        self.baseline = study.reference if "place" in self.allowed else study.given
        self.limit = None if memory_limit is None else parse_limit(memory_limit, self.baseline.peak)

    @cached_property
    def placing(self) -> Placing:
        return Placing(self._study, self.effort, self.locality if self.limit is None else 0.0)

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
        places = "place" in self.allowed and (self._study.placed is not None or self.limit is None)
        if not places:
            return self.reordered
        balanced = self.placing.balanced()
        # A GPU's reductions need scratch to run in parallel at all, even where the plain schedule stores nothing.
        if 0 < self.baseline.peak < balanced.peak and not gpu_api(self._study.target):
            return min(balanced, self.placing.within(self.baseline.peak), key=lambda attempt: attempt.peak)
        return balanced

    def fits(self, attempt: Attempt) -> bool:
        return self.limit is None or attempt.peak <= self.limit

    def best(self) -> Attempt:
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
        raise self._missed(self.plan(replace(min(attempts, key=lambda at: at.peak), notes=notes)), self.limit)

    def plan(self, attempt: Attempt) -> Plan:
        notes = attempt.notes
        if self.baseline is not self._study.given:
            notes = ('the pipeline had no schedule, so "before" is with every Func stored whole', *notes)
        if gpu_api(self._study.target) == "vulkan":
            notes = (*notes, f"run it with {'='.join(VULKAN_SETTING)}, or Halide may lose the end of a buffer")
        return Plan(self.baseline, attempt.result, reasons=attempt.reasons, notes=notes, memory_limit=self.limit)

    def _missed(self, plan: Plan, limit: int) -> MemoryLimitError:
        wanted, smallest = format_bytes(limit), format_bytes(plan.after.peak_bytes)
        if wanted == smallest:
            wanted, smallest = f"{limit:,} B", f"{plan.after.peak_bytes:,} B"
        if self.allowed <= {"order"} and plan.lower_bound > limit:
            verdict = f"a peak of {wanted} is impossible by reordering alone"
        else:
            verdict = f"no plan was found with a peak of at most {wanted}"
        others = sorted({"recompute", "place"} - self.allowed)
        way_out = f"allow the move {' or '.join(others)}" if others else "use fewer threads or a smaller size"
        if not others and self._study.placed is None:
            way_out = "leave the pipeline unscheduled (--unscheduled), so that its loops can be chosen too"
        return MemoryLimitError(
            f"{verdict}: the smallest takes a predicted {smallest}, with {live_at_peak(plan.after)} live at its peak; "
            f"raise the limit, or {way_out}",
            plan,
        )
