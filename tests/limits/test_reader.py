"""The reader of lowered code refuses what it does not know, and misses no read."""

import halide as hl
import pytest
from support.halide_runs import x, y

import schedopt
from schedopt.bridge.stmt.printed_expr import parse
from schedopt.bridge.stmt.statement import Statement
from schedopt.problem.problem import Problem


@pytest.mark.parametrize(
    "text", ["(a & 7)", "a << 2", "a + b*c", "true", "5_i64", "min(a, b", "a b", "-a", "(a, b)", "f[1"]
)
def test_an_expression_in_an_unknown_form_is_refused(text):
    with pytest.raises(schedopt.PipelineError, match="does not know this form"):
        parse(text)


@pytest.mark.parametrize(
    "text",
    [
        "while (x) {\n}",
        "unrolled (x, 0, 4) {\n}",
        "produce f {\n allocate f[float32 * 4]",
        "allocate f[float32 * 4] in Somewhere",
        "allocate f[complex * 4]",
        "realloc f 100",
        "}",
    ],
)
def test_a_statement_in_an_unknown_form_is_refused(text):
    with pytest.raises(schedopt.PipelineError, match="does not know this form"):
        Statement(text, [])


def test_a_size_that_needs_unbound_pixels_names_the_input():
    counts, table, out = hl.ImageParam(hl.Int(32), 1, "counts"), hl.Func("table"), hl.Func("out")
    table[x] = x
    out[x] = table.compute_root()[x] + table[x + counts[0]]
    with pytest.raises(schedopt.PipelineError, match=r"size of table.* depends on the pixels of counts"):
        schedopt.analyze(out, sizes=(8,))


@pytest.mark.parametrize("lanes", [1, 8])
def test_a_buffer_that_is_read_only_in_a_condition_is_used(lanes):
    r, mask, out = hl.RDom([(0, 16)]), hl.Func("mask"), hl.Func("out")
    mask[x, y] = (x * y) % 7
    r.where(mask[x, r.x] > 3)
    out[x] = 0
    out[x] += r.x
    mask.compute_root()
    if lanes > 1:
        out.update(0).vectorize(x, lanes)
    assert mask.name() in Problem(out, (64,), None, "host", 1).given.traces[0].uses[out.name()]


def test_a_read_in_a_loop_header_is_a_use():
    assert Statement("produce g {\n for (x, 0, f[0]) {\n  g[x] = 1\n }\n}", []).uses == {"g": {"f", "g"}}


def test_points_and_realizations_count_lanes_tuples_and_windows():
    coarse, pair, out = hl.Func("coarse"), hl.Func("pair"), hl.Func("out")
    coarse[x, y] = x + y
    pair[x, y] = (coarse[x, y / 2], x)
    out[x, y] = pair[x, y][0] + pair[x, y][1]
    coarse.store_root().compute_at(out, y)
    pair.compute_at(out.vectorize(x, 8), y).vectorize(x, 16)
    trace = Problem(out, (64, 200), None, "host", 1).given.traces[0]
    assert [trace.points[func.name()] for func in (coarse, pair, out)] == [64 * 100, 64 * 200, 64 * 200]
    assert [trace.realizations[func.name()] for func in (pair, out)] == [200, 1]
