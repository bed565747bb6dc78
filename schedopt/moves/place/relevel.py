"""Moves Funcs that their author has placed to other levels of the author's own loops, to meet a limit.

Only compute and storage levels change, so every split and vector stays. Each round lowers a few proposals for the
largest buffers at the peak: further in, further out, to root, or inline. It keeps the one that saves the most memory
for its time, until the plan fits. With no limit, a Func moves only if its level repeats its work many times.
"""

from collections.abc import Iterator, Mapping, Sequence

from schedopt.analysis.regions import volume
from schedopt.bridge.runtime.lowering import LoweringLost
from schedopt.errors import PipelineError, ScheduleError
from schedopt.ir.graph import INLINE, OUTERMOST, ROOT, Graph, Level, depth_first
from schedopt.moves.attempt import Attempt
from schedopt.moves.order.move import ordered
from schedopt.moves.place.directives import inlining
from schedopt.problem.problem import Candidate
from schedopt.replay.placement_rules import legal_levels
from schedopt.results.footprint import level_name
from schedopt.schedule.directives import Directive, stage_label
from schedopt.schedule.names import loop_label

_BUFFERS_PER_ROUND = 2
_LOWERED_FUNCS = 1200  # The budget is counted in Funcs, since large pipelines are slower to lower.
_FEWEST_LOWERINGS, _MOST_LOWERINGS = 8, 40
_WORTHWHILE = 0.98
_MANY_TIMES = 3

Move = tuple[Sequence[str], Level, Level]  # some Funcs, and their new compute and storage levels


def relevelled(start: Candidate, limit: int, effort: float) -> Attempt | None:
    """Returns the fastest plan found that fits, or else the smallest. Returns None if no move lowers the peak."""
    budget = effort * min(_MOST_LOWERINGS, max(_FEWEST_LOWERINGS, _LOWERED_FUNCS / len(start.graph.order)))
    current, smallest, stalling = start, start, set[str]()
    while current.peak > limit and budget > 0:
        better = []
        for move in dict.fromkeys(_proposals(current)):
            if not stalling.isdisjoint(move[0]):
                continue
            if (budget := budget - 1) < 0:
                break
            try:
                trial = current.trial(_directives(current, *move))
                if trial.peak < _WORTHWHILE * current.peak:
                    trial.check_inputs()
                    better.append(trial)
            except LoweringLost:  # Its other moves would most likely stall Halide too.
                stalling.update(move[0])
            except (PipelineError, ScheduleError):
                continue
        if not better:
            break
        current = min(better, key=lambda trial: _slowdown_per_byte(current, trial, limit))
        smallest = min(smallest, *better, key=lambda trial: trial.peak)
    return None if current is start else _with_reasons(start, current if current.peak <= limit else smallest, effort)


def without_repeats(start: Candidate) -> Attempt | None:
    """Moves to root any Funcs that their level or their bound makes Halide compute many times over."""
    graph, problem = start.graph, start.problem
    whole, points = problem.facts(graph).regions.whole, start.traces[problem.largest_case].points

    def is_inner(name: str) -> bool:
        func = graph.funcs[name]
        suits_only_its_loop = (
            func.has_storage_directives or func.memory != "Auto" or not all(each.min for each in func.bounds)
        )
        return bool(func.compute.func) and _is_movable(graph, name) and not suits_only_its_loop

    inner = {name for name in graph.order if is_inner(name) and name not in problem.decided.placed}
    repeated = [
        name
        for name in inner
        if points.get(name, 0) > _MANY_TIMES * sum(volume(at.values()) for at in whole[name].loops)
    ]
    # What they read must come out with them, unless it is computed in their own loops.
    needed = set(depth_first(repeated, lambda name: graph.funcs[name].reads))
    names = [name for name in graph.order if name in needed & inner and graph.funcs[name].compute.func not in needed]
    if not names:
        return None
    try:
        result = start.trial(_directives(start, names, ROOT, ROOT))
        result.check_inputs()
    except (PipelineError, ScheduleError):
        return None
    reasons = {start.labels.of[name]: "moved to root, since its loop level repeated its work" for name in names}
    return Attempt(ordered(result, effort=1.0), reasons)


def _slowdown_per_byte(current: Candidate, trial: Candidate, limit: int) -> float:
    """Bytes saved below the limit are worth nothing, and no move counts as free."""
    slowdown = sum(trial.cycles.values()) / max(1.0, sum(current.cycles.values()))
    return max(slowdown - 0.9, 0.01) / (current.peak - max(trial.peak, limit))


def _proposals(candidate: Candidate) -> Iterator[Move]:
    graph, problem = candidate.graph, candidate.problem
    live = max(candidate.traces, key=lambda trace: trace.peak_bytes).live_at_peak
    movable = [name for name in graph.order if _is_movable(graph, name) and name not in problem.decided.placed]
    largest = dict.fromkeys(item.func for item in sorted(live, key=lambda item: -item.bytes) if item.func in movable)
    for name in list(largest)[:_BUFFERS_PER_ROUND]:
        func, level = graph.funcs[name], graph.compute_level(name)
        neighbours = tuple(other for other in movable if graph.compute_level(other) == level)
        for inner in _loops_inside(graph, level)[:3]:
            yield neighbours, inner, inner
            yield neighbours, inner, level  # Halide slides a window over what the iterations share.
        if func.store not in (INLINE, level):
            yield (name,), level, level
        others = [
            each for each in legal_levels(graph, name) if each[:2] != level[:2] and _is_serial_or_parallel(graph, each)
        ]
        for other in others[-3:] if level == ROOT else [*others[-3:], ROOT]:
            yield (name,), other, other
        encloses = any(name in (each.compute.func, each.store.func) for each in graph.funcs.values())
        if len(func.stages) == 1 and not encloses and name not in problem.decided.never_inline and func.store == INLINE:
            yield (name,), INLINE, INLINE


def _is_movable(graph: Graph, name: str) -> bool:
    func = graph.funcs[name]
    is_special = func.extern or func.has_effects or func.is_async or func.is_memoized or func.hoist != INLINE
    return not (is_special or name in graph.outputs or func.compute == INLINE)


def _loops_inside(graph: Graph, level: Level) -> list[Level]:
    """Returns the loops of the same Func that lie inside a level, outermost first."""
    for number, stage in reversed(list(enumerate(graph.funcs[level.func].stages if level.func else ()))):
        if (index := stage.loop_index(level.var)) is not None:
            inside = [Level(level.func, loop.name, number) for loop in reversed(stage.loops[:index])]
            return [each for each in inside if _is_serial_or_parallel(graph, each)]
    return []


def _is_serial_or_parallel(graph: Graph, level: Level) -> bool:
    if not level.func or level.var == OUTERMOST:
        return False
    stage = graph.funcs[level.func].stages[level.stage]
    index = stage.loop_index(level.var)
    return index is not None and all(loop.kind in ("serial", "parallel", "unrolled") for loop in stage.loops[index:])


def _directives(candidate: Candidate, names: Sequence[str], compute: Level, store: Level) -> list[Directive]:
    graph, labels = candidate.graph, candidate.labels.of

    def placing(name: str, verb: str, level: Level) -> Directive:
        if level == ROOT:
            return Directive(labels[name], f"{verb}_root")
        func = graph.funcs[level.func]
        number, index = next(
            (number, index)
            for number, stage in reversed(list(enumerate(func.stages)))
            if (index := stage.loop_index(level.var)) is not None
        )
        loop = loop_label(func, number, func.stages[number].loops[index])
        return Directive(labels[name], f"{verb}_at", (stage_label(labels[level.func], number), loop))

    if compute == INLINE:
        return inlining(graph.funcs[names[0]], labels[names[0]])
    stored = [name for name in names if store != compute or graph.funcs[name].store != INLINE]
    return [*(placing(name, "compute", compute) for name in names), *(placing(name, "store", store) for name in stored)]


def _with_reasons(start: Candidate, result: Candidate, effort: float) -> Attempt:
    def place(graph: Graph, name: str, labels: Mapping[str, str]) -> str:
        compute, store = (level_name(at, labels) for at in (graph.compute_level(name), graph.storage_level(name)))
        return compute if compute == store else f"{compute}, stored at {store}"

    reasons, labels = {}, start.labels.of
    for name in start.graph.order:
        old, new = place(start.graph, name, labels), place(result.graph, name, labels)
        if old != new:
            reasons[labels[name]] = f"moved from {old} to {new}, which holds less at the peak"
    return Attempt(ordered(result, effort), reasons)
