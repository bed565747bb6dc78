"""The search by measurement, against a bench whose times are made up."""

import math
import pickle
from concurrent.futures.process import BrokenProcessPool
from dataclasses import replace

import pytest
from support.fake_bench import PROCESSOR, SETTING, FakeBench, likes_serial_loops, likes_whole_buffers, two_blurs
from support.halide_runs import x, y

import schedopt
from schedopt.bridge.serialized.snapshot import Snapshot
from schedopt.tuning.model import Corrected
from schedopt.tuning.trials import Trial


def tuned(bench, pipeline=None, **options):
    options = {"candidates": 14, "seconds": 3600, "progress": False, "verify": False, **SETTING, **options}
    return schedopt.tune(pipeline or two_blurs(), executor=bench, **options)


def graph_of(plan):
    return plan.candidate.graph


@pytest.fixture(scope="module")
def untuned():
    return schedopt.optimize_schedule(two_blurs(), **SETTING)


def test_tuning_finds_what_the_cost_model_does_not_know_and_reports_both_times(untuned):
    plan = tuned(bench := FakeBench(likes_whole_buffers), candidates=60)
    assert (likes_whole_buffers(graph_of(untuned)), likes_whole_buffers(graph_of(plan))) == (0.002, 0.001)
    assert (plan.tuning.before.seconds, plan.measured.seconds, plan.tuning.candidates) == (0.002, 0.001, 60)
    assert len({entrant.data for entrant in bench.entered}) == 59
    assert "from 2.00 ms ± 0.000 ms to 1.00 ms ± 0.000 ms (2.00x faster)" in str(plan)
    assert pickle.loads(pickle.dumps(plan)).tuning == plan.tuning


def test_a_faster_plan_that_passes_the_limit_never_wins():
    plan = tuned(FakeBench(likes_whole_buffers), memory_limit="64KiB")
    assert plan.after.peak_bytes <= 64 << 10
    assert plan.tuning.speedup == 1


def anything_else(untuned, times):
    def loops(graph):
        return [
            (len(stage.loops), [each.factor and each.factor.value for each in stage.splits])
            for name in graph.order
            for stage in graph.funcs[name].stages
        ]

    return lambda graph: 0.002 if loops(graph) == loops(graph_of(untuned)) else times


@pytest.mark.parametrize(
    ("rematch", "wins"),
    [(0.0019, True), (0.00197, False), ((0.001,) * 5 + (0.003,) * 4, False), ("it crashed", False)],
    ids=["clear", "slight", "noisy", "failed"],
)
def test_a_leader_must_win_its_rematch_clearly(untuned, rematch, wins):
    plan = tuned(FakeBench(anything_else(untuned, 0.001), anything_else(untuned, rematch)), candidates=4)
    assert (plan.schedule != untuned.schedule) == wins
    assert plan.measured.seconds == (0.0019 if wins else 0.002)


def test_a_winner_that_changes_the_result_is_taken_back(untuned, monkeypatch):
    def refuse(candidate):
        raise schedopt.RunError("the plan changes the result")

    verified = []
    monkeypatch.setattr("schedopt.tuning.final.verify", refuse)
    monkeypatch.setattr("schedopt.driver.competition.verify", lambda candidate: verified.append(candidate) or ())
    plan = tuned(FakeBench(anything_else(untuned, 0.001)), candidates=4, verify=True)
    assert plan.schedule == untuned.schedule and verified == [plan.candidate]
    assert "a faster plan was taken back: the plan changes the result" in plan.notes


@pytest.mark.parametrize("stop", [KeyboardInterrupt(), SystemExit(130)])
def test_ctrl_c_returns_the_best_so_far(untuned, stop, capsys):
    class Interrupted(FakeBench):
        def submit(self, run, heat):
            if len(self.heats) == 2 and not heat.is_rematch:
                raise stop
            return super().submit(run, heat)

    plan = tuned(Interrupted(anything_else(untuned, 0.001)), candidates=None, progress=True)
    assert plan.tuning.speedup == 2
    assert "2.00x the untuned speed" in (told := capsys.readouterr().err) and "Interrupted" in told


def test_a_lost_worker_costs_only_its_own_runs(untuned):
    plan = tuned(FakeBench(anything_else(untuned, 0.001), errors=[BrokenProcessPool("a process ended")]), candidates=24)
    assert plan.tuning.speedup == 2
    assert "runs failed: the executor lost the run (BrokenProcessPool: a process ended)" in str(plan)


def test_tune_says_why_every_run_failed(untuned):
    with pytest.warns(schedopt.SchedoptWarning, match="no run succeeded.*SIGSEGV"):
        plan = tuned(FakeBench(lambda _: "the run was killed by SIGSEGV"), candidates=None)
    assert (plan.measured, plan.schedule) == (None, untuned.schedule)


def test_tune_with_no_time_says_that_nothing_was_run():
    plan = tuned(FakeBench(likes_serial_loops), seconds=0.001)
    assert plan.measured is None
    assert "no run finished in time" in str(plan)


def test_times_from_another_kind_of_machine_are_left_out():
    bench = FakeBench(likes_serial_loops, processors=[PROCESSOR, replace(PROCESSOR, name="another")])
    plan = tuned(bench, candidates=24)
    left_out = sum(len(heat.entrants) for heat in bench.heats[1::2] if not heat.is_rematch)
    assert left_out and plan.tuning.candidates == 24 - left_out
    assert f"{left_out} runs were left out" in str(plan)


def test_a_hand_schedule_is_replaced_only_if_that_is_allowed():
    def by_hand():
        return two_blurs().reorder(y, x)

    def likes_rows(graph):
        return 0.001 if graph.funcs[graph.outputs[0]].stages[0].loops[0].var.startswith("x") else 0.002

    assert tuned(FakeBench(likes_rows), by_hand(), replace_schedule="if faster").replaces_schedule
    kept = tuned(FakeBench(likes_rows), by_hand())
    assert not kept.replaces_schedule
    kept.schedule.apply(by_hand())


@pytest.mark.parametrize(
    "options",
    [{"moves": "order,recompute"}, {"schedule": "out.parallel(y)"}, {"target": "x86-64-linux-opencl"}],
    ids=["no placing", "partial schedule", "GPU"],
)
def test_tuning_keeps_to_what_it_is_allowed(options, tmp_path):
    plan = tuned(bench := FakeBench(likes_whole_buffers), candidates=6, cache=tmp_path, **options)
    assert plan.tuning.candidates == (1 if "moves" in options else 6)
    for graph in (Snapshot.load(entrant.data).graph for entrant in bench.entered):
        assert graph.funcs[graph.outputs[0]].stages[0].has_loops("gpu_block" if "target" in options else "parallel")


@pytest.mark.parametrize("is_faithful", [True, False])
def test_slow_runs_are_cropped_only_if_the_time_shrinks_in_step(is_faithful):
    def rows_of(heat):
        return next(iter(heat.yardstick.case.outputs.values()))[1][1]

    class Slow(FakeBench):
        def submit(self, run, heat):
            self.scale = rows_of(heat) / 8192 if is_faithful else 1
            return super().submit(run, heat)

    bench = Slow(lambda _: 0.8 * bench.scale)
    plan = tuned(bench, sizes=(512, 8192))
    assert [rows_of(bench.heats[at]) for at in (0, 1, -1)] == [8192, 1024, 1024 if is_faithful else 8192]
    assert plan.measured.seconds == 0.8


def test_a_run_corrects_every_trial_that_shares_its_trait():
    def trial(*traits, ratio=None):
        return Trial(100, dict.fromkeys(traits, 0.2), None, None, ratios=[ratio] if ratio else [])

    timed = [trial(ratio=1), trial("wide", ratio=0.8), trial("tall", ratio=1.2)]
    model = Corrected(timed, [trial("wide", "tall"), trial("wide", "new"), trial("tall", "new")])
    assert list(map(math.exp, model.expected)) == pytest.approx([0.96, 0.8, 1.2], rel=0.02)
    doubts = model.expected - model.hopes()
    model.foresee(1)
    assert doubts[0] < doubts[2] / 4 and model.expected[2] - model.hopes()[2] < doubts[2] / 4
