"""Thread dependence, against the work, allocations and barriers in Halide's lowered code."""

import halide as hl
import pytest
from support.gpu import func, kernel, thread
from support.halide_runs import image, noise, x, y

import schedopt
from benchmarks.gpu_targets import faults

SIZE = (1024, 1024)
TAPS = hl.RDom([(0, 4)])
READS = {
    "the same point": lambda f: f[x, y],
    "a shifted point": lambda f: f[x + 3, y - 1],
    "a mirrored point": lambda f: f[-x, y],
    "a transposed point": lambda f: f[y, x],
    "its own pair": lambda f: f[2 * x, y] + f[2 * x + 1, y],
    "its own four": lambda f: hl.sum(f[4 * x + TAPS.x, y]),
    "a neighbour in the row": lambda f: f[x, y] + f[x + 1, y],
    "a neighbour in the column": lambda f: f[x, y] + f[x, y + 1],
    "overlapping triples": lambda f: f[2 * x - 1, y] + f[2 * x, y] + f[2 * x + 1, y],
    "one point for two threads": lambda f: f[x / 2, y],
    "one point for a row": lambda f: f[0, y],
}


def pipeline(read):
    """The histogram cannot be inlined, so it must be computed for a thread, for a block or whole."""
    source, bin_, counts = hl.BoundaryConditions.repeat_edge(image(noise(64, 48))), hl.Var("bin"), hl.Func("counts")
    counts[x, y, bin_] = 0
    counts[x, y, hl.clamp(hl.i32(source[x + TAPS.x, y]), 0, 1)] += 1
    return counts, func("out", read(func("both", counts[x, y, 0] * 3 + counts[x, y, 1])))


def work(counts_in_threads, read):
    counts, out = pipeline(read)
    counts.compute_at(kernel(out), thread[0]) if counts_in_threads else counts.compute_root()
    return schedopt.optimize_schedule(out, sizes=SIZE, target="host-cuda", moves=set()).stored


@pytest.mark.parametrize("read", READS)
def test_a_thread_keeps_a_value_exactly_when_that_repeats_no_work(read):
    alone, whole = (next(it.work for it in work(inside, READS[read]) if it.name == "counts") for inside in (1, 0))
    out = pipeline(READS[read])[1]
    plan = schedopt.optimize_schedule(out, sizes=SIZE, target="host-cuda", schedule="both.compute_inline()")
    assert not list(faults(plan))
    last = plan.after.gpu.kernels[-1]
    assert ("counts" in last.private) == (alone < 1.25 * whole)
    if "counts" in last.private:
        assert (last.barriers, last.shared_bytes, plan.after.device_bytes) == (0, 0, 0)
