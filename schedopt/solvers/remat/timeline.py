"""Measures sequences in which a step may run more than once.

Each appearance of a step is a run. A run writes a new copy of the step's buffers, and a reader takes the latest copy.
"""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from schedopt.solvers.steps import StepProblem


class Flow:
    """A problem, indexed by step. It measures every sequence, and counts the search's effort in `work`."""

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
        # This is the work of one pass over a step, in the units that budgets are set in.
        self.step_work = 1 + sum(map(len, self.reads)) / max(1, 12 * len(problem.steps))
        self.work = 0.0

    def plan(self, sequence: Sequence[int]) -> "Rerun":
        """Measures `sequence`, after leaving out each run of a repeated step that nothing reads or waits for."""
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
    """A plan: a sequence of runs, with the memory that it takes and the cost of its repetitions."""

    order: tuple[int, ...]
    profile: list[int]  # live bytes at each position
    peak: int
    added_cost: float

    @property
    def price(self) -> tuple[float, int]:
        """The added cost and then the length, so that even a step that costs nothing is not repeated needlessly."""
        return self.added_cost, len(self.order)

    @property
    def height(self) -> tuple[int, int]:
        """The peak, and the number of positions that reach it."""
        return self.peak, self.profile.count(self.peak)

    @cached_property
    def top(self) -> int:
        """The first position that reaches the peak."""
        return self.profile.index(self.peak)


class Timeline:
    """An index of the positions at which a plan runs each step and reads each buffer."""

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
        """Returns the first and last position of the buffer's latest copy that was written before `before`."""
        runs, uses = self.runs[self.flow.writer[buffer]], self.uses[buffer]
        index = bisect_left(runs, before)
        start = runs[index - 1]
        read = bisect_left(uses, runs[index]) if index < len(runs) else len(uses)
        return start, max(start, uses[read - 1]) if read else start

    def idle_at(self, position: int) -> list[tuple[int, int, bool]]:
        """Lists the buffers that are held across `position` but not used there.

        Each entry has the buffer, the position of its next reading, and whether this copy has been read before.
        """
        idle = []
        for buffer, uses in enumerate(self.uses):
            if uses and uses[-1] > position > self.runs[self.flow.writer[buffer]][0]:
                index = bisect_left(uses, position)
                start, _ = self.life(buffer, uses[index])
                if start < position < uses[index]:
                    idle.append((buffer, uses[index], index > 0 and uses[index - 1] > start))
        return idle
