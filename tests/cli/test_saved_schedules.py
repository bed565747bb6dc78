"""Every command that takes a .sched file honours what it was made for."""

import json
import shlex
from pathlib import Path
from unittest import mock

import pytest
from support.commands import command

SOURCE = """
import halide as hl

def pipeline():
    x, y, reach = hl.Var("x"), hl.Var("y"), hl.Param(hl.Int(32), "reach")
    image = hl.ImageParam(hl.Float(32), 2, "image")
    roots, rows, out = hl.funcs("roots rows out")
    roots[x, y] = hl.sqrt(hl.sin(hl.BoundaryConditions.repeat_edge(image)[x, y]))
    rows[x, y] = roots[x - 1, y] + roots[x, y] + roots[x + 1, y]
    out[x, y] = rows[x, y - reach] + rows[x, y] + rows[x, y + reach]
    for func in (roots, rows, out):
        func.compute_root().vectorize(x, 8)
    return out
"""
APP = "app.py:pipeline"
SETTING = ("--size", "300x900", "--param", "reach=2", "--threads", 3)


def data(*args):
    done = command(*args, "--json")
    assert done.status == 0, done.err
    return json.loads(done.out)


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("made")
    (folder / "app.py").write_text(SOURCE)
    flags = ("--unscheduled", "--memory-limit", "400KiB", "--no-verify", "-o", folder / "bare.sched")
    plan = data("optimize", f"{folder}/{APP}", *SETTING, *flags)
    assert any("--no-verify" in note for note in plan["notes"])
    return (folder / "bare.sched").read_text(), plan["after"]


@pytest.fixture(autouse=True)
def project(made, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("app.py").write_text(SOURCE)
    Path("bare.sched").write_text(made[0])


def test_no_command_stacks_a_bare_schedule_or_needs_its_flags_again(made):
    after = made[1]
    assert command("emit", APP, "bare.sched", "--no-verify", "-o", "again.sched", "-o", "out.hlpipe").status == 0
    assert Path("again.sched").read_text() == made[0]
    found = [
        data("show", APP, "--schedule", "bare.sched"),
        data("check", APP, "bare.sched")["cases"][0],
        data("compare", APP, "bare.sched", "--runs", 1)["rows"][0]["predicted"],
        data("show", "out.hlpipe", *SETTING),
    ]
    for item in found:
        assert (item["peak_bytes"], item["case"]["threads"]) == (after["peak_bytes"], 3)
        assert (list(item["case"]["outputs"].values()), item["case"]["params"]) == ([[300, 900]], {"reach": 2})
    assert data("optimize", APP, "--schedule", "bare.sched", "--moves", "order")["after"]["peak_bytes"] <= 400 << 10


def test_a_version_1_file_replaces_the_authors_schedule_only_when_told():
    Path("old.sched").write_text("rows.compute_root()\n")
    rows = data("compare", APP, "given", "old.sched", *SETTING, "--unscheduled", "--runs", 1)["rows"]
    assert rows[1]["predicted"]["peak_bytes"] == 300 * 904 * 4 < rows[0]["predicted"]["peak_bytes"] / 2
    assert data("check", APP, "old.sched", *SETTING)["peak_bytes"] == rows[0]["predicted"]["peak_bytes"]


@pytest.mark.parametrize(
    ("edit", "flags", "status", "message"),
    [
        (("", ""), [], 0, "meets the limit of 400.0 KiB"),
        (("", ""), ["--target", "arm-64-android"], 0, "on 3 threads"),
        (("", ""), ["--memory-limit", "100"], 3, "above the limit of 100 B"),
        (("", ""), ["--size", "30000x900", "--param", "reach=300"], 3, "when it was saved"),
        (("y - reach", "y - 400 * reach"), [], 3, "live at its peak"),
        (("roots rows out", "first second out"), [], 1, "line "),
        (("roots rows out", "roots rows result"), [], 1, "made for the outputs out"),
    ],
)
def test_check_runs_nothing_and_fails_when_it_should(edit, flags, status, message):
    Path("app.py").write_text(SOURCE.replace(*edit))
    with mock.patch("schedopt.bridge.runtime.job.Job.of", side_effect=AssertionError("it ran")):
        done = command("check", APP, "bare.sched", *flags)
    assert done.status == status, done
    assert message in done.out + done.err


def test_check_builds_a_generator_with_the_parameters_that_were_saved():
    generator = f"{Path(__file__).parents[1] / 'fixtures' / 'generators.py'}:Uneven"
    flags = ("--size", "200x160", "--param", "offset=1", "--param", "spread=8", "--no-verify")
    peak = data("optimize", generator, *flags, "-o", "wide.sched")["after"]["peak_bytes"]
    assert data("check", generator, "wide.sched")["peak_bytes"] == peak
    assert data("check", generator, "wide.sched", "--param", "spread=4")["peak_bytes"] < peak


def test_a_built_in_is_checked_at_the_size_that_was_saved():
    peak = data("optimize", "blur", "--size", "90x70", "--no-verify", "-o", "blur.sched")["after"]["peak_bytes"]
    assert data("check", "blur", "blur.sched")["peak_bytes"] == peak == 90 * 74 * 3 * 2


def test_show_draws_a_saved_schedule_beside_the_given_one():
    assert command("show", APP, "--schedule", "bare.sched", "--chart", "chart.svg").status == 0
    assert all(text in Path("chart.svg").read_text() for text in ("given: 2.1 MiB", "bare.sched: ", "limit 400.0 KiB"))


def next_command(*args):
    return shlex.split(command(*args).err.rpartition("Next: schedopt ")[2])


def test_the_next_command_keeps_the_flags_and_avoids_an_inlined_baseline():
    setting = list(map(str, SETTING))
    assert next_command("show", APP, *SETTING) == ["optimize", APP, *setting]
    assert next_command("optimize", APP, *SETTING, "--moves", "order") == ["compare", APP, *setting, "--moves", "order"]
    assert next_command("optimize", APP, *SETTING, "--target", "arm-32-android")[0] == "emit"
    Path("app.py").write_text(SOURCE.replace("func.compute_root().vectorize(x, 8)", "pass"))
    saving = ("--no-verify", "-o", "my plan.sched")
    assert next_command("optimize", APP, *SETTING, *saving) == ["compare", APP, "root", "my plan.sched", *setting]
