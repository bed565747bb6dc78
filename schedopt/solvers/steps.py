"""An ordering problem: steps that write and read buffers."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Step:
    scratch: int = 0  # bytes live only while the step runs
    after: tuple[int, ...] = ()  # steps that must come first, although it reads nothing of theirs
    traffic: int = 0  # bytes touched outside the problem's buffers: the pipeline's inputs and outputs
    cost: float = 1.0
    repeatable: bool = True


@dataclass(frozen=True)
class Buffer:
    """Lives from the start of its writer's step to the end of its last reader's, or to the end if `kept`."""

    size: int
    writer: int
    readers: tuple[int, ...] = ()
    kept: bool = False


@dataclass(frozen=True)
class StepProblem:
    """Steps are numbered so that 0, 1, 2, ... is a valid order. A step may write any number of buffers."""

    steps: tuple[Step, ...]
    buffers: tuple[Buffer, ...]


def live_bytes(problem: StepProblem, order: Sequence[int]) -> list[int]:
    """The bytes live at each position of `order`. A step may appear again; a reader takes the latest copy."""
    written: list[list[int]] = [[] for _ in problem.steps]
    read: list[list[int]] = [[] for _ in problem.steps]
    for index, buffer in enumerate(problem.buffers):
        written[buffer.writer].append(index)
        for reader in buffer.readers:
            read[reader].append(index)

    needed = {index for index, buffer in enumerate(problem.buffers) if buffer.kept}
    held = sum(problem.buffers[index].size for index in needed)
    profile = []
    for step in reversed(order):
        for index in (*read[step], *written[step]):
            if index not in needed:
                needed.add(index)
                held += problem.buffers[index].size
        profile.append(held + problem.steps[step].scratch)
        for index in written[step]:
            needed.remove(index)
            held -= problem.buffers[index].size
    return profile[::-1]


def peak_bytes(problem: StepProblem, order: Sequence[int]) -> int:
    return max(live_bytes(problem, order), default=0)
