"""Keeps vector loads from an output legal wherever the caller's buffer starts.

Halide 21 assumes that an output is as aligned as its own allocations, although only when it loads from it. If it can
also prove that the index is a multiple of a vector, it uses an aligned load, which crashes on a NumPy array or a crop.
It can prove that unless the index has a term of unknown parity, such as a row times a free stride.
"""

from schedopt.analysis.bodies import Body
from schedopt.analysis.facts import PipelineFacts
from schedopt.analysis.strides import stride
from schedopt.analysis.terms import Term
from schedopt.cost.machine import Machine
from schedopt.cost.operations import LONGEST_SHUFFLED_STRIDE
from schedopt.cost.stage import Definition, InnerLoops


def may_load_misaligned(
    facts: PipelineFacts, machine: Machine, stage: Definition, body: Body, loops: InnerLoops
) -> bool:
    """Returns whether these loops could make Halide use an aligned load on an output that is not aligned."""
    if facts.target.startswith(("arm-64", "wasm")):  # These have no load that needs alignment.
        return False
    return any(
        not _is_declared_aligned(facts, machine, load.name) and not _has_odd_term(facts, stage, load, loops)
        for load in body.loads
        if load.name in facts.graph.outputs and loops.vector in load.vars
    )


def _is_declared_aligned(facts: PipelineFacts, machine: Machine, output: str) -> bool:
    alignments = facts.constraints.alignments
    return all(alignments.get(buffer, 0) >= machine.vector_bytes for buffer in facts.graph.buffers_of(output))


def _has_odd_term(facts: PipelineFacts, stage: Definition, load: Term, loops: InnerLoops) -> bool:
    func, declared = facts.graph.funcs[load.name], facts.constraints.fields
    smallest_aligned_load = 8 if facts.target.startswith("arm-32") else 16
    element_bytes = max(element.size for element in func.types)

    def is_free(field: str, dim: int) -> bool:
        return all(f"{buffer}.{field}.{dim}" not in declared for buffer in facts.graph.buffers_of(load.name))

    def is_odd(var: str, index: Term) -> bool:
        if any(loop.var == var and loop.first is not None for loop in loops.unrolled):
            return False
        step = int(stride(index, var) or 0) * loops.block.get(var, 1)
        return step != 0 and (step & -step) * element_bytes < smallest_aligned_load

    for dim, index in enumerate(load.args):
        if facts.whole_extents[load.name][dim] == 1 or (load.name, dim) in facts.short_output_dims:
            continue  # A specialization may fix this dimension.
        # Only a loop over the output's own Var starts at the buffer's min, which then cancels in the index.
        cancels_min = stage.name == load.name and not index.vars.isdisjoint(func.args)
        has_unknown_offset = is_free("min", dim) and not cancels_min
        has_free_stride = dim > 0 and is_free("stride", dim) and facts.strides[load.name][dim] > LONGEST_SHUFFLED_STRIDE
        if loops.vector in index.vars:
            if has_unknown_offset:
                return True
        elif has_free_stride and (has_unknown_offset or any(is_odd(var, index) for var in index.vars)):
            return True
    return False
