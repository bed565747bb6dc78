"""Checking, applying and replaying schedules."""

import random
from pathlib import Path

import halide as hl
import numpy as np
import pytest
from support import random_pipelines, written, zoo
from support.emitted import produced, run_python
from support.halide_runs import assert_identical, image, noise, realize, x, y
from support.written import SIZE, branches, funcs, skip

import schedopt
from schedopt import PipelineError, Schedule, ScheduleError
from schedopt.bridge.scheduling.apply import scheduled
from schedopt.bridge.serialized.snapshot import Snapshot
from schedopt.bridge.stmt.lowered import Lowered
from schedopt.problem.problem import Problem
from schedopt.replay.placement_rules import check_placements

SAVED = Path(__file__).parents[1] / "fixtures" / "version1.sched"
ROOTS = "a.compute_root(); b.compute_root(); c.compute_root()\n"


def applied(pipeline, text, strict=True):
    Schedule.parse(text).apply(pipeline, strict=strict)
    return pipeline


@pytest.mark.parametrize("name", ["loops", "wrappers", "recompute", "reductions", "staged", "specialized"])
def test_a_written_schedule_keeps_the_result(name):
    build, text = written.SCHEDULES[name]
    pipeline = build()
    before = realize(pipeline, SIZE, "host-strict_float")
    assert_identical(before, realize(applied(pipeline, text), SIZE, "host-strict_float"))


def test_version_1_applies_as_it_did():
    pipeline = skip()
    Schedule.load(SAVED).apply(pipeline)
    order = [label.partition("_clone")[0] for label in produced(pipeline) if not label.startswith("sum")]
    assert order == ["e", "f", "a", "b", "c", "e_in_f", "f", "z_last", "out"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("outt.parallel(y)", "line 1: .*no Func outt; did you mean out"),
        ("\nout.parallel(yy)", "line 2: .*no loop yy; its loops are x, y; did you mean y"),
        ("out.update(0).parallel(y)", "out has no updates"),
        ("a.compute_root().bound(z, 0, 3)", "no pure Var z; it has x, y"),
        ("out.split(x, y, xi, 4)", "already has a loop y"),
        (
            ROOTS + "order(a, b)\norder(c, a)\nc.after(b)",
            "line 4: .*cycle: b is ordered by line 2 after a, a .* line 3",
        ),
        (ROOTS + "order(out, a)", "line 2: .*cycle: out reads a; put a first"),
        (ROOTS + "order(a, a)", "before itself"),
        (ROOTS + "b.compute_at(out, y)\norder(a, b)", r"line 3: .*a at root; b at out\.y\); at root there are a, c"),
        (ROOTS + "b.compute_at(out, y)\nb.after(a)", "line 3: .*same loop level"),
        ("a.compute_root()\norder(a, b)", "line 2: .*b is inlined"),
        (ROOTS + "a.compute_with(b, y)\norder(a, b)", "line 3: .*share their loops"),
        (
            ROOTS + "a.compute_at(b, y)",
            r"line 2: .*legal: compute_root\(\), compute_at\(out, y\), compute_at\(out, x\)$",
        ),
        ("a.compute_at(out, yo)", "out has no loop yo; legal"),
        ("out.compute_at(a, y)", "is an output"),
        ("a.vectorize(x, 4)", "a is inlined; give it compute_root"),
        (
            "out.parallel(y)\na.store_root().compute_at(out, x)",
            r"line 2: a.store_root.*race; legal: store_at\(out, y\)",
        ),
        (ROOTS + "a.unroll(x)\nb.parallel(y)", "a mismatch:\n  line 2: a.unroll.*constant extent"),
        (ROOTS + "a.gpu_threads(x)", "a mismatch:\n  line 2: a.gpu_threads"),
        (ROOTS + "a.in_(b).compute_root()", "line 2: .*does not call"),
        (ROOTS + "a.in_()\na.clone_in(out)", "line 3: .*already has a clone or a wrapper"),
        (ROOTS + "b = a.in_()", "already a Func b"),
        (ROOTS + "recompute(a, in_=b)", "line 2: .*b does not read a.*its readers: out"),
        (ROOTS + "recompute(a, in_=out)", "line 2: .*nothing would read a itself"),
        ("recompute(a, in_=out)", "line 1: .*is inlined"),
        (ROOTS + "out.split(x, xo, xi, 0)", "line 2: out.split"),
    ],
)
def test_a_fault_gets_its_line_and_cause_and_nothing_is_applied(text, message):
    pipeline = branches()
    before = hl.serialize_pipeline(pipeline)
    with pytest.raises(ScheduleError, match=message):
        applied(pipeline, text)
    assert hl.serialize_pipeline(pipeline) == before


def test_a_gpu_schedule_applies_on_a_machine_with_none():
    pipeline = applied(branches(), "out.gpu_tile(x, y, xi, yi, 8, 8); a.compute_at(out, x).gpu_threads(x, y)")
    assert "gpu_thread" in Lowered(Snapshot.of(pipeline), "host-opencl").text


@pytest.mark.parametrize("seed", range(25))
def test_placements_are_refused_just_when_halide_refuses_them(seed):
    rng, snapshot = random.Random(seed), Snapshot.of(random_pipelines.stencils(seed, count=3)[0])
    labels = scheduled(snapshot, [])[1].of
    hosts = [labels[name] for name in snapshot.graph.order if labels[name].startswith(("step", "out"))]
    lines = [f"{label}.compute_root()" for label in hosts if rng.random() < 0.8] + [f"{hosts[-1]}.parallel(y)"]
    for label in rng.sample([label for label in hosts if label.startswith("step")], 1):
        host = rng.choice(hosts[hosts.index(label) + 1 :])
        lines.append(f"{label}.compute_at({host}, {rng.choice('xy')})" + rng.choice(["", ".store_root()"]))
    directives = Schedule.parse("\n".join(lines)).directives
    result, labels = scheduled(snapshot, directives)
    if check_placements(result.graph, labels, directives):
        with pytest.raises(PipelineError, match="invalid location"):
            Lowered(result, "host")
    else:
        assert Lowered(result, "host").statement.produced


def test_an_order_that_would_read_past_the_input_is_refused():
    def build():
        pixels = hl.ImageParam(hl.Float(32), 2, "input")
        slides, plain, out = funcs("a_slides b_plain out")
        slides[x, y] = pixels[x, y] * 2
        plain[x, y] = pixels[x, y - 2] + 1
        out[x, y] = slides[x, y - 2] + slides[x, y + 2] + plain[x, y]
        slides.store_root().compute_at(out, y)
        plain.compute_at(out, y)
        return out

    with pytest.raises(ScheduleError, match=r"line 1: .*sliding window.*larger region of input"):
        applied(build(), "order(b_plain, a_slides)")
    assert produced(applied(build(), "order(a_slides, b_plain)")) == ["a_slides", "b_plain", "out"]


@pytest.mark.parametrize("feature", ["wrappers", "tuples", "extern", "specialize", "store_at", "inner_loop"])
def test_a_written_order_holds(feature):
    order = produced(applied(zoo.build(feature), "order(z_narrow, a_big)"))
    assert order.index("z_narrow") < order.index("a_big")


def test_an_extern_stage_takes_loop_directives():
    pipeline = applied(zoo.build("extern"), "z_staged.split(args[1], yo, yi, 8)")
    assert ".yo" in Lowered(Snapshot.of(pipeline), "host").text


def test_just_before_waits_for_the_readers_other_inputs():
    assert produced(applied(branches(), ROOTS + "a.just_before(out)")) == ["b", "c", "a", "out"]


def test_recompute_frees_the_first_copy():
    roots = "".join(f"{label}.compute_root()\n" for label in ("e", "f", "a", "b", "c", "z_last"))
    again = "late = recompute(f, in_=[c, out]); recompute(e, in_=late)"
    kept, dropped = (schedopt.analyze(applied(skip(), roots + text), SIZE).peak_bytes for text in ("", again))
    assert kept - dropped == 67 * 52 * 4  # all of f, which is live beside a and b


def test_recompute_for_a_reader_that_computes_others_inside_it():
    pipeline = applied(skip(), "f.compute_root(); c.compute_root(); half.compute_root(); z_last.compute_root()")
    before = realize(pipeline, SIZE)
    applied(pipeline, "a.compute_at(c, y); b.compute_at(c, y); recompute(f, in_=c)")
    assert [label.partition("_")[0] for label in produced(pipeline)][:6] == ["f", "sum", "half", "f", "a", "b"]
    assert_identical(before, realize(pipeline, SIZE))


CHANGED = """
out.split(y, yo, yi, 8).split(c, co, ci, 3).reorder(x, ci, yi, yo).unroll(ci).parallel(yo)
a.compute_root(); gone.compute_root(); b.compute_root(); c.compute_root()
d.store_at(gone, y).compute_at(gone, x).fold_storage(y, 2).vectorize(x, 4)
order(c, gone, b)
a.after(lost); lost.after(b)
"""


def test_strict_replay_lists_every_mismatch():
    with pytest.raises(ScheduleError) as caught:
        applied(branches(("a", "b", "c", "d", "out")), CHANGED)
    for expected in ("line 2: out.split(c", "depends on line 2, which makes ci", "line 3: gone", "line 5", "line 6"):
        assert expected in str(caught.value)


def test_best_effort_keeps_the_rest_and_its_order():
    pipeline = branches(("a", "b", "c", "d", "out"))
    before = realize(pipeline, SIZE, "host-strict_float")
    replay = Schedule.parse(CHANGED).apply(pipeline, strict=False)
    assert [(item.line, item.directive.name) for item in replay.skipped] == [
        *((2, "split"), (2, "reorder"), (2, "unroll"), (3, "compute_root")),
        *((4, "store_at"), (4, "compute_at"), (4, "fold_storage"), (5, "order"), (6, "after"), (6, "after")),
    ]
    assert [label for label in produced(pipeline) if label != "d"] == ["c", "b", "a", "out"]
    assert "d" in produced(pipeline)
    assert_identical(before, realize(pipeline, SIZE, "host-strict_float"))


def test_another_unnamed_func_is_a_mismatch():
    plan_text = "'f#1of4'.compute_root()"
    applied(branches([""] * 4), plan_text)
    with pytest.raises(ScheduleError, match="the Funcs called f are f#1of5"):
        applied(branches([""] * 5), plan_text)


@pytest.mark.parametrize("seed", range(8))
def test_best_effort_on_another_pipeline_is_always_legal(seed):
    rng = random.Random(seed)
    labels = ["first", *(f"step_{letter}" for letter in "abcde")]
    forms = ["{}.compute_root()"] * 3 + ["{}.compute_at({}, y)", "order({}, {}, {})", "recompute({}, in_={})"]
    forms += ["{}.store_root()", "{}.unroll(x)", "{}.vectorize(x, 4, GuardWithIf)", "{}.update(0).parallel(y)"]
    forms += ["{}.in_({}).compute_root()", "{}.compute_with({}, y)", "{}.split(y, yo, yi, 4, GuardWithIf)"]
    text = "\n".join(rng.choice(forms).format(*rng.sample(labels, 3)) for _ in range(12))
    outputs = random_pipelines.stencils(seed, count=4)[0]
    replay = Schedule.parse(text).apply(outputs, strict=False)
    assert replay.skipped
    assert produced(outputs)
    assert not Schedule(replay.applied).apply(random_pipelines.stencils(seed, count=4)[0]).skipped


def test_applying_twice_is_harmless_or_refused():
    pipeline = zoo.build("plain")
    plan = schedopt.optimize_schedule(pipeline, zoo.SIZE)
    for target in (pipeline, pipeline, plan.pipeline):
        plan.schedule.apply(target)
        assert schedopt.analyze(target, zoo.SIZE).peak_bytes == plan.after.peak_bytes < plan.before.peak_bytes
    for name, message in (("loops", "applied before"), ("recompute", "c already reads a clone of f")):
        build, text = written.SCHEDULES[name]
        with pytest.raises(ScheduleError, match=message):
            applied(applied(build(), text), text)


@pytest.mark.parametrize("estimate", [(2, 60), None])
@pytest.mark.parametrize("way", ["apply", "python", "copy"])
def test_an_edge_leaves_an_outputs_estimates_alone(way, estimate):
    first, second = funcs("first second")
    pixels = image(noise(*SIZE))
    first[x, y], second[x, y] = pixels[x, y], pixels[x, y] + 1
    if estimate:
        first.set_estimates([estimate, (0, 40)])
    pipeline, schedule = hl.Pipeline([first, second]), Schedule.parse("first.after(second)")
    if way == "copy":
        pipeline = scheduled(Snapshot.of(pipeline), schedule.directives)[0].pipeline()
    else:
        schedule.apply(pipeline) if way == "apply" else run_python(schedule.to_python(), pipeline)
    assert produced(pipeline) == ["second", "first"]
    kept = first.output_buffer().parameter().extent_constraint_estimate(0)
    assert repr(kept).endswith(": 60>") if estimate else not kept.defined()
    if estimate:
        graph = Snapshot.of(pipeline).graph
        last = [item for item in graph.funcs[first.name()].estimates if item.var == "x"][-1]
        assert (last.min.value, last.extent.value) == estimate


def test_the_builder_takes_halides_objects():
    u, v, outer, inner, k = hl.Var(), hl.Var("v"), hl.Var(), hl.Var("inner"), hl.RDom([(0, 8)])
    a, b, out = hl.Func(), hl.Func(), hl.Func("out")
    a[u, v], b[u, v] = u + v, 0
    b[u, v] += a[u + k, v]
    out[u, v] = a[u, v] + b[u, v]
    s = Schedule.builder(out)
    s[out].split(u, outer, inner, 4, tail=hl.TailStrategy.GuardWithIf).vectorize(inner)
    s[a].compute_root().in_(b).compute_at(s[b].update(), k)
    s[b].compute_root().update().unroll(k)
    s.order(a, "f#2")
    assert str(s).splitlines()[1:] == [
        "out.split(args[0], loop1, inner, 4, GuardWithIf).vectorize(inner)",
        "'f#1of2'.compute_root()",
        "f_1of2_in_f_2of2 = 'f#1of2'.in_('f#2of2')",
        "f_1of2_in_f_2of2.compute_at('f#2of2'.update(0), r.x)",
        "'f#2of2'.compute_root()",
        "'f#2of2'.update(0).unroll(r.x)",
        "order('f#1of2', 'f#2')",
    ]
    before = np.array(out.realize([8, 8]))
    s.build().apply(pipeline := hl.Pipeline(out))
    assert produced(pipeline) == ["f#1of2", "f_1of2_in_f_2of2", "f#2of2", "out"]
    np.testing.assert_array_equal(np.array(pipeline.realize([8, 8])), before)
    with pytest.raises(ScheduleError, match="cannot take these arguments"):
        s[a].split(u, 4)


def test_a_partial_schedule_stores_what_it_orders():
    text = "order(c, a); b.compute_at(out, y)"
    found = Schedule(Problem(branches(), None, None, None, 1, Schedule.parse(text).directives).pinned)
    assert found == Schedule.parse("a.compute_root(); c.compute_root(); b.compute_at(out, y); order(c, a)")


@pytest.mark.parametrize("way", ["apply", "apply to a list", "python"])
def test_a_func_that_has_run_is_compiled_again(way, capsys):
    a, out = funcs("a out")
    a[x] = x * 2
    out[x] = a[x] + a[x + 1]
    target, schedule = hl.Target("host-trace_realizations"), Schedule.parse("a.compute_root()")
    out.realize([4], target)
    assert f"realization {a.name()}" not in capsys.readouterr().out
    run_python(schedule.to_python(), out) if way == "python" else schedule.apply(out if way == "apply" else [out])
    out.realize([4], target)
    assert f"realization {a.name()}" in capsys.readouterr().out
