import json
from pathlib import Path

import numpy as np
import pytest
from support.commands import command
from support.emitted import compile_cpp, produced, run, run_python

from schedopt import Schedule
from schedopt_pipelines import EXAMPLES

FIXTURES = Path(__file__).parents[1] / "fixtures"
UNEVEN = (f"{FIXTURES / 'generators.py'}:Uneven", "--size", "200x160", "--param", "offset=1")


def peak(*args):
    return json.loads(command("show", *args, "--json").out)["peak_bytes"]


def test_a_library_runs_at_the_predicted_peak(tmp_path):
    names = ["uneven.a", "s.py", "s.cpp", "s.sched", "s.hlpipe"]
    done = command("emit", *UNEVEN, "--json", *(word for name in names for word in ("-o", tmp_path / name)))
    data = json.loads(done.out)
    assert sorted(path.name for path in tmp_path.iterdir()) == sorted([*names, "uneven.h"])
    schedule = Schedule.load(tmp_path / "s.sched")
    assert [(tmp_path / name).read_text() for name in names[1:3]] == [schedule.to_python(), schedule.to_cpp()]
    predicted = data["plan"]["after"]["peak_bytes"]
    assert predicted == peak(tmp_path / "s.hlpipe", *UNEVEN[1:]) < peak(*UNEVEN)

    source = (FIXTURES / "count_allocations.cpp").read_text()
    total, measured = map(int, run(compile_cpp(tmp_path, source, tmp_path / "uneven.a", with_halide=False)).split())
    rows, columns = np.mgrid[:160, :200]
    assert total == (2 + 3 * (2 * (4 * columns + rows) + 1 > 300)).sum()
    assert measured == predicted


def test_a_library_for_another_machine(tmp_path):
    assert (
        command("emit", *UNEVEN, "--target", "arm-64-android", "--no-verify", "-o", tmp_path / "for arm.a").status == 0
    )
    library = (tmp_path / "for arm.a").read_bytes()
    machine = library[library.index(b"\x7fELF") + 18]
    assert machine == 183  # AArch64
    assert "int for_arm(" in (tmp_path / "for arm.h").read_text()


def uneven_total(folder, *code):
    source = (FIXTURES / "count_allocations.cpp").read_text()
    return int(run(compile_cpp(folder, source, *code, with_halide=False)).split()[0])


@pytest.mark.parametrize(("name", "features"), [("uneven.o", [""]), ("uneven.a", ["-no_asserts", ""])])
def test_objects_and_multi_target_libraries_link_and_run(name, features, tmp_path):
    targets = ",".join(f"host{feature}" for feature in features)
    done = command("emit", *UNEVEN, "--target", targets, "--no-verify", "-o", tmp_path / name, "--json")
    *code, header = json.loads(done.out)["files"]
    assert (len(code), Path(header).name) == (1, "uneven.h")
    assert ("gets the same schedule" in done.err) == (len(features) > 1)
    rows, columns = np.mgrid[:160, :200]
    assert uneven_total(tmp_path, *code) == (2 + 3 * (2 * (4 * columns + rows) + 1 > 300)).sum()


def test_objects_for_several_targets_are_named_as_a_generator_names_them(tmp_path):
    targets = "arm-64-linux-no_runtime-arm_dot_prod,arm-64-linux-no_runtime"
    done = command("emit", *UNEVEN, "--target", targets, "--threads", 4, "--no-verify", "-o", tmp_path / "f.o")
    assert done.status == 0, done.err
    names = {"f-arm-64-linux-arm_dot_prod-no_runtime.o", "f-arm-64-linux-no_runtime.o", "f_wrapper.o", "f.h"}
    assert {path.name for path in tmp_path.iterdir()} == names


def test_exactly_a_given_schedule(tmp_path):
    (tmp_path / "mine.sched").write_text("order(darkest, mean)\ngone.compute_root()\n")
    args = ("emit", "three_outputs", tmp_path / "mine.sched", "--no-verify")
    refused, done = command(*args), command(*args, "--best-effort")
    assert (refused.status, refused.out) == (1, "")
    assert "line 2: gone" in refused.err
    assert "skipped line 2" in done.err
    order = produced(run_python(done.out, EXAMPLES["three_outputs"].build().pipeline))
    assert order.index("darkest") < order.index("mean")


def test_a_failure_leaves_the_files_as_they_were(tmp_path):
    (tmp_path / "kept.py").write_text("old")
    (tmp_path / "gpu.sched").write_text("result.gpu_tile(x, y, xi, yi, 8, 8)")
    done = command("emit", UNEVEN[0], tmp_path / "gpu.sched", "-o", tmp_path / "kept.py", "-o", tmp_path / "cpu.a")
    assert done.status == 1
    assert "no compatible target feature" in done.err
    assert (tmp_path / "kept.py").read_text() == "old"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["gpu.sched", "kept.py"]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["-o", "x.txt"], "cannot tell what to write"),
        (["--format", "library"], "name a file"),
        (["--format", "cpp", "-o", "x.py"], "drop one"),
        (["-o", "x.a", "-o", "x.h"], "its own file"),
        (["-o", "no/such/x.py"], "no folder"),
        (["--name", "a();b"], "cannot name a function"),
        (["x.sched", "--memory-limit", "1M"], "--schedule x.sched"),
        (["--target", "arm-64-linux,x86-64-linux", "-o", "x.a"], "emit one library for each"),
        (["--target", "host,host", "-o", "x.a"], "named twice"),
        (["--target", "host,", "-o", "x.a"], "not a Halide target"),
        (["--best-effort"], "name a .sched file"),
    ],
)
def test_wrong_usage(args, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    done = command("emit", "blur", *args)
    assert done.status == 2
    assert message in done.err
    assert not list(tmp_path.iterdir())
