"""Drops the schedule from a serialized pipeline. Halide has no directive that undoes another.

Bounds, estimates and rfactor stay, since they are part of what the pipeline computes or promises.
"""

import struct
from collections.abc import Sequence

import flatbuffers

from schedopt.bridge.serialized.flat import Record
from schedopt.bridge.serialized.read_expr import TAGS
from schedopt.ir.graph import OUTERMOST, Func, Graph, Stage

_PURE_VAR, _PURE_RVAR, _ORDERED_RVAR = range(3)


def without_schedule(data: bytes, graph: Graph) -> bytes:
    patch = _Patch(data)
    shown_to_externs = {name for func in graph.funcs.values() if func.extern for name in (func.name, *func.reads)}
    for record in Record.root(data).children(0):
        func, schedule = graph.funcs[record.text(0)], record.child(6)
        for slot in range(3):
            patch.inline(schedule.child(slot))
        patch.clear(schedule, vectors=[6], flags=[7, 8, 9], exprs=[10, 12])
        for dim in schedule.children(3):
            patch.clear(dim, exprs=[1, 3, 5])
        if func.name not in shown_to_externs:
            dims = sorted(schedule.children(3), key=lambda dim: func.args.index(dim.text(0)))
            for address, dim in zip(schedule.span(3, 4), dims, strict=True):
                patch.point(address, dim.Pos)
        if func.name not in graph.outputs:  # a bound with no min suits only the loop that the Func was computed in
            patch.keep(schedule, 4, [bound for bound in schedule.children(4) if TAGS[bound.byte(1)] != "undefined"])
        for estimate in schedule.children(5) if func.after else ():
            _drop_edge(patch, estimate)
        for stage, definition in zip(
            func.stages, [] if func.extern else [record.child(7), *record.children(8)], strict=True
        ):
            loops = definition.child(7)
            patch.clear(definition, vectors=[8])
            patch.clear(loops, vectors=[1, 3, 5], flags=[6, 7, 8, 9])
            patch.inline(loops.child(4).child(0))
            patch.point(loops.address(2), patch.append(_plain_loops(func, stage)))
    return bytes(patch.data)


def without_input_prefetches(data: bytes) -> bytes:
    """Halide cannot load a prefetch of an input that it has saved. It is only a hint, and takes no memory."""
    patch = _Patch(data)
    funcs = [func for func in Record.root(data).children(0) if func.address(7)]
    definitions = [definition for func in funcs for definition in (func.child(7), *func.children(8))]
    for definition in definitions:
        definitions += [specialization.child(2) for specialization in definition.children(8)]
        loops = definition.child(7)
        patch.keep(loops, 3, [item for item in loops.children(3) if not item.text(6)])
    return bytes(patch.data)


def _drop_edge(patch: "_Patch", estimate: Record) -> None:
    tag, extent = estimate.byte(3), estimate.child(4)
    while TAGS[tag] == "select":
        tag, extent = extent.byte(4), extent.child(5)
    patch.data[estimate.address(3)] = tag
    patch.point(estimate.address(4), extent.Pos)


def _plain_loops(func: Func, stage: Stage) -> bytes:
    """A buffer whose root is the vector of loops that the stage had when it was defined."""
    free = {loop.var.partition(".")[0] for loop in stage.loops if loop.is_rvar and not loop.is_ordered}
    loops = [(rvar.var, _PURE_RVAR if rvar.var in free else _ORDERED_RVAR) for rvar in stage.rvars]
    loops += [(var, _PURE_VAR) for var in (*func.pure_vars(stage), OUTERMOST)]
    builder = flatbuffers.Builder()
    tables = []
    for var, kind in loops:
        name = builder.CreateString(var)
        builder.StartObject(5)
        builder.PrependUOffsetTRelativeSlot(0, name, 0)
        builder.PrependUint8Slot(3, kind, 0)
        tables.append(builder.EndObject())
    builder.StartVector(4, len(tables), 4)
    for table in reversed(tables):
        builder.PrependUOffsetTRelative(table)
    builder.Finish(builder.EndVector())
    return bytes(builder.Output())


class _Patch:
    def __init__(self, data: bytes) -> None:
        self.data = bytearray(data)

    def point(self, address: int, target: int) -> None:
        struct.pack_into("<I", self.data, address, target - address)

    def append(self, buffer: bytes) -> int:
        """Returns the address of its root."""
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
        for span in filter(None, map(record.span, vectors)):
            self.data[span.start - 4 : span.start + 1] = bytes(5)  # the length, and a string's terminator
        for slots, value in ((flags, 0), (exprs, TAGS.index("undefined"))):
            for address in filter(None, map(record.address, slots)):
                self.data[address] = value

    def inline(self, level: Record) -> None:
        self.clear(level, vectors=[0, 2], flags=[3, 4])
