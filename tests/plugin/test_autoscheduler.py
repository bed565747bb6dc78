"""The plugin, loaded into this process as a user would load it."""

import gc
import re
import tempfile

import halide as hl
import numpy as np
import pytest
from support.emitted import compile_cpp, produced, run
from support.halide_runs import assert_identical, c, image, noise, profiled, realize, x, y
from support.needs import needs

import schedopt
from schedopt.bridge.serialized.snapshot import Snapshot
from schedopt.plugin.options import read_parameters
from schedopt_pipelines import EXAMPLES

SIZE = (200, 160)
pytestmark = needs("c++")


@pytest.fixture(scope="module", autouse=True)
def _loaded():
    hl.load_plugin(schedopt.plugin_path())


def autoschedule(pipeline, target="host", **options):
    params = hl.AutoschedulerParams("Schedopt", {name: str(value) for name, value in options.items()})
    return pipeline.apply_autoscheduler(hl.Target(target), params).schedule_source


def skipping_chain(source):
    """Each stage is read again at the far end, so only recomputing or fusing lowers the peak."""
    stages = [hl.BoundaryConditions.repeat_edge(source)]
    for index in range(5):
        stages.append(hl.Func(f"down{index}"))
        stages[-1][x, y] = stages[-2][x, y] + stages[-2][x + 1, y + 1]
    last = stages.pop()
    for index, skipped in reversed(list(enumerate(stages[1:]))):
        joined = hl.Func(f"up{index}")
        joined[x, y] = last[x, y] - last[x, y + 1] + skipped[x, y]
        stages.append(last)
        last = joined
    last.set_estimates([(0, extent) for extent in SIZE])
    return hl.Pipeline(last), stages[1:]


def scheduled_chain():
    pipeline, stages = skipping_chain(image(noise(*SIZE, np.int32)))
    for stage in stages:
        stage.compute_root()
    return pipeline


def handwritten_directives():
    """A pipeline with a transposed embedded Buffer, and a partial schedule that makes every kind of new Func."""
    weights = np.arange(12, dtype=np.int32).reshape(3, 4).T
    table = hl.Buffer(weights, name="table")
    source = hl.BoundaryConditions.repeat_edge(image(noise(*SIZE, np.int32)))
    scaled, total, target = hl.Func("scaled"), hl.Func("total"), hl.Func("target")
    r = hl.RDom([(0, 3), (0, 4)])
    scaled[x, y] = source[x, y] * table[x % 3, y % 4]
    r.where(scaled[r.x, r.y] % 3 != 0)
    total[x, y] = 0
    total[x, y] += scaled[x + r.x, y + r.y] * table[r.x, r.y]
    target[x, y] = total[x, y] + scaled[x, y + 1]
    target.set_estimates([(0, extent) for extent in SIZE])
    text = """
        again = scaled.clone_in(target)
        again.compute_root()
        partial = total.update(0).rfactor(r.y, u)
        partial.compute_root()
        staged = total.in_(target)
        staged.compute_root()
        target.specialize(target.extent(0) >= 16).vectorize(x, 16)
        order(staged, again)
    """
    return hl.Pipeline(target), (weights, table), text


def test_new_funcs_and_the_callers_own_buffers(tmp_path):
    pipeline, (weights, _table), text = handwritten_directives()
    expected = realize(pipeline, SIZE)
    weights += 1
    changed = realize(pipeline, SIZE)
    weights -= 1
    assert not np.array_equal(expected, changed)
    (tmp_path / "partial.sched").write_text(text)

    autoschedule(pipeline, schedule=tmp_path / "partial.sched", parallelism=2)
    gc.collect()

    names = " ".join(produced(pipeline))
    assert re.search(r"total_intm.*total_in_target.*scaled_clone_in_target", names), names
    assert re.search(r"if \(.*16 <= target\S*extent\.0", lowered_text(pipeline))
    assert_identical(expected, realize(pipeline, SIZE))
    assert_identical([expected[0][:3, :5]], realize(pipeline, (5, 3)))
    weights += 1
    assert_identical(changed, realize(pipeline, SIZE))


def test_a_scheduled_pipeline_is_fitted_to_the_limit_and_can_be_fitted_again():
    pipeline = scheduled_chain()
    expected, before = profiled(pipeline, SIZE)
    for share in (0.9, 0.7):
        autoschedule(pipeline, memory_limit=int(before * share), moves="order,recompute", parallelism=1)
        actual, after = profiled(pipeline, SIZE)
        assert after <= before * share
        assert_identical(expected, actual)


def test_estimates_constraints_and_params_reach_the_search(capfd):
    source, reach = hl.ImageParam(hl.UInt(8), 3, "source"), hl.Param(hl.Int(32), "reach", 7)
    margin = hl.Param(hl.Int(32), "margin")
    margin.set_estimate(5)
    source.dim(0).set_stride(hl.Expr()).dim(2).set_stride(1).set_bounds(0, 3)
    top = hl.Param(hl.Int(32), "top")  # only a constraint names it
    top.set_estimate(0)
    source.dim(1).set_min(top)
    stored, result = hl.Func("stored"), hl.Func("result")
    gain = hl.ImageParam(hl.UInt(8), 2, "gain")
    stored[x, y, c] = hl.i32(source[x, y, c]) * gain[x, y]
    result[x, y, c] = stored[x, y, c] + stored[x + reach, y + margin, c]
    stored.compute_root().prefetch(image=gain, at=y, **{"from": y}, offset=2)
    result.set_estimates([(0, 300), (0, 200), (0, 1)]).output_buffer().dim(2).set_bounds(0, 3)
    pipeline = hl.Pipeline(result)

    text = autoschedule(pipeline, "host-no_runtime-no_bounds_query-user_context", parallelism=3, moves="order")

    told = capfd.readouterr().err
    assert f"{307 * 205 * 3 * 4 / 1024:.1f} KiB" in told
    assert "at 300x200x3" in told
    assert "3 threads" in told
    assert "assuming" not in told
    assert told.splitlines()[0].removeprefix("schedopt: ") in text
    assert "prefetch(gain" in lowered_text(pipeline)


def lowered_text(pipeline):
    with tempfile.NamedTemporaryFile("r") as file:
        pipeline.compile_to_conceptual_stmt(file.name, pipeline.infer_arguments(), target=hl.Target("host"))
        return file.read()


def test_a_verified_plan_comes_back_from_the_cache(tmp_path):
    def source_of_schedule():
        pixels, result = hl.ImageParam(hl.UInt(8), 3, "pixels"), hl.Func("result")
        pixels.dim(0).set_stride(hl.Expr()).dim(2).set_stride(1).set_bounds(0, 3)
        result[x, y] = pixels[x, y, 0] + pixels[x, y, 2]
        result.set_estimates([(0, extent) for extent in SIZE])
        return autoschedule(hl.Pipeline(result), parallelism=2, verify="ON", cache=tmp_path)

    first = source_of_schedule()
    (entry,) = (path for path in tmp_path.rglob("*") if path.is_file())
    written = entry.stat().st_ino
    assert source_of_schedule() == first
    assert [path.stat().st_ino for path in tmp_path.rglob("*") if path.is_file()] == [written]


def test_a_missed_limit_fails_and_changes_nothing():
    pipeline = scheduled_chain()
    before = hl.serialize_pipeline(pipeline)
    with pytest.raises(hl.HalideError, match=r"schedopt: a peak of 1\.0 KiB is impossible by reordering alone"):
        autoschedule(pipeline, memory_limit="1KiB", moves="order")
    assert hl.serialize_pipeline(pipeline) == before


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"memory_limt": "1"}, "no parameter autoscheduler.memory_limt; choose among parallelism, .*memory_limit"),
        ({"parallelism": "many"}, "autoscheduler.parallelism should be a whole number"),
        ({"verify": "maybe"}, "autoscheduler.verify should be true or false"),
        ({"effort": ""}, "autoscheduler.effort should be a number"),
    ],
)
def test_a_wrong_parameter(given, message):
    with pytest.raises(schedopt.UsageError, match=message):
        read_parameters(given, "host")


def test_a_cross_build_does_not_take_this_machines_threads():
    with pytest.warns(schedopt.SchedoptWarning, match="assuming 8 threads.*autoscheduler.parallelism"):
        assert read_parameters({}, "riscv-64-linux").threads == 8
    assert read_parameters({"parallelism": "6"}, "riscv-64-linux").threads == 6


def test_the_source_gives_the_schedule_that_was_applied(tmp_path):
    """Halide's own code writes each schedule.h, and one program applies them all."""
    partial, _held, text = handwritten_directives()
    (tmp_path / "partial.sched").write_text(text)
    jobs = {
        "partial": (partial, {"schedule": tmp_path / "partial.sched"}),
        "fitted": (scheduled_chain(), {"memory_limit": "70%", "moves": "order,recompute"}),
        "whole": (EXAMPLES["histogram_equalize"].build(SIZE, scheduled=False).pipeline, {}),
    }
    source = ""
    for name, (pipeline, options) in jobs.items():
        (tmp_path / name).write_bytes(Snapshot.of(pipeline).data)
        results = hl.AutoSchedulerResults()
        results.schedule_source = autoschedule(pipeline, parallelism=2, **options)
        module = hl.Module(name, hl.Target("host"))
        module.set_auto_scheduler_results(results)
        module.compile({hl.OutputFileType.schedule: str(tmp_path / f"{name}.schedule.h")})
        source += f'#include "{name}.schedule.h"\n'
    source += """
        void edit(const std::string &path, void (*apply)(Halide::Pipeline, Halide::Target)) {
            Halide::Pipeline pipeline = Halide::deserialize_pipeline(path, {});
            apply(pipeline, Halide::get_host_target());
            Halide::serialize_pipeline(pipeline, path);
        }
    """
    calls = "".join(f'edit(std::string(argv[1]) + "/{name}", apply_schedule_{name});' for name in jobs)
    run(compile_cpp(tmp_path, f"{source}int main(int, char **argv) {{ {calls} }}"), tmp_path)

    for name, (pipeline, _) in jobs.items():
        in_place = Snapshot.of(pipeline)
        from_source = Snapshot((tmp_path / name).read_bytes(), in_place.parameters)
        assert loop_nest(from_source) == loop_nest(in_place)


def loop_nest(snapshot):
    """The lowered code's productions, allocations and loops, less Halide's counters."""
    pipeline = snapshot.pipeline()
    lines = re.findall(r"^ *(?:produce|allocate|for|parallel) \(?[\w$.]+", lowered_text(pipeline), re.MULTILINE)
    assert lines
    return [re.sub(r"[$_]\d+", "", line) for line in lines]
