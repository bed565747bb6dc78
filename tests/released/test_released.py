"""Programs and schedules written for release 0.1 keep working. The files beside this one were made by that release."""

import dataclasses
import inspect
import json
import pkgutil
from pathlib import Path

import pytest
import typer
from support.commands import command

import schedopt
from schedopt.cli.main import app
from schedopt_pipelines import EXAMPLES

HERE = Path(__file__).parent
RELEASED = json.loads((HERE / "interface_0_1.json").read_text())
SIZE = (256, 192)


@pytest.mark.parametrize("name", RELEASED["calls"])
def test_every_released_call_still_binds(name):
    now = [p for p in inspect.signature(pkgutil.resolve_name(name)).parameters.values() if p.name != "self"]
    released = RELEASED["calls"][name]
    positional = [argument for argument, kind, _ in released if kind == "POSITIONAL_OR_KEYWORD"]
    assert [p.name for p in now if p.kind == p.POSITIONAL_OR_KEYWORD][: len(positional)] == positional
    assert {argument for argument, *_ in released} <= {p.name for p in now}
    required = {argument for argument, _, has_default in released if not has_default}
    assert {p.name for p in now if p.default is p.empty} <= required


@pytest.mark.parametrize("name", RELEASED["members"])
def test_every_released_class_keeps_its_members(name):
    found = pkgutil.resolve_name(name)
    fields = [field.name for field in dataclasses.fields(found)] if dataclasses.is_dataclass(found) else []
    assert set(RELEASED["members"][name]) <= {*dir(found), *fields}


def test_a_plan_keeps_its_attributes():
    plan = schedopt.optimize_schedule(EXAMPLES["blur"].build(SIZE).pipeline)
    released = "before after lower_bound optimal memory_limit measured notes cases schedule"
    assert set(released.split()) <= set(dir(plan))
    assert all(isinstance(note, str) for note in plan.notes)


@pytest.mark.parametrize("name", RELEASED["flags"])
def test_every_released_flag_is_accepted(name):
    parameters = typer.main.get_command(app).commands[name].params
    assert set(RELEASED["flags"][name]) <= {option for parameter in parameters for option in parameter.opts}


def key_paths(data, prefix=""):
    if isinstance(data, list):
        return {path for item in data for path in key_paths(item, prefix)}
    items = data.items() if isinstance(data, dict) else ()
    return {path for key, value in items for path in {f"{prefix}.{key}"} | key_paths(value, f"{prefix}.{key}")}


@pytest.mark.parametrize("line", RELEASED["json"])
def test_every_released_json_key_is_printed(line):
    assert set(RELEASED["json"][line]) <= key_paths(json.loads(command(*line.split(), "--json").out))


@pytest.mark.parametrize(("name", "scheduled"), [("harris", False), ("skip_chain", True), ("features", True)])
def test_a_version_1_schedule_applies_whole_and_still_saves_memory(name, scheduled):
    pipeline = EXAMPLES[name].build(SIZE, scheduled).pipeline
    assert schedopt.Schedule.load(HERE / f"{name}.sched").apply(pipeline).skipped == ()
    plain = schedopt.analyze(EXAMPLES[name].build(SIZE).pipeline, threads=2)
    assert schedopt.analyze(pipeline, threads=2).peak_bytes < 0.9 * plain.peak_bytes
