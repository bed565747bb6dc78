"""Parameters of the plugin that change which plans may win."""

import sys

import halide as hl
import pytest
from support.emitted import run
from support.halide_runs import x, y
from support.needs import require_programs

import schedopt
from schedopt.bridge.plugin.exchange import Request
from schedopt.bridge.serialized.snapshot import Snapshot
from schedopt.plugin import serve
from schedopt.units import format_bytes


def answer(output, **options):
    return serve._answer(Request(Snapshot.of(output), "host", {"parallelism": "4", **options}, "host"))


@pytest.mark.parametrize("is_allowed", ["false", "true"])
def test_a_float_sum_is_split_only_with_reassociate(is_allowed):
    values, total, r = hl.ImageParam(hl.Float(32), 1, "values"), hl.Func("total"), hl.RDom([(0, 1 << 20)])
    total[()] = 0.0
    total[()] += values[r.x]
    verbs = {directive.name for directive in answer(total, reassociate=is_allowed)[0].schedule.directives}
    assert bool(verbs & {"rfactor", "atomic"}) == (is_allowed == "true")


def slowly_scheduled():
    """Its author has it scalar, serial and column by column. Moving `rows` inward would meet a limit."""
    image, rows, out = hl.ImageParam(hl.Float(32), 2, "image"), hl.Func("rows"), hl.Func("out")
    rows[x, y] = hl.sqrt(image[x, y] + image[x + 1, y])
    out[x, y] = rows[x, y] + rows[x, y + 1]
    rows.compute_root()
    out.reorder(y, x).set_estimates([(0, 1024), (0, 1024)])
    return out


def test_a_faster_whole_schedule_replaces_the_authors_even_from_the_cache(tmp_path):
    assert not schedopt.optimize_schedule(slowly_scheduled(), threads=4, memory_limit="1MiB").replaces_schedule
    for _ in range(2):
        plan, source = answer(slowly_scheduled(), memory_limit="1MiB", cache=str(tmp_path))
        assert plan.replaces_schedule
        assert plan.candidate.problem.is_bare
        assert "Apply it in place of the pipeline's own" in source


def test_a_hand_schedule_is_replaced_or_kept_as_asked():
    assert not answer(slowly_scheduled(), memory_limit="1MiB", replace_schedule="last-resort")[0].replaces_schedule
    kept = answer(slowly_scheduled())[0]
    whole, source = answer(slowly_scheduled(), unscheduled="true")
    assert 10 * whole.after.peak_bytes < kept.after.peak_bytes and "in place of the pipeline's own" in source
    assert f"a whole new schedule would take {format_bytes(whole.after.peak_bytes)}" in kept.notes[-1]
    assert not any("whole new" in note for note in answer(slowly_scheduled(), replace_schedule="never")[0].notes)


def test_one_arena_serves_several_sizes(tmp_path):
    def arena_bytes(sizes):
        plan = answer(slowly_scheduled(), sizes=sizes, arena=str(tmp_path / "plans"), moves="order")[0]
        assert [str(item.case) for item in plan.cases] == sizes.split(",")
        return plan.arena_bytes

    assert 4 * 640 * 481 <= arena_bytes("640x480,480x640") < arena_bytes("640x640")


@pytest.mark.parametrize("parameter", ["sizes", "effort", "unscheduled", "replace_schedule", "moves"])
def test_a_value_that_cannot_be_read_is_named(parameter):
    with pytest.raises(schedopt.UsageError, match="'soon'"):
        answer(slowly_scheduled(), **{parameter: "soon"})


def test_the_source_says_what_was_assumed_even_from_the_cache(tmp_path):
    for _ in range(2):
        out = hl.Func("out")
        out[x, y] = x + y
        with pytest.warns(schedopt.SchedoptWarning, match="assuming"):
            source = answer(out, cache=str(tmp_path))[1]
        assert "// warning: assuming out is 1920x1080" in source and "require_no_schedule(pipeline);" in source


GENERATOR = """
import halide as hl

@hl.generator(name="ramp")
class Ramp:
    output = hl.OutputBuffer(hl.Int(32), 2)

    def generate(self):
        x, y = hl.vars("x y")
        self.output[x, y] = x + y

hl.main()
"""


def test_a_python_generators_parameters_arrive(tmp_path):
    require_programs("c++")
    (script := tmp_path / "ramp.py").write_text(GENERATOR)
    words = ["-g", "ramp", "-o", tmp_path, "-e", "schedule", "-p", schedopt.plugin_path(), "target=host"]
    run(sys.executable, script, *words, "autoscheduler=Schedopt", "autoscheduler.sizes=64x48")
    assert "at 64x48" in (tmp_path / "ramp.schedule.h").read_text()
