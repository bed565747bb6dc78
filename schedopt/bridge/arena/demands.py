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
_WORTH_WAITING = 1.2  # Threads meet at the end of each inner loop, so inner loops must share the work this much better.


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
        self.alignment = 1 << (vector_bytes(lowered.target) - 1).bit_length()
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
        self._serial = set(self._serial_loops(root, self._has_no_pool))
        self.parts = tuple(self._parts(root, {}))
        self.stack_bytes = self._stack(root, 1)
        self.stacked_tasks = self._waiting_tasks(root) + 1 if self._starts_tasks(root) else 0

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

    def _serial_loops(self, block: Block, is_in_parallel: bool) -> Iterator[Block]:
        """Yields the parallel loops that become plain ones, so that one level of each nest stays parallel.

        A thread that waits for an inner loop runs other tasks on its own stack, those of other calls included. Those
        tasks would wait in their turn, and no amount of stack would be sure to hold them.
        """
        for child in block.children():
            is_parallel = child.kind == "parallel"
            if is_parallel and (is_in_parallel or self._inner_speedup(child) > _WORTH_WAITING * self._speedup(child)):
                is_parallel = False
                yield child
            yield from self._serial_loops(child, is_in_parallel or is_parallel)

    def _speedup(self, loop: Block) -> float:
        """Returns how much faster the threads make a parallel loop whose iterations all take as long."""
        iterations = max(1, self._most[loop])
        return iterations / math.ceil(iterations / self._threads)

    def _inner_speedup(self, block: Block) -> float:
        """Returns the least speedup that the parallel loops inside a block give to any of its stores."""
        speedups = [
            max(self._inner_speedup(child), self._speedup(child) if child.kind == "parallel" else 1)
            for child in block.children()
            if _has_stores(child)
        ]
        return 1 if block.stores else min(speedups, default=1)

    def _is_task(self, block: Block) -> bool:
        return block.is_task and block not in self._serial

    def _starts_tasks(self, block: Block) -> bool:
        return any(self._is_task(child) or self._starts_tasks(child) for child in block.children())

    def _waiting_tasks(self, block: Block) -> int:
        """Returns the most tasks in a block that wait for others at once. Only async_ makes such tasks."""
        counts = [
            self._workers.get(child, 1) * (self._is_task(child) + self._waiting_tasks(child))
            for child in block.children()
            if self._starts_tasks(child)
        ]
        return sum(counts) if block.kind == "fork" else max(counts, default=0)

    def _parts(self, block: Block, live: dict[str, Demand]) -> Iterator[Demand]:
        """Yields the demands that end in the body of a block.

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
                yield from self._enter(node, live)
        for name in [name for name in live if name not in outer]:
            yield live.pop(name)._replace(end=next(self._clock))

    def _enter(self, block: Block, live: dict[str, Demand]) -> Iterator[Demand]:
        if block.kind == "fork":
            start = next(self._clock)
            branches = [tuple(self._parts(branch, {})) for branch in block.children()]
            end = next(self._clock)
            yield from (Demand("branch", "", -1, start, end, parts=parts) for parts in branches if parts)
        elif block.kind == "parallel" and (block in self._serial or block.has_tasks or self._needs_slabs(block)):
            is_serial = block in self._serial
            workers = self._workers[block] = 1 if is_serial else min(max(1, self._most[block]), self._threads)
            self.sites[self._numbers[block]] = SitePlan("serial" if is_serial else "slabs", workers=workers)
            start = next(self._clock)
            parts = tuple(self._parts(block, {}))
            yield Demand("loop", block.name, self._numbers[block], start, next(self._clock), 0, workers, parts)
        else:
            yield from self._parts(block, live)
            if block.otherwise:
                yield from self._enter(block.otherwise, live)

    def _needs_slabs(self, block: Block) -> bool:
        buffers = [node for node in block.body if type(node) is Allocate and not node.is_in_frame]
        return not all(map(self._stays_on_stack, buffers)) or any(map(self._needs_slabs, block.children()))

    def _stays_on_stack(self, node: Allocate) -> bool:
        return node.memory == "Stack" and self._most[node] <= STACK_LIMIT

    def _stack(self, function: Block, copies: int) -> int:
        """Returns the bytes of this function's frames, and of those of the tasks that it may be waiting for."""

        def inside(block: Block) -> tuple[int, int]:
            plans = [self.sites[self._numbers[node]] for node in block.body if type(node) is Allocate]
            own, tasks = sum(plan.bytes for plan in plans if plan.kind == "stack") * copies, []
            for child in block.children():
                if self._is_task(child):
                    workers = self._workers.get(child) or min(self._most.get(child, 1), max(1, self._threads // copies))
                    tasks.append(self._stack(child, copies * max(1, workers)))
                else:
                    more, waited_for = inside(child)
                    own, tasks = own + more + child.frame_bytes * copies, [*tasks, waited_for]
            return own, sum(tasks) if block.kind == "fork" else max(tasks, default=0)

        return function.frame_bytes * copies + sum(inside(function))


def _has_stores(block: Block) -> bool:
    return bool(block.stores) or any(map(_has_stores, block.children()))


def _refuse_if_foreign(node: Allocate) -> None:
    name = base_name(node.name.partition(".")[0])
    if node.is_memoized:
        raise PipelineError(f"{name} is memoized, so it outlives the call and cannot lie in an arena; remove memoize()")
    if (node.new and "halide_mutex_array_create" not in node.new) or node.memory in ("LockedCache", "VTCM"):
        raise PipelineError(f"{name} has an allocator of its own, so it cannot lie in an arena; store it on the heap")
