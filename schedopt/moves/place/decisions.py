"""A whole schedule as one value, which can be changed, compared, priced and saved."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from typing import Any, Literal, NamedTuple

import msgspec

from schedopt.cost.stage import InnerLoops
from schedopt.ir.graph import Graph
from schedopt.problem.roles import State
from schedopt.schedule.gpu_loops import Launch


@dataclass(frozen=True)
class Restrictions:
    """What a schedule may use. A feature is turned off once Halide's lowered code shows that it does harm."""

    sliding: bool = True
    rounding_up: bool = True
    shifting_inwards: bool = True
    clones: bool = True
    helper_funcs: bool = True  # wrappers, staged inputs, register tiles, rfactor and compute_with
    shared_memory: float = 0.9  # the share of a GPU block's that may be planned; Halide's regions may be larger
    most_block_points: int | None = None  # of one iteration of a CPU's innermost loops, which no tile can be less than
    hoisting: bool = True
    fusing_loops: bool = True
    bands: bool = True  # of tiles, to which their storage is hoisted
    rewinding: bool = True  # of a strip's loop, to warm windows up; other Funcs in it may then read earlier rows
    rewinding_anywhere: bool = True  # If not, only where inputs start at the 0 that they are clamped to.

    @property
    def has_bands(self) -> bool:
        return self.bands and self.hoisting

    @property
    def shifts_strips(self) -> bool:
        """Halide rewinds only the loop of a strip that shifts inwards."""
        return self.shifting_inwards and self.rewinding


@dataclass(frozen=True)
class Factoring:
    """One rfactor of an update. cpu/rfactor.py shows the kinds."""

    label: str
    stage: int
    kind: Literal["strips", "lanes", "pairs", "whole"]
    lanes: int = 0  # the partial results along the first RVar
    rvar: int = 0  # the RVar that is cut into strips
    steps: int = 0  # of that RVar in each strip


@dataclass(frozen=True)
class Setting:
    """The decisions that come first, since they say which Funcs there are and what each may do."""

    restrictions: Restrictions = Restrictions()
    factorings: tuple[Factoring, ...] = ()
    is_sliced: bool = False  # whether the pipeline runs for one channel, or one image of a batch, at a time


class Blocks(IntEnum):
    """How large the blocks of a group may be."""

    ANY = 0
    ONE_VECTOR = 1  # A register tile may still have several rows of two.
    ONE_ROW = 2  # The vector runs along the first dimension. A register tile may have several rows of one.
    SIXTEEN_POINTS = 3
    EIGHT_POINTS = 4
    FOUR_POINTS = 5

    @property
    def most_points(self) -> int | None:
        return 16 >> (self - Blocks.SIXTEEN_POINTS) if self >= Blocks.SIXTEEN_POINTS else None


class FuncDecision(NamedTuple):
    """Where a Func is computed, and how it is stored if it is."""

    state: State
    innermost: int = 0  # the dimension that is dense in storage
    wrapped: bool = False  # A wrapper stores it, so that its own updates run in registers.
    blocks: Blocks = Blocks.ANY  # of its group, if it is stored whole
    hosts_along: int | None = None  # If it is fused, its own producers are computed for each step of this dimension.


class Tiling(msgspec.Struct, frozen=True, tag=True):
    """The tiles of one stage on a CPU. The members of its group are computed for each."""

    sizes: tuple[tuple[str, int], ...] = ()  # of the Vars that are split into tiles
    row: str | None = None  # the Var that windows slide along
    parallel: bool = False
    tasks: int = 0  # If it is not 0, the tiles lie in so many bands, and each allocates the members once.
    step: int = 0  # If it is not 0, windows slide by so many rows at a time, and otherwise by one block.

    def __str__(self) -> str:
        sizes, rows = [size for _, size in self.sizes if size > 1], dict(self.sizes).get(self.row or "")
        if rows and len(sizes) < 2:
            return f"strip of {rows} rows"
        return f"tile of {'x'.join(map(str, sizes))}" if sizes else "slice"


class GroupDecision(msgspec.Struct, frozen=True):
    """The loops of a group, which is a Func that is stored whole and the members that are fused into it."""

    tilings: tuple[Tiling | Launch, ...]  # for each stage of its output
    inner_loops: tuple[tuple[InnerLoops, ...], ...]  # on a CPU, for each stage of each Func, consumers first


@dataclass(frozen=True)
class Decisions:
    """All that a schedule says. While the search tries Funcs in other places, `groups` is empty."""

    setting: Setting
    var_names: tuple[str, ...]  # See `renamed_for`.
    funcs: tuple[tuple[str, FuncDecision], ...]  # producers first
    groups: tuple[tuple[str, GroupDecision], ...] = ()  # by the output of each, producers first

    @cached_property
    def of(self) -> dict[str, FuncDecision]:
        return dict(self.funcs)

    @cached_property
    def inlined(self) -> set[str]:
        return {name for name, decision in self.funcs if decision.state is State.INLINE}

    @cached_property
    def roots(self) -> dict[str, None]:
        """The Funcs that are stored whole, producers first. Each is the output of a group."""
        return {name: None for name, decision in self.funcs if decision.state is State.ROOT}

    @cached_property
    def has_bands(self) -> bool:
        tilings = (tiling for _, group in self.groups for tiling in group.tilings)
        return self.setting.restrictions.has_bands and any(isinstance(each, Tiling) and each.tasks for each in tilings)

    def changing(self, changes: Mapping[str, FuncDecision]) -> "Decisions":
        """Returns these with other decisions for some Funcs, and with the loops open again."""
        return Decisions(self.setting, self.var_names, tuple({**self.of, **changes}.items()))

    def restricted(self, **changes: Any) -> "Decisions":
        return replace(self, setting=replace(self.setting, restrictions=replace(self.setting.restrictions, **changes)))

    def to_json(self) -> str:
        return msgspec.json.encode(self).decode()

    @classmethod
    def from_json(cls, text: str) -> "Decisions":
        return msgspec.json.decode(text, type=cls)

    def renamed_for(self, graph: Graph) -> "Decisions":
        """Returns the same decisions for another build of the pipeline, in which Halide has made up other names."""
        funcs = dict(zip(self.of, graph.order, strict=True))
        names = dict(zip(self.var_names, var_names(graph), strict=True))
        return replace(
            self,
            var_names=tuple(names.values()),
            funcs=tuple((funcs[name], decision) for name, decision in self.funcs),
            groups=tuple((funcs[name], _renamed(group, names)) for name, group in self.groups),
        )


def var_names(graph: Graph) -> tuple[str, ...]:
    """Returns the names of all the Vars and RVars, in an order that depends on no name."""
    stages = [(func, stage) for func in map(graph.funcs.__getitem__, graph.order) for stage in func.stages]
    return tuple(dict.fromkeys(var for func, stage in stages for var in (*func.args, *(r.var for r in stage.rvars))))


def _renamed(value: Any, names: Mapping[str, str]) -> Any:
    if isinstance(value, msgspec.Struct):
        return type(value)(*_renamed(msgspec.structs.astuple(value), names))
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(_renamed(item, names) for item in value)
    return names[value] if isinstance(value, str) else value
