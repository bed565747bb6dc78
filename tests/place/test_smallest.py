"""The smallest plan that a missed limit reports is one that no other limit beats."""

import halide as hl
import pytest
from support.halide_runs import x, y

import schedopt


def peak_under(limit, by_hand):
    image, (run, out), strip = hl.ImageParam(hl.Float(32), 2, "image"), hl.funcs("run out"), hl.Var("strip")
    r = hl.RDom([(1, image.width() - 1)])
    run[x, y] = image[x, y]
    run[r.x, y] += run[r.x - 1, y]
    out[x, y] = run[x, y] + run[x, y + 1]
    image.set_estimates([(0, 2048), (0, 1025)])
    out.set_estimates([(0, 2048), (0, 1024)])
    if by_hand:
        out.split(y, strip, y, 64).parallel(strip).vectorize(x, 16)
        run.compute_at(out, strip).vectorize(x, 16)
    try:
        return schedopt.optimize_schedule(out, threads=2, memory_limit=limit).after.peak_bytes
    except schedopt.MemoryLimitError as error:
        return error.plan.after.peak_bytes


@pytest.mark.parametrize("by_hand", [True, False])
def test_the_smallest_peak_is_met_as_a_limit_and_nothing_below_it_is(by_hand):
    smallest = peak_under(64, by_hand)
    assert [peak_under(limit, by_hand) for limit in (smallest // 2, smallest - 1, smallest)] == [smallest] * 3
