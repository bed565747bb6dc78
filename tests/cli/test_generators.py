import json
import runpy
from pathlib import Path

import halide as hl
import pytest
from support.commands import command
from support.emitted import compile_cpp, produced, run

from schedopt import Schedule
from schedopt.api.in_place import optimize_in_place
from schedopt.bridge.loading.generators import own_registry
from schedopt.bridge.loading.load import load_hlpipe
from schedopt.schedule.names import base_name

FIXTURES = Path(__file__).parents[1] / "fixtures"
FILE = FIXTURES / "generators.py"


def peak(pipeline, *params):
    flags = (word for param in params for word in ("--param", param))
    return json.loads(command("show", pipeline, "--size", "200x160", *flags, "--json").out)["peak_bytes"]


def test_a_generator_takes_its_parameters():
    plain = peak(f"{FILE}:Uneven", "offset=1")
    assert peak(f"{FILE}:uneven_branches", "offset=1", "mode=fancy") == plain
    assert peak(f"{FILE}:Uneven", "offset=1", "spread=8") == plain + 4 * 199 * 160 * 4
    assert peak(f"{FILE}:wide_branches", "offset=1") == plain + 4 * 199 * 160 * 4


@pytest.mark.parametrize(
    ("param", "message"),
    [("sprad=2", "it has mode, spread, offset"), ("spread=wide", "cannot take spread=wide"), ("offset=a", "NUMBER")],
)
def test_a_wrong_parameter(param, message):
    done = command("show", f"{FILE}:Uneven", "--param", param)
    assert done.status == 2
    assert message in done.err


@pytest.mark.parametrize(
    "line",
    [
        lambda self: optimize_in_place(self, sizes=(200, 160), params={"offset": 1}),
        lambda self: Schedule.parse("order(z_narrow, a_big)").apply(self),
        lambda self: Schedule.parse("order(z_narrow, a_big)").apply(self.result),
    ],
)
def test_one_line_in_generate(line):
    with own_registry():
        generator = runpy.run_path(str(FILE))["Uneven"]
    generator.finish = line
    with hl.GeneratorContext(hl.Target("host")):
        instance = generator()
    instance.compile_to_callable()
    assert produced(instance.result) == ["z_wide", "z_narrow", "a_big", "result"]


def test_the_route_from_a_cpp_generator_and_back(tmp_path):
    def generated():
        program = compile_cpp(tmp_path, (FIXTURES / "generator.cpp").read_text())
        run(program, "-g", "uneven", "-e", "hlpipe", "-o", tmp_path, "target=host")
        return tmp_path / "uneven.hlpipe"

    before = peak(generated(), "reach=9")
    flags = ("--size", "200x160", "--param", "reach=9", "--no-verify", "--json")
    done = command("emit", tmp_path / "uneven.hlpipe", *flags, "-o", tmp_path / "uneven.schedule.h")
    assert peak(generated(), "reach=9") == json.loads(done.out)["plan"]["after"]["peak_bytes"] < before


def test_names_from_another_process_are_not_made_again(tmp_path):
    ahead = hl.Var(f"v{int(hl.Var().name()[1:]) + 1}")
    func = hl.Func("far")
    func[ahead] = ahead
    hl.serialize_pipeline(hl.Pipeline(func), str(tmp_path / "far.hlpipe"))
    snapshot = load_hlpipe(tmp_path / "far.hlpipe")
    assert int(hl.Var().name()[1:]) > int(ahead.name()[1:])
    assert base_name(snapshot.graph.outputs[0]) == "far"
