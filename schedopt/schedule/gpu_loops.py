"""Writes the directives of kernels."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from schedopt.analysis.gpu_support import why_on_host
from schedopt.ir.gpu import limits_of
from schedopt.ir.graph import Func, Graph, depth_first
from schedopt.schedule.directives import Directive
from schedopt.schedule.names import Labels
from schedopt.schedule.stage_loops import GUARD, StageLoops

WARP = 32


@dataclass(frozen=True)
class Axes:
    """How the loops of a stage are spread. The rest of its pure Vars go to blocks, or in a member run in turn."""

    threads: tuple[str, ...]  # at most two; neighbouring threads lie along the first
    unrolled: tuple[str, ...] = ()


@dataclass(frozen=True)
class Launch:
    axes: Axes
    threads: tuple[int, ...]
    tile: tuple[int, ...]  # the points of one block, along each axis
    atomic: bool = False
    flat_grid: bool = False  # All blocks lie along x, since a grid allows few along y and z.
    lanes: int = 0  # above 0, the first RVar is dealt out to this many partial results

    def __str__(self) -> str:
        return f"block of {'x'.join(map(str, self.tile)) or 1}"


@dataclass
class Levels:
    """The loops at which other Funcs can be computed."""

    block: str = ""
    point: str = ""  # holds all that one thread does for one point
    directives: list[Directive] = field(default_factory=list)


def kernel_loops(func: Func, number: int, label: str, launch: Launch) -> Levels:
    loops = StageLoops(func, number, label)
    axes = launch.axes
    if launch.atomic:
        loops.add("atomic")
    if not axes.threads:
        _finish(loops, axes, [], [])
        loops.add("gpu_single_thread")
        return Levels(directives=loops.directives)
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
    return Levels(blocks[0], [*steps, *threads][0], loops.directives)


def shared_loops(func: Func, number: int, label: str, axes: Axes, counts: Sequence[int]) -> Levels:
    """The block's threads step over the region, so that their number does not depend on its size."""
    loops = StageLoops(func, number, label)
    steps, threads = _deal_out(loops, axes, counts, axes.threads)
    rest = [loops.names[var] for var in loops.pure if var not in (*axes.threads, *axes.unrolled)]
    _finish(loops, axes, [*steps, *rest], threads)
    if threads:
        loops.add("gpu_threads", *threads)
    loops.add("never_partition_all")
    return Levels(point=next(iter(steps), ""), directives=loops.directives)


def _deal_out(loops: StageLoops, axes: Axes, counts: Sequence[int], stepped: Sequence[str]) -> tuple[list[str], ...]:
    steps = []
    for var, count in zip(axes.threads, counts, strict=False):
        if var in stepped:
            step, loops.names[var] = loops.split(var, loops.fresh(var, "step"), loops.fresh(var, "thread"), count)
            steps.append(step)
    return steps, [loops.names[var] for var in axes.threads]


def _fused(loops: StageLoops, names: Sequence[str]) -> list[str]:
    """At most one loop, since blocks have only three dimensions."""
    names = list(names)
    while len(names) > 1:
        loops.add("fuse", names[0], names[1], fused := loops.fresh("", f"slice{len(names)}"))
        names[:2] = [fused]
    return names


def _finish(loops: StageLoops, axes: Axes, middle: Sequence[str], outer: Sequence[str]) -> None:
    serial = [var for var in loops.rvars if var not in axes.threads]
    order = [*(loops.names[var] for var in (*axes.unrolled, *serial)), *middle, *outer]
    if len(order) > 1:
        loops.add("reorder", *order)
    for var in axes.unrolled:
        loops.add("unroll", loops.names[var])


def partial_results(func: Func, number: int, labels: tuple[str, str], launch: Launch) -> list[Directive]:
    """One kernel in which neighbouring threads reduce neighbouring values, and one that merges their results."""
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
    merge = StageLoops(func, 0, label)  # it runs over every Var, even where the update scattered
    blocks = _fused(merge, [merge.names[var] for var in merge.pure])
    merge.add("gpu_blocks" if blocks else "gpu_single_thread", *blocks)
    return [*directives, *(replace(directive, stage=number) for directive in merge.directives)]


def plain_kernels(
    graph: Graph, labels: Labels, names: Sequence[str], stored: Collection[str], target: str
) -> list[Directive]:
    """A kernel for each stage of each of `names`, whatever the sizes. `stored` are all that are not inlined."""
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
