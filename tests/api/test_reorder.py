import itertools

import halide as hl
import networkx as nx
import pytest
from support import zoo
from support.halide_runs import as_pipeline, assert_identical, image, noise, profiled, realize, x, y
from support.random_pipelines import branching

import schedopt
from schedopt_pipelines import EXAMPLES

SIZE = (160, 128)
NO_GAIN = {"hoist_storage", "adjoints"}


@pytest.mark.parametrize("feature", zoo.FEATURES)
def test_each_feature_is_predicted_reordered_and_left_bit_identical(feature):
    pipeline = as_pipeline(zoo.build(feature))
    saved = hl.serialize_pipeline(pipeline)
    plan = schedopt.optimize_schedule(pipeline, sizes=zoo.SIZE)
    assert hl.serialize_pipeline(pipeline) == saved
    expected, before = profiled(pipeline, zoo.SIZE)
    actual, after = profiled(plan.pipeline, zoo.SIZE)
    assert_identical(expected, actual)
    for predicted, measured in ((plan.before, before), (plan.after, after)):
        if feature in ("parallel", "asynchronous"):
            assert measured <= predicted.heap_bytes <= measured * predicted.case.threads
        else:
            assert predicted.heap_bytes == pytest.approx(measured, rel=0.01)
    assert plan.after.peak_bytes <= plan.before.peak_bytes
    assert (plan.after.peak_bytes == plan.before.peak_bytes) == (feature in NO_GAIN)
    assert plan.after.work == plan.before.work
    assert not schedopt.optimize_schedule(plan.pipeline, sizes=zoo.SIZE).schedule.directives


def lowest_peak_by_brute_force(footprint, producers):
    """Over every order of the Funcs, with each buffer freed after its last reader."""
    size = {life.name: life.bytes for life in footprint.lifetimes}
    peaks = []
    for order in itertools.permutations(producers):
        step = {name: index for index, group in enumerate(order) for name in group}
        if all(step[name] < step[group[0]] for group in order for name in producers[group]):
            read_at = {name: [step[g[0]] for g in order if name in producers[g]] or [len(order)] for name in step}
            live = [sum(size[n] for n in step if step[n] <= at <= max(read_at[n])) for at in range(len(order) + 1)]
            peaks.append(max(live))
    return min(peaks)


@pytest.mark.parametrize("place", ["root", "inner", "fused"])
@pytest.mark.parametrize("seed", range(3))
def test_the_measured_peak_is_the_brute_force_minimum_under_any_names(seed, place):
    out, funcs, fused = branching(seed, count=6, place=place)
    plan = schedopt.optimize_schedule(out, sizes=SIZE)
    label = {func.name(): func.name().partition("$")[0] for func in funcs}
    graph = plan.candidate.graph
    groups = {
        (label[f.name()], *(["stage_g"] if f is fused else [])): {
            label[p] for p in graph.funcs[f.name()].reads if p in label
        }
        for f in funcs
    }
    outputs, measured = profiled(plan.pipeline, SIZE)
    assert measured == lowest_peak_by_brute_force(plan.before, groups) == plan.after.heap_bytes
    assert plan.optimal
    assert_identical(realize(out, SIZE), outputs)
    renamed, _, _ = branching(seed, count=6, place=place, name=lambda index: f"stage_{chr(122 - index)}")
    assert schedopt.optimize_schedule(renamed, sizes=SIZE).after.peak_bytes == plan.after.peak_bytes


def test_the_given_order_wins_a_tie():
    source = image(noise(*SIZE))
    first, second, out = hl.Func("first"), hl.Func("second"), hl.Func("out")
    first[x, y], second[x, y] = source[x, y] + 1, source[x, y] * 2
    out[x, y] = second[x, y] + first[x, y]
    first.compute_root()
    second.compute_root()
    plan = schedopt.optimize_schedule(out)
    assert not plan.schedule.directives
    assert plan.optimal


def test_no_ordering_edge_repeats_what_the_reads_imply():
    plan = schedopt.optimize_schedule(EXAMPLES["features"].build().pipeline)
    graph = plan.candidate.graph
    edges = [(first, name) for name in graph.order for first in graph.funcs[name].after]
    assert edges and plan.after.peak_bytes < plan.before.peak_bytes
    reads = nx.DiGraph((producer, name) for name in graph.order for producer in graph.funcs[name].reads)
    assert not [edge for edge in edges if nx.has_path(reads, *edge)]


def test_a_func_is_not_moved_ahead_of_a_sliding_window():
    source = image(noise(160, 130))
    window, wide, narrow, out = (hl.Func(name) for name in ("a_window", "z_wide", "z_narrow", "out"))
    window[x, y] = source[x, y] * 2
    wide[x, y] = source[x / 4, y]
    narrow[x, y] = wide[4 * x, y] + wide[4 * x + 3, y]
    out[x, y] = window[x, y] + window[x, y + 2] + narrow[x, y]
    window.store_root().compute_at(out, y)
    wide.compute_at(out, y)
    narrow.compute_at(out, y)
    plan = schedopt.optimize_schedule(out, sizes=SIZE)
    assert "a_window stays in place: it is a sliding window" in str(plan)
    assert_identical(realize(out, SIZE), realize(plan.pipeline, SIZE))


def test_funcs_that_print_keep_their_order(capsys):
    branches = zoo.Branches()
    branches.big[x, y] = hl.print_when(x + y == 0, branches.source[x, y], "big")
    branches.wide[x, y] = hl.print_when(x + y == 0, branches.source[x / 4, y], "wide")
    plan = schedopt.optimize_schedule(branches.finish())
    realize(plan.pipeline, zoo.SIZE)
    assert [line.split()[-1] for line in capsys.readouterr().out.splitlines()] == ["big", "wide"]
    assert "side effect" in str(plan)
    assert not plan.optimal


def test_the_plan_is_fed_by_the_originals_inputs_and_compiles_ahead_of_time(tmp_path):
    branches = zoo.Branches()
    gain = hl.Param(hl.Float(32), "gain", 1.0)
    out = branches.finish(gain)
    plan = schedopt.optimize_schedule(out)
    pixels = noise(*zoo.SIZE, seed=5)
    buffer = hl.Buffer(pixels)
    branches.input.set(buffer)
    gain.set(7.0)
    assert_identical(realize(out, zoo.SIZE), realize(plan.pipeline, zoo.SIZE))
    plan.pipeline.compile_to_static_library(str(tmp_path / "ordered"), [branches.input, gain], "ordered")
    assert "int ordered(" in (tmp_path / "ordered.h").read_text()


def test_an_order_holds_in_a_loop_that_several_stages_have():
    """As in a gradient, each update reads Funcs of its own, so no loop body holds all that are ordered."""
    source, out = hl.ImageParam(hl.Float(32), 2, "input"), hl.Func("out")
    out[x, y] = 0.0
    for stage, reach in (("p", 1), ("q", 3000)):
        wide, narrow, kept = (hl.Func(f"{stage}_{name}") for name in ("wide", "narrow", "a_kept"))
        wide[x, y] = hl.f64(source[x, y])
        narrow[x, y] = hl.f32(wide[x, y] + wide[x + reach, y])
        kept[x, y] = hl.f64(source[x, y]) * 2
        out[x, y] += hl.f32(kept[x, y]) + narrow[x, y]
        for func in (wide, narrow, kept):
            func.compute_at(out, y)
    plan = schedopt.optimize_schedule(out, sizes=(9000, 4))
    assert plan.after.peak_bytes < 0.8 * plan.before.peak_bytes
    source.set(held := hl.Buffer(noise(12000, 4)))
    assert profiled(plan.pipeline, (9000, 4))[1] == pytest.approx(plan.after.heap_bytes, rel=0.01) and held
