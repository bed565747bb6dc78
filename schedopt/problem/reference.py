"""The plainest schedule there is: every Func computed and stored whole."""

from collections.abc import Collection

from schedopt.analysis.bodies import MAX_TERMS, Bodies, TooLarge
from schedopt.analysis.regions import must_inline
from schedopt.errors import PipelineError
from schedopt.ir.gpu import gpu_api
from schedopt.ir.graph import INLINE, Graph
from schedopt.problem.roles import State, assign_roles
from schedopt.schedule.directives import Directive
from schedopt.schedule.gpu_loops import plain_kernels
from schedopt.schedule.names import Labels


def root_directives(graph: Graph, labels: Labels, placed: Collection[str], target: str) -> list[Directive]:
    roles = assign_roles(graph, must_inline(graph), placed)
    whole = [name for name in graph.order if State.ROOT in roles[name].states]
    roots = [Directive(labels.of[name], "compute_root") for name in whole if graph.compute_level(name) == INLINE]
    free = [name for name in whole if not roles[name].authored]
    return roots + (plain_kernels(graph, labels, free, whole, target) if gpu_api(target) else [])


def check_inlining(graph: Graph) -> None:
    """Halide would stall on a deep pipeline with everything inlined."""
    bodies = Bodies(graph)
    inlined = {
        name for name in graph.order if graph.compute_level(name) == INLINE and len(graph.funcs[name].stages) == 1
    }
    for name in set(graph.order) - inlined:
        try:
            for stage in range(len(graph.funcs[name].stages)):
                bodies.of(name, stage, bodies.inlined_in(name, inlined))
        except TooLarge:
            raise PipelineError(
                f"as it stands, inlining makes {name} larger than {MAX_TERMS:,} operations, which would stall Halide; "
                "compute_root some Funcs, or let optimize_schedule place them"
            ) from None
