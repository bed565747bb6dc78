"""Reads from a lowered statement what it asks of an arena: each buffer's room and lifetime, and each loop's workers."""

import math
from collections.abc import Iterator, Sequence
from itertools import count

import halide as hl

from schedopt.bridge.arena.survey import Ranges, survey
from schedopt.bridge.environment import vector_bytes
from schedopt.bridge.stmt.lowered import Lowered
from schedopt.bridge.stmt.nodes import Allocate, Block, Free
from schedopt.bridge.stmt.stack import STACK_LIMIT
from schedopt.errors import PipelineError
from schedopt.ir.arena import Demand, SitePlan
from schedopt.ir.case import Case
from schedopt.ir.gpu import gpu_api
from schedopt.schedule.names import base_name

Site = Allocate | Block
_Path = tuple[tuple[Block, bool], ...]  # the way that each specialization around a site has gone


class Demands:
    """All that one lowered pipeline asks of an arena.

    `parts` are the demands outside every parallel loop. `sites` has a plan for each allocation and parallel loop, in
    which the layout has yet to fill in the offsets.
    """

    def __init__(self, lowered: Lowered, cases: Sequence[tuple[Case, Ranges]], *, with_crops: bool) -> None:
        """Raises PipelineError, which names the cause, if the pipeline takes memory that an arena cannot supply."""
        root, target = lowered.statement.root, hl.Target(lowered.target)
        if gpu_api(lowered.target) or (
            target.has_feature(hl.TargetFeature.HVX) and target.arch != hl.TargetArch.Hexagon
        ):
            raise PipelineError(f"an arena cannot hold the device buffers of {lowered.target}; choose a CPU target")
        self.alignment = max(16, vector_bytes(lowered.target))
        self._threads = max(case.threads for case, _ in cases)
        self._has_no_pool = self._threads == 1 and target.os == hl.TargetOS.NoOS
        self._is_specialized = lowered.graph.is_specialized
        self._surveys = [survey(lowered, case, ranges, with_crops=with_crops) for case, ranges in cases]
        paths = dict(self._sites_in(root, ()))
        self._numbers = {site: number for number, site in enumerate(paths)}
        self._most = self._pooled(paths)
        self._clock = count()
        self.sites = [SitePlan("keep")] * len(paths)
        self._workers: dict[Block, int] = {}
        self.parts = tuple(self._parts(root, self._threads, {}))
        self.stack_bytes = self._stack(root, 1)
        self.task_depth = _task_depth(root)

    def _sites_in(self, block: Block, path: _Path) -> Iterator[tuple[Site, _Path]]:
        if block.kind == "parallel":
            yield block, path
        is_choice = (
            self._is_specialized and block.otherwise and any(each.is_choice.get(block) for each in self._surveys)
        )
        inside = (*path, (block, True)) if is_choice else path
        for node in block.body:
            if type(node) is Allocate:
                _refuse_if_foreign(node)
                yield node, inside
            elif type(node) is Block:
                yield from self._sites_in(node, inside)
        if block.otherwise:
            yield from self._sites_in(block.otherwise, (*path, (block, False)) if is_choice else path)

    def _pooled(self, paths: dict[Site, _Path]) -> dict[Site, int]:
        """Gives each site the most that any site of its name asked for within the same specialization.

        Halide repeats a loop's body for its first and last iterations, and a copy may be at its largest only at a size
        that was not tried. A specialization that no call reached gets the most of all the others.
        """
        most: dict[tuple[object, ...], int] = {}
        for each in self._surveys:
            for site, amount in each.most.items():
                for key in ((type(site), site.name), (type(site), site.name, paths[site])):
                    most[key] = max(most.get(key, 0), amount)
        return {
            site: most.get((type(site), site.name, path), most.get((type(site), site.name), 0))
            for site, path in paths.items()
        }

    def _parts(self, block: Block, threads: int, live: dict[str, Demand]) -> Iterator[Demand]:
        """Yields the demands that end in the body of a block. `threads` may work on it at once.

        `live` holds the buffers of the running task. One that is not freed earlier ends with its own block.
        """
        outer = set(live)
        for node in block.body:
            if type(node) is Allocate and not node.is_in_frame:
                size, number = self._most[node], self._numbers[node]
                if self._stays_on_stack(node):
                    self.sites[number] = SitePlan("stack", 0, size)
                else:
                    live[node.name] = Demand("buffer", node.name, number, next(self._clock), 0, size)
            elif type(node) is Free and node.name in live:
                yield live.pop(node.name)._replace(end=next(self._clock))
            elif type(node) is Block:
                yield from self._enter(node, threads, live)
        for name in [name for name in live if name not in outer]:
            yield live.pop(name)._replace(end=next(self._clock))

    def _enter(self, block: Block, threads: int, live: dict[str, Demand]) -> Iterator[Demand]:
        if block.kind == "fork":
            start = next(self._clock)
            branches = [tuple(self._parts(branch, threads, {})) for branch in block.children()]
            end = next(self._clock)
            yield from (Demand("branch", "", -1, start, end, parts=parts) for parts in branches if parts)
        elif block.kind == "parallel" and (self._has_no_pool or self._needs_slabs(block)):
            workers = self._workers[block] = self._workers_for(block, threads)
            self.sites[self._numbers[block]] = SitePlan("serial" if self._has_no_pool else "slabs", workers=workers)
            start = next(self._clock)
            parts = tuple(self._parts(block, max(1, round(threads / workers)), {}))
            yield Demand("loop", block.name, self._numbers[block], start, next(self._clock), 0, workers, parts)
        else:
            yield from self._parts(block, threads, live)
            if block.otherwise:
                yield from self._enter(block.otherwise, threads, live)

    def _needs_slabs(self, block: Block) -> bool:
        buffers = [node for node in block.body if type(node) is Allocate and not node.is_in_frame]
        return not all(map(self._stays_on_stack, buffers)) or any(map(self._needs_slabs, block.children()))

    def _stays_on_stack(self, node: Allocate) -> bool:
        return node.memory == "Stack" and self._most[node] <= STACK_LIMIT

    def _workers_for(self, loop: Block, threads: int) -> int:
        """Returns a loop's number of workers. If it holds only another parallel loop, the two share the threads."""
        outer = max(1, self._most[loop])
        inner = _only_parallel_loop_in(loop)
        if inner is None:
            return min(outer, threads)
        sharings = [count for count in range(1, min(outer, threads) + 1) if round(threads / count) * count <= threads]
        return min(
            reversed(sharings),
            key=lambda count: math.ceil(outer / count) * math.ceil(self._most[inner] / (threads // count)),
        )

    def _stack(self, function: Block, copies: int) -> int:
        """Returns the bytes of this function's frames, and of those of the tasks that it may be waiting for."""

        def inside(block: Block) -> tuple[int, int]:
            plans = [self.sites[self._numbers[node]] for node in block.body if type(node) is Allocate]
            own, tasks = sum(plan.bytes for plan in plans if plan.kind == "stack") * copies, []
            for child in block.children():
                if child.is_task and not self._has_no_pool:
                    workers = self._workers.get(child) or min(self._most.get(child, 1), max(1, self._threads // copies))
                    tasks.append(self._stack(child, copies * max(1, workers)))
                else:
                    more, waited_for = inside(child)
                    own, tasks = own + more + child.frame_bytes * copies, [*tasks, waited_for]
            return own, sum(tasks) if block.kind == "fork" else max(tasks, default=0)

        return function.frame_bytes * copies + sum(inside(function))


def _task_depth(block: Block) -> int:
    return block.is_task + max(map(_task_depth, block.children()), default=0)


def _only_parallel_loop_in(block: Block) -> Block | None:
    children = list(block.children())
    if len(children) != 1 or block.stores or any(type(node) is Allocate for node in block.body):
        return None
    return children[0] if children[0].kind == "parallel" else _only_parallel_loop_in(children[0])


def _refuse_if_foreign(node: Allocate) -> None:
    name = base_name(node.name.partition(".")[0])
    if node.is_memoized:
        raise PipelineError(f"{name} is memoized, so it outlives the call and cannot lie in an arena; remove memoize()")
    if (node.new and "halide_mutex_array_create" not in node.new) or node.memory in ("LockedCache", "VTCM"):
        raise PipelineError(f"{name} has an allocator of its own, so it cannot lie in an arena; store it on the heap")
