"""Describes the outcome of a competition as plain data: its figures, and the reason for each Func's place."""

from collections.abc import Mapping

from schedopt.driver.competition import Competition
from schedopt.driver.predicted_time import predicted_time
from schedopt.driver.trade_offs import cost_of_the_limit
from schedopt.ir.gpu import VULKAN_SETTING, gpu_api
from schedopt.ir.graph import INLINE
from schedopt.ir.trace import Trace
from schedopt.moves.attempt import Attempt
from schedopt.problem.options import MOVES
from schedopt.problem.problem import Candidate
from schedopt.results.footprint import level_name
from schedopt.results.placement import Placement
from schedopt.results.plan_record import PlanRecord
from schedopt.results.regret import CaseResult


def record_of(competition: Competition, attempt: Attempt) -> PlanRecord:
    """Returns the record of `attempt`. Its footprints are those of the size case with the highest peak."""
    baseline, result = competition.baseline, attempt.result
    candidate = result.candidate
    peaks = [trace.peak_bytes for trace in candidate.traces]
    worst = peaks.index(max(peaks))
    placements = _placements(candidate, candidate.traces[worst], attempt.reasons)
    clones = {item.result for item in candidate.directives if item.name == "clone_in"}
    clones -= set(baseline.labels.of.values())
    return PlanRecord(
        before=baseline.footprints[worst],
        after=candidate.footprints[worst],
        lower_bound=result.lower_bound(worst),
        memory_limit=competition.limit,
        moves=tuple(move for move in MOVES if move in competition.allowed),
        replaces_schedule=candidate.problem is not competition.problem,
        notes=(*_notes(competition, attempt), *result.notes),
        cases=tuple(
            CaseResult(case, before.peak_bytes, peak, peak if result.is_best(index) else min(peak, best.peak))
            for index, (case, before, peak, best) in enumerate(
                zip(baseline.problem.cases, baseline.traces, peaks, result.best, strict=True)
            )
        ),
        stored=tuple(item for item in placements if item.level != "inline" and item.name not in clones),
        recomputed=tuple(item for item in placements if item.level != "inline" and item.name in clones),
        inlined=tuple(item for item in placements if item.level == "inline"),
        assumptions=competition.problem.assumptions,
        before_is_root=not competition.problem.is_author_scheduled and "place" in competition.allowed,
        time=predicted_time(competition.problem, attempt),
    )


def _notes(competition: Competition, attempt: Attempt) -> list[str]:
    notes = [*attempt.notes, *cost_of_the_limit(competition, attempt)]
    if gpu_api(competition.problem.target) == "vulkan":
        notes.append(f"run it with {'='.join(VULKAN_SETTING)}, or Halide may lose the end of a buffer")
    return notes


def _placements(candidate: Candidate, trace: Trace, reasons: Mapping[str, str]) -> list[Placement]:
    """Returns the place of each Func but the outputs. `reasons` says, by label, why a move changed a Func."""
    graph, nest, labels = candidate.graph, candidate.nest, candidate.labels.of
    sizes: dict[str, int] = {}
    for allocation in trace.allocations().values():
        sizes[allocation.func] = sizes.get(allocation.func, 0) + allocation.bytes
    placements = []
    for name in dict.fromkeys([*nest.stored, *graph.order]):
        if name in graph.outputs:
            continue
        label, level = labels.get(name, name), graph.compute_level(name)
        readers = {labels.get(reader, reader) for user in graph.consumers[name] for reader in nest.computed_in(user)}
        unchanged = f"as scheduled; {'inlined into' if level == INLINE else 'read by'} {', '.join(sorted(readers))}"
        size = 0 if level == INLINE else sizes.get(name, 0)
        work = float(trace.work.get(name, 0.0))
        placements.append(Placement(label, size, reasons.get(label, unchanged), level_name(level, labels), work))
    return placements
