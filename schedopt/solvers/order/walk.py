"""Building an order one node at a time, from its start or from its end."""

from collections.abc import Sequence

from schedopt.solvers.order.graph import LiveGraph, mask_of

Move = tuple[int, int, int]  # live bytes afterwards, live bytes while the node runs, the node


class Walk:
    """From the start. `done` is the set of nodes placed so far, and `ready` lists those that may come next."""

    def __init__(self, graph: LiveGraph) -> None:
        self.graph = graph
        self.everything = (1 << len(graph)) - 1
        masks = [(mask_of(readers), size) for size, readers in graph.shared]
        self.shared = [[masks[index] for index in reads] for reads in graph.reads]
        waits_for, self.unlocks, self.first_live = self._direction()
        self.waits_for = [mask_of(nodes) for nodes in waits_for]
        self.first_ready = [node for node, nodes in enumerate(waits_for) if not nodes]
        self.work = 0  # moves weighed so far: the clock that budgets are set against
        self.move_work = 1 + sum(map(len, graph.reads)) // 8000  # in a large graph, each set of readers is long

    def _direction(self) -> tuple[Sequence[Sequence[int]], Sequence[Sequence[int]], int]:
        return self.graph.preds, self.graph.succs, self.graph.base

    def moves(self, done: int, live: int, ready: list[int], limit: int, free: int) -> list[Move]:
        """The moves worth trying that stay within `limit`. Reaching `free` bytes is known to cost nothing."""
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
                return [(after, hill, node)]  # running it now lowers every step that it overtakes
            moves.append((after, hill, node))
        return moves

    def ready_after(self, done: int, ready: list[int], node: int) -> list[int]:
        """`done` includes `node`."""
        waits_for = self.waits_for
        unlocked = [other for other in self.unlocks[node] if waits_for[other] & done == waits_for[other]]
        unlocked += ready
        unlocked.remove(node)
        return unlocked

    def order(self, placed: list[int]) -> list[int]:
        return placed


class BackwardWalk(Walk):
    """From the end, which meets the hard part first when results pile up or a wide join closes the graph."""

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
                return [(before, hill, node)]  # running it last lowers every step that overtakes it
            moves.append((before, hill, node))
        return moves

    def order(self, placed: list[int]) -> list[int]:
        return placed[::-1]
