"""Live handles on a pipeline's Funcs and Vars, found by label."""

import re

import halide as hl

from schedopt.language.names import Labels


def func_handles(pipeline: "hl.Pipeline", labels: Labels) -> dict[str, "hl.Func"]:
    """By label. Wrappers and clones are left to the directives that name them: get_func omits them."""
    wanted = {name for name, label in labels.of.items() if label not in labels.definitions}
    handles = {}
    index = 0
    while wanted:
        func = pipeline.get_func(index)
        if func.name() in wanted:
            wanted.remove(func.name())
            handles[labels.of[func.name()]] = func
        index += 1
    return handles


def var_handle(func: "hl.Func", stage: int, label: str) -> "hl.Var | hl.RVar":
    if position := re.fullmatch(r"(args|r)\[(\d+)\]", label):
        update = stage - 1 if stage else func.num_update_definitions() - 1
        return (func.args() if position[1] == "args" else func.rvars(update))[int(position[2])]
    if label == "outermost":
        return hl.Var.outermost()
    return hl.RVar(label[2:]) if label.startswith("r.") else hl.Var(label)
