"""verify is given schedules that are really wrong, and must say where; right ones must pass."""

import halide as hl
import numpy as np
import pytest
from support.halide_runs import c, image, x, y

import schedopt
from schedopt.api.schedule import directives_of
from schedopt.problem.problem import Candidate, Problem
from schedopt.verify import verify
from schedopt.verify.difference import Rounding, difference


def candidate(output, text, sizes=(96, 64), target="host", pinned=None):
    problem = Problem(output, sizes, None, target, 2, directives_of(pinned))
    return Candidate(problem, [*problem.pinned, *directives_of(text)])


def blur():
    source = hl.BoundaryConditions.repeat_edge(hl.ImageParam(hl.Float(32), 2, "image"))
    rows, out = hl.funcs("rows out")
    rows[x, y] = source[x - 1, y] * 0.375 + source[x, y] / 3 + source[x + 1, y] * 0.625
    out[x, y] = (hl.u8((rows[x, y - 1] + rows[x, y + 1]) * 100), rows[x, y] / 7)
    return out


def with_a_race(weight):
    """Returns a pipeline and a schedule under which a scan's vector lanes read what the others have yet to write."""
    r, out = hl.RDom([(1, 4)]), hl.Func("out")
    out[x, y] = 1
    out[r.x, y] += out[r.x - 1, y] * weight
    return out, "out.update(0).allow_race_conditions().vectorize(r[0], 4)"


def test_rounding_is_not_a_difference():
    assert verify(candidate(blur(), "rows.compute_root().vectorize(x, 8)")) == ()


def test_an_integer_that_rounding_tips_over_is_not_a_difference():
    """Inlined, the large constant cancels exactly. Stored, it has swallowed the low bits."""
    raised, out = hl.funcs("raised out")
    raised[x, y] = hl.ImageParam(hl.Float(32), 2, "image")[x, y] + 4096
    out[x, y] = hl.i32((raised[x, y] - 4096) * 1000)
    assert verify(candidate(out, "raised.compute_root()")) == ()


def test_code_that_compiles_only_under_strict_float_is_refused():
    out = hl.Func("out")
    out[x, y] = hl.f64(hl.ImageParam(hl.UInt(16), 2, "image")[x, y]) * 3
    with pytest.raises(schedopt.RunError, match="Halide cannot compile"):
        verify(candidate(out, "out.vectorize(x, 4, GuardWithIf)"))


def test_a_wrong_value_is_located():
    words = r"at size 5x1, on seeded inputs, out\(2, 0\) is 2 under the plan and 3 as written, and 3 of 5 values"
    with pytest.raises(schedopt.RunError, match=words):
        verify(candidate(*with_a_race(1)))


@pytest.mark.parametrize(
    ("only_when", "words"),
    [
        (lambda: y < 0, r"from \(\d, -2\)"),
        (lambda: y > 1000, r"out\(2, 1001\)"),
        (lambda: hl.Param(hl.Bool(), "flag", False), "with flag = True"),
        (lambda: image(np.full(3, 7777, np.int32))[0] == 7777, "on the bound inputs"),
        (lambda: hl.ImageParam(hl.Float(32), 1, "image")[y] > 1, "on bright seeded inputs"),
    ],
    ids=["offset", "far row", "other Param", "bound pixels", "bright pixels"],
)
def test_a_fault_that_hides_is_reached(only_when, words):
    with pytest.raises(schedopt.RunError, match=words):
        verify(candidate(*with_a_race(hl.select(only_when(), 1, 0)), sizes=(64, 1080)))


def test_a_larger_input_than_as_written_is_refused():
    skewed, out = hl.funcs("skewed out")
    skewed[x, y] = hl.ImageParam(hl.Int(32), 2, "image")[x + y, y]
    out[x, y] = skewed[x - y, y]
    with pytest.raises(schedopt.RunError, match=r"larger region of image .*\[-2, 6\] x \[0, 2\] instead of \[0, 4\]"):
        verify(candidate(out, "skewed.compute_root()"))


def test_the_users_own_tail_is_only_noted():
    out = hl.Func("out")
    out[x, y] = x + y
    text = "out.split(x, x, xi, 16, ShiftInwards)"
    with pytest.raises(schedopt.RunError, match="larger region of out"):
        verify(candidate(out, text))
    for notes in (verify(candidate(out, text), may_need_more=True), verify(candidate(out, None, pinned=text))):
        assert notes == ("the schedule given needs a larger out at size 1x1",)


def test_constrained_buffers_are_run():
    r, out, source = hl.RDom([(1, 2)]), hl.Func("out"), hl.ImageParam(hl.UInt(8), 3, "image")
    out[x, y, c] = source[x, y, c]
    out[x, y, r.x] += out[x, y, r.x - 1]
    for buffer in (source, out.output_buffer()):
        buffer.set_host_alignment(64)
        buffer.dim(0).set_stride(3).set_bounds(0, buffer.width() / 16 * 16).dim(2).set_stride(1).set_bounds(0, 3)
    with pytest.raises(schedopt.RunError, match="changes the result: at size 16x1x3"):
        verify(candidate(out, "out.update(0).allow_race_conditions().vectorize(r[0], 2)", sizes=(64, 48, 3)))


@pytest.mark.parametrize(
    ("target", "text", "words"),
    [
        ("arm-32-android", "out.parallel(y)", "the code for arm-32-android was not run"),
        ("host-d3d12compute", "out.gpu_blocks(y)", "kernels were run as plain loops"),
    ],
)
def test_the_directives_for_another_target_are_run_here(target, text, words):
    out, racy = with_a_race(1)
    assert words in " ".join(verify(candidate(out, text, target=target)))
    with pytest.raises(schedopt.RunError, match="changes the result"):
        verify(candidate(out, f"{text}\n{racy}", target=target))


def test_a_pipeline_too_deep_to_inline_is_compared_at_root():
    last = hl.ImageParam(hl.UInt(8), 1, "image")
    for index in range(7):
        step = hl.Func(f"step_{chr(97 + index)}")
        step[x] = sum(last[x + offset] for offset in range(5))
        last = step
    roots = "step_b.compute_root()\nstep_d.compute_root()\nstep_f.compute_root()"
    assert verify(candidate(last, roots, (99,))) == ()
    with pytest.raises(schedopt.RunError, match="larger region of step_g"):
        verify(candidate(last, f"{roots}\nstep_g.vectorize(x, 8)", (99,)))


def test_a_histogram_is_not_taken_again_for_each_pixel():
    source, (counts, out) = hl.ImageParam(hl.UInt(8), 2, "image"), hl.funcs("counts out")
    r = hl.RDom(source)
    counts[x] = 0
    counts[source[r.x, r.y]] += 1
    out[x, y] = counts[source[x, y]]
    assert verify(candidate(out, "counts.compute_root()", (8000, 3000))) == ()


def test_a_pipeline_that_refuses_every_input_is_not_called_verified():
    out, pixel = hl.Func("out"), hl.ImageParam(hl.Float(32), 1, "image")[x]
    out[x] = hl.require(pixel > 5, pixel)
    [note] = verify(candidate(out, "out.parallel(x)", (99,)))
    assert note.startswith("nothing was verified")
    assert "Requirement Failed" in note


@pytest.mark.parametrize(
    ("dtype", "error", "passes_from"),
    [
        (np.float32, 1e-4, 0),
        (np.float32, 0.05, 1),
        (np.float32, 5, 3),
        (np.float32, np.nan, 3),
        (np.uint8, 1, 2),
        (np.uint8, 2, 3),
    ],
)
def test_tolerances(dtype, error, passes_from):
    expected = np.full(200, 100, dtype)
    actual = expected.copy()
    actual[7] += error
    passes = [not difference(expected, actual, ((0, 200),), rounding) for rounding in Rounding]
    assert passes == [index >= passes_from for index in range(3)]
