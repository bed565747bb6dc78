"""Writes the directives that turn the loops of a stage into a GPU kernel."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

import msgspec

from schedopt.analysis.gpu_support import why_on_host
from schedopt.ir.gpu import limits_of
from schedopt.ir.graph import Func, Graph, depth_first
from schedopt.schedule.directives import Directive
from schedopt.schedule.names import Labels
from schedopt.schedule.stage_loops import GUARD, StageLoops

WARP = 32


class Axes(msgspec.Struct, frozen=True):
    """Says which loops of a stage are spread over threads, and which are unrolled.

    Its other pure Vars are spread over blocks. In a member of a kernel they run serially instead.
    """

    threads: tuple[str, ...]  # There are at most two. Neighbouring threads lie along the first.
    unrolled: tuple[str, ...] = ()


class Launch(msgspec.Struct, frozen=True, tag=True):
    """The shape of a kernel: the threads of one block, and the tile that the block computes."""

    axes: Axes
    threads: tuple[int, ...]
    tile: tuple[int, ...]  # the points of one block, along each axis
    atomic: bool = False
    flat_grid: bool = False  # All blocks lie along x, since a grid allows few along y and z.
    lanes: int = 0  # If this is above 0, the first RVar is dealt out to this many partial results.

    def __str__(self) -> str:
        return f"block of {'x'.join(map(str, self.tile)) or 1}"


@dataclass
class KernelLevels:
    """The directives of a stage, and the loops in it at which other Funcs can be computed."""

    block: str = ""
    point: str = ""  # the loop whose body is all that one thread does for one point
    directives: list[Directive] = field(default_factory=list)


def kernel_loops(func: Func, number: int, label: str, launch: Launch) -> KernelLevels:
    """Schedules one stage as a kernel. Its loops, from the outside in, are:

    gpu_blocks: the other pure Vars, fused into one loop
      gpu_blocks: the tiles                                 the level `block`
        gpu_threads
          for each step, if a tile is larger than a block   the level `point`
            for the RVars
              unrolled Vars
    """
    loops = StageLoops(func, number, label)
    axes = launch.axes
    if launch.atomic:
        loops.add("atomic")
    if not axes.threads:
        _finish(loops, axes, [], [])
        loops.add("gpu_single_thread")
        return KernelLevels(directives=loops.directives)
    blocks = [loops.fresh(var, "block") for var in axes.threads]
    tiles_at_once = launch.tile == launch.threads and not launch.atomic and not launch.flat_grid
    if tiles_at_once:
        steps, threads = [], [loops.fresh(var, "thread") for var in axes.threads]
        loops.add("gpu_tile", *(loops.names[var] for var in axes.threads), *blocks, *threads, *launch.tile, GUARD)
    else:
        stepped = [var for var, a, b in zip(axes.threads, launch.tile, launch.threads, strict=True) if a != b]
        for index, var in enumerate(axes.threads):
            inner = loops.fresh(var, "in" if var in stepped else "thread")
            blocks[index], loops.names[var] = loops.split(var, blocks[index], inner, launch.tile[index])
        steps, threads = _deal_out(loops, axes, launch.threads, stepped)
    rest = [loops.names[var] for var in loops.pure if var not in (*axes.threads, *axes.unrolled)]
    if not tiles_at_once or rest or axes.unrolled or loops.rvars:
        _finish(loops, axes, [*steps, *threads, *blocks], rest)
    blocks, rest = (_fused(loops, [*blocks, *rest]), []) if launch.flat_grid else (blocks, _fused(loops, rest))
    if not tiles_at_once:
        loops.add("gpu_threads", *threads)
    if outer := rest if tiles_at_once else [*blocks, *rest]:
        loops.add("gpu_blocks", *outer)
    loops.add("never_partition_all")
    return KernelLevels(blocks[0], [*steps, *threads][0], loops.directives)


def shared_loops(func: Func, number: int, label: str, axes: Axes, counts: Sequence[int]) -> KernelLevels:
    """Schedules one stage of a Func that a block computes in shared memory.

    The block's threads step across the region, so the number of threads does not depend on the region's size.
    """
    loops = StageLoops(func, number, label)
    steps, threads = _deal_out(loops, axes, counts, axes.threads)
    rest = [loops.names[var] for var in loops.pure if var not in (*axes.threads, *axes.unrolled)]
    _finish(loops, axes, [*steps, *rest], threads)
    if threads:
        loops.add("gpu_threads", *threads)
    loops.add("never_partition_all")
    return KernelLevels(point=next(iter(steps), ""), directives=loops.directives)


def _deal_out(loops: StageLoops, axes: Axes, counts: Sequence[int], stepped: Sequence[str]) -> tuple[list[str], ...]:
    """Splits each `stepped` Var into steps and threads. Returns the step loops and the thread loops."""
    steps = []
    for var, count in zip(axes.threads, counts, strict=False):
        if var in stepped:
            step, loops.names[var] = loops.split(var, loops.fresh(var, "step"), loops.fresh(var, "thread"), count)
            steps.append(step)
    return steps, [loops.names[var] for var in axes.threads]


def _fused(loops: StageLoops, names: Sequence[str]) -> list[str]:
    """Fuses the loops, since a grid has only three dimensions. Returns a list of at most one loop."""
    names = list(names)
    while len(names) > 1:
        loops.add("fuse", names[0], names[1], fused := loops.fresh("", f"slice{len(names)}"))
        names[:2] = [fused]
    return names


def _finish(loops: StageLoops, axes: Axes, middle: Sequence[str], outer: Sequence[str]) -> None:
    """Orders the loops: the unrolled Vars innermost, then the serial RVars, then `middle`, and then `outer`."""
    serial = [var for var in loops.rvars if var not in axes.threads]
    order = [*(loops.names[var] for var in (*axes.unrolled, *serial)), *middle, *outer]
    if len(order) > 1:
        loops.add("reorder", *order)
    for var in axes.unrolled:
        loops.add("unroll", loops.names[var])


def partial_results(func: Func, number: int, labels: tuple[str, str], launch: Launch) -> list[Directive]:
    """Spreads a reduction over threads with `rfactor`. `labels` names the Func and its partial results.

    Neighbouring threads reduce neighbouring values, and a further kernel merges their results:

        for each lane, in parallel:
          for each round: partial(lane) += value(round * lanes + lane)
        for each lane: result += partial(lane)
    """
    label, partial = labels
    loops = StageLoops(func, number, label)
    lane = loops.fresh("", "lane")
    dealt = loops.split(loops.rvars[0], "round", "dealt", launch.lanes)[1]
    directives = [*loops.directives, Directive(label, "rfactor", (dealt, lane), number, partial)]
    directives.append(Directive(partial, "compute_root"))
    block, thread = loops.fresh("", "lane_block"), loops.fresh("", "lane_thread")
    for stage in (0, 1):
        own = StageLoops(func, number if stage else 0, partial)
        rest = [own.names[var] for var in own.pure]
        own.add("split", lane, block, thread, min(launch.lanes, 2 * WARP), GUARD)
        own.add("reorder", *(own.names[var] for var in own.rvars), thread, block, *rest)
        own.add("gpu_threads", thread)
        own.add("gpu_blocks", block, *_fused(own, rest))
        own.add("never_partition_all")
        directives += [replace(directive, stage=stage) for directive in own.directives]
    merge = StageLoops(func, 0, label)  # The merge loops over every Var, even where the update scattered.
    blocks = _fused(merge, [merge.names[var] for var in merge.pure])
    merge.add("gpu_blocks" if blocks else "gpu_single_thread", *blocks)
    return [*directives, *(replace(directive, stage=number) for directive in merge.directives)]


def plain_kernels(
    graph: Graph, labels: Labels, names: Sequence[str], stored: Collection[str], target: str
) -> list[Directive]:
    """Makes a kernel of each stage of the Funcs in `names`, in a way that suits any size.

    `stored` holds all the Funcs that are not inlined. A Func that no kernel can compute is left on the host.
    """
    rows = limits_of(target).threads // WARP
    directives = []
    for func in map(graph.funcs.__getitem__, names):
        inlined = depth_first([func.name], lambda at: [name for name in graph.funcs[at].reads if name not in stored])
        if why_on_host(func, (n for at in inlined for stage in graph.funcs[at].stages for n in stage.nodes), target):
            continue
        for number, stage in enumerate(func.stages):
            axes = Axes(tuple(func.pure_vars(stage)[:2]))
            counts = (WARP, min(rows, 8))[: len(axes.threads)]
            directives += kernel_loops(func, number, labels.of[func.name], Launch(axes, counts, counts)).directives
    return directives
