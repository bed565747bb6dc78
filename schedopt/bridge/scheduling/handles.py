"""Live handles on a pipeline's Funcs and Vars."""

import struct
from collections.abc import Callable

import halide as hl

from schedopt.bridge.scheduling.standalone import rvar, unnamed
from schedopt.bridge.serialized import slots
from schedopt.bridge.serialized.flat import Record
from schedopt.bridge.serialized.snapshot import Snapshot
from schedopt.errors import ScheduleError
from schedopt.ir.graph import OUTERMOST
from schedopt.schedule.directives import ENUMS
from schedopt.schedule.names import DIMENSIONS, POSITION


def with_funcs_edited(snapshot: Snapshot, edit: Callable[[list["hl.Func"]], object]) -> Snapshot:
    """Hands `edit` every Func of a private copy, and returns the result.

    Halide lists a pipeline's Funcs slowly and leaves out wrappers, so the copy is loaded with all of them as outputs.
    """
    data = bytearray(snapshot.data)
    root = Record.root(snapshot.data)
    _point(data, root.address(slots.OUTPUT_NAMES), root.Indirect(root.address(slots.FUNC_NAMES)))
    result = Snapshot(bytes(data), snapshot.parameters).edited(lambda copy: edit(copy.outputs()))
    data = bytearray(result.data)
    root = Record.root(data)
    entries = root.span(slots.OUTPUT_NAMES, 4)
    strings = dict(zip(root.texts(slots.OUTPUT_NAMES), map(root.Indirect, entries), strict=True))
    outputs = list(dict.fromkeys(snapshot.graph.outputs))
    for entry, name in zip(entries, outputs, strict=False):
        _point(data, entry, strings[name])
    struct.pack_into("<I", data, entries.start - 4, len(outputs))
    return Snapshot(bytes(data), result.parameters)


def _point(data: bytearray, address: int, target: int) -> None:
    struct.pack_into("<I", data, address, target - address)


def loop_paths(subject: "hl.Func | hl.Stage") -> str:
    """Returns the loops, innermost first, as in `x.xi x.xo y __outermost`. Halide does not show an extern's."""
    if isinstance(subject, hl.Func):
        return "" if subject.is_extern() else loop_paths(hl.Stage(subject))
    return str(subject.dump_argument_list()).removeprefix("Vars: ").strip()


def stage_handle(func: "hl.Func", stage: int) -> "hl.Func | hl.Stage":
    return func.update(stage - 1) if stage else func


def var_handle(func: "hl.Func", stage: int, label: str, subject: "hl.Stage | None" = None) -> "hl.Var | hl.RVar":
    """Returns a Var of a stage, or of its specialization `subject`. Raises IndexError or ValueError if there is none.

    On the pure stage, an RVar is one of the last update.
    """
    position = POSITION.fullmatch(label)
    if position and position[1] == "args":
        return func.args()[int(position[2])]
    if position and position[1] == "unnamed":
        if func.is_extern():
            raise IndexError(label)
        return unnamed(subject or stage_handle(func, stage), int(position[2]))
    if position or label in DIMENSIONS:
        updates = func.num_update_definitions()
        rvars = func.rvars((stage or updates) - 1) if updates else []
        return rvars[int(position[2])] if position else rvar(rvars, label[2])
    if label == "outermost":
        return hl.Var.outermost()
    return hl.RVar(label[2:]) if label.startswith("r.") else hl.Var(label)


def described(value: object) -> tuple[str, str]:
    """Returns the kind of one of Halide's objects, which is Func, Var, RVar or member (of an enum), and its name."""
    if isinstance(value, hl.ImageParam):
        value = hl.Func(value)
    elif isinstance(value, hl.RDom) and value.dimensions() == 1:
        value = value.x
    for kind in (hl.Func, hl.Var, hl.RVar):
        if isinstance(value, kind):
            return ("member", "outermost") if value.name() == OUTERMOST else (kind.__name__, value.name())
    if type(value).__name__ in {name for name, _ in ENUMS.values()}:
        return "member", str(getattr(value, "name", ""))
    raise ScheduleError(f"a directive takes Funcs, Vars, their labels and whole numbers, not a {type(value).__name__}")
