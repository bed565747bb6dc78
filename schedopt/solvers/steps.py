"""The problem that every solver works on: steps that write and read buffers, and the bytes that an order holds."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Step:
    """One unit of work, such as realizing a Func."""

    scratch: int = 0  # bytes live only while the step runs
    after: tuple[int, ...] = ()  # the steps that must come first, although this one reads nothing of theirs
    traffic: int = 0  # bytes touched outside the problem's buffers: the pipeline's inputs and outputs
    cost: float = 1.0
    repeatable: bool = True


@dataclass(frozen=True)
class Buffer:
    """Memory that lives from the start of its writer's step to the end of its last reader's step.

    A `kept` buffer lives to the end of the whole order.
    """

    size: int
    writer: int
    readers: tuple[int, ...] = ()
    kept: bool = False


@dataclass(frozen=True)
class StepProblem:
    """Steps and their buffers. The steps are numbered so that 0, 1, 2, ... is a valid order.

    A step may write any number of buffers.
    """

    steps: tuple[Step, ...]
    buffers: tuple[Buffer, ...]


def live_bytes(problem: StepProblem, order: Sequence[int]) -> list[int]:
    """Returns the bytes that are live at each position of `order`.

    A step may appear more than once, and a reader then takes the latest copy of each buffer.
    """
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
