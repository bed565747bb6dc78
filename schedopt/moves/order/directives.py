"""Turns the order wanted at a loop level into directives."""

from collections.abc import Mapping, Sequence

from schedopt.ir.graph import Level
from schedopt.ir.loop_nest import FusedGroup, LoopNest
from schedopt.schedule.directives import Directive


def order_directives(
    nest: LoopNest, level: Level, groups: Sequence[FusedGroup], labels: Mapping[str, str]
) -> list[Directive]:
    """Returns the directives that make Halide realize the groups of a level in the order given.

    A run of groups becomes one `order` directive. The run is broken where a group reads the one before it, since that
    needs no edge. It is also broken where a wrapper would redirect the edge, which then takes `after_unwrapped`.

    A Func that is stored at this level but computed further in is allocated at its own turn in Halide's order. So it
    gets an edge too, or it would be allocated too early.
    """
    directives = []
    chain: list[str] = []
    waiting = [name for name in nest.stored if nest.storage_level(name) == level != nest.compute_level(name)]

    def is_captured(name: str, previous: str) -> bool:
        return not nest.graph.funcs[previous].wrappers.keys().isdisjoint(("", name))

    def follow(name: str, previous: str) -> Directive:
        verb = "after_unwrapped" if is_captured(name, previous) else "after"
        return Directive(labels[name], verb, (labels[previous],))

    def close_chain() -> None:
        if len(chain) > 1:
            directives.append(Directive("", "order", tuple(labels[name] for name in chain)))
        chain.clear()

    previous = ""
    for group in groups:
        if previous in nest.producers(group.leader):
            close_chain()  # The read already orders the two, so they need no edge.
        elif previous and is_captured(group.leader, previous):
            close_chain()
            directives.append(follow(group.leader, previous))
        chain.append(group.leader)
        if previous:
            directives += [follow(name, previous) for name in waiting if name in group.inside]
        waiting = [name for name in waiting if name not in group.inside]
        previous = group.leader
    close_chain()
    return directives + [follow(name, previous) for name in waiting if previous]
