import json
import subprocess
import sys
from unittest import mock

import halide as hl
import pytest
from support import zoo
from support.commands import command

from schedopt import Schedule
from schedopt_pipelines import EXAMPLES, PHOTO

SMALL = ("--size", "320x200")


def data(*args):
    done = command(*args, "--json")
    assert done.status == 0, done.err
    return json.loads(done.out)


def test_list_names_every_built_in():
    assert all(name in command("list").out and name in json.dumps(data("list")) for name in EXAMPLES)


def test_help_loads_no_heavy_library():
    script = "import sys, schedopt.cli.main; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "typer" in loaded
    assert not {"halide", "numpy", "networkx", "matplotlib"} & set(loaded)


def test_show_draws_each_buffer():
    shown = command("show", "three_outputs", *SMALL).out
    assert all(f"{name}_of_row" in shown for name in ("mean", "brightest", "darkest"))
    assert data("show", "three_outputs", *SMALL)["peak_bytes"] == 320 * 202 * 3 * 4


def test_compare_measures_what_it_predicts_on_a_photograph():
    rows = data("compare", "three_outputs", "--input", PHOTO, "--runs", 2)["rows"]
    plane = 512 * 514 * 3 * 4
    assert [(row["schedule"], row["measured"]["peak_bytes"]) for row in rows] == [
        ("given", plane),
        ("optimized", plane),
        ("bad_order", 3 * plane),
    ]
    assert all(row["predicted"]["peak_bytes"] == row["measured"]["peak_bytes"] for row in rows)


def test_compare_runs_halides_autoschedulers_and_a_failure_is_a_row():
    names = ["root", "auto", "adams2019", "mullapudi2016", "li2018", "anderson2021"]
    rows = data("compare", "blur", *names, *SMALL, "--runs", 1)["rows"]
    assert [row["schedule"] for row in rows if not row["error"]] == names[:-1]
    assert "only for a GPU" in rows[-1]["error"]
    slow = command("compare", "blur", "root", "adams2019", *SMALL, "--timeout", 0.01)
    assert "adams2019 timed out" in slow.out


def test_optimize_saves_a_schedule_and_gives_statistics(tmp_path):
    saved = tmp_path / "my plan.sched"
    flags = ("--memory-limit", "50 %", "--moves", "order,recompute", "--stats", "--no-verify", "-o", saved)
    done = command("optimize", "skip_chain", *SMALL, *flags)
    assert "is computed again for outward_" in done.out
    assert any(item.name == "clone_in" for item in Schedule.load(saved).directives)


def test_optimize_keeps_a_partial_schedule(tmp_path):
    (tmp_path / "part.sched").write_text("order(slope_y, slope_x)")
    plan = data("optimize", "harris", *SMALL, "--unscheduled", "--schedule", tmp_path / "part.sched")
    assert [item["name"] for item in plan["stored"] if item["level"] == "root"][-2:] == ["slope_y", "slope_x"]


def test_optimize_prints_the_frontier_and_each_sizes_regret():
    assert len(data("optimize", "unsharp", *SMALL, "--frontier", "--unscheduled")["frontier"]) > 2
    assert command("optimize", "features", *SMALL, "--size", "40x4000").out.count("regret") == 2


def test_a_missed_limit_exits_with_3_and_writes_nothing(tmp_path):
    done = command("optimize", "blur", "--memory-limit", "1k", "--moves", "order", "-o", tmp_path / "x.sched")
    assert (done.status, done.out) == (3, "")
    assert "blurred_rows" in done.err
    assert not list(tmp_path.iterdir())


USERS_FILE = """
import halide as hl
x = hl.Var("x")
undefined = hl.Func("undefined")
inner, rejected = hl.Func("inner"), hl.Func("rejected")
inner[x] = x
rejected[x] = inner[x]
inner.compute_at(rejected, hl.Var("nowhere"))
number = 3
def raises():
    return 1 / 0
"""


@pytest.mark.parametrize(
    ("args", "status", "message"),
    [
        (["blurr"], 2, "did you mean blur"),
        (["blur", "--size", "big"], 2, "cannot read the size"),
        (["blur", "--memory-limit", "lots"], 2, "lots"),
        (["blur", "--moves", "fuse"], 2, "no move 'fuse'"),
        (["blur", "--target", "toaster"], 2, "toaster"),
        (["whole.hlpipe", "--size", "4x4x4"], 2, "dimensions"),
        (["mine.py:undefined"], 1, "is undefined"),
        (["mine.py:rejected", "--size", "8"], 1, "invalid location"),
        (["mine.py:raises"], 1, "ZeroDivisionError at mine.py line 11"),
        (["mine.py:number"], 1, "is of type int"),
        (["mine.py:absent"], 1, "has no 'absent'"),
        (["absent.py:f"], 1, "no such file"),
        (["absent.hlpipe"], 1, "No such file"),
        (["empty.hlpipe"], 1, "cannot read empty.hlpipe"),
        (["truncated.hlpipe"], 1, "cannot read truncated.hlpipe"),
        (["other.hlpipe"], 1, "99.0.1"),
    ],
)
def test_bad_input_gets_one_message(args, status, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    whole = bytes(hl.serialize_pipeline(hl.Pipeline(zoo.build("plain"))))
    files = {"whole": whole, "empty": b"", "truncated": whole[:900], "other": whole.replace(b"18.0.1", b"99.0.1")}
    for name, content in files.items():
        (tmp_path / f"{name}.hlpipe").write_bytes(content)
    (tmp_path / "mine.py").write_text(USERS_FILE)
    done = command("optimize", *args)
    assert (done.status, done.out) == (status, "")
    assert done.err.startswith("error: ")
    assert message in done.err


def test_a_pipeline_past_the_limit_of_funcs_is_refused():
    with mock.patch("schedopt.bridge.serialized.read.MAX_FUNCS", 20):
        assert "limit" in command("show", "features").err
