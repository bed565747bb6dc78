"""A schedule as Python source that needs only Halide."""

import re
from collections.abc import Sequence

from schedopt.language.directives import ORDERING, Directive

_PRELUDE = '''"""A Halide schedule, written by schedopt."""

import re

import halide as hl


def find_funcs(pipeline):
    """Each Func by its name less Halide's $n; those that share one get #1, #2, ..."""
    found, index = {}, 0
    while True:
        try:
            func = pipeline.get_func(index)
        except hl.HalideError:
            break
        found.setdefault(re.sub(r"(?<=^f)\\d+$|\\$.*", "", func.name()), []).append(func)
        index += 1
    return {
        name if len(funcs) == 1 else f"{name}#{number}": func
        for name, funcs in found.items()
        for number, func in enumerate(funcs, start=1)
    }


def realize_after(func, first, unwrapped=False):
    """Halide counts a call inside an estimate as a dependency, and never evaluates it."""
    call = first[(0,) * first.dimensions()]
    call = hl.cast(hl.Int(32), call[0] if first.outputs() > 1 else call)
    if unwrapped:
        relay = hl.Func("ordering_edge")
        relay[()] = call
        first.in_(relay)
        call = relay[()]
    call = hl.memoize_tag(call, hl.Expr(0))
    never = hl.Expr(0) == 1
    if func.dimensions() == 0:
        func.specialize(hl.select(never, call == 0, never))
        return
    known = hl.Argument(func.output_buffers()[0]).argument_estimates.buffer_estimates
    low, extent = (known[0].min, known[0].extent) if known and known[0].extent.defined() else (0, 0)
    func.set_estimate(func.args()[0], low, hl.select(never, call, extent))


def order(*funcs):
    for first, then in zip(funcs, funcs[1:]):
        realize_after(then, first)


def apply_schedule(pipeline):
    pipeline = pipeline if isinstance(pipeline, hl.Pipeline) else hl.Pipeline(pipeline)
    f = find_funcs(pipeline)
'''


def python_source(directives: Sequence[Directive]) -> str:
    lines = [_line(directive) for directive in sorted(directives, key=lambda directive: directive.name in ORDERING)]
    return _PRELUDE + "".join(f"    {line}\n" for line in [*lines, "pipeline.invalidate_cache()"])


def _line(directive: Directive) -> str:
    func, args = f"f[{directive.func!r}]", list[str]()
    for arg, kind in zip(directive.args, directive.kinds(), strict=True):
        if kind in ("var", "new", "loop"):
            args.append(_var(args[-1], 0, str(arg)) if kind == "loop" else _var(func, directive.stage, str(arg)))
        else:
            forms = {"func": f"f[{arg!r}]", "int": str(arg), "tail": f"hl.TailStrategy.{arg}"}
            args.append(forms.get(kind, f"hl.MemoryType.{arg}"))
    listed = ", ".join(args)
    if directive.name == "order":
        return f"order({listed})"
    if directive.name in ORDERING:
        return f"realize_after({func}, {listed}{', unwrapped=True' if directive.name == 'after_unwrapped' else ''})"
    if args and directive.name in ("in_", "clone_in", "never_partition", "reorder_storage"):
        listed = f"[{listed}]"
    call = f"{func}{f'.update({directive.stage - 1})' if directive.stage else ''}.{directive.name}({listed})"
    return f"f[{directive.result!r}] = {call}" if directive.result else call


def _var(func: str, stage: int, label: str) -> str:
    if position := re.fullmatch(r"(args|r)\[(\d+)\]", label):
        update = stage - 1 if stage else f"{func}.num_update_definitions() - 1"
        return f"{func}.{'args()' if position[1] == 'args' else f'rvars({update})'}[{position[2]}]"
    if label == "outermost":
        return "hl.Var.outermost()"
    return f"hl.RVar({label[2:]!r})" if label.startswith("r.") else f"hl.Var({label!r})"
