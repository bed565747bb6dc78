"""Plan: a scheduled pipeline, what it saves, and why."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from schedopt.api.schedule import Schedule
from schedopt.driver.variants import Dispatcher, find_flips
from schedopt.ir.graph import INLINE
from schedopt.moves.order.move import Ordered
from schedopt.problem.problem import Candidate
from schedopt.recursion import deep
from schedopt.report.account import plan_account
from schedopt.results.footprint import Footprint, level_name
from schedopt.results.measurement import Measurement
from schedopt.results.placement import Placement
from schedopt.results.regret import CaseResult, Flip


class Plan:
    """With several size cases, `before` and `after` describe the one with the highest peak, and `cases` all."""

    def __init__(
        self,
        baseline: Candidate,
        result: Ordered,
        *,
        reasons: Mapping[str, str] | None = None,
        notes: Sequence[str] = (),
        memory_limit: int | None = None,
    ) -> None:
        """`reasons` says, by label, why a move changed a Func."""
        self._result, self._reasons = result, reasons or {}
        self.candidate = result.candidate
        peaks = [trace.peak_bytes for trace in self.candidate.traces]
        self._worst = peaks.index(max(peaks))
        self.schedule = Schedule(self.candidate.directives)
        self.before: Footprint = baseline.footprints[self._worst]
        self.after: Footprint = self.candidate.footprints[self._worst]
        self.lower_bound = result.lower_bound(self._worst)
        self.optimal = self.lower_bound == self.after.peak_bytes
        self.memory_limit = memory_limit
        self.measured: Measurement | None = None  # set by tune
        self.notes = (*notes, *result.notes)
        self.cases = tuple(
            CaseResult(case, before.peak_bytes, peak, peak if result.is_best(index) else min(peak, best.peak))
            for index, (case, before, peak, best) in enumerate(
                zip(baseline.problem.cases, baseline.traces, peaks, result.best, strict=True)
            )
        )
        self._old_labels = set(baseline.labels.of.values())

    @cached_property
    def pipeline(self) -> Any:
        """An hl.Pipeline of its own, fed by the ImageParams and Params of the original."""
        return self.candidate.snapshot.pipeline()

    @property
    def stored(self) -> tuple[Placement, ...]:
        return tuple(
            item for item in self._placements.values() if item.level != "inline" and item not in self.recomputed
        )

    @cached_property
    def recomputed(self) -> tuple[Placement, ...]:
        """The second and later computations of a Func."""
        made = {item.result for item in self.schedule.directives if item.name == "clone_in"} - self._old_labels
        return tuple(item for item in self._placements.values() if item.name in made and item.level != "inline")

    @property
    def inlined(self) -> tuple[Placement, ...]:
        return tuple(item for item in self._placements.values() if item.level == "inline")

    @cached_property
    @deep
    def flips(self) -> tuple[Flip, ...]:
        """Between each size case and the next, where the best order changes."""
        return tuple(find_flips(self._result))

    @deep
    def dispatcher(self) -> Dispatcher:
        """Compiles one variant for each order that is best in some size case."""
        return Dispatcher.of(self._result)

    @deep
    def footprint_at(self, sizes: Any = None, params: Any = None) -> Footprint:
        """This plan's memory at another size. Nothing is lowered again."""
        return self.candidate.footprint_at(self.candidate.problem.case(sizes, params))

    def __str__(self) -> str:
        return plan_account(self)

    def _repr_html_(self) -> str:
        from schedopt.report.page import notebook_html

        return notebook_html(self)

    def __repr__(self) -> str:
        return f"<Plan: {str(self).splitlines()[0]}>"

    @cached_property
    def _placements(self) -> dict[str, Placement]:
        graph, nest, labels = self.candidate.graph, self.candidate.nest, self.candidate.labels.of
        trace = self.candidate.traces[self._worst]
        sizes: dict[str, int] = {}
        for allocation in trace.allocations().values():
            sizes[allocation.func] = sizes.get(allocation.func, 0) + allocation.bytes
        placements = {}
        for name in dict.fromkeys([*nest.stored, *graph.order]):
            label, level = labels.get(name, name), graph.compute_level(name)
            if name in graph.outputs:
                continue
            readers = {labels.get(host, host) for user in graph.consumers[name] for host in nest.computed_in(user)}
            default = f"{'inlined into' if level == INLINE else 'read by'} {', '.join(sorted(readers))}"
            placements[name] = Placement(
                name=label,
                bytes=sizes.get(name, 0) if level != INLINE else 0,
                reason=self._reasons.get(label, f"as scheduled; {default}"),
                level=level_name(level, labels),
                work=trace.work.get(name, 0.0),
            )
        return placements
