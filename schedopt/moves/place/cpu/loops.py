"""Writes the loops of one stage on a CPU. From the outside in, they are:

parallel tile:              # the outermost loops over tiles, fused until there are enough tasks; or a few bands
    for each further tile:  # Members are computed at the innermost of these, called `tile`.
        for row:            # the Var that windows slide along, then the other Vars
            for x:          # the vectorized Var, a block at a time
                one block   # see InnerLoops
"""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from schedopt.analysis.facts import PipelineFacts
from schedopt.analysis.strides import Condition
from schedopt.cost.stage import InnerLoops
from schedopt.cost.tile import GroupLoops
from schedopt.schedule.formula import Formula
from schedopt.schedule.stage_loops import GUARD, SHIFT_INWARDS, StageLoops

BAND = "task"  # the loop over bands of tiles
_TASKS_PER_THREAD = 8
_SMALL_BUFFER = 128 << 10


class TileLoops(NamedTuple):
    sizes: Mapping[str, int] = MappingProxyType({})  # of the Vars that are split into tiles
    counts: Mapping[str, int] = MappingProxyType({})  # of the tiles along each, at the planned size
    row: str | None = None
    shifted: str | None = None  # the Var whose last tile shifts inwards; the others are guarded
    capped: Formula | None = None  # the size of its tiles, where the image may be smaller than one
    step: int = 0  # If it is not 0, the loop along `row` takes so many rows at a time, and keeps its name.
    shifts_if: tuple[Condition, ...] = ()  # Without these, the image may be shorter than a tile that has such steps.
    threads: int = 1
    holds_members: bool = False
    holds_butterflies: bool = False  # They are computed at an RVar's loop, so the lanes must lie inside that.
    parallel_rows: bool = False  # for a stage that has no tiles, whether its outermost loop is parallel
    is_allocated: bool = False  # whether Halide works out the size of the buffer from these loops
    fuses: bool = True  # whether several loops over tiles may be fused into the parallel one
    fuses_vectors: bool = True  # whether the loop along the vectors may be one of those; see `may_fuse_vectors`
    shared_rvar: str | None = None  # Threads share the tiles along this, in place of those along the Vars.
    tasks: int = 0  # If it is not 0, so many bands of tiles are the outermost loop, which `task_loop` names.
    is_hoisted: bool = True  # whether storage is hoisted to the bands, and not kept on their stacks


def may_fuse_vectors(facts: PipelineFacts, group: GroupLoops) -> bool:
    """In a fused loop, Halide cannot bound a member that is rounded up, and doubles each whole buffer that it reads."""
    output, wholes = next(iter(group.stages)), group.readers.keys() - group.stages.keys() - facts.boxes.keys()
    large = (name for name in wholes if facts.buffer_bytes[name] >= _SMALL_BUFFER)
    return all(reader == output for name in large for reader, _ in group.readers[name])


def band_vars(tiled: Iterable[str], vector: str | None, is_hoisted: bool) -> list[str]:
    """Returns the Vars that bands may go along. Along that of the vectors, Halide cannot bound hoisted storage."""
    return [var for var in tiled if var != vector or not is_hoisted]


def task_loop(stage: StageLoops) -> str:
    return stage.fresh("", BAND)


def write_loops(
    stage: StageLoops,
    loops: InnerLoops,
    tiles: TileLoops,
    tail: str,
    constant: Collection[str],
    unrolled_rvars: Sequence[str],
    *,
    partitions_blocks: bool,
    scalar_steps: int = 0,
) -> str:
    """Adds the directives to `stage`, and returns the innermost loop over tiles.

    `tail` is for the splits that make blocks. With `partitions_blocks`, Halide may peel the ragged blocks off in every
    dimension, which leaves the full ones free of guards. `scalar_steps` of the first RVar are unrolled.
    """
    block, vector = loops.block, loops.vector
    whole = [loop.var for loop in loops.unrolled if loop.first is not None and loop.var in constant]
    inner = {var: stage.names[var] for var in whole}
    sizes = dict(tiles.sizes)

    def split_block(var: str) -> None:
        inner[var] = stage.split(var, None, stage.fresh(var, "in"), block[var], tail)[1]

    # Blocks are split off before tiles. The last block can then shift into the tile before it, and the last tile's loop
    # ends with the image. Otherwise that loop would run on, with every lane masked off.
    # Around a register tile, Halide can peel the guards off only if the tiles are split first.
    # It bounds hoisted storage by the size of a tile only if the splits go from the outside in.
    # The same goes for rewinding a strip.
    for var in () if partitions_blocks or tiles.tasks else filter(sizes.__contains__, block):
        if not (tiles.step and var == tiles.row):
            split_block(var)
            sizes[var] //= block[var]
    outer, shared = (_split_bands if tiles.tasks else _split_tiles)(stage, sizes, tiles, vector)
    steps = []
    if tiles.row and tiles.step > block.get(tiles.row, 1):
        *steps, stage.names[tiles.row] = stage.split(tiles.row, None, stage.fresh(tiles.row, "step"), tiles.step)
    needs_own_lanes = loops.joins_channels or loops.piece or loops.phases > 1 or tiles.holds_butterflies
    for var in block:
        if var not in inner and (var != vector or var == tiles.row or needs_own_lanes):
            split_block(var)

    vectors = [vector] if vector and vector != tiles.row and vector not in stage.rvars else []
    rest = sorted(
        (var for var in stage.pure if var in stage.names and var not in (*whole, *vectors)),
        key=lambda var: var == tiles.row,
    )
    middle = [*stage.rvars, *vectors] if loops.reduces_inside else [*vectors, *stage.rvars]
    # LLVM keeps a sum in a register only over steps that follow each other, since the rows of a buffer may overlap.
    lanes_first = sorted(inner, key=lambda var: ((var != vector) != loops.joins_channels, var not in stage.rvars))
    stage.reorder(
        [*map(inner.__getitem__, lanes_first), *map(stage.names.__getitem__, (*middle, *rest)), *steps, *outer]
    )
    if vector and loops.phases > 1:
        stage.add("unroll", inner[vector], loops.phases, GUARD)
    if loops.reduces_across_lanes:
        stage.add("atomic")
    elif not {vector, *shared}.isdisjoint(stage.rvars):
        stage.add("allow_race_conditions")
    if vector and loops.piece:
        stage.add("vectorize", inner[vector], loops.piece, GUARD)
        stage.add("unroll", inner[vector])
    elif vector:
        stage.add("vectorize", *([inner[vector]] if vector in inner else [stage.names[vector], loops.lanes, tail]))
    for loop in loops.unrolled:
        stage.add("vectorize" if loops.joins_channels else "unroll", inner[loop.var])
    for var in unrolled_rvars:
        stage.add("unroll", stage.names[var])
    if scalar_steps:
        stage.add("unroll", stage.names[stage.rvars[0]], scalar_steps, GUARD)

    for left in range(len(shared) - 1, 0, -1):
        fused = stage.fresh("", "tile" if len(outer) == 2 else f"tasks{left if left > 1 else ''}")
        stage.add("fuse", outer[-2], outer[-1], fused)
        outer[-2:] = [fused]
    if shared or (tiles.parallel_rows and rest and vectors):
        stage.add("parallel", outer[-1] if shared else stage.names[rest[-1]])
    # Partitioning copies all that a loop holds, and pays only in the innermost one.
    paying = [*whole, *unrolled_rvars, *(block if partitions_blocks else [vector or next(iter(stage.names), "")])]
    paying += [var for var in stage.rvars[:1] if stage.has_predicate or var in block]
    paying += stage.pure[:1] if loops.reduces_across_lanes else []
    kept_whole = [label for var, label in stage.names.items() if var not in paying]
    if kept_whole := [*kept_whole, *steps, *outer]:
        stage.add("never_partition", *kept_whole)
    return outer[0] if outer else ""


def _split_bands(
    stage: StageLoops, sizes: Mapping[str, int], tiles: TileLoops, vector: str | None
) -> tuple[list[str], list[str]]:
    """Does what `_split_tiles` does, inside a few bands along the Var that has the most tiles."""
    var = max(reversed(band_vars(sizes, vector, tiles.is_hoisted) or list(sizes)), key=tiles.counts.__getitem__)
    band, _ = stage.split(var, task_loop(stage), None, sizes[var] * -(-tiles.counts[var] // tiles.tasks))
    outer, _ = _split_tiles(stage, sizes, tiles._replace(threads=1), vector)
    return [*outer, band], [var] * (tiles.threads > 1)


def _split_tiles(
    stage: StageLoops, sizes: Mapping[str, int], tiles: TileLoops, vector: str | None
) -> tuple[list[str], list[str]]:
    """Returns the loops over tiles, innermost first, and the Vars of the outermost ones, which threads share."""
    order = sorted(sizes, key=lambda var: (var not in stage.rvars, var != vector, var != tiles.row))
    pure = [var for var in reversed(order) if var in stage.pure] if tiles.threads > 1 else []
    if vector in pure and not tiles.fuses_vectors:
        others = [var for var in pure if var != vector]
        pure = others if math.prod(map(tiles.counts.__getitem__, others)) >= tiles.counts[vector] else [vector]
        order.sort(key=pure.__contains__)
    # Halide may lose the bounds of a fused loop, and allocate many times too much.
    can_do_without = (
        tiles.is_allocated
        and max(map(tiles.counts.__getitem__, pure), default=0) >= _TASKS_PER_THREAD * tiles.threads / 2
    )
    if pure and (not tiles.fuses or (can_do_without and tiles.counts[pure[0]] < _TASKS_PER_THREAD * tiles.threads)):
        pure = [max(pure, key=tiles.counts.__getitem__)]
        order.sort(key=pure.__contains__)
    if tiles.threads > 1 and tiles.shared_rvar and tiles.counts.get(tiles.shared_rvar, 1) > 1:
        pure = [tiles.shared_rvar]
        order.sort(key=pure.__contains__)
    shared: list[str] = []
    for var in pure:
        if math.prod(map(tiles.counts.__getitem__, shared)) < _TASKS_PER_THREAD * tiles.threads:
            shared.append(var)
    outer: list[str] = []
    for var in order:
        is_innermost = not outer and not len(shared) == len(order) > 1
        if (
            sizes[var] == 1
            and var in stage.pure
            and var not in (vector, tiles.row)
            and not (is_innermost and tiles.holds_members)
        ):
            outer.append(stage.names.pop(var))  # The loop itself runs over the tiles.
            continue
        name = stage.fresh("" if is_innermost else var, "tile")
        inner = stage.fresh(var, "in") if var in stage.rvars else None
        factor, tail = (tiles.capped or sizes[var], SHIFT_INWARDS) if var == tiles.shifted else (sizes[var], GUARD)
        tile, stage.names[var] = stage.split(var, name, inner, factor, tail)
        outer.append(tile)
    return outer, shared
