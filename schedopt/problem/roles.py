"""What may be done with each Func, given what its author has already said."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from enum import Enum

from schedopt.analysis.bodies import is_pointwise_reduction
from schedopt.analysis.terms import LIKELY
from schedopt.ir.expr import Expr, postorder
from schedopt.ir.graph import INLINE, ROOT, Func, Graph, Level, depth_first
from schedopt.schedule.clones import can_clone


class State(Enum):
    INLINE = "inline"
    FUSED = "fused"  # computed afresh for each tile of every group that reads it
    ROOT = "root"


@dataclass(frozen=True)
class Role:
    states: tuple[State, ...]  # the first is where the search starts
    reason: str = ""  # why, if there is only one
    authored: bool = False  # its loops are its author's
    attached: bool = False  # its author computes it inside another Func, and it goes where that goes
    clonable: bool = True


def is_input_wrapper(func: Func) -> bool:
    """The Func through which Halide reads an ImageParam or a Buffer."""
    values = func.stages[0].values if len(func.stages) == 1 else ()
    return len(values) == 1 and values[0].op == "image" and values[0].args == func.stages[0].args and "_im" in func.name


def is_copy(graph: Graph, name: str) -> bool:
    """It only moves values, perhaps through wrappers, inlined identities or a boundary condition."""
    func = graph.funcs[name]

    def moves(value: Expr) -> bool:
        if value.op == "func":
            return graph.compute_level(value.name) != INLINE or is_copy(graph, value.name)
        if value.op == "select":
            return not any(node.op in ("func", "image") for node in postorder(value.args[:1])) and all(
                map(moves, value.args[1:])
            )
        return moves(value.args[0]) if value.name in LIKELY else value.op in ("image", "const", "param")

    return (
        len(func.stages) == 1
        and bool(func.reads or func.stages[0].values[0].op == "image")
        and all(map(moves, func.stages[0].values))
    )


def assign_roles(graph: Graph, unbounded: Collection[str], placed: Collection[str] | None) -> dict[str, Role]:
    """`placed` are the Funcs that a partial schedule has placed; None if the author has scheduled them all."""
    levels = [level for name in graph.order for level in _levels(graph.funcs[name]) if level.func]
    hosts = {level.func for level in levels}
    fused = {
        name
        for name in graph.order
        for stage in graph.funcs[name].stages
        if stage.fused_with.func
        for name in (name, stage.fused_with.func)
    }
    between = _between_inner_funcs_and_hosts(graph)
    return {
        name: _role(graph, name, name in unbounded or name in between, placed, name in hosts, name in fused)
        for name in graph.order
    }


def _role(graph: Graph, name: str, inline_only: bool, placed: Collection[str] | None, hosts: bool, fused: bool) -> Role:
    func, level = graph.funcs[name], graph.compute_level(name)
    authored = placed is None or func.has_loop_directives or hosts or fused
    clonable = can_clone(graph, name) and not hosts and not fused and level in (ROOT, INLINE)

    def only(state: State, reason: str) -> Role:
        return Role((state,), reason, authored, attached=state == State.FUSED, clonable=clonable)

    can_inline = is_pointwise_reduction(func) and not func.extern
    if level not in (ROOT, INLINE):
        return only(State.FUSED, "")
    if (
        level == INLINE
        and (placed is None or name in placed or inline_only or is_input_wrapper(func))
        and not func.extern
    ):
        reason = "nothing bounds the indices at which it is read" if inline_only and placed is not None else ""
        return only(State.INLINE, reason)
    if reason := _why_whole(graph, func, fused) or ("the schedule says so" if name in (placed or ()) else ""):
        return only(State.ROOT, reason)
    if authored and (any(stage.splits for stage in func.stages) or hosts or len(func.stages) > 1 or _has_layout(func)):
        can_inline = False  # Halide cannot undo a split, and a copy into another layout has a purpose
    return Role((State.ROOT, State.FUSED, *[State.INLINE] * can_inline), "", authored, clonable=clonable)


def _why_whole(graph: Graph, func: Func, fused: bool) -> str:
    reasons = {
        "it is an output": func.name in graph.outputs,
        "it is an extern stage, which is never run twice": func.extern,
        "it is staged for an extern": any(graph.funcs[name].extern for name in graph.consumers[func.name]),
        "it has a side effect, so each point is computed once": func.has_effects,
        "it is memoized or async": func.is_memoized or func.is_async,
        "it shares its loops through compute_with": fused,
        "its storage is placed by hand": func.hoist != INLINE or func.memory not in ("Auto", "Heap"),
        "a Func inside it is stored at root": any(
            other.compute.func == func.name and graph.storage_level(other.name) == ROOT
            for other in graph.funcs.values()
        ),
    }
    return next((reason for reason, holds in reasons.items() if holds), "")


def _has_layout(func: Func) -> bool:
    return func.storage_order != func.args or func.has_storage_directives


def _levels(func: Func) -> tuple[Level, ...]:
    return func.compute, func.store, func.hoist


def _between_inner_funcs_and_hosts(graph: Graph) -> set[str]:
    """Whatever reads a Func that is computed inside a host must be inside that host too."""

    def inside(name: str, host: str) -> Iterable[str]:
        def readers(at: str) -> Sequence[str]:
            return graph.consumers[at] if at != host and graph.compute_level(at) == INLINE else ()

        return depth_first(graph.consumers[name], readers)

    return {other for name in graph.order if (host := graph.compute_level(name).func) for other in inside(name, host)}
