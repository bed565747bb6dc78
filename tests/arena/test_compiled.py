"""Libraries with an arena, called from C with guard pages and a halide_malloc that aborts."""

import dataclasses
import random
import re
import shutil
import subprocess
from pathlib import Path

import halide as hl
import pytest
from support.commands import command
from support.halide_runs import x, y
from support.needs import needs

import schedopt
from benchmarks.arena_program import ArenaProgram

pytestmark = needs("cc", "c++")
SIZE = (300, 90)
TOO_LARGE = -5  # halide_error_code_buffer_allocation_too_large
GUARD = hl.TailStrategy.GuardWithIf
xo, yo, xi, yi = hl.vars("xo yo xi yi")
HEADERS = Path(hl.install_dir(), "include")


@pytest.fixture(scope="module")
def runtime(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runtime")
    hl.compile_standalone_runtime(str(folder / "runtime.o"), hl.get_host_target())
    shutil.copy(HEADERS / "HalideRuntime.h", folder)
    return folder / "runtime.o"


def chain(*names):
    """Returns stencils that each read the one before, with wrapping integer arithmetic."""
    funcs = [hl.BoundaryConditions.repeat_edge(hl.ImageParam(hl.UInt(32), 2, "image"))]
    for name in names:
        funcs.append(hl.Func(name))
        funcs[-1][x, y] = funcs[-2][x - 1, y] + funcs[-2][x + 1, y + 1] * 3
    return funcs[1:]


def sliding_strips():
    """A Param sets a size, and the parallel strips hold a sliding window and pseudostack buffers, large and small."""
    whole, large, window, small = chain("whole", "large", "window", "small")
    reach, out = hl.Param(hl.Int(32), "reach", 1), hl.Func("out")
    reach.set_range(0, 40)
    out[x, y] = small[x - reach, y] + small[x + reach, y] + whole[x, y + reach]
    out.split(y, yo, yi, 20, GUARD).parallel(yo)
    whole.compute_root()
    large.compute_at(out, yo).store_in(hl.MemoryType.Stack)
    window.store_at(out, yo).compute_at(out, yi)
    small.compute_at(out, yi).store_in(hl.MemoryType.Stack)
    return out


def specialized_and_nested():
    """Narrow images are not cut into strips, so a smaller size needs more than the planned one."""
    rows, tile, out = chain("rows", "tile", "out")
    narrow = out.output_buffer().dim(0).extent() < 201
    out.specialize(narrow).split(y, yo, yi, 128, GUARD)
    out.split(y, yo, yi, 8, GUARD).parallel(yo)
    tile.compute_at(out, yo).parallel(y)
    rows.compute_at(tile, y)
    return out


def tasks_and_locks():
    """An async producer, a Tuple that is updated under locks, and two parallel loops with nothing between them."""
    early, beside, inner, late = chain("early", "beside", "inner", "late")
    counts, out, r = hl.Func("counts"), hl.Func("out"), hl.RDom([(0, 16), (0, 8)])
    counts[x] = (hl.u32(0), hl.u32(0))
    at = hl.i32(early[r.x, r.y] % 50)
    counts[at] = (counts[at][0] + 1, counts[at][1] + early[r.x, r.y])
    out[x, y] = late[x, y] + counts[x % 50][0] * counts[y % 50][1]
    counts.compute_root().update().atomic().parallel(r.y)
    early.compute_root()
    beside.compute_root().async_()
    late.compute_root().split(x, xo, xi, 128, GUARD).reorder(xi, y, xo).parallel(y).parallel(xo)
    inner.compute_at(late, y).store_in(hl.MemoryType.Heap)
    return out


def smaller_cases(plan):
    rng, planned = random.Random(0), plan.after.case
    sizes = [SIZE, (1, 1), (200, 90), (199, 89), (300, 1), (1, 90)]
    for width, height in [*sizes, *((rng.randint(1, 300), rng.randint(1, 90)) for _ in range(30))]:
        is_crop = rng.random() < 0.5
        box = ((is_crop * rng.randint(0, 300 - width), width), (is_crop * rng.randint(0, 90 - height), height))
        yield dataclasses.replace(
            planned,
            outputs=dict.fromkeys(planned.outputs, box),
            inputs=planned.inputs if is_crop else dict.fromkeys(planned.inputs, box),
            params={name: rng.choice([40, rng.randint(0, 40)]) for name in planned.params},
            strides={},
        )


@pytest.mark.parametrize("build", [sliding_strips, specialized_and_nested, tasks_and_locks])
def test_every_smaller_call_fits_and_a_larger_one_is_refused(build, tmp_path, runtime):
    plan = schedopt.optimize_schedule(build(), SIZE, threads=2, moves=[])
    program, cases = ArenaProgram(plan, tmp_path, runtime), list(smaller_cases(plan))
    for threads in (1, 2, 8):
        assert program.check(cases, threads) == [(0, 0, True)] * len(cases)
    larger = dataclasses.replace(cases[0], outputs=dict.fromkeys(cases[0].outputs, ((0, 9000), (0, 91))))
    assert [verdict.arena_code for verdict in program.check([larger, cases[0]], 8)] == [TOO_LARGE, 0]


def test_a_plan_whose_buffers_overlap_is_not_compiled(tmp_path):
    first, second, out = chain("first", "second", "out")
    first.compute_root()
    second.compute_root()
    plan = schedopt.optimize_schedule(out, SIZE, threads=1)
    plan.arena_or_obstacle = dataclasses.replace(
        plan.arena, sites=tuple(site._replace(offset=0) for site in plan.arena.sites)
    )
    with pytest.raises(schedopt.PipelineError, match=r"second\S* overlaps first"):
        ArenaProgram(plan, tmp_path)


def blur():
    image = hl.BoundaryConditions.repeat_edge(hl.ImageParam(hl.UInt(16), 2, "image"))
    rows, out = hl.Func("rows"), hl.Func("out")
    rows[x, y] = image[x - 1, y] + image[x + 1, y]
    out[x, y] = (rows[x, y - 1] + rows[x, y + 1]) / 4
    out.split(y, yo, yi, 8, GUARD).parallel(yo)
    rows.compute_at(out, yo)
    return out


def nested_blur(is_async=False):
    """Each strip has 15 KiB on its stack while it waits for its rows."""
    image = hl.BoundaryConditions.repeat_edge(hl.ImageParam(hl.UInt(16), 2, "image"))
    wide, rows, out = hl.funcs("wide rows out")
    wide[x, y] = image[x, y] * 3
    rows[x, y] = wide[x - 1, y] + wide[x + 1, y]
    out[x, y] = rows[x, y - 1] + rows[x, y + 1] + wide[x, y + 200]
    out.tile(x, y, xo, yo, xi, yi, 32, 16).fuse(xo, yo, yo).parallel(yo).parallel(yi)
    wide.compute_at(out, yo).parallel(y)
    rows.compute_at(out, yo).store_in(hl.MemoryType.Heap)
    if is_async:
        rows.async_()
    return out


def async_blur():
    return nested_blur(is_async=True)


def emitted(tmp_path, source, *flags, pipeline="blur"):
    """Emits a blur as blur.a, and returns the start of a command that links a C program with it."""
    usual = "--arena", "--size", "256x128", "--no-verify", "-o", tmp_path / "blur.a"
    done = command("emit", f"{__file__}:{pipeline}", *usual, *flags)
    assert done.status == 0, done.err
    return [Path(__file__).with_name(source), tmp_path / "blur.a", f"-I{tmp_path}", "-o", tmp_path / "program"]


def test_a_program_that_uses_only_the_header_and_the_library(tmp_path):
    target = hl.get_host_target()
    plainest = hl.Target(target.os, target.arch, target.bits).with_feature(hl.TargetFeature.NoBoundsQuery)
    files = emitted(tmp_path, "callers.c", "--threads", "2", "--target", f"host,{plainest.to_string()}")
    subprocess.run(["cc", "-Wall", "-Werror", *files, "-lpthread", "-ldl", "-lm"], check=True)
    subprocess.run([tmp_path / "program"], check=True, timeout=60)


@pytest.mark.parametrize(("pipeline", "callers"), [("nested_blur", 4), ("async_blur", 1)])
def test_the_stated_stack_holds_when_tasks_wait_for_tasks(tmp_path, runtime, pipeline, callers):
    files = emitted(tmp_path, "callers.c", "--threads", "4", "--target", "host-no_runtime", pipeline=pipeline)
    beside = [f"-DCALLERS={callers}", "-include", runtime.with_name("HalideRuntime.h"), runtime]
    subprocess.run(["cc", *files, *beside, "-lpthread", "-ldl", "-lm"], check=True)
    subprocess.run([tmp_path / "program"], check=True, timeout=60)


@needs("aarch64-linux-gnu-gcc", "qemu-aarch64")
def test_a_target_with_no_operating_system_links_with_no_allocator(tmp_path):
    files = emitted(tmp_path, "bare.c", "--threads", "1", "--target", "arm-64-noos", "--memory-limit", "8KiB")
    header = (tmp_path / "blur.h").read_text()
    figures = {name: int(value) for name, value in re.findall(r"#define BLUR_(\w+) (\d+)", header)}
    assert 0 < figures["ARENA_BYTES"] <= 8192 - figures["STACK_BUFFER_BYTES"]
    subprocess.run(["aarch64-linux-gnu-gcc", "-static", "-nostdlib", "-ffreestanding", *files], check=True)
    subprocess.run(["qemu-aarch64", tmp_path / "program"], check=True, timeout=60)


@needs("aarch64-linux-gnu-gcc")
def test_a_32_bit_target_needs_no_symbol_from_outside(tmp_path):
    emitted(tmp_path, "bare.c", "--threads", "1", "--target", "arm-32-noos-no_runtime")
    link = ["aarch64-linux-gnu-ld", "-m", "armelf", "-e", "blur_in_arena", "-u", "blur_in_arena"]
    subprocess.run([*link, tmp_path / "blur.a", "-o", tmp_path / "program"], check=True)
