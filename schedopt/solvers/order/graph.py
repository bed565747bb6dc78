"""The form of a problem that the searches work on, which says what each node does to the live bytes.

A node's hill is the number of bytes live while it runs, and the peak of an order is its highest hill. Between two
nodes, the live bytes fall to a valley:

           +------+ hill = live + need
           | node |
           |      +------ live + delta, less any shared buffer that this node was the last to read
    live --+
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from schedopt.solvers.steps import StepProblem

Shared = tuple[int, tuple[int, ...]]  # A buffer's size and its readers. The reader that runs last frees it.


@dataclass(frozen=True)
class LiveGraph:
    """A graph whose nodes are numbered in a valid order. A set of nodes is an integer with one bit for each node.

    Every rule of the search rests on two facts. The live bytes depend only on the set of finished nodes, and not on
    their order. And a node that runs later frees at least as much as it would have freed earlier.
    """

    need: Sequence[int]  # bytes on top of the live ones while the node runs
    delta: Sequence[int]  # change in live bytes once it is done, before any shared buffer is freed
    preds: Sequence[Sequence[int]]
    shared: Sequence[Shared]
    base: int = 0  # bytes live before the first node

    def __len__(self) -> int:
        return len(self.need)

    @property
    def has_one_order(self) -> bool:
        return all(node - 1 in self.preds[node] for node in range(1, len(self)))

    @cached_property
    def succs(self) -> list[list[int]]:
        succs: list[list[int]] = [[] for _ in self.need]
        for node, preds in enumerate(self.preds):
            for pred in preds:
                succs[pred].append(node)
        return succs

    @cached_property
    def reads(self) -> list[list[int]]:
        """For each node, the indices in `shared` of the buffers that it reads."""
        reads: list[list[int]] = [[] for _ in self.need]
        for index, (_, readers) in enumerate(self.shared):
            for reader in readers:
                reads[reader].append(index)
        return reads

    @cached_property
    def ancestors(self) -> list[int]:
        return _reachable(self.preds, range(len(self)))

    @cached_property
    def descendants(self) -> list[int]:
        return _reachable(self.succs, reversed(range(len(self))))

    def levels(self, order: Sequence[int]) -> list[int]:
        """Returns the bytes that are live before each position of `order`, and after the last one."""
        unread = [len(readers) for _, readers in self.shared]
        live = self.base
        levels = [live]
        for node in order:
            live += self.delta[node]
            for index in self.reads[node]:
                unread[index] -= 1
                if not unread[index]:
                    live -= self.shared[index][0]
            levels.append(live)
        return levels

    def hills(self, order: Sequence[int]) -> list[int]:
        """Returns the bytes that are live while each node of `order` runs."""
        return [live + self.need[node] for live, node in zip(self.levels(order), order, strict=False)]

    def peak(self, order: Sequence[int]) -> int:
        return max(self.hills(order), default=self.base)

    def window(self, nodes: Sequence[int], base: int, later: int) -> "LiveGraph":
        """Returns the smaller problem of ordering `nodes`, which are consecutive in some valid order.

        `base` bytes are live before them, and the nodes in the set `later` run after them.
        """
        number = {node: index for index, node in enumerate(nodes)}
        touched = sorted({index for node in nodes for index in self.reads[node]})
        buffers = [
            (size, [number[reader] for reader in readers if reader in number])
            for size, readers in (self.shared[index] for index in touched)
            if not mask_of(readers) & later
        ]
        preds = [[number[pred] for pred in self.preds[node] if pred in number] for node in nodes]
        return assemble([self.need[node] for node in nodes], [self.delta[node] for node in nodes], preds, buffers, base)


def assemble(
    need: Sequence[int],
    delta: Sequence[int],
    preds: Sequence[Sequence[int]],
    buffers: Iterable[tuple[int, Iterable[int]]],
    base: int = 0,
) -> LiveGraph:
    """Builds a graph from buffers that are given as a size and its readers.

    Buffers with the same readers are merged. A buffer with one reader becomes part of that reader's `delta`.
    """
    delta = list(delta)
    sizes: dict[tuple[int, ...], int] = {}
    for size, read_by in buffers:
        readers = tuple(sorted(set(read_by)))
        if len(readers) == 1:
            delta[readers[0]] -= size
        elif size:
            sizes[readers] = sizes.get(readers, 0) + size
    return LiveGraph(need, delta, preds, [(size, readers) for readers, size in sizes.items()], base)


def graph_of(problem: StepProblem) -> LiveGraph:
    """Returns the graph that has one node for each step of the problem."""
    need = [step.scratch for step in problem.steps]
    delta = [0] * len(need)
    preds = [set(step.after) for step in problem.steps]
    freed = []
    for buffer in problem.buffers:
        readers = [reader for reader in buffer.readers if reader != buffer.writer]
        need[buffer.writer] += buffer.size
        if readers or buffer.kept:
            delta[buffer.writer] += buffer.size
        if readers and not buffer.kept:
            freed.append((buffer.size, readers))
        for reader in readers:
            preds[reader].add(buffer.writer)
    return assemble(need, delta, [sorted(nodes) for nodes in preds], freed)


def mask_of(nodes: Iterable[int]) -> int:
    mask = 0
    for node in nodes:
        mask |= 1 << node
    return mask


def nodes_of(mask: int) -> Iterator[int]:
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest


def _reachable(neighbours: Sequence[Sequence[int]], sweep: Iterable[int]) -> list[int]:
    reached = [0] * len(neighbours)
    for node in sweep:
        for other in neighbours[node]:
            reached[node] |= reached[other] | 1 << other
    return reached
