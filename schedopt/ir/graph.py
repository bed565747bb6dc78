"""A pipeline's Funcs, with their definitions and their current schedule."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from schedopt.ir.expr import Expr, Type, postorder


class Level(NamedTuple):
    """A loop of some Func, at which another Func is computed or stored. Stage -1 means any stage."""

    func: str
    var: str
    stage: int = -1


ROOT = Level("", "__root")
INLINE = Level("", "")
OUTERMOST = "__outermost"


@dataclass(frozen=True)
class Loop:
    """One loop of a stage, after its splits and reorders."""

    var: str  # with the names it was split from, as in y.yo
    kind: str  # serial, parallel, vectorized, unrolled, extern, gpu_block, gpu_thread or gpu_lane
    is_rvar: bool
    is_ordered: bool  # an RVar whose iterations may depend on each other

    @property
    def name(self) -> str:
        return self.var.rpartition(".")[2]


@dataclass(frozen=True)
class Split:
    """A split, rename or fuse of a stage's Vars, as Halide records it."""

    kind: str  # split, rename or fuse
    old: str
    outer: str
    inner: str
    factor: Expr | None
    tail: str

    @property
    def shifts_inwards(self) -> bool:
        """Whether its tail shifts inwards in a pure definition, where Auto means ShiftInwards."""
        return self.kind == "split" and self.tail in ("Auto", "ShiftInwards")


@dataclass(frozen=True)
class Range:
    """The min and extent that an RDom, a bound or an estimate gives to a Var."""

    var: str
    min: Expr | None
    extent: Expr | None


@dataclass(frozen=True)
class Stage:
    """The pure definition of a Func, or one of its updates."""

    args: tuple[Expr, ...]
    values: tuple[Expr, ...]
    predicate: Expr | None
    rvars: tuple[Range, ...]
    loops: tuple[Loop, ...]  # innermost first, ending with OUTERMOST
    splits: tuple[Split, ...] = ()
    fused_with: Level = INLINE
    specializations: tuple["Stage", ...] = ()
    touched: bool = False
    condition: Expr | None = None  # of a specialization

    @cached_property
    def nodes(self) -> list[Expr]:
        return postorder((*([self.predicate] if self.predicate else ()), *self.values, *self.args))

    def has_loops(self, *kinds: str) -> bool:
        """Returns whether the stage, or a specialization of it, has a loop of one of these kinds."""
        return any(loop.kind in kinds for loop in self.loops) or any(
            each.has_loops(*kinds) for each in self.specializations
        )

    @property
    def reorders_steps(self) -> bool:
        """Whether the stage, or a specialization of it, takes the steps of its RDom in another order than written."""
        written = [rvar.var for rvar in self.rvars]
        for split in self.splits:
            if split.kind != "fuse" and split.old in written:
                at = written.index(split.old)
                written[at : at + 1] = [split.inner, split.outer] if split.kind == "split" else [split.outer]
        taken = [loop.var for loop in self.loops if loop.var in written]
        in_order = taken == [var for var in written if var in taken]
        return not in_order or any(each.reorders_steps for each in self.specializations)

    def loop_index(self, var: str) -> int | None:
        """Returns the position of a loop, counting from the innermost, or None if there is no such loop."""
        return next((i for i, loop in enumerate(self.loops) if var in (loop.var, loop.name)), None)


@dataclass(frozen=True, eq=False)
class Func:
    """A Func and its schedule. Its calls name the Funcs that are really read, with wrappers and clones substituted."""

    name: str
    args: tuple[str, ...]
    types: tuple[Type, ...]
    stages: tuple[Stage, ...]  # empty for an extern stage
    reads: tuple[str, ...]
    written_calls: tuple[str, ...]  # the Funcs that the definition names, in the order in which Halide meets them
    origin: str = ""  # In a clone, this names the Func that was cloned.
    after: tuple[str, ...] = ()  # the Funcs that ordering edges put first, although they are never read
    compute: Level = INLINE
    store: Level = INLINE
    hoist: Level = INLINE
    bounds: tuple[Range, ...] = ()
    estimates: tuple[Range, ...] = ()
    wrappers: Mapping[str, str] = field(default_factory=dict)  # by consumer, with "" for a global wrapper
    storage_order: tuple[str, ...] = ()
    has_storage_directives: bool = False  # aligned, bounded or folded by hand
    memory: str = "Auto"
    is_memoized: bool = False
    is_async: bool = False
    is_traced: bool = False
    extern: str = ""
    extern_scalars: tuple[Type, ...] = ()

    @property
    def point_bytes(self) -> int:
        return sum(element.size for element in self.types)

    def pure_vars(self, stage: Stage) -> list[str]:
        """Returns the Vars that a stage loops over. An update may put another Expr in a Var's place."""
        return [var for var, arg in zip(self.args, stage.args, strict=True) if arg.op == "var" and arg.name == var]

    @cached_property
    def has_effects(self) -> bool:
        return self.is_traced or any(node.op == "effect" for stage in self.stages for node in stage.nodes)

    @property
    def merges_partial_results(self) -> bool:
        """Whether an update merges the intermediate Func of an `rfactor`, which Halide names with "_intm".

        Such a Func must not be cloned. In Halide 21 the clone's update reads its running value from the original.
        """
        return len(self.stages) > 1 and any("_intm" in name for name in self.written_calls)

    @cached_property
    def has_loop_directives(self) -> bool:
        """Whether any loop is split, reordered, fused or not serial. A specialization alone is not."""

        def is_changed(stage: Stage) -> bool:
            natural = [*(rvar.var for rvar in stage.rvars), *self.pure_vars(stage), OUTERMOST]
            return (
                bool(stage.splits)
                or stage.fused_with != INLINE
                or [(loop.var, loop.kind) for loop in stage.loops] != [(var, "serial") for var in natural]
                or any(is_changed(branch) or branch.specializations for branch in stage.specializations)
            )

        return any(map(is_changed, self.stages))


@dataclass(frozen=True)
class Input:
    """An ImageParam or a scalar Param."""

    name: str
    type: Type
    dimensions: int
    is_buffer: bool


@dataclass(frozen=True, eq=False)
class Graph:
    """All the Funcs of a pipeline, by name, with its inputs and outputs."""

    funcs: Mapping[str, Func]
    outputs: tuple[str, ...]
    inputs: Mapping[str, Input]
    embedded: Mapping[str, tuple[tuple[int, int], ...]] = field(default_factory=dict)  # (min, extent) of each Buffer

    @cached_property
    def order(self) -> list[str]:
        """The Funcs that the outputs need, producers first. Names and ordering edges play no part."""
        return list(depth_first(self.outputs, lambda name: self.funcs[name].reads))

    @cached_property
    def consumers(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {name: [] for name in self.order}
        for name in self.order:
            for producer in self.funcs[name].reads:
                found[producer].append(name)
        return found

    @cached_property
    def is_scheduled(self) -> bool:
        """Whether any Func has been given a loop directive or a compute level."""
        return any(
            func.has_loop_directives or (func.compute != INLINE and func.name not in self.outputs and not func.extern)
            for func in map(self.funcs.__getitem__, self.order)
        )

    @property
    def is_specialized(self) -> bool:
        """Whether any stage has a specialization."""
        return any(stage.specializations for func in self.funcs.values() for stage in func.stages)

    @cached_property
    def nodes(self) -> list[Expr]:
        """The nodes of every stage's Exprs."""
        return [node for func in self.funcs.values() for stage in func.stages for node in stage.nodes]

    def buffers_of(self, name: str) -> list[str]:
        """Returns the names of a Func's buffers. Halide gives each element of a Tuple its own."""
        count = len(self.funcs[name].types)
        return [name] if count == 1 else [f"{name}.{index}" for index in range(count)]

    def compute_level(self, name: str) -> Level:
        return ROOT if name in self.outputs else self.funcs[name].compute

    def storage_level(self, name: str) -> Level:
        func = self.funcs[name]
        if name in self.outputs:
            return ROOT
        return next((level for level in (func.hoist, func.store) if level != INLINE), func.compute)


def depth_first(roots: Iterable[str], children: Callable[[str], Iterable[str]]) -> Iterator[str]:
    """Yields each node that can be reached from `roots`, after its children. These are visited in the order given."""
    seen: set[str] = set()
    stack: list[tuple[str | None, Iterator[str]]] = [(None, iter(roots))]
    while stack:
        node, pending = stack[-1]
        child = next((candidate for candidate in pending if candidate not in seen), None)
        if child is not None:
            seen.add(child)
            stack.append((child, iter(children(child))))
        else:
            stack.pop()
            if node is not None:
                yield node
