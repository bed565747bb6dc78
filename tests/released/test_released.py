"""Programs and schedules written for release 0.1 keep working. The files beside this one were made by that release."""

from pathlib import Path

import pytest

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
