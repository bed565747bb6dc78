"""Decides which steps can run again, and turns a sequence that repeats steps into clones."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from schedopt.analysis.level_problem import LevelSteps
from schedopt.ir.graph import INLINE, OUTERMOST, ROOT, Level, depth_first
from schedopt.ir.loop_nest import FusedGroup, LoopNest
from schedopt.problem.roles import is_copy
from schedopt.schedule.clones import Copy, can_clone, clone_directives
from schedopt.schedule.directives import Directive
from schedopt.schedule.names import Labels, loop_label
from schedopt.solvers.steps import StepProblem


@dataclass(frozen=True)
class Repeats:
    """The clones that carry out a sequence."""

    directives: list[Directive]  # These make and place the clones, but do not order them.
    runs: list[dict[str, str]]  # for each run, the label of its own copy of each Func in its group
    reasons: dict[str, str]


def with_repeatable_steps(problem: StepProblem, root: LevelSteps, cycles: Mapping[str, float]) -> StepProblem:
    """Returns the problem with each step's estimated time as its cost, and marks which can run again."""
    groups = [root.nest.groups[leader] for leader in root.leaders]
    steps = [
        replace(step, cost=sum(cycles.get(name, 0.0) for name in group.funcs), repeatable=_can_repeat(root, group))
        for step, group in zip(problem.steps, groups, strict=True)
    ]
    return replace(problem, steps=tuple(steps))


def _can_repeat(root: LevelSteps, group: FusedGroup) -> bool:
    """Returns whether the group can be cloned, together with the inline Funcs around it."""
    nest, graph = root.nest, root.nest.graph

    def unstored(names: Sequence[str]) -> list[str]:
        return [name for name in names if not nest.path(name)]

    # The inline Funcs on either side may have to be cloned with it.
    readers = depth_first(unstored(graph.consumers[group.leader]), lambda name: unstored(graph.consumers[name]))
    inlined = list(depth_first(group.funcs, lambda name: unstored(graph.funcs[name].reads)))
    is_transfer = is_copy(graph, group.leader) and bool(nest.producers(group.leader))
    return (
        len(group.members) == 1
        and not is_transfer  # Computing a plain copy again only keeps its source alive in its place.
        and all(can_clone(graph, name) for name in (*group.funcs, *readers))
        and not any(graph.funcs[name].has_effects for name in inlined)
        and all(can_clone(graph, name) for name in inlined if nest.producers(name))
        and all(len(nest.groups[nest.leader(name)].members) == 1 for name in group.inside)
        and all(_loop_of(nest, level) for name in group.inside for level in _levels(nest, name).values())
    )


def _levels(nest: LoopNest, name: str) -> dict[str, Level]:
    func = nest.graph.funcs[name]
    levels = {"compute_at": func.compute, "store_at": func.store, "hoist_storage": func.hoist}
    return {verb: level for verb, level in levels.items() if level != INLINE}


def _loop_of(nest: LoopNest, level: Level) -> str | None:
    """Returns the label of the level's loop, or None at root or if the loop cannot be named."""
    if level == ROOT or (level.stage != -1 and len(nest.graph.funcs[level.func].stages) > 1):
        return None
    if level.var == OUTERMOST:
        return "outermost"
    outer = nest.graph.funcs[level.func]
    for number, stage in reversed(list(enumerate(outer.stages))):
        if (index := stage.loop_index(level.var)) is not None:
            return loop_label(outer, number, stage.loops[index])
    return None


def repeats(root: LevelSteps, sequence: Sequence[int], labels: Labels) -> Repeats:
    """Returns the clones that give each run in `sequence` its own copy of its group's Funcs.

    Copy 0 of a Func is the original, and a reader takes the latest copy. An inline Func between two stored ones must be
    cloned too, but only once for each combination of copies that it reads:

        sequence:  a  b  a  c               b and c both read a through the inline Func i
        reads:     b -> i -> a              c -> clone of i -> clone of a
    """
    nest, funcs = root.nest, root.nest.graph.funcs
    latest: dict[str, int] = {}
    inline_copies: dict[str, dict[tuple[int, ...], int]] = {}
    reads: dict[Copy, dict[str, int]] = {}
    runs = []
    for group in root.groups(sequence):
        latest |= {name: latest.get(name, -1) + 1 for name in group.funcs}
        numbers = dict(latest)
        for name in depth_first(group.funcs, lambda at: [other for other in funcs[at].reads if not nest.path(other)]):
            if not nest.path(name):
                seen = inline_copies.setdefault(name, {})
                numbers[name] = seen.setdefault(tuple(numbers.get(other, 0) for other in funcs[name].reads), len(seen))
            reads[name, numbers[name]] = {other: numbers.get(other, 0) for other in funcs[name].reads}
        runs.append({name: latest[name] for name in group.funcs})
    directives, named = clone_directives(nest.graph, labels, reads)
    labelled = [{name: named[name, number] for name, number in run.items()} for run in runs]
    for run, copies in zip(runs, labelled, strict=True):
        directives += [
            Directive(copies[name], verb, (copies[level.func], _loop_of(nest, level) or ""))
            for name in run
            for verb, level in _levels(nest, name).items()
            if run[name] and level.func
        ]
    return Repeats(directives, labelled, _reasons(nest, reads, named))


def _reasons(nest: LoopNest, reads: Mapping[Copy, Mapping[str, int]], named: Mapping[Copy, str]) -> dict[str, str]:
    readers: dict[Copy, list[Copy]] = {}
    for copy, producers in reads.items():
        for producer in producers.items():
            readers.setdefault(producer, []).append(copy)

    def stored_readers(copy: Copy) -> list[str]:
        found = (
            stored_readers(reader) if not nest.path(reader[0]) else [named[reader]] for reader in readers.get(copy, ())
        )
        return sorted({label for labels in found for label in labels})

    reasons = {}
    for (name, number), label in named.items():
        if nest.path(name) and (number or (name, 1) in named):
            users = ", ".join(stored_readers((name, number)))
            reasons[label] = (
                f"{named[name, 0]} is computed again for {users}, so that it is not held across the peak"
                if number
                else f"dropped once {users} has read it, and computed again later"
            )
    return reasons
