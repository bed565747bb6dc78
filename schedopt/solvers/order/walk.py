"""Builds an order one node at a time, from its start or from its end. Several searches share these moves."""

from collections.abc import Sequence

from schedopt.solvers.order.graph import LiveGraph, mask_of

Move = tuple[int, int, int]  # the live bytes after the node, its hill, and the node


class Walk:
    """Places nodes from the start of the order.

    The caller holds the state: `done` is the set of nodes placed so far, `live` is the bytes that they leave live, and
    `ready` lists the nodes that may come next.
    """

    def __init__(self, graph: LiveGraph) -> None:
        self.graph = graph
        self.everything = (1 << len(graph)) - 1
        masks = [(mask_of(readers), size) for size, readers in graph.shared]
        self.shared = [[masks[index] for index in reads] for reads in graph.reads]
        waits_for, self.unlocks, self.first_live = self._direction()
        self.waits_for = [mask_of(nodes) for nodes in waits_for]
        self.first_ready = [node for node, nodes in enumerate(waits_for) if not nodes]
        self.work = 0  # Budgets count the moves weighed, not seconds, so that results are repeatable.
        # In a large graph a move costs more, since each set of readers is a long integer.
        self.move_work = 1 + sum(map(len, graph.reads)) // 8000

    def _direction(self) -> tuple[Sequence[Sequence[int]], Sequence[Sequence[int]], int]:
        return self.graph.preds, self.graph.succs, self.graph.base

    def moves(self, done: int, live: int, ready: list[int], limit: int, free: int) -> list[Move]:
        """Returns the moves that are worth trying and whose hills stay within `limit`.

        A hill of up to `free` bytes is known to do no harm. If such a move also adds no live bytes, it is the only one
        returned.
        """
        need, delta, shared = self.graph.need, self.graph.delta, self.shared
        self.work += len(ready) * self.move_work + 4
        waiting = self.everything ^ done
        moves = []
        for node in ready:
            hill = live + need[node]
            if hill > limit:
                continue
            after = live + delta[node]
            bit = 1 << node
            for readers, size in shared[node]:
                if readers & waiting == bit:
                    after -= size
            if after <= live and hill <= free:
                return [(after, hill, node)]  # Running it now cannot raise any node that it overtakes.
            moves.append((after, hill, node))
        return moves

    def ready_after(self, done: int, ready: list[int], node: int) -> list[int]:
        """Returns the nodes that are ready once `node` is placed. `done` already includes it."""
        waits_for = self.waits_for
        unlocked = [other for other in self.unlocks[node] if waits_for[other] & done == waits_for[other]]
        unlocked += ready
        unlocked.remove(node)
        return unlocked

    def order(self, placed: list[int]) -> list[int]:
        """Returns the placed nodes in the order in which they run."""
        return placed


class BackwardWalk(Walk):
    """Places nodes from the end of the order.

    This meets the hard choices first when results pile up towards the end, or when one node joins many branches.
    """

    def _direction(self) -> tuple[Sequence[Sequence[int]], Sequence[Sequence[int]], int]:
        graph = self.graph
        return graph.succs, graph.preds, graph.base + sum(graph.delta) - sum(size for size, _ in graph.shared)

    def moves(self, done: int, live: int, ready: list[int], limit: int, free: int) -> list[Move]:
        need, delta, shared = self.graph.need, self.graph.delta, self.shared
        self.work += len(ready) * self.move_work + 4
        moves = []
        for node in ready:
            before = live - delta[node]
            for readers, size in shared[node]:
                if not readers & done:
                    before += size
            hill = before + need[node]
            if hill > limit:
                continue
            if before <= live and hill <= free:
                return [(before, hill, node)]  # Running it last cannot raise any node that overtakes it.
            moves.append((before, hill, node))
        return moves

    def order(self, placed: list[int]) -> list[int]:
        return placed[::-1]
