"""The ordering edge: an ordinary directive that makes Halide realize one Func before another.

Halide counts a call inside a schedule's Expr as a dependency, and never evaluates an estimate.
An edge to a stored Func that nothing reads crashes Halide. The emitted Python and C++ do the same as these functions.
"""

import re
from collections.abc import Container

import halide as hl

from schedopt.bridge.scheduling.handles import listed_funcs


def realize_after(func: "hl.Func", first: "hl.Func", is_wrapped: bool, estimate: tuple[int, int] | None) -> None:
    """`estimate` is that of the first dimension of `func`, which the output buffers of a copy have lost."""
    call = first[(0,) * first.dimensions()]
    call = hl.cast(hl.Int(32), call[0] if first.outputs() > 1 else call)
    if is_wrapped:
        # A wrapper of `first` would capture the call, unless the caller has a wrapper of its own.
        relay = hl.Func("ordering_edge")
        relay[()] = call
        first.in_(relay)
        call = relay[()]
    call = hl.memoize_tag(call, hl.Expr(0))  # keeps it out of a memoized Func's cache key
    never = hl.Expr(0) == 1
    if func.dimensions() == 0:
        func.specialize(hl.select(never, call == 0, never))
        return
    buffers = [buffer.parameter() for buffer in func.output_buffers()]
    kept = buffers[0].min_constraint_estimate(0), buffers[0].extent_constraint_estimate(0)
    low, extent = kept if kept[1].defined() else estimate or (hl.Expr(), 0)
    func.set_estimate(func.args()[0], low, hl.select(never, call, extent))
    for buffer in buffers:
        buffer.set_min_constraint_estimate(0, kept[0])
        buffer.set_extent_constraint_estimate(0, kept[1])


def stored_callees(func: "hl.Func", inlined: Container[str]) -> list["hl.Func"]:
    """The nearest, through the Funcs that are inlined."""
    found: dict[str, hl.Func] = {}

    def visit(caller: "hl.Func") -> None:
        for callee in _callees(caller):
            if found.setdefault(callee.name(), callee) is callee and callee.name() in inlined:
                visit(callee)

    visit(func)
    return [callee for name, callee in found.items() if name not in inlined]


def _callees(func: "hl.Func") -> list["hl.Func"]:
    """The Funcs that the definitions of `func` name. The bindings cannot walk an Expr, but can print one."""
    exprs = list(func.values())
    for update in range(func.num_update_definitions()):
        exprs += [*func.update_args(update), *func.update_values(update)]
    text = " ".join(map(repr, exprs))
    found = [
        (call.start(), other)
        for other in listed_funcs(hl.Pipeline(func))
        if other.name() != func.name() and (call := re.search(rf"[ (!)]{re.escape(other.name())}\(", text))
    ]
    return [other for _, other in sorted(found, key=lambda item: item[0])]
