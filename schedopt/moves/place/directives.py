"""Turns Decisions into directives. It makes the clones and wrappers, and has each group's backend write its loops."""

from collections.abc import Mapping
from dataclasses import replace

from schedopt.ir.graph import INLINE, Func
from schedopt.moves.place.backend import Written
from schedopt.moves.place.cpu.slices import inside_slices, slice_by_slice
from schedopt.moves.place.decisions import Decisions
from schedopt.moves.place.loop_names import with_safe_loop_names
from schedopt.moves.place.space import Space
from schedopt.problem.roles import State, is_copy, is_input_wrapper
from schedopt.schedule.clones import Copy, clone_directives
from schedopt.schedule.directives import Directive
from schedopt.schedule.names import MadeLabels, arg_label, loop_label
from schedopt.units import format_bytes

Numbers = Mapping[str, Mapping[str, int]]  # For each group, which copy of each Func it uses. Copy 0 is the Func itself.


def directives(space: Space, decisions: Decisions) -> Written:
    """Returns what makes the schedule when it is applied to `space.start`."""
    decisions = decisions.renamed_for(space.graph)
    graph, labels, numbers = space.graph, space.start.labels, _copy_numbers(space, decisions)
    staged = [
        name for name in graph.order if name not in decisions.inlined and space.roles[name].states[0] == State.INLINE
    ]
    reads = {
        (name, used.get(name, 0)): {other: used.get(other, 0) for other in graph.funcs[name].reads}
        for output, used in numbers.items()
        for name in (output, *used)
    }
    cloned = {copy: {name: n for name, n in read.items() if name not in staged} for copy, read in reads.items()}
    clones, named = clone_directives(graph, labels, cloned)
    written, made = Written(clones), MadeLabels([*named.values(), *labels.of.values()])
    for copy in (copy for copy in reads if copy[0] in staged):
        # An input's own Func may belong to other pipelines too, so a wrapper is scheduled in its place.
        readers = sorted(named[reader] for reader, read in reads.items() if read.get(copy[0]) == copy[1])
        written.directives.append(made.named(Directive(labels.of[copy[0]], "in_", tuple(readers))))
        named[copy] = written.directives[-1].result
    _write_inlined(space, decisions, named, written)
    whole_buffers = {}
    for output, decided in reversed(decisions.groups):
        mine = labels.of | {name: named[name, numbers[output].get(name, 0)] for name in (output, *numbers[output])}
        fusion = space.fusion(decisions, output)
        if not graph.funcs[output].extern:
            written.extend(space.backend_of(fusion).write(fusion, decided, mine, made))
        elif graph.compute_level(output) == INLINE:
            written.directives.append(Directive(mine[output], "compute_root"))
        stored_as = made.named(Directive(mine[output], "in_")).result if output in fusion.wrapped else mine[output]
        written.reasons.setdefault(stored_as, _why_whole(space, decisions, output))
        whole_buffers[output] = stored_as
    # An inlined reduction that several stages share is unrolled by each of them.
    once = {item if item.name == "unroll" else at: item for at, item in enumerate(written.directives)}
    written.directives = list(once.values())
    written.reasons = {label: reason for label, reason in written.reasons.items() if reason}
    if decisions.setting.is_sliced:
        last, inside = graph.funcs[graph.outputs[0]], inside_slices(space.facts) & whole_buffers.keys()
        moved = [whole_buffers[name] for name in inside]
        written = slice_by_slice(written, labels.of[last.name], arg_label(last, last.args[-1]), moved)
    return replace(written, directives=with_safe_loop_names(written.directives))


def _copy_numbers(space: Space, decisions: Decisions) -> Numbers:
    """A fused Func is copied for each group. An inlined one is copied only if what it reads is."""
    funcs = space.graph.funcs
    numbered: dict[str, dict[object, int]] = {}
    numbers: dict[str, dict[str, int]] = {}
    for output in reversed(decisions.roots):
        used = numbers[output] = {}
        in_members = frozenset().union(*space.fusion(decisions, output).inlined[1:])
        for name in (name for name in space.reached(decisions, output) if name not in decisions.roots):
            role = space.roles[name]
            may_be_register_tile = name in in_members and len(funcs[name].stages) > 1 and role.clonable
            is_own = (name not in decisions.inlined and not role.attached) or may_be_register_tile
            identity = output if is_own else tuple(used.get(other, 0) for other in funcs[name].reads)
            seen = numbered.setdefault(name, {})
            used[name] = seen.setdefault(identity, len(seen))
    return numbers


def _write_inlined(space: Space, decisions: Decisions, named: Mapping[Copy, str], written: Written) -> None:
    graph, roles = space.graph, space.roles
    for (name, _), label in named.items():
        if name not in decisions.inlined:
            continue
        if len(roles[name].states) == 1 or is_input_wrapper(graph.funcs[name]):
            written.reasons[label] = roles[name].reason
        elif is_copy(graph, name):
            written.reasons[label] = "it is only a copy, which would hold memory and save no work"
        else:
            written.reasons[label] = "computing it where it is used costs less than storing it"
        if graph.compute_level(name) != INLINE:
            written.directives += inlining(graph.funcs[name], label)


def inlining(func: Func, label: str) -> list[Directive]:
    """Returns the directives that inline a stored Func. Halide refuses to inline one with loops that are not serial."""
    loops = [loop_label(func, 0, loop) for loop in func.stages[0].loops if loop.kind != "serial"]
    return [*(Directive(label, "serial", (loop,)) for loop in loops), Directive(label, "compute_inline")]


def _why_whole(space: Space, decisions: Decisions, name: str) -> str:
    readers = len(space.groups_reading(decisions, [name]))
    size = format_bytes(space.facts.buffer_bytes[name])
    where = f"the tiles of {readers} groups" if readers > 1 else "each tile of its reader"
    return space.roles[name].reason or f"storing its {size} costs less than computing it again for {where}"
