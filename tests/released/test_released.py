"""Schedules that earlier versions saved still open whole. tests/test_docs.py runs the examples beside this file."""

import json
from pathlib import Path

import pytest
from support.commands import command

import schedopt
from schedopt_pipelines import EXAMPLES

HERE = Path(__file__).parent
SIZE = (256, 192)


@pytest.mark.parametrize(("name", "scheduled"), [("harris", False), ("skip_chain", True), ("features", True)])
def test_a_version_1_schedule_applies_whole_and_still_saves_memory(name, scheduled):
    pipeline = EXAMPLES[name].build(SIZE, scheduled).pipeline
    assert schedopt.Schedule.load(HERE / f"{name}.sched").apply(pipeline).skipped == ()
    plain = schedopt.analyze(EXAMPLES[name].build(SIZE).pipeline, threads=2)
    assert schedopt.analyze(pipeline, threads=2).peak_bytes < 0.9 * plain.peak_bytes


@pytest.mark.parametrize(("name", "cases"), [("unsharp", 1), ("stencil_chain", 2), ("deconvolution", 1)])
def test_a_version_2_schedule_opens_whole_and_has_the_peak_that_it_was_saved_with(name, cases):
    path = HERE / f"{name}.sched"
    assert str(schedopt.Schedule.load(path)).splitlines()[1:] == path.read_text().splitlines()[1:]
    checked = json.loads(command("check", name, path, "--json").out)
    assert (checked["peak_bytes"], checked["fits"], len(checked["cases"])) == (checked["saved_peak_bytes"], True, cases)
