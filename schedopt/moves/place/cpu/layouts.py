"""Which dimension of each Func may be innermost in its storage, and so be the one that is vectorized."""

from collections.abc import Collection

from schedopt.analysis.facts import PipelineFacts
from schedopt.analysis.strides import stride
from schedopt.cost.operations import LONGEST_SHUFFLED_STRIDE
from schedopt.ir.graph import Func
from schedopt.moves.place.cpu.channels import looked_up_channels
from schedopt.schedule.directives import Directive
from schedopt.schedule.names import arg_label

NARROWEST_VECTOR = 4
_COMFORTABLE_EXTENT = 32  # A shorter dimension wastes many lanes, so the next one is tried as well.


def innermost_choices(facts: PipelineFacts, free: Collection[str]) -> dict[str, tuple[int, ...]]:
    """Returns the dimensions worth trying for each Func, the natural one first. Only `free` Funcs have a choice.

    Besides the natural dimension, a Func may follow a consumer: if g is vectorized along x and reads f(k, x), then f
    is worth storing with its second dimension innermost.
    """
    graph = facts.graph
    choices: dict[str, dict[int, None]] = {name: {} for name in graph.order}
    for name in reversed(graph.order):
        func = graph.funcs[name]
        natural = _natural_dims(facts, func)
        vector_dims = dict.fromkeys([*natural, *choices[name]])
        fixed = func.args.index(func.storage_order[0]) if func.storage_order else 0
        choices[name] = dict.fromkeys(list(vector_dims)[:3] if name in free else [fixed])
        for number in range(len(func.stages) if func.args else 0):
            for load in facts.bodies.of(name, number).loads:
                if load.op == "func" and load.name != name:
                    choices[load.name] |= {
                        dim: None
                        for dim, index in enumerate(load.args)
                        if facts.whole_extents[load.name][dim] >= 2 * NARROWEST_VECTOR
                        and any(
                            0 < (stride(index, func.args[at]) or 0) <= LONGEST_SHUFFLED_STRIDE for at in vector_dims
                        )
                    }
    for name in (name for name in graph.order if graph.funcs[name].stages):
        for var, tables in looked_up_channels(facts, name, facts.bodies.of(name, 0)).items():
            for at, dim in {name: graph.funcs[name].args.index(var), **tables}.items():
                if at in free:
                    choices[at][dim] = None
    return {name: tuple(dims) for name, dims in choices.items()}


def scatters(facts: PipelineFacts, name: str, number: int) -> bool:
    """Returns whether pixels decide where the stage writes, as in a histogram."""
    return any(index.reads for index in facts.bodies.of(name, number).places[0])


def _natural_dims(facts: PipelineFacts, func: Func) -> list[int]:
    """Returns the first dimension that is long enough for vectors and that no update scans along."""
    if func.name in facts.dot_products:
        return [len(func.args) - 1]
    extents = facts.whole_extents[func.name]
    long = [dim for dim, extent in enumerate(extents) if extent >= 2 * NARROWEST_VECTOR]
    if not long and any(stage.rvars for stage in func.stages):  # An accumulator must be dense to stay in a register.
        long = [dim for dim, extent in enumerate(extents) if extent >= NARROWEST_VECTOR]
    scans = [stage for at, stage in enumerate(func.stages) if stage.rvars and not scatters(facts, func.name, at)]
    dims = [dim for dim in long if all(func.args[dim] in func.pure_vars(stage) for stage in scans)] or long
    if not dims:
        return [0]
    is_awkward = extents[dims[0]] < _COMFORTABLE_EXTENT and extents[dims[0]] % 8
    return [dims[0], *[dim for dim in dims if is_awkward and extents[dim] >= 4 * _COMFORTABLE_EXTENT][:1]]


def storage_order(func: Func, dim: int, label: str) -> list[Directive]:
    """Returns what makes `dim` the innermost dimension of a Func's storage."""
    if not func.args or func.storage_order[0] == func.args[dim]:
        return []
    order = [func.args[dim], *func.args[:dim], *func.args[dim + 1 :]]
    return [Directive(label, "reorder_storage", tuple(arg_label(func, var) for var in order))]
