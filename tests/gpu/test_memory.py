"""Device, host, shared and per-thread memory, against OpenCL's debug log and sizes worked out by hand."""

import re

import halide as hl
import pytest
from support.gpu import OPENCL, VULKAN, block, debug_run, func, intermediate_peak, kernel, require, thread
from support.halide_runs import image, noise, x, y

import schedopt
from schedopt.errors import RunError
from schedopt.ir.gpu import pool_peak

SIZE = (50, 30)


def mixed():
    """A kernel, a host stage, a Tuple kernel, and a kernel with three Funcs in shared memory and one in a thread."""
    source = image(noise(64, 48))
    a = kernel(func("a", source[x, y] * 2))
    host = func("host", a[x, y] + a[x + 1, y]).compute_root()
    pair = kernel(func("pair", (host[x, y] + 1, hl.u8(host[x, y] / 4))))
    first = func("first", pair[x, y][0] + pair[x, y][1])
    second = func("second", first[x, y] + first[x + 1, y])
    third = func("third", second[x, y] + second[x, y + 1])
    own = func("own", third[x, y] + third[x + 1, y])
    out = kernel(func("out", own[x, y] * own[x, y] + a[x, y]))
    for member in (first, second, third):
        member.compute_at(out, block[0]).gpu_threads(x, y)
    own.compute_at(out, thread[0])
    return out


def varying_per_thread():
    source = image(noise(64, 48))
    taps = hl.RDom([(0, hl.Param(hl.Int(32), "taps", 5))])
    scaled = func("scaled", source[x, y] * 3)
    out = kernel(func("out", hl.sum(scaled[x + taps.x, y])))
    scaled.compute_at(out, thread[0])
    return out


def in_strips():
    source = image(noise(64, 48))
    wide = kernel(func("wide", source[x, y] * 3))
    out = func("out", wide[x, y] + wide[x, y + 1])
    out.split(y, hl.Var("strip"), y, 10, hl.TailStrategy.GuardWithIf)
    wide.compute_at(out, hl.Var("strip"))
    return out


@pytest.mark.parametrize("target", [OPENCL, "host-cuda", "host-metal", VULKAN])
def test_each_kind_of_memory_is_counted_apart(target):
    footprint = schedopt.analyze(mixed(), sizes=SIZE, target=target)
    a, host = 53 * 31 * 4, 52 * 31 * 4
    assert footprint.peak_bytes == footprint.device_bytes == a + host + 52 * 31 * 5 == max(footprint.live_bytes())
    assert [item.name for item in footprint.live_at_peak] == ["a", "host", "pair.0", "pair.1"]
    assert footprint.gpu.mirrors == {"a": a, "host": host}
    assert footprint.heap_bytes == a + host
    last = footprint.gpu.kernels[-1]
    assert last.shared == {"first": 10 * 9 * 4, "second": 9 * 9 * 4, "third": 9 * 8 * 4}
    assert (last.shared_bytes, last.thread_bytes, last.threads, last.blocks) == ((90 + 81) * 4, 4, 90, 7 * 4)
    assert (last.private, last.barriers) == (("own",), 3)
    assert (footprint.gpu.pool_bytes > 0) == (target == "host-cuda")


@pytest.mark.parametrize("build", [mixed, varying_per_thread, in_strips])
def test_predictions_equal_the_debug_log(build):
    require(OPENCL)
    out = build()
    footprint = schedopt.analyze(out, sizes=SIZE, target=OPENCL)
    log = debug_run(out, SIZE)[1]
    assert footprint.device_bytes == intermediate_peak(log) > 0
    copies = re.findall("halide_opencl_buffer_copy", log[: log.rindex("Exiting Pipeline")])
    assert sum(transfer.times for transfer in footprint.gpu.transfers) == len(copies)
    assert footprint.gpu.shared_bytes == max(map(int, re.findall(r"shmem: (\d+)", log)))


def test_the_pool_reuses_only_blocks_of_about_the_size_asked_for():
    def one_after_another(*sizes):
        return pool_peak([(str(index), asked) for index, size in enumerate(sizes) for asked in (size, 0)])

    assert one_after_another(1000) == 1024
    assert one_after_another(1024, 1000) == 1024
    assert one_after_another(1024, 896) == 2 * 1024  # the second run finds only a block listed as 896
    assert one_after_another(1024, 832) == 1024 + 832
    assert one_after_another(896, 1024) == 896 + 1024


def test_measure_reads_the_device_peak_from_opencl():
    require(OPENCL)
    measured = schedopt.measure(in_strips(), sizes=SIZE, target=OPENCL, runs=1)
    assert measured.peak_bytes == measured.device_bytes == 50 * 11 * 4
    assert str(measured).startswith("measured peak")


def test_measure_gives_no_peak_where_the_runtime_cannot_tell():
    require(VULKAN)
    measured = schedopt.measure(in_strips(), sizes=SIZE, target=VULKAN, runs=1)
    assert (measured.peak_bytes, measured.device_bytes, measured.peak_is_measured) == (None, None, False)
    assert str(measured).endswith("peak not measured")


@pytest.mark.parametrize("target", ["host-d3d12compute", "riscv-64-linux-opencl"])
def test_a_target_that_cannot_run_here_points_to_emit(target):
    with pytest.raises(RunError, match="schedopt emit"):
        schedopt.measure(func("out", x + y), sizes=SIZE, target=target)
