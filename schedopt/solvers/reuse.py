"""Measures locality: how much other memory is touched between the writing of a buffer and each reading of it."""

from collections.abc import Sequence

from schedopt.solvers.steps import StepProblem

# These are fixed rather than probed, so that an order is the same on every machine.
CACHE_BYTES = (32 << 10, 1 << 20, 32 << 20)
_L1, _L2, _L3 = CACHE_BYTES


def seen_by_caches(distance: float) -> float:
    """Returns a distance in bytes, damped so that it stops growing once the data has left every cache.

    A cache of c bytes sees the distance d as d * c / (d + c), and the result is the mean over the caches.
    """
    return distance * (_L1 / (_L1 + distance) + _L2 / (_L2 + distance) + _L3 / (_L3 + distance)) / 3


class ReuseMeter:
    """Measures the reuse distance of many orders of one problem, from tables that it builds once."""

    def __init__(self, problem: StepProblem) -> None:
        self.touched = [step.traffic + step.scratch for step in problem.steps]
        self.reads: list[dict[int, int]] = [{} for _ in problem.steps]  # for each step, the bytes read from each writer
        for buffer in problem.buffers:
            self.touched[buffer.writer] += buffer.size
            for reader in set(buffer.readers) - {buffer.writer}:
                self.touched[reader] += buffer.size
                self.reads[reader][buffer.writer] = self.reads[reader].get(buffer.writer, 0) + buffer.size

    def distance(self, order: Sequence[int]) -> float:
        written_at = [0] * len(self.touched)
        clock = bytes_read = 0
        total = 0.0
        for step in order:
            for writer, size in self.reads[step].items():
                bytes_read += size
                if gap := clock - written_at[writer]:
                    total += size * seen_by_caches(gap)
            clock += self.touched[step]
            written_at[step] = clock
        return total / bytes_read if bytes_read else 0.0


def reuse_distance(problem: StepProblem, order: Sequence[int]) -> float:
    """Returns the mean number of bytes that other steps touch between a buffer's writing and its reading.

    Each reading is weighted by its bytes, and each distance is damped by `seen_by_caches`. The result is 0 when every
    buffer is read by the very next step, and it is always under the mean of CACHE_BYTES. A step may appear more than
    once, and a reader then takes the latest copy.
    """
    return ReuseMeter(problem).distance(order)
