"""Says what is plainly wrong with the Funcs that take the time."""

import math
from collections.abc import Iterator, Mapping

from schedopt.analysis.bodies import TooLarge
from schedopt.analysis.facts import PipelineFacts
from schedopt.analysis.regions import volume
from schedopt.cost.scheduled_loops import has_loop, is_inline, is_inside, levels_around
from schedopt.problem.problem import Candidate
from schedopt.results.profile import Finding, FuncProfile
from schedopt.wording import few

_FAIR_SHARE = 0.05  # of the time
_WORTH_THREADS = 2e-4  # seconds
_MUCH_RECOMPUTING, _MUCH_INLINING = 1.8, 3.0
_MANY_ALLOCATIONS, _ALLOCATION_SECONDS = 1000, 1e-7


def findings(
    candidate: Candidate, funcs: Mapping[str, FuncProfile], seconds: float, malloc_seconds: float
) -> Iterator[Finding]:
    """Yields the findings in the order of `funcs`, which goes by Halide's names. `seconds` is the whole run's time."""
    graph, trace = candidate.graph, candidate.traces[candidate.problem.largest_case]
    facts = candidate.problem.facts(graph)
    inlined = {name for name in graph.order if is_inline(graph, name) and not graph.funcs[name].extern}
    allocations = sum(func.allocations for func in funcs.values())
    # Many small Funcs in one serial loop add up, so it is the loop that counts.
    in_loops_of = dict.fromkeys(funcs, 0.0)
    for name, func in funcs.items():
        outermost = [name, *(level.func for level, _ in levels_around(graph, name))][-1]
        if outermost in in_loops_of and not _runs_in(facts, name, "parallel", "gpu_block", "gpu_thread"):
            in_loops_of[outermost] += func.seconds
    for name, func in funcs.items():
        if graph.funcs[name].extern or name not in facts.regions.whole:
            continue
        if facts.case.threads > 1 and in_loops_of[name] >= max(_FAIR_SHARE * seconds, _WORTH_THREADS):
            text = f"runs on one thread of {facts.case.threads}; make an outer loop parallel"
            yield Finding(func.name, "one thread", text)
        if func.allocations >= _MANY_ALLOCATIONS:
            cost = max(malloc_seconds * func.allocations / allocations, func.allocations * _ALLOCATION_SECONDS)
            text = f"calls malloc {func.allocations:,} times a run; store it further out, or use hoist_storage"
            yield from [Finding(func.name, "malloc", text)] * (cost >= _FAIR_SHARE / 5 * seconds)
        if func.seconds < _FAIR_SHARE * seconds:
            continue
        points = [volume(loops.values()) for loops in facts.regions.whole[name].loops]
        heaviest = max(range(len(points)), key=lambda number: (points[number], number))
        is_vector = graph.funcs[name].stages[heaviest].has_loops("vectorized")
        if not (is_vector or is_inside(graph, name, "vectorized") or _runs_in(facts, name, "gpu_block", "gpu_thread")):
            where = f" in update {heaviest - 1}" if heaviest else ""
            yield Finding(func.name, "scalar", f"runs as scalar code{where}; vectorize an inner loop")
        if (
            math.isfinite(sum(points))
            and (times := trace.points.get(name, 0) / (sum(points) or 1)) >= _MUCH_RECOMPUTING
        ):
            text = f"is computed about {times:,.1f} times over; compute it at a larger tile, or let a window slide"
            yield Finding(func.name, "recomputed", text)
        inside = facts.bodies.inlined_in(name, inlined)
        if inside and (growth := _growth(facts, name, heaviest, inside)) >= _MUCH_INLINING:
            labels = few([candidate.labels.of.get(each, each) for each in reversed(graph.order) if each in inside])
            amount = f"about {growth:,.0f} times" if math.isfinite(growth) else "many times"
            yield Finding(func.name, "recomputed", f"does {amount} the work by inlining {labels}; store some of them")


def _runs_in(facts: PipelineFacts, name: str, *kinds: str) -> bool:
    return has_loop(facts.graph, name, *kinds) or is_inside(facts.graph, name, *kinds)


def _growth(facts: PipelineFacts, name: str, stage: int, inlined: frozenset[str]) -> float:
    """Returns the arithmetic of a stage after inlining, over that of the same Funcs if each were computed once."""

    def arithmetic(func: str, number: int, inside: frozenset[str] = frozenset()) -> int:
        return sum(bool(term.reads) for term in facts.bodies.of(func, number, inside).terms)

    apart = sum(arithmetic(each, number) for each in inlined for number in range(len(facts.graph.funcs[each].stages)))
    try:
        return arithmetic(name, stage, inlined) / max(1, arithmetic(name, stage) + apart)
    except TooLarge:
        return math.inf
