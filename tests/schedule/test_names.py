import json
import os
import subprocess
import sys
from pathlib import Path

import halide as hl
import pytest
from support import written, zoo
from support.halide_runs import x, y

from schedopt.bridge.scheduling.helper_source import python_helpers
from schedopt.bridge.serialized.snapshot import Snapshot
from schedopt.schedule.names import base_name, label_funcs

BUILDS = {name: build for name, (build, _) in written.SCHEDULES.items()}
BUILDS |= {name: lambda name=name: zoo.build(name) for name in ("rfactor", "clones", "wrappers", "adjoints", "extern")}


def structure(pipeline):
    """Who reads whom, by label."""
    graph = Snapshot.of(pipeline).graph
    labels = label_funcs(graph).of
    assert len(set(labels.values())) == len(labels)
    return {labels[name]: [labels[read] for read in graph.funcs[name].reads] for name in graph.order}


def test_labels_are_the_same_in_every_build_and_process():
    script = f"import json, runpy; t = runpy.run_path({__file__!r}); "
    script += "print(json.dumps({name: t['structure'](build()) for name, build in t['BUILDS'].items()}))"
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    fresh = json.loads(subprocess.check_output([sys.executable, "-c", script], env=environment))
    for _ in range(11):  # past the step from $9 to $10
        assert {name: structure(build()) for name, build in BUILDS.items()} == fresh


@pytest.mark.parametrize("name", BUILDS)
def test_emitted_source_finds_the_same_funcs(name):
    exec(python_helpers(["find_funcs", "split_generated_name"]), helpers := {})
    pipeline = BUILDS[name]()
    pipeline = pipeline if isinstance(pipeline, hl.Pipeline) else hl.Pipeline(pipeline)
    found, labels = (
        helpers["find_funcs"](pipeline, helpers["split_generated_name"]),
        label_funcs(Snapshot.of(pipeline).graph),
    )
    wanted = {label: name for name, label in labels.of.items() if label not in labels.definitions}
    assert {label: found[label].name() for label in wanted} == wanted


@pytest.mark.parametrize(
    ("label", "names"),
    [
        ("blur", ["blur", "blur$12"]),
        ("f", ["f0", "f731"]),
        ("f3", ["f3$0", "f3$2"]),
        ("a_b", ["a$b", "a_b$1"]),
        ("lambda", ["lambda_0", "lambda_17$1"]),
        ("p_im", ["p2_im", "p40_im$1"]),
        ("frame_1_im", ["frame_1_im", "frame_1_im$3"]),
        ("g_intm", ["g_intm", "g$4_intm", "g_intm$1", "g_4_intm$1"]),
        ("f_0_d_def__", ["f9_0_d_def__", "f$1_0_d_def__", "f_1_0_d_def__$2"]),
        ("in_im_0_d_def__", ["in_im_0_d_def__", "in_im$2_0_d_def__", "in_im_2_0_d_def__$1"]),
    ],
)
def test_names_as_halide_varies_them(label, names):
    assert {base_name(name) for name in names} == {label}


def test_funcs_that_share_a_name_are_numbered_as_they_were_made():
    first, second, out = hl.Func("twin"), hl.Func("twin"), hl.Func("out")
    second[x, y] = x
    first[x, y] = second[x, y]
    out[x, y] = first[x, y]
    assert structure(out) == {"twin#2of2": [], "twin#1of2": ["twin#2of2"], "out": ["twin#1of2"]}
