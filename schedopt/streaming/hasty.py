"""The schedule of a pass that is too short to repay a search. It is chosen to be quick to compile."""

from collections import Counter

from schedopt.problem.problem import Candidate, Problem
from schedopt.problem.roles import State, assign_roles

_FEW_NODES = 16  # as in a boundary condition or a conversion


def hasty(problem: Problem) -> Candidate:
    """Stores each Func, unless inlining it adds almost no work. LLVM's time grows faster than the number of buffers."""
    graph, roles = problem.graph, assign_roles(problem.graph, problem.decided)
    calls = [node for node in graph.nodes if node.op == "func"]
    uses = Counter(node.name for node in calls)
    moved = {node.name for node in calls if any(index.op != "var" for index in node.args)}
    sizes: dict[str, int] = {}  # of the inlined Funcs, with those that are inlined into them
    for name in graph.order:
        func = graph.funcs[name]
        if len(func.stages) == 1 and State.INLINE in roles[name].states:
            size = sum(
                sizes.get(node.name, 1) if node.op == "func" else bool(node.args) for node in func.stages[0].nodes
            )
            is_reduced = any(len(graph.funcs[reader].stages) > 1 for reader in graph.consumers[name])
            if size <= _FEW_NODES or (uses[name] == 1 and name not in moved and not is_reduced):
                sizes[name] = size
    inlined = {problem.given.labels.of[name] for name in sizes}
    return Candidate(problem, [item for item in problem.reference.directives if item.func not in inlined])
