"""Decides by branch and bound whether any order stays within a given peak."""

from schedopt.solvers.order.walk import Walk


class ExactSearch:
    """A depth-first search over sets of placed nodes, which tries the move that leaves the fewest bytes first.

    It remembers each set from which no order can be finished. Such a set is also a dead end under any lower limit, so
    the memory carries over from call to call, provided that the limit never rises.
    """

    def __init__(self, walk: Walk) -> None:
        self.walk = walk
        self.exhausted = False  # True once it is proved that no order is within the last limit.
        self._dead: set[int] = set()  # the sets from which no order can be finished

    def within(self, limit: int, budget: float) -> list[int] | None:
        """Returns an order that peaks at `limit` or lower.

        It returns None if there is no such order, and then sets `exhausted`. It also returns None once it has weighed
        `budget` moves.
        """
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
