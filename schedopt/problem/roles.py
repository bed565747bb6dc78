"""What the placement search may do with each Func, given what its author has already said."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum

from schedopt.analysis.bodies import is_pointwise_reduction
from schedopt.analysis.terms import LIKELY
from schedopt.ir.expr import Expr, postorder
from schedopt.ir.graph import INLINE, ROOT, Func, Graph, depth_first
from schedopt.schedule.clones import can_clone


class State(Enum):
    INLINE = "inline"
    FUSED = "fused"  # It is computed afresh for each tile of every group that reads it.
    ROOT = "root"


@dataclass(frozen=True)
class Role:
    states: tuple[State, ...]  # The search starts from the first.
    reason: str = ""  # why there is only one state
    authored: bool = False  # Its loops are its author's, and stay.
    attached: bool = False  # Its author computes it inside another Func, and it goes where that goes.
    clonable: bool = True


@dataclass(frozen=True)
class Decided:
    """What is settled before the search starts. All are names of Funcs."""

    placed: Collection[str] = ()  # These stay where the schedule has them.
    inline_only: Mapping[str, str] = field(default_factory=dict)  # with the reason
    never_inline: Collection[str] = ()
    ours: Collection[str] = ()  # Any splits that these have come from our own rfactor.
    may_stage_inputs: bool = False


def is_input_wrapper(func: Func) -> bool:
    """Returns whether this is the Func through which Halide reads an ImageParam or a Buffer."""
    values = func.stages[0].values if len(func.stages) == 1 else ()
    return len(values) == 1 and values[0].op == "image" and values[0].args == func.stages[0].args and "_im" in func.name


def is_copy(graph: Graph, name: str) -> bool:
    """Returns whether a Func only moves values, perhaps through wrappers, identities or a boundary condition."""
    func = graph.funcs[name]

    def moves(value: Expr) -> bool:
        if value.op == "func":
            return graph.compute_level(value.name) != INLINE or is_copy(graph, value.name)
        if value.op == "select":
            tests_pixels = any(node.op in ("func", "image") for node in postorder(value.args[:1]))
            return not tests_pixels and all(map(moves, value.args[1:]))
        return moves(value.args[0]) if value.name in LIKELY else value.op in ("image", "const", "param")

    return (
        len(func.stages) == 1
        and bool(func.reads or func.stages[0].values[0].op == "image")
        and all(map(moves, func.stages[0].values))
    )


def assign_roles(graph: Graph, decided: Decided) -> dict[str, Role]:
    funcs = [graph.funcs[name] for name in graph.order]
    enclosing = {level.func for func in funcs for level in (func.compute, func.store, func.hoist)}
    fused = {
        name
        for func in funcs
        for stage in func.stages
        if stage.fused_with.func
        for name in (func.name, stage.fused_with.func)
    }
    between = _between_inner_funcs_and_their_loops(graph)
    return {
        func.name: _role(graph, func, decided, func.name in enclosing, func.name in fused, func.name in between)
        for func in funcs
    }


def _role(graph: Graph, func: Func, decided: Decided, encloses: bool, is_fused: bool, is_between: bool) -> Role:
    """`encloses` says that another Func is computed or stored in its loops."""
    name, level = func.name, graph.compute_level(func.name)
    authored = (func.has_loop_directives and name not in decided.ours) or encloses or is_fused
    clonable = can_clone(graph, name) and not encloses and not is_fused and level in (ROOT, INLINE)

    def only(state: State, reason: str = "") -> Role:
        return Role((state,), reason, authored, attached=state == State.FUSED, clonable=clonable)

    if level not in (ROOT, INLINE):
        return only(State.FUSED)
    if level == INLINE and not func.extern:
        if name in decided.inline_only:
            return only(State.INLINE, decided.inline_only[name])
        if name in decided.placed or is_between:
            return only(State.INLINE)
        if is_input_wrapper(func):
            is_free = decided.may_stage_inputs and clonable and bool(func.args) and not authored
            return Role((State.INLINE, State.FUSED, State.ROOT)) if is_free else only(State.INLINE)
    if reason := _why_whole(graph, func, is_fused) or ("the schedule says so" if name in decided.placed else ""):
        return only(State.ROOT, reason)
    can_inline = is_pointwise_reduction(func) and name not in decided.never_inline
    if len(func.stages) > 1 and (func.bounds or authored):
        can_inline = False  # Halide would compute the whole bound, or run the author's loops, for every point.
    if encloses or _has_layout(func) or any(stage.specializations for stage in func.stages):
        can_inline = False  # A copy into another layout has a purpose.
    return Role((State.ROOT, State.FUSED, *[State.INLINE] * can_inline), "", authored, clonable=clonable)


def _why_whole(graph: Graph, func: Func, is_fused: bool) -> str:
    reasons = {
        "it is an output": func.name in graph.outputs,
        "it is an extern stage, which is never run twice": func.extern,
        "it is staged for an extern": any(graph.funcs[name].extern for name in graph.consumers[func.name]),
        "it has a side effect, so each point is computed once": func.has_effects,
        "it is memoized or async": func.is_memoized or func.is_async,
        "it shares its loops through compute_with": is_fused,
        "its storage is placed by hand": func.hoist != INLINE or func.memory not in ("Auto", "Heap"),
        "a Func inside it is stored at root": any(
            other.compute.func == func.name and graph.storage_level(other.name) == ROOT
            for other in graph.funcs.values()
        ),
    }
    return next((reason for reason, holds in reasons.items() if holds), "")


def _has_layout(func: Func) -> bool:
    return func.storage_order != func.args or func.has_storage_directives


def _between_inner_funcs_and_their_loops(graph: Graph) -> set[str]:
    """Returns the readers of each Func that is computed in a consumer's loops. They must stay inside those loops."""

    def inside(name: str, outer: str) -> Iterable[str]:
        def readers(at: str) -> Sequence[str]:
            return graph.consumers[at] if at != outer and graph.compute_level(at) == INLINE else ()

        return depth_first(graph.consumers[name], readers)

    return {at for name in graph.order if (outer := graph.compute_level(name).func) for at in inside(name, outer)}
