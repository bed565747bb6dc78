"""Drops the schedule from a serialized pipeline. Halide has no directive that undoes another.

Bounds, estimates and rfactor stay, since they are part of what the pipeline computes or promises.
"""

import struct
from collections.abc import Sequence

import flatbuffers

from schedopt.bridge.serialized import slots
from schedopt.bridge.serialized.flat import Record
from schedopt.bridge.serialized.read import ORDERED_RVAR, PURE_RVAR, PURE_VAR, stage_records
from schedopt.bridge.serialized.read_expr import TAGS
from schedopt.ir.graph import OUTERMOST, Func, Graph, Stage


def without_schedule(data: bytes, graph: Graph) -> bytes:
    """Returns the data with every Func inlined, and every stage back to the loops that it was defined with."""
    patch = _Patch(data)
    shown_to_externs = {name for func in graph.funcs.values() if func.extern for name in (func.name, *func.reads)}
    for record in Record.root(data).children(slots.FUNCS):
        func, schedule = graph.funcs[record.text(slots.FUNC_NAME)], record.child(slots.FUNC_SCHEDULE)
        for slot in (slots.STORE_LEVEL, slots.COMPUTE_LEVEL, slots.HOIST_LEVEL):
            patch.inline(schedule.child(slot))
        patch.clear(schedule, vectors=[slots.WRAPPERS], flags=[slots.MEMORY_TYPE, slots.IS_MEMOIZED, slots.IS_ASYNC])
        patch.clear(schedule, exprs=[slots.RING_BUFFER, slots.EVICTION_KEY])
        dims = schedule.children(slots.STORAGE_DIMS)
        for dim in dims:
            patch.clear(dim, exprs=slots.STORAGE_SETTINGS)
        if func.name not in shown_to_externs:
            dims.sort(key=lambda dim: func.args.index(dim.text(slots.STORAGE_VAR)))
            patch.keep(schedule, slots.STORAGE_DIMS, dims)
        if func.name not in graph.outputs:  # a bound with no min suits only the loop that the Func was computed in
            bounds = schedule.children(slots.BOUNDS)
            patch.keep(schedule, slots.BOUNDS, [at for at in bounds if TAGS[at.byte(slots.RANGE_MIN)] != "undefined"])
        for estimate in schedule.children(slots.ESTIMATES) if func.after else ():
            _drop_edge(patch, estimate)
        for stage, definition in zip(func.stages, stage_records(record), strict=True):
            loops = definition.child(slots.STAGE_SCHEDULE)
            patch.clear(definition, vectors=[slots.SPECIALIZATIONS])
            patch.clear(loops, vectors=[slots.SPLITS, slots.PREFETCHES, slots.FUSED_PAIRS])
            patch.clear(loops, flags=[slots.IS_TOUCHED, *slots.RACE_FLAGS])
            patch.inline(loops.child(slots.FUSED_WITH).child(slots.FUSED_LEVEL))
            patch.point(loops.address(slots.LOOPS), patch.append(_plain_loops(func, stage)))
    return bytes(patch.data)


def without_input_prefetches(data: bytes) -> bytes:
    """Returns the data without prefetches of inputs, which Halide cannot load again. They take no memory."""
    patch = _Patch(data)
    funcs = [func for func in Record.root(data).children(slots.FUNCS) if func.address(slots.PURE_STAGE)]
    definitions = [func.child(slots.PURE_STAGE) for func in funcs]
    definitions += [update for func in funcs for update in func.children(slots.UPDATE_STAGES)]
    for definition in definitions:
        definitions += [each.child(slots.SPECIALIZATION_STAGE) for each in definition.children(slots.SPECIALIZATIONS)]
        loops = definition.child(slots.STAGE_SCHEDULE)
        kept = [item for item in loops.children(slots.PREFETCHES) if not item.text(slots.PREFETCHED_INPUT)]
        patch.keep(loops, slots.PREFETCHES, kept)
    return bytes(patch.data)


def _drop_edge(patch: "_Patch", estimate: Record) -> None:
    """Replaces select(false, call, extent) by the extent."""
    tag, extent = estimate.byte(slots.RANGE_EXTENT), estimate.child(slots.RANGE_EXTENT + 1)
    while TAGS[tag] == "select":
        tag, extent = extent.byte(slots.OPERANDS[2]), extent.child(slots.OPERANDS[2] + 1)
    patch.data[estimate.address(slots.RANGE_EXTENT)] = tag
    patch.point(estimate.address(slots.RANGE_EXTENT + 1), extent.Pos)


def _plain_loops(func: Func, stage: Stage) -> bytes:
    """Returns a FlatBuffer whose root is the vector of loops that the stage had when it was defined."""
    free = {loop.var.partition(".")[0] for loop in stage.loops if loop.is_rvar and not loop.is_ordered}
    loops = [(rvar.var, PURE_RVAR if rvar.var in free else ORDERED_RVAR) for rvar in stage.rvars]
    loops += [(var, PURE_VAR) for var in (*func.pure_vars(stage), OUTERMOST)]
    builder = flatbuffers.Builder()
    tables = []
    for var, kind in loops:
        name = builder.CreateString(var)
        builder.StartObject(slots.LOOP_SLOT_COUNT)
        builder.PrependUOffsetTRelativeSlot(slots.LOOP_VAR, name, 0)
        builder.PrependUint8Slot(slots.LOOP_VAR_KIND, kind, 0)
        tables.append(builder.EndObject())
    builder.StartVector(4, len(tables), 4)
    for table in reversed(tables):
        builder.PrependUOffsetTRelative(table)
    builder.Finish(builder.EndVector())
    return bytes(builder.Output())


class _Patch:
    """A copy of the data that is edited in place. Nothing moves, so addresses in the original hold in it too."""

    def __init__(self, data: bytes) -> None:
        self.data = bytearray(data)

    def point(self, address: int, target: int) -> None:
        struct.pack_into("<I", self.data, address, target - address)

    def append(self, buffer: bytes) -> int:
        """Adds a whole FlatBuffer at the end, and returns the address of its root."""
        self.data += bytes(-len(self.data) % 8)
        root = len(self.data) + Record.root(buffer).Pos
        self.data += buffer
        return int(root)

    def keep(self, record: Record, slot: int, items: Sequence[Record]) -> None:
        """Cuts a vector of tables down to some of them."""
        if span := record.span(slot, 4):
            for address, item in zip(span, items, strict=False):
                self.point(address, item.Pos)
            struct.pack_into("<I", self.data, span.start - 4, len(items))

    def clear(
        self, record: Record, vectors: Sequence[int] = (), flags: Sequence[int] = (), exprs: Sequence[int] = ()
    ) -> None:
        """Empties the vectors and strings, zeroes the flags, and makes the Exprs undefined."""
        for span in filter(None, map(record.span, vectors)):
            self.data[span.start - 4 : span.start + 1] = bytes(5)  # the length, and a string's terminator
        for cleared, value in ((flags, 0), (exprs, TAGS.index("undefined"))):
            for address in filter(None, map(record.address, cleared)):
                self.data[address] = value

    def inline(self, level: Record) -> None:
        self.clear(
            level, vectors=[slots.LEVEL_FUNC, slots.LEVEL_VAR], flags=[slots.LEVEL_IS_RVAR, slots.LEVEL_IS_LOCKED]
        )
