"""Halide takes an output that it loads from to be aligned. No plan may rely on that, since a caller's array is not."""

import re

import halide as hl
import numpy as np
import pytest
from support.halide_runs import AVX2, x, y

import schedopt


def summed(dimensions):
    taps, out = hl.RDom([(0, 24)]), hl.Func("out")
    source, rest = hl.ImageParam(hl.Float(32), dimensions, "source"), [y][: dimensions - 1]
    weights = hl.ImageParam(hl.Float(32), dimensions, "weights")
    out[(x, *rest)] = 0.0
    out[(x, *rest)] += source[(x + taps.x, *[taps.x for _ in rest])] * weights[(taps.x, *rest)]
    return out


def constant_stride():
    source, out, r = hl.ImageParam(hl.Float(32), 2, "source"), hl.Func("out"), hl.RDom([(1, 511)])
    out[x, y] = source[x, y]
    out[x, r.x] += out[x, r.x - 1]
    out.output_buffer().dim(0).set_min(0).dim(1).set_min(0).set_stride(512)
    return out


def output_of_an_output():
    source, (first, out) = hl.ImageParam(hl.Float(32), 1, "source"), hl.funcs("first out")
    first[x] = hl.sqrt(source[x])
    out[x] = first[x] * 2
    for func in (first, out):
        func.output_buffer().dim(0).set_min(0)
    return hl.Pipeline([first, out])


def aligned_output_loads(pipeline, tmp_path):
    """The vector loads from outputs that Halide has proved to start at a multiple of 16 bytes."""
    path = tmp_path / "lowered.stmt"
    pipeline.compile_to_lowered_stmt(str(path), pipeline.infer_arguments(), hl.StmtOutputFormat.Text, hl.Target(AVX2))
    values = "\n".join(line.partition(" = ")[2] for line in path.read_text().splitlines())
    found = re.findall(r"\b(?:out|first)(?:\$\d+)?\[ramp[^\[\]]* aligned\((\d+), (\d+)\)\]", values)
    return [(modulus, rest) for modulus, rest in found if int(modulus) % 4 == 0 and int(rest) % 4 == 0]


@pytest.mark.parametrize(
    ("build", "sizes"),
    [
        (lambda: summed(1), (1 << 18,)),
        (lambda: summed(2), (512, 512)),
        (constant_stride, (512, 512)),
        (output_of_an_output, (1 << 18,)),
    ],
)
@pytest.mark.filterwarnings("ignore:assuming")
def test_no_plan_has_an_aligned_load_from_an_output(build, sizes, tmp_path):
    plan = schedopt.optimize_schedule(build(), sizes=sizes, threads=2, target=AVX2)
    assert any(item.name == "vectorize" for item in plan.schedule.directives)
    assert aligned_output_loads(plan.pipeline, tmp_path) == []


def test_a_declared_alignment_lets_the_update_use_vectors(tmp_path):
    out = constant_stride()
    out.output_buffer().set_host_alignment(64)
    plan = schedopt.optimize_schedule(out, sizes=(512, 512), threads=2, target=AVX2)
    assert aligned_output_loads(plan.pipeline, tmp_path)


def test_a_plan_runs_at_every_offset_of_its_output():
    source, out = hl.ImageParam(hl.Int(32), 1, "source"), hl.Func("out")
    out[x] = x
    out[x] += source[x]
    plan = schedopt.optimize_schedule(out, sizes=(1 << 16,), threads=2)
    source.set(hl.Buffer(values := np.arange(256, dtype="i")))
    for offset in range(16):
        result = np.zeros(300, "i")[offset : offset + 256]
        plan.pipeline.realize(hl.Buffer(result))
        np.testing.assert_array_equal(result, 2 * values)
