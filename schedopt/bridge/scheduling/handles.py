"""Live handles on a pipeline's Funcs and Vars."""

import struct
from collections.abc import Callable, Iterator
from itertools import count

import halide as hl

from schedopt.bridge.naming import unnamed_loops
from schedopt.bridge.serialized.flat import Record
from schedopt.bridge.serialized.snapshot import Snapshot
from schedopt.errors import ScheduleError
from schedopt.ir.graph import OUTERMOST
from schedopt.schedule.directives import ENUMS
from schedopt.schedule.names import DIMENSIONS, POSITION

_OUTPUT_NAMES, _FUNC_NAMES = 1, 4


def listed_funcs(pipeline: "hl.Pipeline") -> Iterator["hl.Func"]:
    """Leaves out wrappers and clones. Halide sorts all the Funcs again for each one."""
    for index in count():
        try:
            yield pipeline.get_func(index)
        except hl.HalideError:
            return


def with_funcs_edited(snapshot: Snapshot, edit: Callable[[list["hl.Func"]], object]) -> Snapshot:
    """Hands `edit` every Func of a private copy, which is loaded with all of them as outputs."""
    data = bytearray(snapshot.data)
    root = Record.root(snapshot.data)
    _point(data, root.address(_OUTPUT_NAMES), root.Indirect(root.address(_FUNC_NAMES)))
    data = bytearray(Snapshot(bytes(data), snapshot.parameters).edited(lambda copy: edit(copy.outputs())).data)
    root = Record.root(data)
    slots = root.span(_OUTPUT_NAMES, 4)
    strings = dict(zip(root.texts(_OUTPUT_NAMES), map(root.Indirect, slots), strict=True))
    outputs = list(dict.fromkeys(snapshot.graph.outputs))
    for slot, name in zip(slots, outputs, strict=False):
        _point(data, slot, strings[name])
    struct.pack_into("<I", data, slots.start - 4, len(outputs))
    return Snapshot(bytes(data), snapshot.parameters)


def _point(data: bytearray, address: int, target: int) -> None:
    struct.pack_into("<I", data, address, target - address)


def stage_handle(func: "hl.Func", stage: int) -> "hl.Stage":
    return func.update(stage - 1) if stage else hl.Stage(func)


def loop_paths(func: "hl.Func", stage: int) -> str:
    """The loops as they stand, innermost first, as in `x.xi x.xo y __outermost`. Halide does not show an extern's."""
    if func.is_extern():
        return ""
    return str(stage_handle(func, stage).dump_argument_list()).removeprefix("Vars: ").strip()


def var_handle(func: "hl.Func", stage: int, label: str) -> "hl.Var | hl.RVar":
    """On the pure stage, an RVar is one of the last update. Raises IndexError if there is no such position."""
    position = POSITION.fullmatch(label)
    if position and position[1] == "args":
        return func.args()[int(position[2])]
    if position and position[1] == "unnamed":
        name = unnamed_loops(loop_paths(func, stage).split())[int(position[2])]
        return hl.RVar(name) if name[0] == "r" else hl.Var(name)
    if position or label in DIMENSIONS:
        updates = func.num_update_definitions()
        rvars = func.rvars((stage or updates) - 1) if updates else []
        if not position:
            rvars = [rvar for rvar in rvars if rvar.name().endswith(f"${label[2]}")]
        return rvars[int(position[2]) if position else 0]
    if label == "outermost":
        return hl.Var.outermost()
    return hl.RVar(label[2:]) if label.startswith("r.") else hl.Var(label)


def described(value: object) -> tuple[str, str]:
    """Whether one of Halide's objects is a Func, a Var, an RVar or a member of an enum, and its name."""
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
