"""Renames the loops that Halide would take for values of its own.

Splitting `s` into `s` and `s_in` makes a loop `f.s0.s.s`. The simplifier gives that same name to a part of the value
`f.s0.s`, which then hides the loop, and the pixels are wrong. Other passes add other endings.
"""

from collections.abc import Sequence
from dataclasses import replace

from schedopt.schedule.directives import Directive, split_stage

_ENDINGS = frozenset(
    [
        "s",
        "base",
        "guarded",
        "rebased",
        "from_zero",
        "min",
        "max",
        "new_min",
        "new_max",
        "old_max",
        "outer_min",
        "outer_max",
    ]
    + [f"loop_{end}" for end in ("min", "max", "extent")]
)


def with_safe_loop_names(directives: Sequence[Directive]) -> list[Directive]:
    # A specialization that we make copies its stage's loops, and one that an author made has its own.
    pending = dict.fromkeys(
        (each.func, each.stage, each.specialization if isinstance(each.specialization, int) else None, var)
        for each in directives
        for var in each.of_kind("var")
        if var in _ENDINGS
    )
    unsafe, renamed = {(func, var) for func, _, _, var in pending}, []
    for each in directives:
        for func, stage, branch, var in [key for key in pending if key[:2] == (each.func, each.stage)]:
            del pending[func, stage, branch, var]
            renamed.append(Directive(func, "rename", (var, f"{var}_loop"), stage, specialization=branch))
        owners = {"var": each.func, "new": each.func, "loop": split_stage(str(each.args[0]))[0] if each.args else ""}
        pairs = zip(each.args, each.kinds(), strict=True)
        args = tuple(f"{arg}_loop" if (owners.get(kind), arg) in unsafe else arg for arg, kind in pairs)
        renamed.append(replace(each, args=args))
    return renamed
