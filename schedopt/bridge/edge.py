"""The ordering edge: an ordinary directive that makes Halide realize one Func before another.

Halide counts a call inside a schedule's Expr as a dependency, and never evaluates an estimate.
"""

import halide as hl


def realize_after(func: "hl.Func", first: "hl.Func", unwrapped: bool = False) -> None:
    call = first[(0,) * first.dimensions()]
    call = hl.cast(hl.Int(32), call[0] if first.outputs() > 1 else call)
    if unwrapped:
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
    known = hl.Argument(func.output_buffers()[0]).argument_estimates.buffer_estimates
    low, extent = (known[0].min, known[0].extent) if known and known[0].extent.defined() else (0, 0)
    func.set_estimate(func.args()[0], low, hl.select(never, call, extent))
