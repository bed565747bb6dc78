"""Thread dependence, against the allocations and barriers in Halide's lowered code."""

import halide as hl
import pytest
from support.gpu import func
from support.halide_runs import image, noise, x, y

import schedopt
from benchmarks.gpu_targets import faults

SIZE = (1024, 1024)
TAPS = hl.RDom([(0, 4)])
DISJOINT = {
    "the same point": lambda f: f[x, y],
    "a shifted point": lambda f: f[x + 3, y - 1],
    "a mirrored point": lambda f: f[-x, y],
    "a transposed point": lambda f: f[y, x],
    "its own pair": lambda f: f[2 * x, y] + f[2 * x + 1, y],
    "its own four": lambda f: hl.sum(f[4 * x + TAPS.x, y]),
}
OVERLAPPING = {
    "a neighbour in the row": lambda f: f[x, y] + f[x + 1, y],
    "a neighbour in the column": lambda f: f[x, y] + f[x, y + 1],
    "overlapping triples": lambda f: f[2 * x - 1, y] + f[2 * x, y] + f[2 * x + 1, y],
    "one point for two threads": lambda f: f[x / 2, y],
    "one point for a row": lambda f: f[0, y],
}


def pipeline(read):
    """The histogram cannot be inlined, so it must be computed for a thread, for a block or whole."""
    source, bin_, counts = image(noise(64, 48)), hl.Var("bin"), hl.Func("counts")
    counts[x, y, bin_] = 0
    counts[x, y, hl.clamp(hl.i32(source[(x + TAPS.x) % 64, y % 48]), 0, 1)] += 1
    return func("out", read(func("both", counts[x, y, 0] * 3 + counts[x, y, 1])))


@pytest.mark.parametrize(("name", "read"), (DISJOINT | OVERLAPPING).items(), ids=[*DISJOINT, *OVERLAPPING])
def test_a_thread_keeps_a_value_exactly_when_no_other_needs_it(name, read):
    plan = schedopt.optimize_schedule(pipeline(read), sizes=SIZE, target="host-cuda", schedule="both.compute_inline()")
    assert not list(faults(plan))
    last = plan.after.gpu.kernels[-1]
    assert ("counts" in last.private) == (name in DISJOINT)
    if name in DISJOINT:
        assert (last.barriers, last.shared_bytes, plan.after.device_bytes) == (0, 0, 0)
    else:
        assert ("counts" in last.shared and last.barriers) or plan.after.device_bytes
