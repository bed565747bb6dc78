from dataclasses import replace

import halide as hl
import numpy as np
import pytest
from support.halide_runs import profiled, x, y

import schedopt
from schedopt.driver.dispatch import _between
from schedopt.ir.case import Case


def crossed():
    """
    wide -> a --+       Each branch squeezes a large buffer into a plane. The larger one should go first,
    tall -> b --+-> out     and which that is depends on the shape of the output.
    """
    wide, tall, a, b, out = (hl.Func(name) for name in ("wide", "tall", "a", "b", "out"))
    wide[x, y], tall[x, y] = x + y, x - y
    a[x, y] = wide[x, y] + wide[x + 500, y]
    b[x, y] = tall[x, y] + tall[x, y + 500]
    out[x, y] = a[x, y] + b[x, y]
    for func in (wide, tall, a, b):
        func.compute_root()
    return out


def peak(size, first):
    width, height = size
    plane, wide, tall = width * height, (width + 500) * height, width * (height + 500)
    return 4 * (max(wide + plane, tall + 2 * plane) if first == "wide" else max(tall + plane, wide + 2 * plane))


def test_one_order_has_the_least_worst_regret_and_the_flip_is_found():
    sizes = [(100, 400), (300, 200)]
    plan = schedopt.optimize_schedule(crossed(), sizes=sizes)
    best = [min(peak(size, "wide"), peak(size, "tall")) for size in sizes]
    worst = [max(peak(size, first) / low for size, low in zip(sizes, best, strict=True)) for first in ("wide", "tall")]
    assert [case.best_bytes for case in plan.cases] == best
    assert [case.peak_bytes for case in plan.cases] == [profiled(plan.pipeline, size)[1] for size in sizes]
    assert max(case.regret for case in plan.cases) == pytest.approx(min(worst) - 1)
    (flip,) = plan.flips
    ((_, width), (_, height)) = next(iter(flip.at.outputs.values()))
    assert abs(width - height) <= 2
    assert "The best order flips at" in str(plan)
    assert plan.footprint_at((33, 44)).peak_bytes == profiled(plan.pipeline, (33, 44))[1]


def test_the_case_at_a_flip_keeps_the_strides_and_assumptions_of_its_neighbours():
    first = Case({"out": ((0, 10),)}, {"in": ((0, 10),)}, {"gain": 1.0}, 2, {"in": (3,)}, frozenset({"gain"}))
    second = replace(first, outputs={"out": ((0, 30),)}, params={"gain": 2.0})
    assert _between(first, second, 0.5) == replace(first, outputs={"out": ((0, 20),)}, params={"gain": 1.5})


def test_the_dispatcher_picks_by_the_actual_buffers():
    dispatcher = schedopt.optimize_schedule(crossed(), sizes=[(100, 400), (400, 100)]).dispatcher()
    narrow, broad = np.zeros((300, 50), np.int32), np.zeros((50, 300), np.int32)
    assert len(dispatcher) == 2
    assert dispatcher.choose(narrow) != dispatcher.choose(broad)
    for output in (narrow, broad):
        dispatcher(output)
        np.testing.assert_array_equal(output, np.broadcast_to(4 * np.arange(output.shape[1]), output.shape))


def test_sizes_that_agree_have_no_flip_and_no_regret():
    plan = schedopt.optimize_schedule(crossed(), sizes=[(400, 100), (800, 100)])
    assert not plan.flips
    assert [case.regret for case in plan.cases] == [0, 0]


def test_a_pipeline_with_no_schedule_is_not_set_against_every_func_at_root():
    (u, v), (rows, out) = hl.vars("u v"), hl.funcs("rows out")
    rows[u, v] = hl.sin(u * v)
    out[u, v] = rows[u, v] + rows[u, v + 1]
    account = str(schedopt.optimize_schedule(out, sizes=[(300, 200), (200, 300)], threads=2))
    assert account.startswith("Predicted peak") and "->" not in account and " less" not in account
    rows.compute_root()
    assert " -> " in str(schedopt.optimize_schedule(out, sizes=(300, 200), threads=2, memory_limit="50%"))
