"""Directives that give a Func several separate computations, each with its own readers."""

from collections.abc import Mapping

from schedopt.ir.graph import Graph
from schedopt.schedule.directives import Directive
from schedopt.schedule.names import Labels

Copy = tuple[str, int]  # a Func, and which computation of it; 0 is the Func itself


def can_clone(graph: Graph, name: str) -> bool:
    """Returns whether a clone of the Func would compute the same values, with no other effect.

    Halide refuses to clone a Func that has wrappers, and never redirects an extern's argument. A clone would also miss
    the wrappers through which the Func itself reads others.
    """
    func = graph.funcs[name]
    return not (
        func.wrappers
        or func.reads != func.written_calls
        or func.extern
        or func.has_effects
        or func.merges_partial_results
        or func.is_memoized
        or func.is_async
        or name in graph.outputs
        or any(graph.funcs[consumer].extern for consumer in graph.consumers[name])
    )


def clone_directives(
    graph: Graph, labels: Labels, reads: Mapping[Copy, Mapping[str, int]]
) -> tuple[list[Directive], dict[Copy, str]]:
    """Returns the clone_in directives, and the label of each copy.

    `reads[copy][producer]` is the number of the copy of `producer` that `copy` reads, where that is not 0.
    Consumers are cloned before their producers. A Func can be cloned only once, so each further copy is a clone of
    the last, made for the readers of that copy and of all later ones.
    """
    readers: dict[str, dict[int, list[Copy]]] = {}
    for copy, producers in reads.items():
        for producer, number in producers.items():
            if number:
                readers.setdefault(producer, {}).setdefault(number, []).append(copy)
    named = {(name, 0): label for name, label in labels.of.items()}
    taken = set(named.values())
    directives = []
    for name in reversed(graph.order):
        numbers = sorted(readers.get(name, ()))
        source = named.get((name, 0), name)
        for index, number in enumerate(numbers):
            stem = f"{named[name, 0].replace('#', '_')}_again"
            label = next(text for n in range(1, len(taken) + 2) if (text := f"{stem}{n if n > 1 else ''}") not in taken)
            users = sorted(named[copy] for later in numbers[index:] for copy in readers[name][later])
            directives.append(Directive(source, "clone_in", tuple(users), result=label))
            source = named[name, number] = label
            taken.add(label)
    return directives, named
