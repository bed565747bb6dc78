"""Commands say what was measured, what was assumed and what was not run, and explain bad input."""

import csv
import io
import pickle
from concurrent.futures import Executor
from dataclasses import replace
from pathlib import Path
from unittest import mock

import halide as hl
import numpy as np
import pytest
from support.commands import command
from support.reports import chain

import schedopt
from schedopt.cli.named_schedules import makers
from schedopt.cli.source import Source
from schedopt.driver.measuring import job_for
from schedopt.images import Image, write_image
from schedopt.problem.options import Options
from schedopt.report.chart import memory_chart
from schedopt.report.export import csv_text, markdown
from schedopt.report.panel import Panel
from schedopt.results.comparison import Match, Row
from schedopt.results.measurement import Measurement
from schedopt_pipelines import EXAMPLES

SMALL = ("--size", "64x48")


def blur(scheduled=True):
    return EXAMPLES["blur"].build((64, 48), scheduled).pipeline


def test_a_peak_that_the_gpu_runtime_cannot_report_is_never_called_measured():
    guessed = Measurement(None, 0, 0, (0.5,), 1.0, None)
    rows = [Row(name, chain("ab", 1), guessed, Match("identical", 0)) for name in "ab"]
    assert "| a | 3.0 MiB | - |" in markdown([rows])
    assert "b takes a predicted 1x" in markdown([rows])
    assert [row["measured_peak_bytes"] for row in csv.DictReader(io.StringIO(csv_text([rows])))] == ["", ""]
    assert "measured" not in memory_chart([Panel("a", rows[0].predicted, None, guessed)]).svg()


def test_fail_above_judges_by_the_prediction_when_threads_did_not_overlap():
    row = Row("given", chain("ab", 1), Measurement(1024, 1024, 0, (0.5,), 1.0), Match("identical", 0))
    with mock.patch("schedopt.cli.named_schedules.compare", return_value=[row]):
        done = command("compare", "blur", "given", *SMALL, "--fail-above", "1MiB")
    assert done.status == 3
    assert "predicted to take 3.0 MiB at 640x480 on 1 thread (this run held 1.0 KiB)" in done.err
    with mock.patch("schedopt.cli.named_schedules.compare", return_value=[replace(row, predicted=chain("a", 1))]):
        assert command("compare", "blur", "given", *SMALL, "--fail-above", "1MiB").status == 0


def test_a_plan_whose_order_is_best_does_not_read_as_optimal():
    reordered, placed = (schedopt.optimize_schedule(blur(), memory_limit=limit) for limit in (None, "100%"))
    assert reordered.optimal
    assert "Only the order was searched" in str(reordered)
    assert "A lower limit may give a lower peak" in str(placed)


def test_a_cross_build_assumes_a_fixed_number_of_threads_and_says_so(monkeypatch):
    monkeypatch.setenv("HL_NUM_THREADS", "3")
    with pytest.warns(schedopt.SchedoptWarning, match="assuming 8 threads on arm-32-android"):
        assert schedopt.analyze(blur(), target="arm-32-android").case.threads == 8
    with mock.patch("warnings.warn", side_effect=AssertionError):
        assert schedopt.analyze(blur(), target="arm-32-android", threads=4).case.threads == 4
        assert schedopt.analyze(blur(), target="host").case.threads == 3


@pytest.mark.parametrize("verb", ["optimize", "emit"])
def test_a_schedule_that_fails_verification_is_not_written(verb, tmp_path):
    args = (verb, "blur", *SMALL, "-o", tmp_path / "blur.sched")
    with mock.patch("schedopt.verify.verification._references", side_effect=schedopt.RunError("a pixel differs")):
        refused = command(*args)
        assert (refused.status, list(tmp_path.iterdir())) == (1, [])
        assert "a pixel differs" in refused.err
        skipped = command(*args, "--no-verify")
    assert skipped.status == 0
    assert "was not run" in skipped.out + skipped.err


def test_emit_catches_a_saved_schedule_that_changes_the_result(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("scan.py").write_text(
        "import halide as hl\nx, f, r = hl.Var('x'), hl.Func('f'), hl.RDom([(1, 16)])\n"
        "f[x] = x\nf[r.x] = f[r.x] + f[r.x - 1]\nout = hl.Func('out')\nout[x] = f[x % 17]\n"
    )
    Path("race.sched").write_text("f.compute_root()\nf.update(0).allow_race_conditions().vectorize(r[0], 4)\n")
    done = command("emit", "scan.py:out", "race.sched", "--size", "40", "-o", "race.py")
    assert (done.status, Path("race.py").exists()) == (1, False)
    assert "changes the result" in done.err


def test_a_pickled_plan_keeps_its_account_and_says_what_it_lost():
    plan = schedopt.optimize_schedule(blur())
    assert plan.verify() == ()
    copy = pickle.loads(pickle.dumps(plan))
    assert (str(copy), copy.schedule, copy.stored) == (str(plan), plan.schedule, plan.stored)
    with pytest.raises(schedopt.UsageError, match=r"plan\.schedule\.apply"):
        copy.verify()


INPUTS = """
import halide as hl
x, y, c = hl.vars("x y c")
def made(declare, read):
    image, out = hl.ImageParam(hl.UInt(8), 3, "image"), hl.Func("out")
    declare(image)
    out[x, y] = read(image)
    return out
def rgba():
    def declare(image):
        image.dim(0).set_stride(4).dim(2).set_stride(1).set_bounds(0, 4)
    return made(declare, lambda image: image[x, y, 3])
def undeclared():
    return made(lambda image: None, lambda image: image[x, y, 0] + image[x, y, 3])
def channels_first():
    return made(lambda image: image.dim(0).set_bounds(0, 4), lambda image: image[3, x, y])
"""


@pytest.mark.parametrize(("name", "axis"), [("rgba", 0), ("undeclared", 0), ("channels_first", 2)])
def test_an_input_that_reads_alpha_runs_on_the_files_alpha(name, axis, tmp_path):
    samples = np.random.default_rng(0).integers(0, 256, (12, 16, 4), np.uint8)
    write_image(tmp_path / "in.png", Image(samples[..., :3], samples[..., 3]))
    (tmp_path / "inputs.py").write_text(INPUTS)
    source = Source(f"{tmp_path}/inputs.py:{name}", ["16x12"], images=[tmp_path / "in.png"])
    given = makers(source, ["given"], Options(), 60)["given"]()
    assert np.array_equal(np.moveaxis(job_for(given, given.footprints[0]).pixels["image"], axis, 2), samples)


@pytest.mark.parametrize(("path", "message"), [("~nouser/a", "nobody's home"), ("n" * 300, "too long")])
@pytest.mark.parametrize(
    "line",
    [
        "show {}.py:f",
        "show {}.hlpipe",
        "show blur --chart {}.svg",
        "show blur --schedule {}.sched",
        "show blur --input {}.png",
        "check blur {}.sched",
        "compare blur {}.sched",
        "compare blur --csv {}.csv",
        "optimize blur -o {}.sched",
        "optimize blur --cache {}",
        "emit blur -o {}.a",
    ],
)
def test_a_path_that_cannot_exist_gets_a_message(line, path, message):
    done = command(*line.format(path).split(), *SMALL)
    assert done.status in (1, 2)
    assert message in done.err


WRONG = {
    "sizes": ["big", object(), {"input": "x"}, [None, 3.5]],
    "params": [3, "a=1", {"nothing": 1}],
    "target": [3, ["host"], "host,host", "host\0"],
    "threads": ["2", 1.5, True],
    "memory_limit": [[], b"1M", True],
    "moves": [3, [1], [["order"]]],
    "effort": ["1", None],
    "schedule": [3, b"x"],
    "verify": ["no", None],
    "replace_schedule": ["always", [], True],
    "cache": [3, True, "", b"plans", "a\0b", __file__],
}


@pytest.mark.parametrize(("name", "value"), [(name, value) for name, values in WRONG.items() for value in values])
def test_an_argument_of_the_wrong_kind_is_a_usage_error(name, value):
    with pytest.raises(schedopt.UsageError):
        schedopt.optimize_schedule(blur(), **{name: value})


@pytest.mark.parametrize(
    "call",
    [
        lambda: schedopt.analyze("blur"),
        lambda: schedopt.optimize_in_place(None),
        lambda: schedopt.frontier(hl.Var()),
        lambda: schedopt.measure(blur(), runs=True),
        lambda: schedopt.measure(blur(), timeout="1"),
        lambda: schedopt.tune(blur(), executor="dask"),
        lambda: schedopt.tune(blur(), executor=Executor),
        lambda: schedopt.tune(blur(), seconds=None),
        lambda: schedopt.tune(blur(), candidates=2.5),
        lambda: schedopt.Schedule().save(None),
    ],
)
def test_the_other_functions_refuse_wrong_kinds_too(call):
    with pytest.raises(schedopt.UsageError):
        call()
