"""The order of kernels, of host stages among them, and of the Funcs inside a block."""

import itertools

import halide as hl
from support.gpu import OPENCL, block, debug_run, func, intermediate_peak, kernel, require
from support.halide_runs import assert_identical, image, noise, realize, x, y
from support.random_pipelines import branching

import schedopt

SIZE = (40, 24)


def lowest_peak(size, producers):
    """Over every order, with each buffer freed after its last reader."""

    def peak(order):
        last = {name: max([order.index(r) for r in order if name in producers[r]] or [len(order)]) for name in order}
        return max(sum(size[name] for name in order[: at + 1] if last[name] >= at) for at in range(len(order)))

    orders = itertools.permutations(producers)
    return min(peak(o) for o in orders if all(o.index(p) < o.index(name) for name in o for p in producers[name]))


def random_kernels(seed):
    out, funcs, _ = branching(seed)
    for made in (*funcs, out):
        kernel(made)
    return out


def brute_force(plan):
    graph, size = plan.candidate.problem.graph, {life.name: life.bytes for life in plan.before.lifetimes}
    label = {name: name.partition("$")[0] for name in graph.order if name.partition("$")[0] in size}
    return lowest_peak(size, {label[name]: {label.get(p) for p in graph.funcs[name].reads} - {None} for name in label})


def test_kernels_get_the_lowest_device_peak():
    plans = [schedopt.optimize_schedule(random_kernels(seed), sizes=SIZE, target=OPENCL) for seed in range(6)]
    for plan in plans:
        assert plan.after.device_bytes == brute_force(plan) == plan.lower_bound
    assert sum(plan.after.device_bytes < plan.before.device_bytes for plan in plans) >= 2


def test_the_lowest_peak_is_what_opencl_allocates():
    require(OPENCL)
    plan = schedopt.optimize_schedule(random_kernels(1), sizes=SIZE, target=OPENCL)
    assert intermediate_peak(debug_run(plan.pipeline, SIZE)[1]) == brute_force(plan) < plan.before.device_bytes


def test_among_equal_peaks_the_work_changes_sides_least():
    """Three kernels each feed a host stage, and all six feed the last kernel."""
    source = image(noise(64, 48))
    kernels = [kernel(func(f"kernel_{name}", source[x, y] * k)) for k, name in enumerate("abc", 2)]
    hosts = [func(f"host_{name}", made[x, y] + 1).compute_root() for name, made in zip("abc", kernels, strict=True)]
    out = kernel(func("out", sum(a[x, y] * b[x, y] for a, b in zip(kernels, hosts, strict=True))))
    plan = schedopt.optimize_schedule(out, sizes=SIZE, target=OPENCL)
    assert "".join(step[0] for step in plan.before.steps) == "khkhkho"
    assert "".join(step[0] for step in plan.after.steps) == "kkkhhho"
    assert plan.after.device_bytes == plan.before.device_bytes


def uneven_block():
    """Halide takes the lone Func first, and so holds it while the wide branch runs."""
    source = hl.BoundaryConditions.repeat_edge(image(noise(64, 48)))
    lone = func("a_lone", source[x, y] + 1)
    wide = func("b_wide", source[x, y] * 2)
    narrow = func("c_narrow", wide[x - 2, y - 2] + wide[x + 2, y + 2])
    out = kernel(func("out", lone[x, y] + lone[x + 1, y] + narrow[x, y] + narrow[x, y + 1]))
    for member in (lone, wide, narrow):
        member.compute_at(out, block[0]).gpu_threads(x, y)
    return out


def test_the_order_inside_a_block_lowers_its_shared_memory():
    out = uneven_block()
    plan = schedopt.optimize_schedule(out, sizes=SIZE, target=OPENCL)
    assert plan.before.gpu.shared_bytes == (9 * 8 + 12 * 13 + 8 * 9) * 4
    assert plan.after.gpu.shared_bytes == (12 * 13 + 8 * 9) * 4
    require(OPENCL)
    assert_identical(realize(out, SIZE, OPENCL), realize(plan.pipeline, SIZE, OPENCL))


def test_a_schedule_with_no_kernel_is_still_ordered_for_the_host():
    out = branching(1)[0]
    on_host, on_gpu = (schedopt.optimize_schedule(out, sizes=(400, 240), target=t) for t in ("host", OPENCL))
    assert on_gpu.after.heap_bytes == on_host.after.heap_bytes < on_host.before.heap_bytes
    assert "no kernel" in str(on_gpu.after)
