"""How far data travels between being written and being read."""

from collections.abc import Sequence

from schedopt.solvers.steps import StepProblem

CACHE_BYTES = (32 << 10, 1 << 20, 32 << 20)  # fixed rather than probed, so that plans repeat across machines
_L1, _L2, _L3 = CACHE_BYTES


def seen_by_caches(distance: float) -> float:
    """About `distance` while that fits the first cache; each cache stops counting once it is far exceeded."""
    return distance * (_L1 / (_L1 + distance) + _L2 / (_L2 + distance) + _L3 / (_L3 + distance)) / 3


class ReuseMeter:
    """Measures many orders of one problem."""

    def __init__(self, problem: StepProblem) -> None:
        self.touched = [step.traffic + step.scratch for step in problem.steps]
        self.reads: list[dict[int, int]] = [{} for _ in problem.steps]  # for each step: writer -> bytes read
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
    """The bytes that other steps touch between a buffer's writing and each reading, as the caches see them.

    It is the mean over all readings, weighted by the bytes read: 0 when every buffer is read by the very next step,
    and always under the mean of CACHE_BYTES. A step may appear again; a reader takes the latest copy.
    """
    return ReuseMeter(problem).distance(order)
