"""Sliding windows: members that are computed a row at a time, and keep only the rows that are still needed.

    for each tile:
        allocate blur_x[4 rows]               # store_at the tile; Halide folds it to a power of two
        for y in the tile:
            blur_x[(y + 1) % 4] = ...         # compute_at y: only the one new row
            out[y] = blur_x[(y - 1) % 4] + blur_x[y % 4] + blur_x[(y + 1) % 4]

A "row" is one step of any Var that is not vectorized, so a window can as well slide through planes or frames.
"""

from collections.abc import Mapping
from typing import NamedTuple

from schedopt.analysis.bodies import Body
from schedopt.analysis.facts import PipelineFacts
from schedopt.analysis.strides import stride
from schedopt.cost.tile import GroupLoops

# Under a guarded loop, Halide warms a window up with a select. Behind two of those it stops sliding.
_LONGEST_GUARDED_CHAIN = 2


class Window(NamedTuple):
    dim: int
    rows: int  # that are live at once
    needs_explicit_fold: bool = False
    first_rows: int = 0  # Under a guard, the first step computes all that it needs at once.

    @property
    def folded_rows(self) -> int:
        return 1 << (max(self.rows, self.first_rows) - 1).bit_length()


def windows(facts: PipelineFacts, group: GroupLoops, row: str, *, is_guarded: bool) -> Mapping[str, Window]:
    """Returns the members that can be computed for each step of `row`. The rest are computed for the whole tile."""
    output, *members = group.stages
    step = group.stages[output][0].loops.block.get(row, 1)
    sliding_var, lead, oldest, chain = {output: row}, {output: step - 1}, {output: 0}, {output: 0}
    earliest = {output: 0}  # the first row that one step would need if nothing slid
    dims: dict[str, int] = {}
    uneven: set[str] = set()
    whole: set[str] = set()
    for name, stages in group.stages.items():
        func, var = facts.func(name, name in group.wrapped), sliding_var.get(name)
        if name != output:
            is_window = var is not None and lead[name] - oldest[name] >= step
            # A few new rows at a time cannot fill a vector or a block that runs down the rows.
            is_blocked = any(stage.loops.block.get(var or "", 1) > step for stage in stages)
            is_scanned = any(var not in func.pure_vars(stage) for stage in func.stages)
            is_too_deep = is_guarded and chain.get(name, 0) > _LONGEST_GUARDED_CHAIN
            if is_blocked or is_scanned or is_too_deep or (is_window and step > 1):
                whole.add(name)
        for stage in stages:
            for producer in filter(stage.body.accesses.__contains__, members):
                found = None if name in whole else _rows_read(facts, name, stage.body, producer, sliding_var[name])
                if producer == name:
                    continue
                if found is None or dims.setdefault(producer, found[0]) != found[0]:
                    whole.add(producer)
                    continue
                dim, low, high = found
                newest, first = lead[name] + high, lead[name] - (step - 1) + low
                if lead.get(producer, newest) != newest or oldest.get(producer, first) != first:
                    uneven.add(producer)
                earliest[producer] = min(earliest.get(producer, earliest[name] + low), earliest[name] + low)
                sliding_var[producer] = facts.graph.funcs[producer].args[dim]
                lead[producer] = max(lead.get(producer, newest), newest)
                oldest[producer] = min(oldest.get(producer, first), first)
                chain[producer] = max(chain.get(producer, 0), chain[name] + 1 if high > low else chain[name])
    # If two readers warm up at different steps, Halide cannot see that a window only moves forward, and does not fold
    # it. It checks an explicit fold at run time instead, which cannot fail if the fold holds all that one step needs.
    return {
        name: Window(
            dims[name],
            lead[name] - (earliest if name in uneven else oldest)[name] + 1,
            name in uneven,
            (lead[name] - earliest[name] + 1) * is_guarded,
        )
        for name in members
        if name not in whole
    }


def _rows_read(facts: PipelineFacts, name: str, body: Body, producer: str, row: str) -> tuple[int, int, int] | None:
    """Returns the one dimension that moves with `row`, a row at a time, and the offsets that are read in it."""
    moving = [
        (dim, indices) for dim, indices in enumerate(body.accesses[producer]) if any(row in i[0].vars for i in indices)
    ]
    if len(moving) != 1 or len(moving[0][1]) != 1:
        return None
    dim, ((base, low, high),) = moving[0]
    if base.op == "var":
        return dim, low, high
    # The index may add RVars of a constant range to the row, as a convolution does.
    if base.op != "sum" or any(arg.op != "var" for arg in base.args) or stride(base, row) != 1:
        return None
    func, intervals = facts.graph.funcs[name], facts.regions.intervals
    if base.vars & set(func.args) != {row} or not all(facts.is_constant_rvar(name, var) for var in base.vars - {row}):
        return None
    ranges = {var: ends for loops in facts.regions.whole[name].loops for var, ends in loops.items()}
    least, most = intervals.of(base, ranges | {row: (0, 0)}, {})
    return dim, int(least) + low, int(most) + high
