"""Sequences in which steps may run again, and what they cost."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from schedopt.solvers.steps import StepProblem


class Flow:
    """A problem, indexed by step. It judges every sequence, and counts that work."""

    def __init__(self, problem: StepProblem) -> None:
        self.problem = problem
        self.size = [buffer.size for buffer in problem.buffers]
        self.writer = [buffer.writer for buffer in problem.buffers]
        self.kept = [index for index, buffer in enumerate(problem.buffers) if buffer.kept]
        self.cost = [step.cost for step in problem.steps]
        self.repeatable = [step.repeatable for step in problem.steps]
        self.reads: list[list[int]] = [[] for _ in problem.steps]
        self.writes: list[list[int]] = [[] for _ in problem.steps]
        for index, buffer in enumerate(problem.buffers):
            self.writes[buffer.writer].append(index)
            for reader in set(buffer.readers) - {buffer.writer}:
                self.reads[reader].append(index)
        # The work of one pass over a step, in the units that budgets are set in.
        self.step_work = 1 + sum(map(len, self.reads)) / max(1, 12 * len(problem.steps))
        self.work = 0.0

    def plan(self, sequence: Sequence[int]) -> "Rerun":
        """`sequence`, less each run of a repeated step that nothing reads or waits for."""
        self.work += len(sequence) * self.step_work + 10
        size, reads, writes, steps = self.size, self.reads, self.writes, self.problem.steps
        runs = [0] * len(steps)
        for step in sequence:
            runs[step] += 1
        needed, awaited = set(self.kept), set[int]()
        held = sum(size[buffer] for buffer in needed)
        order, profile = [], []
        for step in reversed(sequence):
            if runs[step] > 1 and step not in awaited and needed.isdisjoint(writes[step]):
                runs[step] -= 1
                continue
            for buffer in reads[step]:
                if buffer not in needed:
                    needed.add(buffer)
                    held += size[buffer]
            live = held + steps[step].scratch
            for buffer in writes[step]:
                if buffer in needed:
                    needed.remove(buffer)
                    held -= size[buffer]
                else:
                    live += size[buffer]
            if awaited or steps[step].after:
                awaited.discard(step)
                awaited.update(steps[step].after)
            order.append(step)
            profile.append(live)
        added = math.fsum(self.cost[step] * (count - 1) for step, count in enumerate(runs) if count > 1)
        return Rerun(tuple(reversed(order)), profile[::-1], max(profile, default=0), added)


@dataclass(frozen=True)
class Rerun:
    order: tuple[int, ...]
    profile: list[int]  # live bytes at each position
    peak: int
    added_cost: float

    @property
    def price(self) -> tuple[float, int]:
        """Steps that cost nothing are still not repeated without need."""
        return self.added_cost, len(self.order)

    @property
    def height(self) -> tuple[int, int]:
        """The peak, and how often it is reached."""
        return self.peak, self.profile.count(self.peak)

    @cached_property
    def top(self) -> int:
        return self.profile.index(self.peak)


class Timeline:
    """Where each step runs in a plan, and where each buffer is read."""

    def __init__(self, flow: Flow, plan: Rerun) -> None:
        flow.work += len(plan.order) * flow.step_work
        self.flow, self.plan = flow, plan
        self.runs: list[list[int]] = [[] for _ in flow.reads]
        self.uses: list[list[int]] = [[] for _ in flow.size]
        for position, step in enumerate(plan.order):
            self.runs[step].append(position)
            for buffer in flow.reads[step]:
                self.uses[buffer].append(position)
        for buffer in flow.kept:
            self.uses[buffer].append(len(plan.order))

    def life(self, buffer: int, before: int) -> tuple[int, int]:
        """The first and last position of the latest copy that was written before a position."""
        runs, uses = self.runs[self.flow.writer[buffer]], self.uses[buffer]
        index = bisect_left(runs, before)
        start = runs[index - 1]
        read = bisect_left(uses, runs[index]) if index < len(runs) else len(uses)
        return start, max(start, uses[read - 1]) if read else start

    def idle_at(self, position: int) -> list[tuple[int, int, bool]]:
        """Each buffer held across `position` unused: it, its next reading, and whether this copy was read before."""
        idle = []
        for buffer, uses in enumerate(self.uses):
            if uses and uses[-1] > position > self.runs[self.flow.writer[buffer]][0]:
                index = bisect_left(uses, position)
                start, _ = self.life(buffer, uses[index])
                if start < position < uses[index]:
                    idle.append((buffer, uses[index], index > 0 and uses[index - 1] > start))
        return idle
