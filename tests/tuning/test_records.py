"""The records that tuning keeps, and goes on from."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from support.fake_bench import PROCESSOR, SETTING, FakeBench, likes_whole_buffers, two_blurs

import schedopt
from schedopt.tuning.records import read_records

SAMPLE = next((Path(__file__).parents[1] / "released").glob("*.runs.jsonl"))


def tuned(folder, candidates, processor=PROCESSOR, **options):
    bench = FakeBench(likes_whole_buffers, processors=[processor])
    options = {"seconds": 3600, "progress": False, "verify": False, **SETTING, **options}
    return schedopt.tune(two_blurs(), executor=bench, cache=folder, candidates=candidates, **options)


def test_a_second_call_runs_only_new_plans_and_the_best_old_ones(tmp_path):
    plan = tuned(tmp_path, 10)
    assert plan.tuning.resumed == 0
    graph = plan.candidate.problem.graph
    [path] = tmp_path.iterdir()
    first = list(read_records(path))
    assert len(known := {each.decisions for each in first}) == 10
    assert tuned(tmp_path, 20).tuning.resumed == 9
    later = {each.decisions.renamed_for(graph) for each in list(read_records(path))[len(first) :]}
    # The first heat, of four, starts before the machine is known. Then the two best are run again.
    assert len(later - {each.renamed_for(graph) for each in known}) >= 20 - 4 - 2


def test_records_of_format_1_open_whole_and_are_gone_on_from(tmp_path):
    records = list(read_records(SAMPLE))
    assert [(each.format, each.machine, each.seconds) for each in records] == [
        (1, PROCESSOR, 0.002),
        (1, PROCESSOR, 0.001),
    ]
    assert all(each.features["vector_store"] > 0 for each in records)
    shutil.copy(SAMPLE, tmp_path)
    plan = tuned(tmp_path, 5)
    assert plan.tuning.resumed and plan.tuning.speedup == 2


@pytest.mark.parametrize("other", [{"processor": replace(PROCESSOR, cores=64)}, {"sizes": (512, 256)}, {"threads": 3}])
def test_records_of_another_machine_or_problem_are_not_used(tmp_path, other):
    shutil.copy(SAMPLE, tmp_path)
    assert tuned(tmp_path, 1, **other).tuning.resumed == 0


def test_damaged_lines_cost_only_themselves(tmp_path):
    line = SAMPLE.read_text(encoding="utf-8").splitlines()[1]
    later, foreign = (json.dumps({**json.loads(line), **change}) for change in ({"format": 2}, {"seconds": -1}))
    illegal = line.replace('"funcs":[', '"funcs":[["stranger",["root",0,false]],')
    path = tmp_path / SAMPLE.name
    path.write_bytes("\r\n".join(["\ufeff" + line, "", later, foreign, line[:90]]).encode())
    with pytest.warns(schedopt.SchedoptWarning) as told:
        assert tuned(tmp_path, 1).tuning.resumed == 1
        assert len(list(read_records(path))) == 3  # with the untuned plan, and the old one's rematch
    assert "2 are damaged" in str(told[0].message) and "1 are of a later format" in str(told[1].message)
    path.write_text(illegal, encoding="utf-8")
    assert tuned(tmp_path, 1).tuning.resumed == 0
