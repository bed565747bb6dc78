"""Tuning with real runs. Which plan wins is up to the clock, so these check only what must hold of any winner."""

import json
from pathlib import Path

import halide as hl
import pytest
from distributed import Client, LocalCluster
from support.commands import command
from support.fake_bench import two_blurs
from support.halide_runs import x, y

import schedopt
from schedopt.bridge.plugin.exchange import Request
from schedopt.bridge.serialized.snapshot import Snapshot
from schedopt.bridge.stmt.lowered import Lowered
from schedopt.moves.place.move import RESTRICTIONS
from schedopt.plugin import serve
from schedopt.problem.options import Options
from schedopt.problem.problem import Problem
from schedopt.tuning.competing import OpenMove
from schedopt.tuning.parts import Part, can_cut
from schedopt_pipelines import EXAMPLES


@pytest.fixture(autouse=True)
def _short_timings(monkeypatch):
    monkeypatch.setattr("schedopt.tuning.tuner._SECONDS_EACH", 0.01)
    monkeypatch.setattr("schedopt.tuning.final._LONGEST_REMATCH", 0.01)


def test_the_command_saves_a_schedule_that_fits(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = ["--size", "200x160", "--memory-limit", "32KiB", "--seconds", "600", "--candidates", "3", "--unscheduled"]
    data = json.loads(command("tune", "blur", *flags, "--cache", "runs", "-o", "best.sched", "--json").out)
    assert data["tuning"]["candidates"] == 3
    assert 0 < data["tuning"]["after"]["peak_bytes"] <= 32 << 10
    assert Path("best.sched").read_text(encoding="utf-8") == data["schedule"]
    assert command("check", "blur", "best.sched").status == 0
    assert len(next(Path("runs").iterdir()).read_text(encoding="utf-8").splitlines()) >= 3


def test_tune_runs_on_a_dask_cluster():
    options = {"n_workers": 1, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        executor = client.get_executor()
        plan = schedopt.tune(two_blurs(), (64, 48), candidates=2, seconds=600, executor=executor, verify=False)
        assert client.run(lambda dask_worker: dask_worker.state.executed_count).popitem()[1] >= 1
    assert plan.tuning.candidates == 2


def test_the_plugin_tunes_only_when_asked_and_only_what_it_can_run(monkeypatch):
    def answer(target="host", **options):
        output = two_blurs().set_estimate(x, 0, 64).set_estimate(y, 0, 48)
        return serve._answer(Request(Snapshot.of(output), target, {"parallelism": "2", **options}, target))[0]

    real = serve.tuned_plan
    monkeypatch.setattr(serve, "tuned_plan", lambda *args: real(*args, candidates=1))
    assert answer(tune_seconds="0").tuning is None
    assert answer(tune_seconds="600", verify="false").measured.times
    elsewhere = "riscv-64-linux" if hl.get_host_target().arch != hl.TargetArch.RISCV else "x86-64-linux"
    with pytest.raises(schedopt.UsageError, match="cannot run"):
        answer(elsewhere, tune_seconds="5")
    with pytest.raises(schedopt.UsageError, match="number of seconds"):
        answer(tune_seconds="a minute")


def test_a_part_computes_its_group_as_the_whole_pipeline_does():
    problem = Problem(EXAMPLES["bilateral_grid"].build((640, 480), scheduled=False).pipeline, None, None, "host", 2)
    move = OpenMove(problem.given, Options())
    decisions = move.proposal(RESTRICTIONS[0], None).decisions
    space, whole = move.searched_space(decisions.setting), move.attempt(decisions).result.candidate
    assert len(decisions.groups) > 1
    for output, loops in decisions.groups:
        assert can_cut(space, decisions, output)
        part = Part(space, decisions, output)
        points = Lowered(part.under(loops), problem.target).trace(part.case).points
        assert not points.keys() & (decisions.roots.keys() - {output})
        assert points[output] == pytest.approx(whole.traces[0].points[output], rel=0.1)
