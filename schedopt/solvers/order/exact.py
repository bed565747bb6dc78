"""Branch and bound: is there an order within a given peak?"""

from schedopt.solvers.order.walk import Walk


class ExactSearch:
    """Depth-first search over sets of placed nodes. Successive calls must not raise the limit."""

    def __init__(self, walk: Walk) -> None:
        self.walk = walk
        self.exhausted = False  # proved: no order is within the last limit
        self._dead: set[int] = set()  # a set that cannot be finished within one limit cannot within a lower one

    def within(self, limit: int, budget: float) -> list[int] | None:
        """An order that peaks at `limit` or lower; None if there is none, or once `budget` moves were weighed."""
        walk, dead = self.walk, self._dead
        stop = walk.work + budget
        first = walk.moves(0, walk.first_live, walk.first_ready, limit, limit)
        stack = [(0, walk.first_ready, sorted(first, reverse=True), -1)]
        while stack:
            done, ready, moves, _ = stack[-1]
            if done == walk.everything:
                return walk.order([frame[3] for frame in stack[1:]])
            if not moves:
                dead.add(done)
                stack.pop()
                continue
            live, _, node = moves.pop()
            done |= 1 << node
            if done in dead:
                continue
            if walk.work > stop:
                return None
            ready = walk.ready_after(done, ready, node)
            moves = walk.moves(done, live, ready, limit, limit)
            moves.sort(reverse=True)
            stack.append((done, ready, moves, node))
        self.exhausted = True
        return None
