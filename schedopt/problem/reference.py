"""The plainest schedule there is: every Func computed and stored whole."""

from collections.abc import Callable, Collection, Sequence

from schedopt.ir.gpu import gpu_api
from schedopt.ir.graph import INLINE, Graph
from schedopt.problem.roles import Decided, State, assign_roles
from schedopt.schedule.directives import Directive
from schedopt.schedule.gpu_loops import plain_kernels
from schedopt.schedule.names import Labels


def root_directives(graph: Graph, labels: Labels, decided: Decided, target: str) -> list[Directive]:
    """Returns directives that store every Func that may be stored. On a GPU, each also gets a plain kernel."""
    roles = assign_roles(graph, decided)
    whole = [name for name in graph.order if State.ROOT in roles[name].states]
    roots = [Directive(labels.of[name], "compute_root") for name in whole if graph.compute_level(name) == INLINE]
    free = [name for name in whole if not roles[name].authored]
    return roots + (plain_kernels(graph, labels, free, whole, target) if gpu_api(target) else [])


def harmful_to_store(names: Sequence[str], is_harmless: Callable[[Collection[str]], bool]) -> list[str]:
    """Returns the Funcs among `names` that must stay inline for storing the rest to be harmless.

    Storing a Func forgets how its indices are related: if it reads input(x + y) and is read at (x - y, y), its box
    needs more of the input than any of its points does. Such Funcs are rare, so they are found by bisection.
    """
    stored: list[str] = []

    def store(some: Sequence[str]) -> None:
        if is_harmless([*stored, *some]):
            stored.extend(some)
        elif len(some) > 1:
            store(some[: len(some) // 2])
            store(some[len(some) // 2 :])

    store(names)
    return [name for name in names if name not in stored]
