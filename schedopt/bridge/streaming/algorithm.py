"""Reads everything that streaming needs to know of a pipeline, without its schedule."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import halide as hl
import numpy as np

from schedopt.bridge.serialized import slots
from schedopt.bridge.serialized.flat import Record
from schedopt.bridge.serialized.parameters import box_of
from schedopt.bridge.serialized.read import stage_records
from schedopt.bridge.serialized.read_expr import FUNC_CALL, IMAGE_CALL, TAGS, ExprReader, read_type
from schedopt.bridge.serialized.snapshot import Snapshot
from schedopt.calling.signature import dtype_of
from schedopt.ir.expr import Expr
from schedopt.ir.graph import Graph

_OPERAND_SLOTS = {
    **dict.fromkeys(TAGS[TAGS.index("add") : TAGS.index("or") + 1], slots.OPERANDS[:2]),
    **dict.fromkeys(("cast", "reinterpret", "not"), slots.OPERANDS[:1]),
    "select": slots.OPERANDS,
    "let": (slots.LET_VALUE, slots.LET_BODY),
}


class Placed(NamedTuple):
    """An array in NumPy's order of axes, and the coordinates of its first element in Halide's order, if it has any."""

    array: Any
    origin: tuple[int, ...] | None = None
    is_buffer: bool = False  # An hl.Buffer says itself which axis is which dimension.


@dataclass(frozen=True, eq=False)
class Algorithm:
    data: bytes  # of the pipeline that it was read from
    graph: Graph
    call_types: Mapping[str, int]  # Halide's CallType of each intrinsic and extern function, which a Graph omits
    embedded: Mapping[str, Placed]
    requirements: tuple[Expr, ...]

    @classmethod
    def of(cls, snapshot: Snapshot) -> "Algorithm":
        plain, root = snapshot.unscheduled() if snapshot.graph.is_scheduled else snapshot, Record.root(snapshot.data)
        reader = ExprReader(root.texts(slots.FUNC_NAMES), {})
        return cls(
            snapshot.data,
            plain.graph,
            _call_types(Record.root(plain.data)),
            {record.text(slots.BUFFER_NAME): _embedded(record) for record in root.children(slots.BUFFERS)},
            tuple(reader.one(check, slots.REQUIREMENT_CONDITION) for _, check in root.unions(slots.REQUIREMENTS)),
        )


def placed(array: Any) -> Placed:
    """Returns an hl.Buffer as a NumPy view with its mins. Any other array has no coordinates of its own."""
    if isinstance(array, hl.Buffer):
        return Placed(np.asarray(array), tuple(low for low, _ in box_of(array)), is_buffer=True)
    return array if isinstance(array, Placed) else Placed(array)


def _embedded(record: Record) -> Placed:
    dims = record.children(slots.BUFFER_DIMS)
    shape = [dim.number(slots.DIM_EXTENT) for dim in reversed(dims)]
    dtype = dtype_of(read_type(record.child(slots.BUFFER_TYPE)), record.text(slots.BUFFER_NAME))
    pixels = np.frombuffer(record.Bytes, dtype, math.prod(shape), record.span(slots.BUFFER_PIXELS).start)
    return Placed(pixels.reshape(shape), tuple(dim.number(slots.DIM_MIN) for dim in dims), is_buffer=True)


def _call_types(root: Record) -> dict[str, int]:
    pending: list[tuple[int, Record]] = []

    def visit(record: Record, *places: int) -> None:
        pending.extend((record.byte(slot), record.child(slot + 1)) for slot in places if record.byte(slot))

    for func in root.children(slots.FUNCS):
        for definition in stage_records(func):
            pending += [*definition.unions(slots.STAGE_VALUES), *definition.unions(slots.STAGE_ARGS)]
            visit(definition, slots.STAGE_PREDICATE)
            for rvar in definition.child(slots.STAGE_SCHEDULE).children(slots.RVARS):
                visit(rvar, slots.RANGE_MIN, slots.RANGE_EXTENT)
    found = {}
    while pending:
        tag, record = pending.pop()
        if TAGS[tag] == "call":
            pending += record.unions(slots.CALL_ARGS)
            if record.byte(slots.CALL_KIND) not in (IMAGE_CALL, FUNC_CALL):
                found[record.text(slots.CALL_NAME)] = record.byte(slots.CALL_KIND)
        visit(record, *_OPERAND_SLOTS.get(TAGS[tag], ()))
    return found
