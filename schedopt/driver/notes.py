"""What a user should know about the winning plan: what it changed in their schedule, and what keeps its peak up."""

import math
from collections.abc import Iterator

from schedopt.analysis.reductions import commutes
from schedopt.ir.gpu import gpu_api
from schedopt.ir.graph import INLINE
from schedopt.moves.attempt import Attempt
from schedopt.problem.options import Options
from schedopt.problem.problem import Candidate, Problem
from schedopt.schedule.names import label_inputs
from schedopt.sizing.param_ranges import ParamRanges
from schedopt.wording import few

_NAMED = 4
_LONG_SUM, _DEVICE_THREADS = 1 << 12, 1 << 14
_HEAVY_WORK = 1e6  # operations; less takes no time that anyone would notice


def notes_on(winner: Attempt, problem: Problem, limit: int | None, has_placed: bool, options: Options) -> Iterator[str]:
    candidate = winner.result.candidate
    if candidate.problem.is_bare and not problem.is_bare:
        yield "this is a whole schedule for the bare algorithm, and takes the place of the pipeline's own"
    elif problem.is_author_scheduled:
        yield from _moved(problem.given, candidate)
    yield from _no_longer_in_place(candidate)
    if has_placed and gpu_api(problem.target) and not options.reassociate:
        yield from _serial_float_sums(candidate)
    if has_placed or limit is not None:
        yield from _bounded(candidate, limit)
    yield from _decided_by_params(candidate, limit)
    if not has_placed:
        yield from _left_scalar(candidate)
    if {"hvx", "hvx_128"} & set(problem.target.split("-")) and not problem.target.startswith("hexagon"):
        yield "nothing is offloaded to the Hexagon DSP; for HVX vectors, compile for a hexagon-32 target"


def _no_longer_in_place(candidate: Candidate) -> Iterator[str]:
    for image, output in sorted(candidate.lost_in_place):
        yield (
            f"as written, {label_inputs(candidate.graph)[image]} and {candidate.labels.of[output]} may be one buffer; "
            "under this plan they must not overlap"
        )


def _serial_float_sums(candidate: Candidate) -> Iterator[str]:
    """Yields a note on the float sums whose few threads run far longer than a full device would take for everything."""
    facts, work = candidate.problem.facts(candidate.graph), candidate.traces[candidate.problem.largest_case].work
    slow = []
    for func in map(facts.graph.funcs.__getitem__, facts.graph.order):
        for number, stage in enumerate(func.stages):
            if commutes(func, stage, floats=True) and not commutes(func, stage, floats=False):
                steps = math.prod(facts.extents(func.name, number)[rvar.var] for rvar in stage.rvars)
                if steps > max(_LONG_SUM, sum(work.values()) / _DEVICE_THREADS):
                    slow.append(candidate.labels.of.get(func.name, func.name))
    if slow and "strict_float" not in facts.target.split("-"):
        yield (
            f"the float sums of {few(list(dict.fromkeys(slow)), _NAMED)} keep their order, and so leave most of the "
            "GPU idle; reassociate=True (--reassociate) should be much faster, and changes their rounding"
        )


def _decided_by_params(candidate: Candidate, limit: int | None) -> list[str]:
    if not (deciding := candidate.lowered.deciding_inputs):
        return []
    problem, peaks = candidate.problem, [trace.peak_bytes for trace in candidate.traces]
    case, constraints = problem.cases[peaks.index(max(peaks))], problem.hints.constraints
    ranges = ParamRanges(
        candidate.graph, constraints, case, deciding, lambda at: candidate.lowered.trace(at).peak_bytes
    )
    return list(ranges.notes(limit))


def _moved(given: Candidate, candidate: Candidate) -> Iterator[str]:
    before, after = given.graph, candidate.graph
    moved = [
        given.labels.of.get(name, name)
        for name in before.order
        if name in after.funcs and before.compute_level(name) not in (INLINE, after.compute_level(name))
    ]
    if moved:
        yield f"the compute level of {few(moved, _NAMED)} is no longer the one that the schedule gave"


def _bounded(candidate: Candidate, limit: int | None) -> Iterator[str]:
    """Yields a note on the large Funcs that a bound() keeps whole wherever they are placed."""
    trace, graph = max(candidate.traces, key=lambda each: each.peak_bytes), candidate.graph
    large = {item.func for item in trace.live_at_peak if 5 * item.bytes >= trace.peak_bytes}
    held = [
        candidate.labels.of.get(name, name)
        for name in graph.order
        if name in large
        and any(
            bound.extent and (bound.extent.op != "const" or bound.extent.value > 32)
            for bound in graph.funcs[name].bounds
        )
    ]
    if held and (limit is None or trace.peak_bytes > limit):
        names = few(held, _NAMED)
        yield f"the bound() on {names} keeps it whole at any level; without that, it could be computed in tiles"


def _left_scalar(candidate: Candidate) -> Iterator[str]:
    graph, work = candidate.graph, candidate.traces[candidate.problem.largest_case].work

    def is_scheduled(name: str) -> bool:
        """A Func that is inlined or computed inside another shares that one's vectors or threads."""
        func = graph.funcs[name]
        outer = graph.consumers[name] if graph.compute_level(name) == INLINE else []
        return func.has_loop_directives or bool(func.extern) or (bool(outer) and all(map(is_scheduled, outer)))

    scalar = sorted(
        (name for name in graph.order if name in work and not is_scheduled(name)), key=work.__getitem__, reverse=True
    )
    if sum(work[name] for name in scalar) > max(_HEAVY_WORK, sum(work.values()) / 2):
        names = few([candidate.labels.of.get(name, name) for name in scalar], _NAMED)
        yield f"most of the work, in {names}, has no vectors; to have it scheduled, pass moves='order,place' (--moves)"
