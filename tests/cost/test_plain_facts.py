"""The cost model is held to things that are plainly true, whatever its weights."""

import math

import halide as hl
import pytest
from support.halide_runs import x, y

import schedopt
from schedopt.cost.machine import Machine
from schedopt.moves.place.decisions import Restrictions
from schedopt.moves.place.move import PlaceMove
from schedopt.problem.options import Options
from schedopt.problem.problem import Problem
from schedopt_pipelines import EXAMPLES

AVX2, SSE, ARM = "x86-64-linux-sse41-avx-avx2-fma", "x86-64-linux-sse41", "arm-64-linux"
F32 = hl.Float(32)


def product():
    a, b, k = hl.ImageParam(F32, 2, "a"), hl.ImageParam(F32, 2, "b"), hl.RDom([(0, 512)])
    total, out = hl.funcs("total out")
    total[x, y] = 0.0
    total[x, y] += a[k.x, y] * b[x, k.x]
    out[x, y] = hl.max(total[x, y], 0)
    return out


def blur():
    image, (rows, out) = hl.ImageParam(F32, 2, "image"), hl.funcs("rows out")
    rows[x, y] = hl.sqrt(image[x, y] + image[x + 1, y] + image[x + 2, y])
    out[x, y] = rows[x, y] + rows[x, y + 1] + rows[x, y + 2]
    return out, rows


def fastest(pipeline, sizes, target, threads):
    return PlaceMove(Problem(pipeline, sizes, None, target, threads).given, Options()).proposal(Restrictions(), 1 << 40)


def last_group(proposal):
    return proposal.decisions.groups[-1][1]


@pytest.mark.parametrize(
    ("target", "vector_bytes", "registers"),
    [
        (SSE, 16, 16),
        (AVX2, 32, 16),
        (f"{AVX2}-avx512-avx512_skylake", 64, 32),
        (ARM, 16, 32),
        ("arm-32-linux", 16, 16),
        ("x86-32-linux-avx512_skylake", 64, 8),
        ("arm-64-linux-vector_bits_256", 16, 32),
        ("arm-64-linux-sve2-vector_bits_256", 32, 32),
        ("riscv-64-linux-rvv-vector_bits_512", 64, 32),
        ("hexagon-32-noos-hvx", 128, 32),
    ],
)
def test_the_machine_has_the_vectors_that_halide_gives_the_target(target, vector_bytes, registers):
    machine = Machine.of(target, 1)
    assert (machine.vector_bytes, machine.vector_registers) == (vector_bytes, registers)
    assert hl.Target(target).natural_vector_size(hl.UInt(8)) == vector_bytes


def test_more_registers_allow_a_larger_tile_of_accumulators():
    def accumulators(target):
        loops = last_group(fastest(product(), (960, 960), target, 1)).inner_loops[0][0]
        return math.prod(loops.block.values()) // 4

    assert 8 <= accumulators(SSE) < 16 < accumulators(ARM) < 32


@pytest.mark.parametrize("threads", [4, 64])
def test_every_thread_gets_tasks(threads):
    tiling = last_group(fastest(blur()[0], (4000, 3000), AVX2, threads)).tilings[0]
    assert tiling.parallel
    assert math.prod(math.ceil({"x": 4000, "y": 3000}[var] / size) for var, size in tiling.sizes) >= 2 * threads


def test_a_tiny_image_wakes_no_threads():
    assert not last_group(fastest(blur()[0], (32, 16), AVX2, 8)).tilings[0].parallel


def test_wider_vectors_and_more_threads_are_predicted_to_be_faster():
    times = [fastest(blur()[0], (1920, 1080), *machine).cycles for machine in [(SSE, 1), (AVX2, 1), (AVX2, 4)]]
    assert times[0] > times[1] > 2 * times[2]


@pytest.mark.parametrize("target", [AVX2, "x86-64-linux-cuda"])
def test_the_estimate_for_whole_plans_ranks_plain_schedules(target):
    def cycles(text):
        pipeline = blur()[0]
        directives = schedopt.Schedule.parse(text).directives
        return sum(Problem(pipeline, (1920, 1080), None, target, 4, directives).given.cycles.values())

    loops = "gpu_tile(x, y, xi, yi, 16, 16)" if "cuda" in target else "vectorize(x, 8).parallel(y)"
    scalar = cycles("rows.compute_root()")
    half = cycles(f"rows.compute_root()\nout.{loops}")
    both = cycles(f"rows.compute_root().{loops}\nout.{loops}")
    assert both < min(half, scalar / 2)


def test_a_few_values_on_the_stack_are_priced_about_as_if_they_were_inlined():
    def cycles(text):
        directives = schedopt.Schedule.parse(text).directives
        return sum(Problem(blur()[0], (640, 480), None, AVX2, 1, directives).given.cycles.values())

    assert cycles("rows.compute_at(out, x)") < 2 * cycles("rows.compute_inline()")


@pytest.mark.parametrize("side", [777, 2048, 4096])
def test_a_large_matrix_product_packs_a_panel_in_parallel_and_keeps_its_sums_in_whole_registers(side):
    pipeline = EXAMPLES["matmul"].build((side, side), scheduled=False).pipeline
    directives = schedopt.optimize_schedule(pipeline, threads=2, target="x86-64-linux-avx512").schedule.directives
    assert any(item.name == "in_" and item.func.startswith("right") for item in directives)
    assert any(item.name == "parallel" and item.func == "product" and item.stage for item in directives)
    columns, rows = (item.args[1] for item in directives if item.name == "bound_storage")
    unrolled = [item for item in directives if item.name == "unroll" and item.func == "product_intm" and item.stage]
    assert rows > 1
    assert len(unrolled) == (1 if columns.bit_count() == 1 else 2)
