"""What a schedule does to live Funcs beyond calling Halide's own directives.

schedopt runs these functions itself, and emitted Python holds a copy of the source of those that it needs, so the two
cannot differ. They may therefore use only Halide, the standard library and what is imported below, by name.
standalone.h has the same functions in C++.
"""

import contextlib
import re
import struct
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise

import halide as hl

from schedopt.bridge.serialized.slots import (
    COMPUTE_LEVEL,
    EXTERN_NAME,
    FUNC_ARGS,
    FUNC_NAME,
    FUNC_SCHEDULE,
    FUNCS,
    LEVEL_FUNC,
    LEVEL_VAR,
    LOOP_KIND,
    LOOP_VAR,
    LOOPS,
    PURE_STAGE,
    SPECIALIZATION_CONDITION,
    SPECIALIZATIONS,
    SPLITS,
    STAGE_SCHEDULE,
    STAGE_VALUES,
    UPDATE_STAGES,
)
from schedopt.schedule.copies import Hosts, clone_calls, is_inside
from schedopt.schedule.halide_names import numbered, split_input_name, unnamed_loops


def all_funcs(pipeline: hl.Pipeline) -> dict[str, hl.Func]:
    """Returns the Funcs by name, producers first. Halide leaves out wrappers and clones."""
    found: dict[str, hl.Func] = {}
    with contextlib.suppress(hl.HalideError):
        while True:
            func = pipeline.get_func(len(found))
            found[func.name()] = func
    return found


def find_funcs(pipeline: hl.Pipeline, split: Callable) -> dict[str, hl.Func]:
    """Returns the Funcs by label. The label sum#2of3 may be shortened to sum#2, and blur is also blur#1."""
    funcs, found = all_funcs(pipeline), {}
    for name, label in numbered(funcs, lambda name: split(name, funcs)).items():
        found[label] = found[re.sub(r"of[0-9]+\Z", "", label) if "#" in label else f"{label}#1"] = funcs[name]
    return found


def forget_compiled_code(source: object) -> None:
    """Makes Funcs that have run compile again. Any directive on that very object does so, even one that fails."""
    for func in source if isinstance(source, list | tuple) else [source]:
        if isinstance(func, hl.Func):
            with contextlib.suppress(hl.HalideError):
                func.reorder_storage(hl.Var.outermost(), hl.Var.outermost())


def rvar(rvars: Sequence[hl.RVar], dimension: str) -> hl.RVar:
    """Returns the RVar r.x, r.y, r.z or r.w, whatever its RDom is called."""
    return rvars[[each.name()[-2:] for each in rvars].index(f"${dimension}")]


def unnamed(stage: hl.Func | hl.Stage, index: int) -> hl.Var | hl.RVar:
    """Returns one of the unnamed Vars of a stage's loops."""
    name = unnamed_loops((hl.Stage(stage) if isinstance(stage, hl.Func) else stage).dump_argument_list().split())[index]
    return hl.RVar(name) if name[0] == "r" else hl.Var(name)


def runtime_value(pipeline: hl.Pipeline, funcs: Mapping[str, hl.Func], label: str, field: str, dim: int) -> hl.Expr:
    """Returns the min, extent or stride of an output or an ImageParam, or a Param itself if `field` is empty."""
    if label in funcs and funcs[label].name() in [output.name() for output in pipeline.outputs()]:
        return getattr(funcs[label].output_buffers()[0].dim(dim), field)()
    parameters = hl.serialize_pipeline(pipeline, get_params=True)[1]
    name = {found: name for name, found in numbered(parameters, split_input_name).items()}[label]
    # The bindings make no Expr from a Parameter, but loading a pipeline replaces each Parameter by its namesake.
    real, carrier = parameters[name], hl.Func("carrier")
    namesake = hl.ImageParam(real.type(), real.dimensions(), name) if field else hl.Param(real.type(), name)
    carrier[()] = getattr(namesake.dim(dim), field)() if field else namesake
    return hl.deserialize_pipeline(hl.serialize_pipeline(hl.Pipeline(carrier)), parameters).outputs()[0].value()


def realize_after(func: hl.Func, first: hl.Func, is_wrapped: bool, estimate: tuple[int, int] | None = None) -> None:
    """Makes Halide realize `first` before `func`. It counts a call in an estimate as a dependency, but never runs it.

    The estimate that `func` already has is kept. `estimate` stands in for it if the output buffers have lost it.
    """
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


def order(pipeline: hl.Pipeline, *chains: Sequence[hl.Func]) -> None:
    """Realizes the Funcs of each chain in turn."""
    saved = hl.serialize_pipeline(pipeline)
    for first, then in (pair for chain in chains for pair in pairwise(chain)):
        wrapper = rb"\0%b_(in_|clone|wrapper|global_wrapper)[^\0]*\$[0-9]+\0" % re.escape(first.name().encode())
        realize_after(then, first, is_wrapped=bool(re.search(wrapper, saved)))


class Saved:
    """A place in a pipeline that Halide 21 has serialized. The bindings have no other way to read a schedule."""

    def __init__(self, data: bytes, pointer: int = 0) -> None:
        self.data, self.pointer = data, pointer
        self.at = pointer + struct.unpack_from("<I", data, pointer)[0]
        self.first = struct.unpack_from("<i", data, self.at)[0]  # a length, or the way back to a record's layout

    def address(self, slot: int) -> int:
        return self.at + struct.unpack_from("<H", self.data, self.at - self.first + 4 + 2 * slot)[0]

    def __getitem__(self, slot: int) -> "Saved":
        return Saved(self.data, self.address(slot))

    def items(self) -> list["Saved"]:
        return [Saved(self.data, self.at + 4 + 4 * index) for index in range(self.first)]

    def text(self) -> str:
        return self.data[self.at + 4 : self.at + 4 + self.first].decode()


def specialization(func: hl.Func, stage: int, index: int) -> hl.Stage:
    """Returns a specialization that a stage already has, which Halide hands out only in return for its condition."""
    data, parameters = hl.serialize_pipeline(hl.Pipeline(func), get_params=True)
    record = next(each for each in Saved(data)[FUNCS].items() if each[FUNC_NAME].text() == func.name())
    branch = [record[PURE_STAGE], *record[UPDATE_STAGES].items()][stage][SPECIALIZATIONS].items()[index]
    # A copy of the Func gets the condition as its value. Offsets only point forward, so they lead into a second copy.
    kinds, value = record[PURE_STAGE][STAGE_VALUES], record[PURE_STAGE][STAGE_VALUES + 1].items()[0].pointer
    edited = bytearray(2 * data)
    edited[kinds.at + 4] = data[branch.address(SPECIALIZATION_CONDITION)]
    struct.pack_into("<I", edited, value, len(data) + branch[SPECIALIZATION_CONDITION + 1].at - value)
    condition = hl.deserialize_pipeline(bytes(edited), parameters).outputs()[0].values()[0]
    return (func.update(stage - 1) if stage else func).specialize(condition)


def compute_hosts(pipeline: hl.Pipeline) -> Hosts:
    """Returns the name of the Func in whose loops each Func is computed."""
    hosts = {}
    for record in Saved(hl.serialize_pipeline(pipeline))[FUNCS].items():
        level = record[FUNC_SCHEDULE][COMPUTE_LEVEL]
        hosts[record[FUNC_NAME].text()] = level[LEVEL_FUNC].text() if level[LEVEL_VAR].text() else None
    return hosts | {output.name(): "" for output in pipeline.outputs()}


def require_no_schedule(pipeline: hl.Pipeline) -> None:
    """Refuses a pipeline that has a schedule, since Halide cannot undo one and the two would be stacked."""
    hosts = compute_hosts(pipeline)
    outputs = [output.name() for output in pipeline.outputs()]
    for record in Saved(hl.serialize_pipeline(pipeline))[FUNCS].items():
        name = record[FUNC_NAME].text()
        if record[EXTERN_NAME].text():
            continue
        stages = [stage[STAGE_SCHEDULE] for stage in (record[PURE_STAGE], *record[UPDATE_STAGES].items())]
        loops = [loop for stage in stages for loop in stage[LOOPS].items()]
        args = [arg.text() for arg in record[FUNC_ARGS].items()]
        if (
            (hosts[name] is not None and name not in outputs)
            or any(stage[SPLITS].first for stage in stages)
            or any(loop.address(LOOP_KIND) != loop.at and loop.data[loop.address(LOOP_KIND)] for loop in loops)
            or [loop[LOOP_VAR].text() for loop in loops[: len(args)]] != args
        ):
            raise ValueError(f"this schedule is for the bare algorithm, but {name} already has one; delete that first")


def calls_among(funcs: Mapping[str, hl.Func]) -> dict[str, list[str]]:
    """Returns the earlier Funcs that each one calls. The bindings cannot walk an Expr, but they can print one."""
    calls: dict[str, list[str]] = {}
    for name, func in funcs.items():
        exprs = [] if func.is_extern() else list(func.values())
        for update in range(func.num_update_definitions()):
            exprs += [*func.update_args(update), *func.update_values(update)]
        text = " ".join(map(repr, exprs))
        found = {other: re.search(rf"[ (!)]{re.escape(other)}\(", text) for other in calls if f"{other}(" in text}
        calls[name] = [other for _, other in sorted((call.start(), other) for other, call in found.items() if call)]
    return calls


def just_before(pipeline: hl.Pipeline, func: hl.Func, reader: hl.Func) -> list[list[hl.Func]]:
    """Returns the chains that put `func` after the other stored Funcs which `reader` needs."""
    funcs, hosts = all_funcs(hl.Pipeline(reader)), compute_hosts(pipeline)
    calls, is_outside = calls_among(funcs), not is_inside(func.name(), reader.name(), hosts)
    chains, seen = [], {func.name()}

    def visit(caller: str) -> None:
        for name in calls[caller]:
            if name not in seen:
                seen.add(name)
                if hosts[name] is None or (is_outside and is_inside(name, reader.name(), hosts)):
                    visit(name)
                else:
                    chains.append([funcs[name], func])

    visit(reader.name())
    return chains


def recompute(pipeline: hl.Pipeline, *requests: Sequence[hl.Func | int]) -> list[hl.Func]:
    """Returns a clone of each request's first Func for the others. A number stands for an earlier request's clone."""
    funcs = all_funcs(pipeline)
    for reader in (each for request in requests for each in request if isinstance(each, hl.Func)):
        funcs |= {} if reader.name() in funcs else all_funcs(hl.Pipeline(reader))
    names = [func.name() for func, *_ in requests if isinstance(func, hl.Func)]
    wanted = [
        (name, [(names[each], each) if isinstance(each, int) else (each.name(), None) for each in request[1:]])
        for name, request in zip(names, requests, strict=True)
    ]
    made: dict = {(name, None): func for name, func in funcs.items()}
    for copy, source, readers in clone_calls(wanted, calls_among(funcs), compute_hosts(pipeline)):
        made[copy] = made[source].clone_in([made[reader] for reader in readers])
    return [made[name, number] for number, name in enumerate(names)]
