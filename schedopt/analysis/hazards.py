"""Rules that keep a plan clear of Halide's known faults. docs/halide-faults.md describes each fault."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from schedopt.analysis.narrowed_floats import narrowings
from schedopt.analysis.scaled_doubles import scaled_doubles
from schedopt.analysis.shifted_tails import input_shields
from schedopt.analysis.terms import LIKELY
from schedopt.ir.expr import Expr, postorder
from schedopt.ir.graph import INLINE, Graph, depth_first

_FOLD = "Halide merges a float's cast to an integer with a narrower cast that it meets, which changes the result"
_DOUBLES = "Halide cannot compile a vector that scales a small unsigned integer as a float64"
_SHIELD = "were it inline, a later ShiftInwards would read before the start of an input on a narrow region"
_NAMESAKE = "an input has the same name, and Halide cannot store a Func under that; rename the Func"
_UNREAD = "an element of a Tuple is never read, and Halide must not be made to compute it"
_UNREAD_STORED = "Halide crashes if it inlines a Tuple whose unread element calls a stored Func"


@dataclass
class Hazards:
    """What a plan must not do. Each field maps a Func's name to the reason, and holds for its clones too."""

    stays_inline: dict[str, str] = field(default_factory=dict)
    stays_stored: dict[str, str] = field(default_factory=dict)  # at any level
    not_unrolled: dict[str, str] = field(default_factory=dict)  # nor specialized, nor factored by rfactor
    not_vectorized: dict[str, str] = field(default_factory=dict)  # an author's own vectors stay
    computed_once: dict[str, str] = field(default_factory=dict)  # outputs whose tails must not shift inwards


def hazards(graph: Graph) -> Hazards:
    """Returns the restrictions on plans for `graph`, which is the pipeline as written. Most pipelines have none."""
    found = Hazards()
    _keep_casts_as_they_are(graph, found)
    _keep_unread_elements_dead(graph, found)
    _keep_scaled_doubles_scalar(graph, found)
    found.stays_stored |= dict.fromkeys(input_shields(graph), _SHIELD)
    found.stays_inline |= dict.fromkeys(graph.funcs.keys() & {*graph.inputs, *graph.embedded}, _NAMESAKE)
    found.stays_inline = {name: why for name, why in found.stays_inline.items() if name not in found.stays_stored}
    return found


def _is_inline(graph: Graph, name: str) -> bool:
    return graph.compute_level(name) == INLINE and not graph.funcs[name].extern


def _keep_casts_as_they_are(graph: Graph, found: Hazards) -> None:
    """Casts that are apart as written stay apart. Casts that have met stay in the same scalar code."""

    def while_inline(name: str) -> list[str]:
        return graph.consumers[name] if _is_inline(graph, name) else []

    for holder, source in narrowings(graph):
        if stored := [name for name in source.path if not _is_inline(graph, name)]:
            found.stays_stored |= dict.fromkeys(stored, _FOLD)
            continue
        found.stays_inline |= dict.fromkeys(source.path, _FOLD)
        # A Func with updates goes through memory wherever it is, so storing it frees its readers to use vectors.
        is_inline = _is_inline(graph, holder) and (len(graph.funcs[holder].stages) == 1 or graph.is_scheduled)
        if source.is_direct or source.needs_pure_var:
            (found.stays_inline if is_inline else found.stays_stored)[holder] = _FOLD
        if source.is_direct:
            scalar = list(depth_first([holder], while_inline)) if is_inline else [holder]
            found.not_vectorized |= dict.fromkeys(scalar, _FOLD)
            found.not_unrolled |= dict.fromkeys(scalar, _FOLD)  # LLVM makes vectors of unrolled copies.
            found.stays_stored |= {name: _FOLD for name in scalar if not _is_inline(graph, name)}
            for name in source.converted_in:
                (found.stays_inline if _is_inline(graph, name) else found.stays_stored)[name] = _FOLD
            # The compiler would work the merged cast of an exterior's constant out, and that does not wrap.
            exteriors = (name for name in _constant_exteriors(graph, holder) if name not in found.stays_inline)
            found.stays_stored |= dict.fromkeys(exteriors, _FOLD)
        elif source.needs_pure_var:  # any loop around the Func may fix the Var
            found.not_unrolled |= dict.fromkeys(depth_first([holder], graph.consumers.__getitem__), _FOLD)
        elif source.needs_rvar:
            found.not_unrolled[holder] = _FOLD


def _constant_exteriors(graph: Graph, reader: str) -> Iterator[str]:
    """Yields the boundary conditions behind a Func that give a value of their own outside the input."""
    for name in depth_first(graph.funcs[reader].reads, lambda at: graph.funcs[at].reads):
        values = (value for stage in graph.funcs[name].stages for value in stage.values)
        if any(value.op == "select" and value.args[-1].name in LIKELY for value in values):
            yield name


def _keep_scaled_doubles_scalar(graph: Graph, found: Hazards) -> None:
    """A stored Func between the cast and the product stays stored. If there is none, the product stays scalar."""

    def while_inline(name: str) -> list[str]:
        return graph.consumers[name] if name in found.stays_inline else []

    for holder, path in scaled_doubles(graph):
        if stored := [name for name in path if not _is_inline(graph, name)]:
            found.stays_stored |= dict.fromkeys(stored, _DOUBLES)
            continue
        for name in depth_first([holder], while_inline):
            found.not_vectorized[name] = _DOUBLES
            found.stays_stored |= {} if name in found.stays_inline else {name: _DOUBLES}


def _keep_unread_elements_dead(graph: Graph, found: Hazards) -> None:
    """Inlining a Tuple drops its unread elements, and with them the Funcs that only they call.

    Halide still infers bounds for such a Func if it is stored or has updates, and crashes if it reads a stored Func.
    Storing the Tuple avoids that, but computes the unread elements, which may need a larger input.
    """
    read = {(name, 0) for name in graph.outputs}
    for name in reversed(graph.order):
        for index in range(len(graph.funcs[name].types)):
            read.update(_elements_read(graph, name, index) if (name, index) in read else ())
    live = {name for name, _ in read}

    def producers(names: Iterable[str]) -> list[str]:
        return list(depth_first(names, lambda name: graph.funcs[name].reads))

    for name in (name for name in graph.order if name in live and _can_drop_elements(graph, name)):
        values = list(enumerate(graph.funcs[name].stages[0].values))
        loads = _loads(value for index, value in values if (name, index) not in read)
        if not loads or loads <= _loads(value for index, value in values if (name, index) in read):
            continue
        dead = [other for other in producers(load.name for load in loads if load.op == "func") if other not in live]
        staged = [other for other in dead if _has_own_loops(graph, other)]
        below = producers(producer for other in staged for producer in graph.funcs[other].reads)
        if not _is_inline(graph, name):
            found.stays_stored |= {name: _UNREAD_STORED} if dead else {}
        elif any(_has_own_loops(graph, other) for other in below):
            found.stays_stored[name] = _UNREAD_STORED  # Halide cannot even compile it as written
        else:
            found.stays_inline |= {other: _UNREAD for other in (name, *dead, *below) if _is_inline(graph, other)}


def _has_own_loops(graph: Graph, name: str) -> bool:
    return not _is_inline(graph, name) or len(graph.funcs[name].stages) != 1


def _can_drop_elements(graph: Graph, name: str) -> bool:
    func = graph.funcs[name]
    return len(func.stages) == 1 and len(func.types) > 1 and name not in graph.outputs


def _loads(values: Iterable[Expr]) -> set[Expr]:
    return {node for node in postorder(values) if node.op in ("func", "image")}


def _elements_read(graph: Graph, name: str, index: int) -> list[tuple[str, int]]:
    """Returns the elements of other Funcs that one element needs, if every Tuple that can be inlined is."""
    func = graph.funcs[name]
    if func.extern:
        return [(other, at) for other in func.reads for at in range(len(graph.funcs[other].types))]
    if _can_drop_elements(graph, name):
        nodes = postorder([func.stages[0].values[index]])
    else:
        nodes = [node for stage in func.stages for node in stage.nodes]
    return [(node.name, int(node.value)) for node in nodes if node.op == "func"]
